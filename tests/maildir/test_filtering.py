"""Arriving mail, and what can go wrong around it, on plain folders."""

import contextlib
import errno
import gzip
import os
import shutil
import sqlite3
import threading
import time

import pytest
from structlog.testing import capture_logs

from filterd import config, metrics
from filterd.errors import StoreError
from filterd.mail.stamp import stamp
from filterd.maildir import events, mailbox, refile, watcher
from filterd.maildir.delivery import create_folder, create_maildir
from filterd.maildir.directory import Directory
from tests.maildir.rig import Watcher, contents, drop, mail, message_files
from tests.needs import need_root
from tests.waiting import wait_until

NOBODY = 65534


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(mailbox, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "RETRY_SECONDS", 0.05)


@pytest.fixture
def running(tmp_path, root):
    with Watcher(tmp_path, tmp_path / "*" / "Maildir", filter=True) as running:
        yield running


def fail_with(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_mail_is_stamped_and_filed_with_its_flags_and_date(root, running):
    raw = mail("spam").replace(b"\n", b"\r\n")
    drop(root, raw, flags="FS", mtime=1_000_000_000)
    drop(root, mail("tagged"), by=os.link)
    drop(root, gzip.compress(mail("ham")))
    fetched = drop(root, mail("spam fetched at once"))
    fetched.rename(root / "cur" / f"{fetched.name}:2,")
    running.settle()

    assert contents(root) == ["ham", "tagged"]
    assert contents(root, ".Junk") == ["spam", "spam fetched at once"]
    assert all(file.read_bytes().count(b"X-Filterd-Action") == 1 for file in message_files(root))
    (filed,) = root.glob(".Junk/new/*")
    size = filed.stat().st_size
    assert filed.name.endswith(f",S={size},W={size}:2,FS")
    assert filed.read_bytes().endswith(raw)
    assert filed.stat().st_mtime == 1_000_000_000
    assert (running.corrections, len(running.service.records)) == ([], 4)


def test_the_same_bytes_delivered_after_a_correction_are_a_new_message(root, running):
    drop(root, mail("spam"), ".Learn.Spam")
    running.settle()
    drop(root, mail("spam"))
    assert running.corrections == [("spam", "spam")]
    assert contents(root, ".Junk") == ["spam"]


def test_files_copied_in_by_hand_may_reuse_a_name(root, running):
    for subject in ("spam one", "spam two"):
        (root / ".Learn.Spam" / "new" / "mail.eml").write_bytes(mail(f"taught {subject}"))
        (root / "new" / "mail.eml").write_bytes(mail(subject))
        running.settle()
    assert running.corrections == [("taught spam one", "spam"), ("taught spam two", "spam")]
    assert contents(root, ".Junk") == ["spam one", "spam two"]


def test_a_file_written_in_place_is_read_once_it_is_whole(root, running):
    with (root / "new" / "slow").open("wb", buffering=0) as file:
        running.settle()
        file.write(mail("spam"))
        running.settle().settle()
        file.write(b"The end.\n")
    running.settle()
    assert [file.read_bytes()[-9:] for file in root.glob(".Junk/new/*")] == [b"The end.\n"]


def test_only_a_recorded_stamp_is_believed(root, running):
    service = running.service
    genuine = service.judge(mail("spam from the proxy"), [])
    drop(root, stamp(mail("spam from the proxy"), genuine.verdict))
    drop(root, mail("spam forged", headers="X-Filterd-Action: pass\n"))
    running.settle()
    service.record(genuine, "smtp", [])  # the proxy records after the next hop has delivered
    wait_until(lambda: len(service.records) == 2)
    assert running.corrections == []
    assert contents(root, ".Junk") == ["spam forged", "spam from the proxy"]
    assert not any(b"Action: pass" in file.read_bytes() for file in message_files(root))


def test_mail_past_the_size_limit_is_filed_whole(tmp_path, root):
    raw = mail("spam", "word " * 1000)
    with Watcher(tmp_path, root, filter=True, limits=config.Limits(message_bytes=500)) as running:
        drop(root, raw)
        assert running.corrections == []
    assert [file.read_bytes() for file in root.glob(".Junk/new/*")] == [raw]


def test_shadow_mode_changes_nothing(tmp_path, root):
    shutil.rmtree(root / ".Learn.Ham")
    with Watcher(tmp_path, root, filter=True, shadow=True) as running:
        drop(root, mail("spam"))
        drop(root, mail("moved"), ".Junk")
        before = {path: path.stat().st_ctime_ns for path in root.rglob("*")}
        running.settle().stop()
        assert running.start().corrections == [("moved", "spam")]
        assert running.service.records == ["quarantine"]
    assert {path: path.stat().st_ctime_ns for path in root.rglob("*")} == before
    assert not (root / ".Learn.Ham").exists()


def test_a_new_user_and_a_restored_mailbox(tmp_path, root, running):
    newcomer = tmp_path / "bob" / "Maildir"
    for part in ("tmp", "cur", "new"):
        (newcomer / part).mkdir(parents=True)
    drop(newcomer, mail("spam"))
    drop(newcomer, mail("spam brought along"), part="cur", flags="", mtime=1_000_000_000)
    wait_until(lambda: running.service.records)
    assert (contents(newcomer), contents(newcomer, ".Junk")) == (["spam brought along"], ["spam"])
    assert (newcomer / ".Learn.Spam" / "cur").is_dir()

    root.rename(root.with_name("old"))
    shutil.copytree(root.with_name("old"), root)
    drop(root, mail("spam"))
    wait_until(lambda: contents(root, ".Junk") == ["spam"])


def test_unreadable_files_are_explained_once_and_left_alone(root, running):
    problems = metrics.total("unreadable_file")
    with capture_logs() as logs:
        encrypted = drop(root, b"CRYPTED\x03\x07\x02" + bytes(100))
        damaged = drop(root, gzip.compress(mail("cut short"))[:20], ".Learn.Spam")
        running.settle()
        encrypted = encrypted.rename(root / "cur" / f"{encrypted.name}:2,S")
        running.settle().stop()
        assert running.start().corrections == []
    reasons = [entry["reason"] for entry in logs if entry["event"] == "left alone"]
    assert ["encrypted" in reasons[0], "damaged gzip" in reasons[1]] == [True, True]
    assert metrics.total("unreadable_file") == problems + 2
    assert message_files(root) == [damaged, encrypted]


def test_what_a_user_plants_leads_nowhere(tmp_path):
    need_root("the daemon must be able to reach more than the user")
    root, outside = tmp_path / "ann" / "Maildir", tmp_path / "outside"
    create_maildir(outside, config.Maildir())
    root.mkdir(parents=True)
    os.chown(root, NOBODY, NOBODY)
    create_maildir(root, config.Maildir())
    secret = drop(outside, mail("secret"), ".Learn.Ham")
    secret.chmod(0o600)
    (tmp_path / "eve").mkdir()
    (tmp_path / "eve" / "Maildir").symlink_to(outside)
    os.lchown(tmp_path / "eve" / "Maildir", NOBODY, NOBODY)

    with Watcher(tmp_path, tmp_path / "*" / "Maildir", filter=True) as running:
        drop(root, mail("ham"))
        running.settle()
        assert [(f.stat().st_uid, f.stat().st_gid) for f in root.glob("new/*")] == [
            (NOBODY, NOBODY)
        ]
        assert {path.stat().st_uid for path in root.rglob("*")} == {NOBODY}
        for folder in ("", ".Learn.Spam"):
            (root / folder / "new" / "symlink").symlink_to(secret)
            (root / folder / "new" / "hard link").hardlink_to(secret)
            (root / folder / "new" / "directory").mkdir()
            os.mkfifo(root / folder / "new" / "fifo")
        os.mkfifo(root / "dovecot-keywords")
        shutil.rmtree(root / ".Junk")
        (root / ".Junk").symlink_to(outside)
        shutil.rmtree(root / ".Learn.Ham" / "new")
        (root / ".Learn.Ham" / "new").symlink_to(secret.parent)
        drop(root, mail("marked"), part="cur", flags="a")
        spam = drop(root, mail("spam"))
        running.settle().stop()
        drop(root, mail("still learning"), ".Learn.Spam")
        assert running.start().corrections == [("still learning", "spam")]
        assert running.service.records == ["pass"]
    assert spam.exists()
    assert message_files(outside) == [secret]


class Killed(BaseException):
    """Passes every handler that would tidy up, and leaves the notes uncommitted."""


@pytest.mark.parametrize("step", ["move", "unlink", "record"])
@pytest.mark.parametrize("meanwhile", ["nothing", "fetched", "rescued"])
def test_a_crash_while_filing_loses_and_doubles_nothing(
    root, running, monkeypatch, step, meanwhile
):
    died = threading.Event()
    check = refile._check_untouched
    calls = iter(["move", "unlink"])

    def die(*_):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(threading, "excepthook", lambda _: died.set())
        patch.setattr(running.service, "record", die)
        patch.setattr(
            refile, "_check_untouched", lambda *a: (die if next(calls) == step else check)(*a)
        )
        drop(root, mail("spam"))
        assert died.wait(30)
    assert len(message_files(root)) == (2 if step == "unlink" else 1)
    if meanwhile == "fetched":
        for file in message_files(root):
            file.rename(file.parent.with_name("cur") / f"{file.name}:2,")
    rescued = list(root.glob(".Junk/new/*")) if meanwhile == "rescued" else []
    for file in rescued:
        file.rename(root / "cur" / f"{file.name}:2,S")
    assert running.start().corrections == [("spam", "ham")] * len(rescued)
    assert contents(root, "" if rescued else ".Junk") == ["spam"]
    assert (len(message_files(root)), list(root.glob("tmp/*"))) == (1, [])


@pytest.mark.parametrize(
    ("target", "left"), [("cur", ".Junk/cur"), (".Learn.Ham/cur", ".Learn.Ham/cur")]
)
def test_a_file_renamed_while_it_is_filed(root, running, monkeypatch, target, left):
    move = Directory.move

    def move_and_be_overtaken(*arguments):
        move(*arguments)
        for original in root.glob("new/*.host"):
            original.rename(root / target / f"{original.name}:2,F")

    monkeypatch.setattr(Directory, "move", move_and_be_overtaken)
    drop(root, mail("spam"))
    wait_until(lambda: running.service.records or running.corrections)
    assert [(file.parent, file.name[-4:]) for file in message_files(root)] == [
        (root / left, ":2,F")
    ]


@pytest.mark.parametrize(
    ("original_to", "replacement_to", "left"),
    [
        (".Archive", None, [".Archive"]),
        (".Archive", ".Archive", [".Archive"]),
        (".Trash", None, [".Trash", "Maildir"]),
    ],
)
def test_a_move_that_overtook_filing(root, running, original_to, replacement_to, left):
    with Directory.open_root(root) as opened:
        create_folder(opened, original_to)
    link = root / original_to / "tmp" / "link"  # the first step of Dovecot's MOVE
    original = drop(root, mail("ham"))
    link.hardlink_to(original)
    wait_until(lambda: running.service.records)
    link.rename(root / original_to / "new" / original.name)
    if replacement_to:
        (replacement,) = root.glob("new/*")
        replacement.rename(root / replacement_to / "new" / replacement.name)
    assert running.corrections == []
    wait_until(lambda: [file.parent.parent.name for file in message_files(root)] == left)


def test_mail_with_keywords_is_stamped_but_not_moved(root, running):
    (root / "dovecot-keywords").write_text("0 $Label1\n")
    drop(root, mail("spam"), flags="a")
    assert running.corrections == []
    (file,) = message_files(root)
    assert (file.parent, file.name[-4:]) == (root / "new", ":2,a")
    assert b"X-Spam-Flag: YES" in file.read_bytes()


def test_a_full_disk_only_delays(root, running, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(refile, "write_message", fail_with(errno.ENOSPC))
        original = drop(root, mail("spam"))
        drop(root, mail("taught"), ".Learn.Spam")
        assert running.corrections == [("taught", "spam")]
        assert original.exists()
    wait_until(lambda: running.service.records == ["quarantine"])
    assert (contents(root), contents(root, ".Junk")) == ([], ["spam"])


def test_a_correction_outlasts_a_broken_store_and_its_own_file(root, running, monkeypatch):
    tried = threading.Event()

    def refuse(*_, **__):
        tried.set()
        raise StoreError("the database is away")

    with monkeypatch.context() as patch:
        patch.setattr(running.service, "correct", refuse)
        file = drop(root, mail("taught"), ".Learn.Spam")
        assert tried.wait(30)
        file.unlink()
        drop(root, mail("spam"))
        wait_until(lambda: running.service.records)
        running.stop()
    assert running.start().corrections == [("taught", "spam")]


def test_locked_notes_only_delay(tmp_path, root, running):
    problems = metrics.total("store")
    with contextlib.closing(sqlite3.connect(tmp_path / "state" / "watcher.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        drop(root, mail("spam"))
        drop(root, mail("taught"), ".Learn.Spam")
        wait_until(lambda: metrics.total("store") > problems)
    assert running.corrections == [("taught", "spam")]
    assert (contents(root, ".Junk"), running.service.records) == (["spam"], ["quarantine"])


def test_damaged_notes_are_begun_anew(tmp_path, root, running):
    drop(root, mail("spam kept"), part="cur", flags="")
    running.settle().stop()
    (tmp_path / "state" / "watcher.sqlite").write_bytes(b"not a database" * 100)
    drop(root, mail("taught"), ".Learn.Spam")
    assert running.start().corrections == [("taught", "spam")]
    assert contents(root) == ["spam kept"]
    assert (tmp_path / "state" / "watcher.sqlite").stat().st_mode & 0o077 == 0


def test_lost_events_are_made_up_for(root, running, monkeypatch):
    problems = metrics.total("events_lost")
    with monkeypatch.context() as patch:
        patch.setattr(events, "_MOST_WAITING", -1)
        drop(root, mail("spam"))
        drop(root, mail("taught"), ".Learn.Spam")
        time.sleep(0.05)
    wait_until(lambda: running.service.records and running.corrections == [("taught", "spam")])
    assert metrics.total("events_lost") > problems


@pytest.mark.parametrize(
    ("lacking", "number"), [("watch", errno.ENOSPC), ("__init__", errno.EMFILE)]
)
def test_past_the_inotify_limits_mailboxes_are_polled(tmp_path, root, monkeypatch, lacking, number):
    monkeypatch.setattr(events.Events, lacking, fail_with(number))
    monkeypatch.setattr("filterd.maildir.site._POLL_SHARE", 1)
    monkeypatch.setattr("filterd.maildir.site._LONGEST_WAIT_SECONDS", 0.05)
    problems = metrics.total("watch_limit")
    with Watcher(tmp_path, root, filter=True) as running:
        drop(root, mail("spam"))
        drop(root, mail("taught"), ".Learn.Spam")
        wait_until(lambda: running.service.records and running.corrections == [("taught", "spam")])
    assert metrics.total("watch_limit") > problems
