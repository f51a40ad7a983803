"""Which of a mailbox's labels may teach the shared model.

The model's real mistakes lie mostly near its boundary. A user who files good mail as spam, or the
reverse, keeps contradicting it where it is sure. So each mailbox has a count of doubt for each
label, a CUSUM (Page, 1954): a label that contradicts a sure model raises it, and any other label,
or time, lowers it. Labels teach at once until the count passes a limit. Then the run of labels that
raised it is taken back, and later ones are withheld until it has fallen.
"""

from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from filterd.learners.scorer import Arrays
from filterd.learners.stream import Kind, Lesson
from filterd.learners.vector import Vector

SURE_LOG_ODDS = 3.0
DOUBT_LIMIT = 6.0  # in contradictions
MOST_DOUBT = 30.0
RELIEF_A_LABEL = 0.5
RELIEF_A_DAY = 1.0
LESSONS_ON_PROBATION = 256  # for the whole site

Account = tuple[str, bool]  # a mailbox, and whether the label is spam


class Ruling(NamedTuple):
    teaches: bool
    taken_back: list[Lesson]  # earlier lessons, which the shared model must now forget


class _Probation(msgspec.Struct, array_like=True):
    """A lesson that taught while its mailbox was in some doubt."""

    account: Account
    key: str
    kind: Kind
    indices: bytes
    values: bytes

    def lesson(self) -> Lesson:
        indices = np.frombuffer(self.indices, np.int32)
        vector = Vector(indices, np.frombuffer(self.values, np.float32))
        return Lesson(self.key, vector, self.account[1], self.kind)


class Trust(msgspec.Struct):
    doubts: dict[Account, tuple[float, float]] = {}  # each with the time of its last change
    probation: list[_Probation] = []
    withheld: set[tuple[str, str]] = set()  # mailbox and key

    def rule_on(self, mailbox: str, lesson: Lesson, log_odds: float, time: float) -> Ruling:
        """`log_odds` is the shared model's present view of the message; `time` is in seconds."""
        account = (mailbox, lesson.is_spam)
        doubt, since = self.doubts.pop(account, (0.0, time))
        doubt = max(0, doubt - RELIEF_A_DAY * max(0, time - since) / 86_400)
        if doubt == 0:
            self._end_probation(account)
        contradicts = (-log_odds if lesson.is_spam else log_odds) > SURE_LOG_ODDS
        doubt = min(MOST_DOUBT, doubt + (1 if contradicts else -RELIEF_A_LABEL))
        if doubt > 0:
            self.doubts[account] = (doubt, max(time, since))
        if doubt > DOUBT_LIMIT:
            taken_back = self._end_probation(account)
            self.withheld.update((mailbox, each.key) for each in (*taken_back, lesson))
            return Ruling(False, taken_back)
        self.withheld.discard((mailbox, lesson.key))
        if doubt > 0:
            indices, values = (array.tobytes() for array in lesson.vector)
            self.probation.append(_Probation(account, lesson.key, lesson.kind, indices, values))
            del self.probation[:-LESSONS_ON_PROBATION]
        return Ruling(True, [])

    def withdraw(self, mailbox: str, key: str) -> bool:
        """Note that a label no longer stands. Returns whether the shared model holds it."""
        self.probation = [p for p in self.probation if (p.account[0], p.key) != (mailbox, key)]
        return (mailbox, key) not in self.withheld

    def _end_probation(self, account: Account) -> list[Lesson]:
        """The account's lessons, newest first, which is the order in which to undo them."""
        lessons = [each.lesson() for each in reversed(self.probation) if each.account == account]
        self.probation = [each for each in self.probation if each.account != account]
        return lessons

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        state = (list(self.doubts.items()), self.probation, sorted(self.withheld))
        return {"state": np.frombuffer(msgspec.msgpack.encode(state), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        doubts, probation, withheld = msgspec.msgpack.decode(arrays["state"].tobytes(), type=_State)
        return cls(dict(doubts), probation, withheld)


_State = tuple[list[tuple[Account, tuple[float, float]]], list[_Probation], set[tuple[str, str]]]
