"""Formats, retention, the outbox, locks and copies."""

import time
from contextlib import closing

import pytest
from sqlalchemy import select

from filterd import trainer
from filterd.config import Store
from filterd.errors import FilterdError, StoreError
from filterd.recorder import make_label
from filterd.store import held, journal, reading, retention, schema, transfer, verdicts
from filterd.store.database import PostgreSQL, SQLite, open_database
from filterd.store.outbox import Outbox, Parcel
from filterd.store.records import VerdictRecord
from filterd.store.verdicts import DAY
from tests.store.examples import judged, label, label_samples, labels_on, message

SUMMARY = held.Summary("0" * 32, "", ["ann@example.org", "\udcff\x00"], "From", "Subject")


def contents(database):
    with database.reading() as connection:
        return {
            name: sorted(
                map(repr, connection.execute(select(*(c for c in table.c if c.name != "token"))))
            )
            for name, table in schema.tables.tables.items()
        }


def test_a_newer_format_is_refused(database):
    with database.writing() as connection:
        schema.set_counter(connection, "format", 99)
    database.close()
    with pytest.raises(StoreError, match="format 99, from a newer filterd"):
        label(database, "a", True)


def test_a_migration_runs_once_and_a_failed_one_changes_nothing(database, monkeypatch):
    def add_table(connection):
        connection.exec_driver_sql("CREATE TABLE later (name TEXT)")

    def reopen_with(*steps):
        monkeypatch.setattr(schema, "MIGRATIONS", [*released, *steps])
        database.close()
        return labels_on(database, "a")

    released = schema.MIGRATIONS
    label(database, "a", True)
    with pytest.raises(StoreError):
        reopen_with(add_table, add_table)
    assert reopen_with(add_table) == reopen_with(add_table) == {"ann": (True, "standing")}


def test_retention_drops_the_old_and_keeps_labels_and_held_mail(database):
    long_ago = time.time() - 40 * DAY
    judged(database, "old", "tag", at=long_ago, text=b"old")
    judged(database, "new", "tag", text=b"new")
    label(database, "labelled", True, at=long_ago)
    held.add(database, SUMMARY, 3, b"held")
    retention.prune(database, Store(), time.time())
    ids = [message(name).id for name in ("old", "new", "labelled")]
    assert [bool(reading.text_of(database, each)) for each in ids] == [False, True, True]
    assert [bool(verdicts.latest(database, each)) for each in ids] == [False, True, False]
    assert labels_on(database, "labelled")
    assert [each.summary for each in held.listing(database)] == [SUMMARY]


def test_past_the_limit_the_oldest_labels_of_a_class_go(database):
    label(database, "only ham", False)
    for name in "abc":
        label(database, name, True)
    trainer.rebuild(database)
    retention.prune(database, Store(labels_per_class=2), time.time() + 8 * DAY)
    kept = [bool(reading.text_of(database, message(name).id)) for name in ("only ham", *"abc")]
    assert kept == [True, False, True, True]


def test_a_label_that_goes_takes_the_one_that_it_replaced_along(database):
    for name, is_spam in (("a", True), ("a", False), ("b", False)):
        label(database, name, is_spam)
    trainer.rebuild(database)
    retention.prune(database, Store(labels_per_class=1), time.time())
    assert label(database, "a", True) == 1


def test_a_label_that_its_user_took_back_can_be_rolled_in_again(database):
    label(database, "a", True, at=time.time() - 60)
    label(database, "a", None)
    trainer.rebuild(database)
    journal.roll_back(database, time.time() - 30, time.time(), None)
    assert labels_on(database, "a") == {"ann": (True, "standing")}
    assert reading.text_of(database, message("a").id)


def test_an_open_store_follows_its_file_being_replaced(tmp_path):
    path = tmp_path / "store"
    with closing(SQLite(path)) as running, closing(SQLite(path)) as restoring:
        label(running, "before", True)
        restoring.move_aside(tmp_path / "aside")
        label(restoring, "restored", True)
        label(running, "after", True)
        restoring.close()
        found = [bool(labels_on(restoring, name)) for name in ("before", "restored", "after")]
    assert found == [False, True, True]


@pytest.mark.parametrize("rest", ["ann:top@Secret@db/mail", "db:1/mail?password=top@Secret"])
def test_a_password_with_a_bare_at_sign_is_refused_unseen(rest):
    with pytest.raises(FilterdError, match="write it as %40") as refusal:
        PostgreSQL(f"postgresql://{rest}")
    assert "Secret" not in str(refusal.value)


def test_the_outbox_delivers_in_order_and_sets_a_damaged_parcel_aside(database, config):
    outbox = Outbox(config.state_dir)
    for name, is_spam in (("a", True), ("b", True), ("a", False)):
        outbox.put(Parcel(labels=[make_label(message(name), is_spam, "ann", "correction")]))
    outbox.waiting()[1].write_bytes(b"\xc1")
    outbox.drain(database)
    assert labels_on(database, "a") == {"ann": (False, "standing")}
    assert [path.suffix for path in (config.state_dir / "outbox").iterdir()] == [".damaged"]


def test_a_parcel_that_was_delivered_before_a_crash_counts_once(database, config):
    parcel = Parcel(verdicts=[VerdictRecord("0" * 32, time.time(), "pass", -3, 0, None)])
    parcel.deliver(database)
    Outbox(config.state_dir).put(parcel)
    Outbox(config.state_dir).drain(database)
    assert verdicts.error_rates(database, 7).passed == 1


def test_one_process_holds_the_rebuild_lock(database, config):
    with closing(open_database(config)) as other:
        with database.rebuild_lock(wait=False) as first, other.rebuild_lock(wait=False) as second:
            assert (first, second) == (True, False)
        with other.rebuild_lock(wait=True) as later:
            assert later


def test_a_copy_is_whole_both_ways_and_spares_held_mail(database, tmp_path):
    label_samples(database)
    judged(database, "x", "tag", text=b"text")
    held.add(database, SUMMARY, 3, b"first")
    trainer.rebuild(database)
    before = contents(database)
    with closing(SQLite(tmp_path / "backup")) as backup:
        transfer.copy(database, backup, lambda rows, _: rows)
        assert contents(backup) == before
        label(database, "later", True)
        held.add(database, SUMMARY, 3, b"second")
        transfer.copy(backup, database, lambda rows, _: rows)
    after = contents(database)
    assert len(after.pop("held")) == 2
    assert after.items() <= before.items()
