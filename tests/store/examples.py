"""Small labelled messages and verdict records."""

import time

from filterd.mail.message import read_message
from filterd.recorder import make_label
from filterd.sources import read_path
from filterd.store import journal, reading, verdicts
from filterd.store.records import OPERATOR, VerdictRecord
from tests.servers.daemon import SAMPLES


def message(name):
    return read_message(f"From: a@example.com\nSubject: {name}\n\nAll about {name}.\n".encode())


def label(database, name, is_spam, mailbox="ann", kind="correction", at=None):
    made = make_label(message(name), is_spam, mailbox, kind)
    made.time = at or made.time
    return journal.append(database, [made])


def labels_on(database, name):
    entries = reading.labels_of(database, message(name).id)
    return {entry.mailbox: (entry.is_spam, entry.state) for entry in entries}


def judged(database, name, action, at=None, log_odds=0.0, **more):
    record = VerdictRecord(message(name).id, at or time.time(), action, log_odds, 0, None, **more)
    verdicts.record(database, [record])


def label_samples(database):
    labels = [
        make_label(read_message(raw), name == "spam", OPERATOR, "bulk")
        for name in ("spam", "ham")
        for _, raw in read_path(str(SAMPLES / f"{name}.mbox"), 10**6)
    ]
    journal.append(database, labels)
