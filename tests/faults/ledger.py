"""What was handed to filterd, and the audit of what came of it.

SMTP leaves one window for a duplicate (RFC 1047): the final dot was sent, and no reply came. So
each try at a message is marked, and a copy must be explained by the try whose mark it bears.
"""

import contextlib
import math
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from tests.servers.next_hop import REFUSE

# "unanswered" is that window; "deferred" is a 4xx, or a connection lost before the final dot.
Outcome = Literal["accepted", "refused", "deferred", "unanswered"]

_MARK = re.compile(rb"^X-Attempt: (\d+)\.(\d+)", re.MULTILINE)
_ADDED_HEADERS = re.compile(
    rb"^(?:X-Spam-\w+|X-Filterd-\w+|Received):.*\n(?:[ \t].*\n)*", re.MULTILINE
)
_ACTION = re.compile(rb"^X-Filterd-Action: (\w+)", re.MULTILINE)


def marked(raw, serial, number):
    return b"X-Attempt: %d.%d\r\n%b" % (serial, number, raw)


def mark_of(raw):
    """The message's serial number, and the number of the try."""
    found = _MARK.search(raw)
    return found and (int(found[1]), int(found[2]))


def actions_of(raw):
    return [action.decode() for action in _ACTION.findall(raw)]


def is_unscored(raw):
    return b"unscored" in raw[: raw.index(b"X-Attempt")]


@dataclass
class Attempt:
    raw: bytes  # as it must come out, but for the added headers
    outcome: Outcome
    reply: bytes = b""
    began: float = 0
    ended: float = 0


class Ledger:
    def __init__(self):
        self.attempts = {}  # by mark
        self.lost_replies = Counter()  # by mark: the same window, on another leg of the way
        self.labels = {}  # by message id: whether it is spam
        self.is_scoring_broken = False  # whether a fault excuses unscored mail
        self.suspects = []  # ids of messages that two processes had in hand when killed
        self._deadly_spans = []

    @contextlib.contextmanager
    def processes_dying(self):
        """Only a try that overlaps such a span may go unanswered."""
        self._deadly_spans.append(span := [time.monotonic(), math.inf])
        yield
        span[1] = time.monotonic()

    def audit_mail(self, copies):
        """Every breach of the promises, given all the copies that came out anywhere."""
        breaches, found = [], Counter()
        for copy in copies:
            mark = mark_of(copy)
            found[mark] += 1
            if mark not in self.attempts:
                breaches.append(f"a message that nobody sent: {copy[:80]}")
            elif _ADDED_HEADERS.sub(b"", copy) != self.attempts[mark].raw:
                breaches.append(f"{mark} was changed")
            elif len(actions_of(copy)) != 1:
                breaches.append(f"{mark} has {len(actions_of(copy))} stamps")
            elif is_unscored(copy) and not self._may_go_unscored(copy):
                breaches.append(f"{mark} went unscored")
        for mark, attempt in self.attempts.items():
            if attempt.outcome == "accepted" and not found[mark]:
                breaches.append(f"{mark} was lost")
            most = (attempt.outcome in ("accepted", "unanswered")) + self.lost_replies[mark]
            if found[mark] > most:
                breaches.append(f"{mark} was {attempt.outcome}, yet came out {found[mark]} times")
            if attempt.outcome == "refused" and attempt.reply != REFUSE:
                breaches.append(f"{mark} was refused, and not by the next hop: {attempt.reply}")
            if attempt.outcome == "unanswered" and not any(
                attempt.began <= end and start <= attempt.ended for start, end in self._deadly_spans
            ):
                breaches.append(f"{mark} went unanswered, though no process was dying")
        return breaches

    def audit_labels(self, entries):
        """Every breach, given the journal's corrections as (message id, is_spam, state)."""
        found = defaultdict(list)
        for message_id, is_spam, state in entries:
            found[message_id].append((is_spam, state))
        return [
            f"label {message_id}: gave {self.labels.get(message_id)}, found {found[message_id]}"
            for message_id in sorted(found.keys() | self.labels.keys())
            if message_id not in self.labels
            or found[message_id] != [(self.labels[message_id], "standing")]
        ]

    def _may_go_unscored(self, copy):
        return self.is_scoring_broken or any(each.encode() in copy for each in self.suspects)

    def outcomes(self):
        return Counter(attempt.outcome for attempt in list(self.attempts.values()))
