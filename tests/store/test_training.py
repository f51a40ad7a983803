"""From the journal to the published model."""

import time

import numpy as np
import pytest
from sqlalchemy import update

from filterd import housekeeping, trainer
from filterd.errors import StoreError
from filterd.mail.features import FEATURE_VERSION, extract_features
from filterd.published import PublishedModel
from filterd.store import builds, journal, reading, records, schema, snapshot
from tests.store.examples import judged, label, label_samples, message


@pytest.fixture
def trained(database):
    label_samples(database)
    trainer.rebuild(database)
    return database


def published(learner, folder):
    assert learner.catch_up()
    return {
        name: array.copy() for name, array in PublishedModel(folder).current().to_arrays().items()
    }


def fresh_model(database, folder):
    return published(trainer.Trainer(database, folder), folder)


def is_same(first, second):
    return all(np.array_equal(first[name], second[name], equal_nan=True) for name in first | second)


def sampled(database, name, at):
    vector = records.pack_vector(extract_features(message(name)))
    judged(database, name, "pass", at, sample=records.Sample(-0.5, FEATURE_VERSION, vector))


def test_hosts_agree_however_they_came_by_the_model(trained, tmp_path):
    stepwise = trainer.Trainer(trained, tmp_path / "stepwise")
    start = published(stepwise, tmp_path / "stepwise")
    steps = [("a", True, "ann"), ("b", False, "bob"), ("a", False, "bob"), ("b", None, "bob")]
    for number, step in enumerate(steps):
        label(trained, *step)
        sampled(trained, f"sample {number}", at=1)
        journal.settle_samples(trained, time.time())
        stepwise.catch_up()
        if number == 1:
            trainer.Trainer(trained, tmp_path).bring_build_forward()
    end = published(stepwise, tmp_path / "stepwise")
    assert is_same(end, fresh_model(trained, tmp_path / "new host"))
    assert not is_same(end, start)


def test_forgetting_gives_the_model_that_never_saw_it(trained, config, tmp_path):
    before = fresh_model(trained, tmp_path)
    label(trained, "secret", True)
    text = reading.text_of(trained, message("secret").id)
    assert not is_same(before, fresh_model(trained, tmp_path))
    label(trained, "secret", None, records.OPERATOR)
    housekeeping.Housekeeper(config, trained).do_what_is_due()
    assert is_same(before, fresh_model(trained, tmp_path))
    assert reading.text_of(trained, message("secret").id) is None
    assert not any(text in path.read_bytes() for path in config.state_dir.glob("*"))


def test_a_sample_waits_until_users_have_had_time_to_object(trained, config):
    sampled(trained, "old", time.time() - housekeeping.REPORTING_SECONDS - 1)
    sampled(trained, "new", time.time())
    housekeeping.Housekeeper(config, trained).do_what_is_due()
    settled = [entry.message_id for entry, _ in reading.changes(trained, 0, 99)]
    assert settled == [message("old").id]


@pytest.mark.parametrize("damage", [lambda old: old[:999], lambda old: old[:-9] + b"x" * 9])
def test_a_damaged_snapshot_is_written_anew(trained, tmp_path, damage):
    learner, path = trainer.Trainer(trained, tmp_path), tmp_path / snapshot.FILE_NAME
    before = published(learner, tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(snapshot.SnapshotError, match="damaged"):
        PublishedModel(tmp_path).current()
    assert is_same(before, published(learner, tmp_path))


@pytest.mark.parametrize("change", [{"content": b"damaged"}, {"features": FEATURE_VERSION - 1}])
def test_an_unusable_build_is_rebuilt_from_the_journal(trained, config, tmp_path, change):
    before = fresh_model(trained, tmp_path / "before")
    with trained.writing() as connection:
        connection.execute(update(schema.builds).values(change))
    assert not trainer.Trainer(trained, tmp_path).catch_up()
    housekeeping.Housekeeper(config, trained).do_what_is_due()
    assert is_same(before, fresh_model(trained, tmp_path))


def test_an_older_host_leaves_a_newer_ones_build_alone(trained, config, tmp_path):
    with trained.writing() as connection:
        connection.execute(update(schema.builds).values(features=FEATURE_VERSION + 1))
    housekeeping.Housekeeper(config, trained).do_what_is_due()
    with pytest.raises(StoreError, match="newer filterd"):
        trainer.Trainer(trained, tmp_path).catch_up()


def test_the_stored_build_is_brought_forward(trained, config, monkeypatch):
    monkeypatch.setattr(housekeeping, "LONGEST_REPLAY", 2)
    for name in "abc":
        label(trained, name, True)
    housekeeping.Housekeeper(config, trained).do_what_is_due()
    progress = builds.progress(trained)
    assert (progress.built_through, progress.position) == (30, 33)
