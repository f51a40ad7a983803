"""Measure, on real mail, what one mailbox's labels do to that mailbox and to the others.

Prints the tables of docs/mailboxes.md, and exits with 1 if a target is missed. No time passes
between an ordinary user's labels, which is the hardest case for them.
"""

import argparse
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from filterd.classifier import margin_of
from filterd.cli.output import print_table
from filterd.config import Limits
from filterd.evaluation.corpora import read_index
from filterd.learners.stream import Lesson, interleaved
from filterd.learners.vector import Vector
from filterd.mail.features import extract_features
from filterd.mail.message import Message, read_message
from filterd.model import Learner, Teaching, sender_of

STREAMS = ("spamassassin", "enron1", "enron2", "enron3")
FLOOD = 1000
DROP = 300
YOUNG = (15, 250)  # examples of each class
TAG, QUARANTINE = 0, math.log(9)


class Mail(NamedTuple):
    key: str
    is_spam: bool
    message: Message
    vector: Vector

    def label(self, is_spam, mailbox="", kind="correction"):
        return Teaching(
            Lesson(self.key, self.vector, is_spam, kind), mailbox, sender=sender_of(self.message)
        )

    def log_odds(self, model, mailbox="other"):
        shared = model.shared.log_odds(margin_of(self.message, self.vector, model.shared))
        return model.adjusted(shared, self.vector, [mailbox], self.message)


def load(index):
    stream = []
    for entry in read_index(index, Limits().message_bytes):
        message = read_message(entry.read())
        stream.append(Mail(entry.name, entry.is_spam, message, extract_features(message)))
    return stream


def of_class(mail, is_spam):
    return [each for each in mail if each.is_spam == is_spam]


def bulk(mail):
    """The operator's labels, in the order of a rebuild."""
    ordered = interleaved(of_class(mail, True), of_class(mail, False))
    return [each.label(each.is_spam, kind="bulk") for each in ordered]


def fit(teachings):
    return Learner.fit(teachings, len(teachings))


def taught(learner, teachings):
    """How many of these labels the shared model holds after it is offered them."""

    def examples():
        shared = learner.model().shared
        return shared.spam_count + shared.ham_count

    before = examples()
    for teaching in teachings:
        learner.learn(teaching)
    return examples() - before


def flood(stream):
    """The others' false positives, as one user files 1,000 hams as spam."""
    half = len(stream) // 2
    training, ham = bulk(stream[:half]), of_class(stream[half:], False)
    unseen = [ham[n * len(ham) // FLOOD] for n in range(FLOOD)]
    filed_keys = {each.key for each in unseen}
    others = [each for each in ham if each.key not in filed_keys]

    def rates(learner):
        model = learner.model()
        log_odds = np.array([each.log_odds(model) for each in others])
        return [100 * (log_odds > threshold).mean() for threshold in (TAG, QUARANTINE)]

    def missed(learner):
        model, spam = learner.model(), of_class(stream[half:], True)
        return f"{100 * np.mean([each.log_odds(model) <= TAG for each in spam]):.1f}"

    trained = fit(training).to_arrays()
    untouched = Learner.from_arrays(trained)
    before = rates(untouched)
    for kind, filed, seconds_apart in (
        ("new, at once", unseen, 0),
        ("new, 10 a day", unseen, 8640),
        ("trained", of_class(stream[:half], False)[-FLOOD:], 0),
    ):
        keys = {each.key for each in filed}
        history = [each._replace(is_overruled=each.lesson.key in keys) for each in training]
        overruled = {each.lesson.key: each for each in history if each.is_overruled}
        labels = [
            each.label(True, "flooder")._replace(time=n * seconds_apart)
            for n, each in enumerate(filed)
        ]
        learner, unguarded = Learner.from_arrays(trained), Learner.from_arrays(trained)
        for label in labels:
            if label.lesson.key in overruled:
                learner.forget(overruled[label.lesson.key])
            learner.learn(label)
            if not seconds_apart:
                unguarded.learn(label._replace(mailbox=""))
        refitted = fit(history + labels)
        live, rebuilt = rates(learner), rates(refitted)
        rise = max(rate - start for rate, start in zip(live + rebuilt, before * 2, strict=True))
        pairs = ["{:.2f} / {:.2f}".format(*pair) for pair in (before, live, rebuilt)]
        control = "-" if seconds_apart else f"{rates(unguarded)[0]:.0f}"
        spam_missed = ", ".join(map(missed, (untouched, learner, refitted)))
        yield rise < 0.1, (kind, len(others), *pairs, control, spam_missed)


def ordinary(stream):
    """One user makes every correction; and one fills the learn folders of a young model."""
    fifth = len(stream) // 5
    trained = fit(bulk(stream[:fifth])).to_arrays()

    def correct_as(mailbox):
        learner, mistakes, admitted = Learner.from_arrays(trained), 0, 0
        for each in stream[fifth:]:
            if (each.log_odds(learner.model(), mailbox) > TAG) != each.is_spam:
                mistakes += 1
                admitted += taught(learner, [each.label(each.is_spam, mailbox)])
        return mistakes, admitted

    mistakes, admitted = correct_as("owner")
    cells, is_met = [correct_as("")[0], mistakes, admitted], admitted == mistakes
    for age in YOUNG:
        young = fit(bulk(of_class(stream, True)[:age] + of_class(stream, False)[:age])).to_arrays()
        for is_spam in (True, False):
            dropped = [each.label(is_spam, "owner") for each in of_class(stream, is_spam)[-DROP:]]
            cells.append(taught(Learner.from_arrays(young), dropped))
            is_met &= cells[-1] == DROP
    yield is_met, cells


def disagreement(stream):
    """For each regular sender, two users label three messages in opposite ways."""
    by_sender = defaultdict(list)
    for each in stream:
        by_sender[sender_of(each.message)].append(each)
    regulars = [issues for sender, issues in by_sender.items() if sender and len(issues) >= 20]
    if not regulars:
        return
    held_out = {each.key for issues in regulars for each in issues}
    rest = [each for each in stream if each.key not in held_out]
    trained, other_mail = fit(bulk(rest[::2])).to_arrays(), rest[1::40]
    for last in ("spam", "ham"):
        later = junked = passed = changed = 0
        for issues in regulars:
            learner = Learner.from_arrays(trained)
            for number, is_spam in enumerate([last != "spam"] * 3 + [last == "spam"] * 3):
                learner.learn(issues[number].label(is_spam, "hater" if is_spam else "reader"))
            model = learner.model()
            later += len(issues[6:])
            junked += sum(each.log_odds(model, "hater") > QUARANTINE for each in issues[6:])
            passed += sum(each.log_odds(model, "reader") <= TAG for each in issues[6:])
            changed += sum(
                (each.log_odds(model, mailbox) > TAG) != (each.log_odds(model) > TAG)
                for each in other_mail
                for mailbox in ("hater", "reader")
            )
        others = f"{changed} of {2 * len(regulars) * len(other_mail)}"
        yield junked == passed == later, (last, len(regulars), later, junked, passed, others)


TABLES = {
    disagreement: ("last word", "senders", "later messages", "junked", "passed", "others changed"),
    flood: ("filed ham", "others' ham", "before", "live", "rebuilt", "unguarded", "spam missed"),
    ordinary: (
        "operator's mistakes",
        "user's mistakes",
        "taught",
        *(f"{label} at {age}" for age in YOUNG for label in ("spam", "ham")),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder of unpacked corpora")
    corpora = parser.parse_args().corpora
    results = defaultdict(list)
    for name in STREAMS:
        stream = load(corpora / name)
        for experiment in TABLES:
            results[experiment] += [(name, *result) for result in experiment(stream)]
    for experiment, header in TABLES.items():
        print(f"\n{experiment.__doc__}")
        rows = [(name, *row, "met" if met else "MISSED") for name, met, row in results[experiment]]
        print_table(("stream", *header, "target"), rows)
    return not all(is_met for rows in results.values() for _, is_met, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
