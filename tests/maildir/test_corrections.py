"""What users do in a real IMAP client, and what the watcher makes of it."""

import contextlib
import itertools
import os
import random
import time

import pytest

from tests.maildir.rig import User, Watcher, mail
from tests.servers.dovecot import Dovecot
from tests.waiting import wait_until

QUARANTINED = "X-Spam-Flag: YES\nX-Filterd-Action: quarantine\n"
TAGGED = "X-Filterd-Action: tag\n"


@pytest.fixture
def watcher(tmp_path, user):
    with Watcher(tmp_path, user.maildir) as watcher:
        yield watcher


@pytest.fixture(params=["running", "stopped"])
def meanwhile(request, watcher):
    """What is done in this context is done with the watcher running, or while it is stopped."""

    @contextlib.contextmanager
    def context():
        watcher.settle()
        if request.param == "stopped":
            watcher.stop()
        yield
        if request.param == "stopped":
            watcher.start()

    return context


def test_moves_into_and_out_of_junk(user, watcher, meanwhile):
    for way in ("move", "copy_and_expunge"):
        user.receive(f"missed {way}")
        user.receive(f"caught {way}", QUARANTINED)
    assert user.subjects("Junk") == ["caught copy_and_expunge", "caught move"]
    assert watcher.corrections == []

    with meanwhile():
        for way in ("move", "copy_and_expunge"):
            getattr(user, way)(f"missed {way}", "INBOX", "Junk")
            getattr(user, way)(f"caught {way}", "Junk", "Archive")
    assert sorted(watcher.corrections) == [
        ("caught copy_and_expunge", "ham"),
        ("caught move", "ham"),
        ("missed copy_and_expunge", "spam"),
        ("missed move", "spam"),
    ]

    with meanwhile():
        for way in ("move", "copy_and_expunge"):
            getattr(user, way)(f"missed {way}", "Junk", "INBOX")
            getattr(user, way)(f"caught {way}", "Archive", "Junk")
    assert [label for _, label in watcher.corrections[4:]] == [None] * 4


def test_a_rescue_by_copy_and_expunge_while_another_copy_is_kept(user, watcher):
    for subject in ("rescued", "emptied"):
        user.receive(subject)
        user.copy(subject, "INBOX", "Archive")
        watcher.settle()
        user.move(subject, "INBOX", "Junk")
        watcher.settle()
    user.copy("rescued", "Junk", "INBOX")
    user.move("emptied", "Archive", "INBOX")
    watcher.settle()
    for subject in ("rescued", "emptied"):
        user.delete(subject, "Junk")
    assert watcher.corrections == [("rescued", "spam"), ("emptied", "spam"), ("rescued", None)]


def test_a_learn_folder_that_is_renamed_back_teaches_nothing_again(user, watcher):
    user.receive("doubtful")
    user.copy("doubtful", "INBOX", "Learn.Ham")
    watcher.settle()
    user.move("doubtful", "INBOX", "Junk")
    for names in (("Learn.Ham", "Trash.Ham"), ("Trash.Ham", "Learn.Ham")):
        watcher.settle()
        assert user.imap.rename(*names)[0] == "OK"
    watcher.settle().stop()
    assert watcher.start().labels == {"doubtful": "spam"}


def test_removing_a_keyword_takes_back_only_what_it_said(user, watcher):
    for subject in ("moved", "answered"):
        user.receive(subject)
    user.move("moved", "INBOX", "Junk")
    user.mark("answered", "INBOX", "\\Seen \\Answered")
    for how in "+-":
        watcher.settle()
        user.mark("moved", "Junk", "$Junk", how)
        user.mark("answered", "INBOX", "$Junk", how)
    assert watcher.labels == {"moved": "spam", "answered": "implied"}


def test_what_means_nothing(user, watcher, meanwhile):
    for folder in ("Papierkorb", "Spam"):
        user.imap.create(folder)
    for subject in ("trashed", "expunged", "read", "german", "sideways", "restored", "renamed"):
        user.receive(subject, QUARANTINED)
    for subject in ("archived", "deleted"):
        user.receive(subject)
    with meanwhile():
        user.move("trashed", "Junk", "Trash")
        user.delete("expunged", "Junk")
        user.mark("read", "Junk", "\\Seen \\Flagged \\Answered $Label1")
        user.move("german", "Junk", "Papierkorb")
        user.move("sideways", "Junk", "Spam")
        user.move("restored", "Junk", "Trash")
        user.move("restored", "Trash", "Junk")
        user.move("archived", "INBOX", "Archive")
        user.move("deleted", "INBOX", "Trash")
        user.receive("filed by sieve", QUARANTINED)
        user.receive("trashed")  # the same message, sent again
    with meanwhile():
        assert user.imap.rename("Spam", "Old")[0] == "OK"
        assert user.imap.rename("Archive", "Spam")[0] == "OK"
    assert watcher.corrections == []


def test_mail_that_came_and_was_moved_unseen(user, watcher, meanwhile):
    with meanwhile():
        user.receive("missed")
        user.receive("caught", QUARANTINED)
        user.move("missed", "INBOX", "Junk")
        user.move("caught", "Junk", "INBOX")
    assert watcher.labels == {"missed": "spam", "caught": "ham"}


def test_new_folders_foreign_names_and_a_rescue_from_trash(user, watcher, meanwhile):
    user.receive("missed")
    user.receive("caught", QUARANTINED)
    user.receive("binned", QUARANTINED)
    with meanwhile():
        for folder in ('"Courrier ind&AOk-sirable"', "Work.2026"):
            assert user.imap.create(folder)[0] == "OK"
        user.move("missed", "INBOX", "Courrier ind&AOk-sirable")
        user.move("caught", "Junk", "Work.2026")
        user.move("binned", "Junk", "Trash")
    with meanwhile():
        user.move("binned", "Trash", "INBOX")
    assert watcher.labels == {"missed": "spam", "caught": "ham", "binned": "ham"}


def test_the_last_learn_folder_wins_and_keeps_the_mail(user, watcher, meanwhile):
    assert {b"Learn.Spam", b"Learn.Ham"} <= {line.split()[-1] for line in user.imap.lsub()[1]}
    for subject, *folders in (
        ("one", "Learn.Spam", "Learn.Ham"),
        ("two", "Learn.Ham", "Learn.Spam"),
    ):
        user.receive(subject)
        with meanwhile():
            for folder in folders:
                time.sleep(0.02)  # longer than a tick of the file system's clock
                user.copy(subject, "INBOX", folder)
    with meanwhile():
        user.move("two", "INBOX", "Archive")  # the user's own copy, which says nothing
        user.delete("one", "Learn.Ham")
    assert watcher.corrections == [("one", "spam"), ("one", "ham"), ("two", "ham"), ("two", "spam")]
    assert user.subjects("Learn.Spam") == ["one", "two"]


def test_keywords_and_answers(user, watcher, meanwhile):
    for subject in ("junk", "thunderbird", "answered", "unmarked"):
        user.receive(subject)
    user.receive("caught", QUARANTINED)
    user.receive("tagged", TAGGED)
    with meanwhile():
        user.mark("junk", "INBOX", "$Label1 $Junk")
        user.mark("thunderbird", "INBOX", "Junk")
        user.move("thunderbird", "INBOX", "Trash")
        user.mark("caught", "Junk", "$NotJunk")
        user.mark("tagged", "INBOX", "\\Seen NonJunk")
        user.mark("answered", "INBOX", "\\Answered")
        user.mark("unmarked", "INBOX", "$Junk")
    spam = dict.fromkeys(("junk", "thunderbird", "unmarked"), "spam")
    assert watcher.labels == {**spam, "caught": "ham", "tagged": "ham", "answered": "implied"}

    with meanwhile():
        user.mark("junk", "INBOX", "$NotJunk", how="")
        user.mark("unmarked", "INBOX", "$Junk", how="-")
        user.mark("tagged", "INBOX", "\\Answered")
        user.move("answered", "INBOX", "Junk")
    assert dict(watcher.corrections[6:]) == {"junk": "ham", "unmarked": None, "answered": "spam"}


def test_a_mail_programs_own_keywords_overrule_nobody(user, watcher):
    user.receive("ordinary")
    user.receive("tagged", TAGGED)
    user.receive("rescued", QUARANTINED)
    user.move("rescued", "Junk", "INBOX")
    watcher.settle()
    user.mark("ordinary", "INBOX", "NonJunk")
    user.mark("tagged", "INBOX", "NonJunk")
    user.mark("rescued", "INBOX", "Junk")
    assert watcher.corrections == [("rescued", "ham")]

    user.move("ordinary", "INBOX", "Junk")  # with NonJunk still on it
    assert watcher.labels == {"rescued": "ham", "ordinary": "spam"}


def test_mail_from_before_the_first_start(tmp_path, user):
    user.receive("spam in the inbox")
    user.receive("answered")
    user.mark("answered", "INBOX", "\\Answered")
    user.receive("spam unfetched")
    user.dovecot.deliver(user.address, mail("old junk"))
    user.move("old junk", "INBOX", "Junk")
    user.imap.create("Learn.Ham")
    user.imap.append("Learn.Ham", None, None, mail("waiting"))
    with Watcher(tmp_path, user.maildir, filter=True) as watcher:
        assert watcher.corrections == [("waiting", "ham")]
        user.move("old junk", "Junk", "INBOX")
        watcher.settle().stop()
        assert watcher.start().corrections == [("waiting", "ham"), ("old junk", "ham")]
        assert watcher.service.records == []
    assert user.subjects("Junk") == []


def test_mail_that_a_user_puts_in_the_inbox_stays(tmp_path, user):
    with Watcher(tmp_path, user.maildir, filter=True) as watcher:
        user.receive("spam rescued")
        wait_until(lambda: watcher.service.records)
        user.imap.append("Archive", None, None, mail("spam archived"))
        user.move("spam rescued", "Junk", "INBOX")
        user.copy("spam archived", "Archive", "INBOX")
        received = "Received: by mx.example.org; Mon, 5 Jan 2015 10:00:00 +0000\n"
        user.imap.append("INBOX", None, None, mail("spam appended"))
        user.imap.append("INBOX", None, None, mail("spam imported", headers=received))
        assert watcher.labels == {"spam rescued": "ham"}
        assert watcher.service.records == ["quarantine"]
    assert len(user.subjects("INBOX")) == 4


def test_compressed_mail_copied_without_links(tmp_path):
    settings = (
        "protocol lmtp {\n mail_plugins = sieve zlib\n}\nprotocol imap {\n mail_plugins = zlib\n}\n"
        "plugin {\n zlib_save = lz4\n}\nmaildir_copy_with_hardlinks = no\n"
    )
    with Dovecot(settings) as dovecot:
        user = User(dovecot)
        user.receive("old", QUARANTINED)
        assert b"Subject" not in next(user.maildir.glob(".Junk/new/*")).read_bytes()[:20]
        with Watcher(tmp_path, user.maildir, filter=True) as watcher:
            dovecot.deliver(user.address, mail("spam", "A long line of text.\n" * 9000))
            wait_until(lambda: watcher.service.records)
            assert user.fetch("spam", "Junk", "(BODY[TEXT])")[1].count(b"A long line") == 9000
            user.move("old", "Junk", "INBOX")
            user.move("spam", "Junk", "INBOX")
            assert watcher.labels == {"old": "ham", "spam": "ham"}
        assert user.subjects("INBOX") == ["old", "spam"]
        user.imap.logout()
        assert "Error" not in dovecot.log


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILTERD_SEEDS", "1"))))
def test_random_actions_with_stops_and_starts(tmp_path, user, seed):
    """A message is labelled just if it lies on the other side from where it was filed."""
    chance = random.Random(seed)
    subjects = (f"{chance.choice(['spam', 'ham'])} {number:03}" for number in itertools.count())
    places = {}
    with Watcher(tmp_path, user.maildir, filter=True) as watcher:
        for _ in range(8):
            arrived = list(itertools.islice(subjects, 2))
            is_stopped = chance.random() < 0.5
            if is_stopped:
                watcher.settle().stop()
            for subject in arrived:
                user.receive(subject)
            for subject in chance.choices(list(places), k=2 * len(places)):
                source = places[subject]
                if chance.random() < 0.25:
                    user.mark(subject, source, "\\Seen \\Flagged", how=chance.choice("+-"))
                    continue
                target = chance.choice(sorted({"INBOX", "Archive", "Junk"} - {source}))
                chance.choice([user.move, user.copy_and_expunge])(subject, source, target)
                places[subject] = target
            if is_stopped:
                watcher.start()
            places.update({each: "Junk" if "spam" in each else "INBOX" for each in arrived})
            wait_until(lambda: len(watcher.service.records) == len(places))
            assert watcher.labels == {
                subject: "spam" if place == "Junk" else "ham"
                for subject, place in places.items()
                if (place == "Junk") != ("spam" in subject)
            }
    for folder in ("INBOX", "Archive", "Junk"):
        assert user.subjects(folder) == sorted(s for s, place in places.items() if place == folder)
