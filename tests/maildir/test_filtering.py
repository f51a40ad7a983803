"""Arriving mail, on plain folders."""

import gzip
import os
import shutil

import pytest
from structlog.testing import capture_logs

from filterd import config, metrics
from filterd.mail.stamp import stamp
from filterd.maildir.delivery import create_maildir
from tests.maildir.rig import Watcher, contents, drop, mail, message_files
from tests.needs import need_root
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")

NOBODY = 65534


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
