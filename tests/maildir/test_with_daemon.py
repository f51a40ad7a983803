"""The real daemon, the real Dovecot and an IMAP client, all in the same mailbox."""

import random
import signal
import time

from tests.maildir.rig import mail, message_files, subject_of
from tests.servers.daemon import Daemon, sample
from tests.waiting import wait_until

FALSE_POSITIVES = 'filterd_corrections_total{kind="false_positive"}'
OFFER = subject_of(sample("offer.eml"))


def filtering(tmp_path, user):
    return Daemon(tmp_path, f'[maildir]\npaths = ["{user.maildir}"]\nfilter = true').train()


def test_a_false_positive_is_rescued_and_put_back(tmp_path, user):
    with filtering(tmp_path, user) as daemon:
        wait_until(lambda: daemon.events("watching"))
        for name in ("offer.eml", "meeting.eml"):
            user.dovecot.deliver(user.address, sample(name))
        wait_until(lambda: len(daemon.events("message")) == 2)
        assert user.subjects("Junk") == [OFFER]
        assert user.subjects("INBOX") == [subject_of(sample("meeting.eml"))]

        user.move(OFFER, "Junk", "INBOX")
        wait_until(lambda: daemon.metrics()["filterd_false_positive_ratio"] == 0.5)
        assert daemon.metrics()[FALSE_POSITIVES] == 1
        wait_until(lambda: daemon.score(sample("offer.eml"))["action"] == "pass")

        user.move(OFFER, "INBOX", "Junk")
        wait_until(lambda: daemon.metrics()["filterd_false_positive_ratio"] == 0)
        wait_until(lambda: daemon.score(sample("offer.eml"))["action"] != "pass")
    assert [event["label"] for event in daemon.events("label")] == ["ham", "forget"]


def test_the_notes_keep_no_text_of_a_correction(tmp_path, user):
    with filtering(tmp_path, user) as daemon:
        wait_until(lambda: daemon.events("watching"))
        user.dovecot.deliver(user.address, sample("meeting.eml") + b"zebraquux\n")
        wait_until(lambda: daemon.events("message"))
        user.move(subject_of(sample("meeting.eml")), "INBOX", "Junk")
        wait_until(lambda: daemon.events("label"))
        notes = list(daemon.state_dir.glob("watcher.sqlite*"))
        wait_until(lambda: not any(b"zebraquux" in path.read_bytes() for path in notes))


def test_kill_9_with_a_busy_client_loses_and_doubles_nothing(tmp_path, user):
    chance = random.Random(1)
    daemon, sent = filtering(tmp_path, user), []
    for _ in range(2):
        starts = len(daemon.events("watching"))
        daemon.start()
        try:
            wait_until(lambda starts=starts: len(daemon.events("watching")) > starts)
            for _ in range(chance.randint(20, 40)):
                sent.append(f"number {len(sent):03}")
                user.dovecot.deliver(user.address, mail(sent[-1], "Claim your free prize now!"))
                user.imap.select("INBOX")  # which renames every new file
                user.imap.uid("STORE", "1:*", chance.choice("+-") + "FLAGS", "(\\Flagged)")
                time.sleep(chance.random() / 100)
        finally:
            daemon.stop(signal.SIGKILL)
    starts = len(daemon.events("watching"))
    with daemon:
        wait_until(lambda: len(daemon.events("watching")) > starts)
    assert sorted(user.subjects("INBOX") + user.subjects("Junk")) == sent
    assert {
        file.read_bytes().count(b"X-Filterd-Action") for file in message_files(user.maildir)
    } == {1}
    assert daemon.events("label") == []
