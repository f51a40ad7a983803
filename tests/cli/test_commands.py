import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing

import pytest

from filterd.cli.main import _with_subcommands, build_parser
from filterd.config import Maildir
from filterd.mail.message import read_message
from filterd.maildir.delivery import create_maildir, deliver
from filterd.published import PublishedModel
from filterd.recorder import make_label
from filterd.sources import read_path
from filterd.store import held
from filterd.store.database import SQLite
from filterd.store.outbox import Outbox, Parcel
from filterd.store.records import VerdictRecord, pack_message
from filterd.trainer import Trainer
from tests.needs import need_root
from tests.servers.daemon import SAMPLES, sample
from tests.store.examples import label, labels_on

NEWSLETTER, OFFER = SAMPLES / "newsletter.eml", SAMPLES / "offer.eml"


def scored(filterd, path=NEWSLETTER):
    return json.loads(filterd("score", "--json", path).out)


def test_every_command_and_option_has_help():
    for parser in _with_subcommands(build_parser()):
        assert parser.description, parser.prog
        assert all(action.help or action.choices for action in parser._actions), parser.prog


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["scor"], "invalid choice: 'scor'"),
        (["train"], "nothing to train on"),
        (["train", "--spam", OFFER, "--ham", "no\nwhere"], r"no\nwhere: No such file"),
        (["score", "nowhere"], "nowhere: No such file"),
        (["--config", "nowhere.toml", "status"], "nowhere.toml: No such file"),
        (["explain", "0" * 32], "no message with the id"),
        (["model", "rollback"], "say what to roll back"),
        (["model", "rollback", "--since", "01/02/2027"], "is not a time like"),
        (["quarantine", "purge"], "say what to purge"),
        (["quarantine", "release", "abc"], "no held message has the id abc"),
        (["restore", OFFER], "is not a filterd backup"),
        (["migrate"], "set store.url"),
    ],
)
def test_an_error_is_one_line(trained, args, complaint):
    status, out, err = trained(*args)
    assert (bool(status), out, err.count("\n")) == (True, "", 1)
    assert complaint in err


def test_an_untrained_filter_flags_nothing_and_says_so(filterd):
    status, out, err = filterd("score", "--json", OFFER)
    assert (status, json.loads(out)["action"]) == (0, "pass")
    assert "flags nothing yet" in err


def test_a_bad_path_costs_the_others_nothing(trained, tmp_path):
    (tmp_path / "evil\x1b[2J").write_bytes(sample("offer.eml"))
    status, out, _ = trained("score", "nowhere", tmp_path / "evil\x1b[2J")
    assert status == 1
    assert re.fullmatch(r"action +probability +path\n(tag|quarantine) .*evil\\x1b\[2J\n", out)


def test_scoring_leaves_heavy_libraries_alone(trained, site):
    command = [sys.executable, "-X", "importtime", "-m", "filterd", "score", OFFER]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports
    assert not re.findall(r"\| +(sqlalchemy|scipy|asyncio|structlog|tqdm)$", imports, re.MULTILINE)


def test_a_correction_takes_counts_once_and_can_be_forgotten(trained):
    before = scored(trained)
    trained("train", "--ham", NEWSLETTER)
    after = scored(trained)
    assert (before["action"] != "pass", after["action"]) == (True, "pass")
    assert "1 of them changed nothing" in trained("train", "--ham", NEWSLETTER).out
    assert scored(trained) == after
    trained("train", "--forget", NEWSLETTER)
    assert scored(trained) == before
    assert "no message with the id" in trained("explain", before["id"]).err


def test_a_whole_mailbox_trains_and_shows_what_it_took(filterd, tmp_path):
    for folder, name in (("", "meeting"), (".Junk", "offer"), (".Trash", "newsletter")):
        for part in ("cur", "new", "tmp"):
            (tmp_path / "Maildir" / folder / part).mkdir(parents=True)
        (tmp_path / "Maildir" / folder / "cur" / "1:2,S").write_bytes(sample(f"{name}.eml"))
    _, out, err = filterd("train", "--mailbox", tmp_path / "Maildir")
    taken = re.findall(r"Maildir +(\w+) +(\w+) +(\d) of 1", out)
    assert sorted(taken) == [
        ("INBOX", "ham", "1"),
        ("Junk", "spam", "1"),
        ("Trash", "skipped", "0"),
    ]
    assert "it has 1 spam and 1 ham" in err


def test_training_on_a_mailbox_leaves_a_correction_standing(trained, site, tmp_path):
    create_maildir(tmp_path / "Maildir", Maildir())
    deliver(tmp_path / "Maildir", b"From: a@example.com\nSubject: a\n\nAll about a.\n")
    with opened(site) as database:
        label(database, "a", True, "ann")
        assert (
            "1 of them changed nothing" in trained("train", "--mailbox", tmp_path / "Maildir").out
        )
        assert labels_on(database, "a") == {"ann": (True, "standing")}


def test_explain_names_the_threshold_and_the_words(trained):
    out = trained("explain", OFFER).out
    assert re.search(r"spam probability of [\d.]+ is above the \w+ threshold of 0\.[59]\.", out)
    toward_spam = out.split("toward ")[1]
    words = [line.split()[-1].lower() for line in toward_spam.strip().splitlines()[1:]]
    assert sum(word in OFFER.read_text().lower() for word in words) >= 5
    toward_ham = trained("explain", SAMPLES / "meeting.eml").out.split("toward ")[2]
    assert re.search(r"^-0\.\d+ ", toward_ham, re.MULTILINE)


@pytest.mark.parametrize("layout", ["{offer} {padding}", "{padding} {offer}"])
def test_padded_spam_is_judged_and_explained_by_its_own_end(trained, tmp_path, layout):
    ham = (read_message(raw).text for _, raw in read_path(str(SAMPLES / "ham.mbox"), 10**6))
    header, _, offer = OFFER.read_text().partition("\n\n")
    body = layout.format(offer=offer * 2, padding=" ".join(ham)[:2500])
    (tmp_path / "padded.eml").write_text(f"{header}\n\n{body}")
    assert scored(trained, tmp_path / "padded.eml")["action"] != "pass"
    out = trained("explain", tmp_path / "padded.eml").out
    assert "One end of its text" in out
    assert "Corrections" not in out


def test_rolling_back_a_time_span(trained):
    before = scored(trained)
    listing = trained("model", "list").out
    assert re.search(r"^1 .* 15 +15 +30$", listing, re.MULTILINE)
    since = subprocess.check_output(["date", "+%FT%T.%6N"], text=True).strip()
    trained("train", "--ham", NEWSLETTER)
    assert trained("model", "rollback", "--since", since, "--dry-run").out.startswith(
        "Would roll back 1"
    )
    assert scored(trained) != before
    trained("model", "rollback", "--since", since)
    assert scored(trained) == before


@pytest.mark.parametrize("damage", [b"", b"not a model"])
def test_score_mends_a_damaged_snapshot(trained, site, damage):
    before = scored(trained)
    (site.state_dir / "model.npy").write_bytes(damage)
    assert scored(trained) == before


def test_a_backup_mends_a_damaged_database(trained, site, tmp_path):
    before = scored(trained)
    trained("backup", tmp_path / "backup")
    trained("train", "--ham", NEWSLETTER)
    (site.state_dir / "filterd.db").write_bytes(b"damaged" * 1000)
    assert "store cannot be read" in trained("status").out
    assert trained("restore", tmp_path / "backup").status == 0
    assert scored(trained) == before


def opened(site):
    return closing(SQLite(site.state_dir / "filterd.db"))


def test_a_backup_mends_a_damaged_index_and_keeps_held_mail(trained, site, tmp_path):
    trained("backup", tmp_path / "backup")
    with opened(site) as database:
        held.add(
            database, held.Summary("0" * 32, "", ["ann@example.org"], "", "Held since"), 3, b"held"
        )
        with database.reading() as connection:
            query = "SELECT rootpage FROM sqlite_master WHERE name = 'ix_journal_message_id'"
            page = connection.exec_driver_sql(query).scalar()
    with (site.state_dir / "filterd.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert trained("train", "--spam", OFFER).status == 1
    assert trained("restore", tmp_path / "backup").status == 0
    assert trained("train", "--spam", OFFER).status == 0
    assert "Held since" in trained("quarantine", "list").out


def test_a_trainer_follows_the_restore_of_a_store_with_no_build(filterd, site, tmp_path):
    with opened(site) as database:
        running = Trainer(database, site.state_dir)
        label(database, "kept", True)
        filterd("backup", tmp_path / "backup")
        label(database, "undone", True)
        running.catch_up()
        filterd("restore", tmp_path / "backup")
        label(database, "later", False)
        running.catch_up()
    model = PublishedModel(site.state_dir).current().shared
    assert (model.spam_count, model.ham_count) == (1, 1)


@pytest.mark.parametrize("has_waiting_label", [False, True])
def test_forget_removes_the_text_of_flagged_mail(trained, site, has_waiting_label):
    message = read_message(OFFER.read_bytes())
    record = VerdictRecord(message.id, time.time(), "tag", 1, 0, None, pack_message(message))
    labels = [make_label(message, True, "ann", "correction")] * has_waiting_label
    with opened(site) as database:
        Parcel(verdicts=[record]).deliver(database)
    Outbox(site.state_dir).put(Parcel(labels=labels))
    trained("train", "--forget", OFFER)
    assert "text is not kept" in trained("explain", message.id).out


def test_the_services_config_is_the_last_resort(trained, site, monkeypatch):
    monkeypatch.delenv("FILTERD_CONFIG")
    monkeypatch.setattr("filterd.cli.main.SERVICE_CONFIG", site.config)
    assert "15 spam and 15 ham" in trained("status").out


def test_an_empty_store_is_not_backed_up(filterd, tmp_path):
    assert "nothing to back up" in filterd("backup", tmp_path / "backup").err
    assert not (tmp_path / "backup").exists()


def test_a_backup_replaces_only_a_backup(trained, tmp_path):
    (tmp_path / "precious").write_text("notes")
    assert "not an earlier backup" in trained("backup", tmp_path / "precious").err
    assert [trained("backup", tmp_path / "backup").status for _ in range(2)] == [0, 0]
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0


def test_state_is_private_and_stays_its_owners_when_root_trains(filterd, site):
    need_root("gives a folder to another user")
    site.state_dir.mkdir()
    os.chown(site.state_dir, 4321, 4321)
    filterd("train", "--spam", OFFER)
    filterd("backup", site.folder / "backup")
    assert filterd("restore", site.folder / "backup").status == 0
    found = {(path.stat().st_uid, path.stat().st_mode & 0o077) for path in site.state_dir.iterdir()}
    assert found == {(4321, 0)}
