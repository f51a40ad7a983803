"""The watcher under crashes, races, full disks and lost events."""

import contextlib
import errno
import os
import sqlite3
import threading
import time

import pytest

from filterd import metrics
from filterd.errors import StoreError
from filterd.maildir import events, refile
from filterd.maildir.delivery import create_folder
from filterd.maildir.directory import Directory
from tests.maildir.rig import Watcher, contents, drop, mail, message_files
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")


def fail_with(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


class Killed(BaseException):
    """Passes every handler that would tidy up, and leaves the notes uncommitted."""


def crash_while_filing(root, running, monkeypatch, step, subject):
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
        drop(root, mail(subject))
        assert died.wait(30)


@pytest.mark.parametrize("is_moved", [True, False])
def test_a_crash_while_filing_and_then_a_learn_folder(root, running, monkeypatch, is_moved):
    crash_while_filing(root, running, monkeypatch, "unlink", "ham")
    (stamped,) = root.glob("new/*.filterd-*")
    (os.rename if is_moved else os.link)(
        stamped, root / ".Learn.Ham" / "cur" / f"{stamped.name}:2,S"
    )
    assert running.start().labels == {"ham": "ham"}
    assert contents(root, ".Learn.Ham") == ["ham"]
    wait_until(lambda: contents(root) == ([] if is_moved else ["ham"]))


@pytest.mark.parametrize("step", ["move", "unlink", "record"])
@pytest.mark.parametrize("meanwhile", ["nothing", "fetched", "rescued"])
def test_a_crash_while_filing_loses_and_doubles_nothing(
    root, running, monkeypatch, step, meanwhile
):
    crash_while_filing(root, running, monkeypatch, step, "spam")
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
