"""The load: mail servers that send and deliver mail, and users who correct it.

Each keeps trying, as the real ones do, and enters all that it does in the ledger.
"""

import contextlib
import itertools
import mailbox
import os
import random
import re
import smtplib
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from filterd.mail.message import read_message
from tests.faults.ledger import Attempt, actions_of, marked
from tests.servers.daemon import SAMPLES
from tests.waiting import wait_until

SENDERS = 3
PATIENCE_SECONDS = 120


def until(condition):
    return wait_until(condition, PATIENCE_SECONDS)


def _samples(name):
    with contextlib.closing(mailbox.mbox(SAMPLES / name, create=False)) as mbox:
        return [mbox.get_bytes(key) for key in mbox.iterkeys()]


_SAMPLES = {True: _samples("spam.mbox"), False: _samples("ham.mbox")}


def compose(rng, serial, subject=None):
    """A message like no other, and whether it is spam. One in twenty is too large for memory."""
    is_spam = rng.random() < 0.5
    raw = rng.choice(_SAMPLES[is_spam])
    if subject:
        raw = re.sub(rb"(?m)^Subject:.*(?:\n[ \t].*)*", b"Subject: " + subject.encode(), raw)
    raw += f"\n.\n..number {serial}, café\n".encode()
    if not subject and rng.random() < 0.05:
        raw += (b"-" * 70 + b"\n") * 2500
    return raw.replace(b"\n", b"\r\n"), is_spam


class Traffic:
    def __init__(self, ledger, seed, smtp_port, spamd_port, maildir, send_pause):
        self.done = Counter()  # "sent", "delivered", "moved" and "told"
        self._ledger, self._seed, self._maildir = ledger, seed, maildir
        self._smtp_port, self._spamd_port = smtp_port, spamd_port
        self._send_pause = send_pause
        self._serials = itertools.count(1)
        self._rounds = itertools.count()
        self._is_abandoned = False

    def start(self, corrections=True):
        self._stopping = threading.Event()
        steps = [*[self.send] * SENDERS, self.deliver]
        steps += [self._move, self._tell] if corrections else []
        self._pool = ThreadPoolExecutor(len(steps))
        self._jobs = [
            self._pool.submit(self._repeat, step, f"{self._seed} {next(self._rounds)}")
            for step in steps
        ]

    def stop(self):
        """Return once all that was begun is acknowledged."""
        self._stopping.set()
        self._pool.shutdown()
        for job in self._jobs:
            job.result()

    def abandon(self):
        """Give up at once, after a failure."""
        self._is_abandoned = True
        self._stopping.set()

    def wait_for(self, **more):
        goal = {kind: self.done[kind] + count for kind, count in more.items()}

        def is_reached():
            for job in self._jobs:
                if job.done():
                    job.result()
            return all(self.done[kind] >= count for kind, count in goal.items())

        until(is_reached)

    def _repeat(self, step, seed):
        rng = random.Random(seed)
        mean_pause = self._send_pause if step == self.send else 0.15
        while not self._stopping.wait(rng.uniform(0, 2 * mean_pause)):
            step(rng)

    def _retry(self, succeeds):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not succeeds():
            assert time.monotonic() < deadline and not self._is_abandoned, "never acknowledged"
            time.sleep(0.05)

    def send(self, rng, subject=None):
        """Send one message by SMTP until it is accepted or refused. Returns its serial number."""
        serial = next(self._serials)
        raw, _ = compose(rng, serial, subject)
        numbers = itertools.count(1)

        def is_settled():
            mark = serial, next(numbers)
            attempt = self._ledger.attempts[mark] = self._try_smtp(marked(raw, *mark))
            return attempt.outcome in ("accepted", "refused")

        self._retry(is_settled)
        self.done["sent"] += 1
        return serial

    def _try_smtp(self, raw):
        attempt = Attempt(raw, "deferred", began=time.monotonic())
        client = smtplib.SMTP(local_hostname="client.example", timeout=PATIENCE_SECONDS)
        steps = [
            (b"EHLO client.example\r\n", 250),
            (b"MAIL FROM:<sender@example.net> BODY=8BITMIME\r\n", 250),
            (b"RCPT TO:<user@example.org>\r\n", 250),
            (b"DATA\r\n", 354),
            (raw.replace(b"\n.", b"\n..") + b".\r\n", 250),
        ]
        with contextlib.closing(client), contextlib.suppress(OSError):
            code, text = client.connect("127.0.0.1", self._smtp_port)
            expected = 220
            for data, next_expected in steps:
                if code != expected:
                    break
                if expected == 354:
                    attempt.outcome = "unanswered"
                client.send(data)
                (code, text), expected = client.getreply(), next_expected
            else:
                attempt.outcome = "accepted" if code == 250 else "deferred"
            attempt.reply = b"%d %b" % (code, text)
            if code >= 500:
                attempt.outcome = "refused"
        attempt.ended = time.monotonic()
        return attempt

    def prepare_delivery(self, rng, subject=None):
        """Write a message to the maildir's tmp. Calling the result delivers it."""
        serial = next(self._serials)
        raw = marked(compose(rng, serial, subject)[0], serial, 1).replace(b"\r\n", b"\n")
        draft = self._maildir / "tmp" / f"{int(time.time())}.M{serial}.harness"
        draft.write_bytes(raw)

        def finish():
            draft.rename(self._maildir / "new" / draft.name)
            self._ledger.attempts[serial, 1] = Attempt(raw, "accepted")
            self.done["delivered"] += 1
            return serial

        return finish

    def deliver(self, rng, subject=None):
        with contextlib.suppress(OSError):  # a full disk: the mail server keeps the message
            return self.prepare_delivery(rng, subject)()

    def _move(self, rng):
        """Correct a stamped message: across the edge of Junk, or into a learn folder."""
        is_in_junk = rng.random() < 0.5
        folder = self._maildir / (".Junk" if is_in_junk else "")
        is_spam = not is_in_junk
        if rng.random() < 0.5:
            target = ".Junk" if is_spam else ""
        else:
            target = ".Learn.Spam" if is_spam else ".Learn.Ham"
        with contextlib.suppress(OSError, IndexError):  # it has gone, or the disk is full
            path = rng.choice([*folder.glob("new/*"), *folder.glob("cur/*")])
            raw = path.read_bytes()
            message_id = read_message(raw).id
            # Once each, as a move and its undoing while the daemon is dead leave no trace.
            is_new = message_id not in self._ledger.labels
            if is_new and actions_of(raw) and b"Subject: fault: " not in raw:
                base = path.name.partition(":")[0]
                with (folder / "dovecot-uidlist").open("a") as uidlist:
                    uidlist.write(f"1 :{base}\n")  # as Dovecot does before a client can see it
                os.rename(path, self._maildir / target / "cur" / f"{base}:2,S")
                self._ledger.labels[message_id] = is_spam
                self.done["moved"] += 1

    def _tell(self, rng):
        """Give a label by spamd's TELL, until it is acknowledged."""
        raw, is_spam = compose(rng, next(self._serials))
        request = (
            f"TELL SPAMC/1.5\r\nMessage-class: {'spam' if is_spam else 'ham'}\r\nSet: local\r\n"
            f"User: teacher\r\nContent-length: {len(raw)}\r\n\r\n"
        ).encode() + raw

        def is_acknowledged():
            address = "127.0.0.1", self._spamd_port
            with (
                contextlib.suppress(OSError),
                socket.create_connection(address, PATIENCE_SECONDS) as connection,
                connection.makefile("rb") as replies,
            ):
                connection.sendall(request)
                return b"DidSet" in replies.read()
            return False

        self._retry(is_acknowledged)
        self._ledger.labels[read_message(raw).id] = is_spam
        self.done["told"] += 1
