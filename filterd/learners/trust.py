"""Which of a mailbox's labels may teach the shared model.

The model's real mistakes lie mostly near its boundary. A user who files good mail as spam, or the
reverse, keeps contradicting it where it is sure. So each mailbox has a count of doubt for each
label, a CUSUM (Page, 1954): a label that contradicts a sure model raises it, and any other label,
or time, lowers it. Labels teach at once until the count passes a limit. Then the past month's are
taken back, and later ones are withheld until the count has stayed low for three weeks.
"""

from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays
from filterd.learners.scorer import Scorer
from filterd.learners.stream import Kind, Lesson
from filterd.learners.vector import Vector

SURE_LOG_ODDS = 3.0
MATURE_EXAMPLES = 200  # of each class; a younger model is in no position to doubt anybody
PROBATION_DAYS = 30  # how far back labels are taken back, and how long a referee serves
DOUBT_LIMIT = 12.0  # in contradictions
MOST_DOUBT = 20.0
SUSPENSION_DAYS = 21  # a flood has stretches of mail that the model is unsure of
RELIEF_A_LABEL = 0.5
RELIEF_A_DAY = 1.0
LESSONS_ON_PROBATION = 256  # for the whole site

_DAY = 86_400

Account = tuple[str, bool]  # a mailbox, and whether the label is spam


class Referee:
    """An older copy of the shared model, which labels are held against.

    The live model will not do: a few wrong labels make it unsure of all good mail.
    """

    def __init__(self, arrays: Arrays, time: float) -> None:
        self._scorer = Scorer.from_arrays({name: array.copy() for name, array in arrays.items()})
        self._time = time
        self._is_mature = min(self._scorer.spam_count, self._scorer.ham_count) >= MATURE_EXAMPLES

    def log_odds(self, vector: Vector) -> float:
        return self._scorer.log_odds(self._scorer.margin(vector)) if self._is_mature else 0.0

    def is_stale(self, time: float) -> bool:
        return time - self._time > _DAY * (PROBATION_DAYS if self._is_mature else 1)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {**self._scorer.to_arrays(), "copied_at": np.array(self._time)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        scorer = dict(arrays)
        return cls(scorer, float(scorer.pop("copied_at")))


class Ruling(NamedTuple):
    teaches: bool
    is_doubted: bool
    taken_back: list[Lesson]  # earlier lessons, which the shared model must now forget


class _Probation(msgspec.Struct, array_like=True):
    """A lesson that taught, and may yet be taken back."""

    account: Account
    time: float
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
    suspended_until: dict[Account, float] = {}
    probation: list[_Probation] = []
    withheld: dict[str, set[str]] = {}  # the keys, by mailbox

    def rule_on(self, mailbox: str, lesson: Lesson, log_odds: float, time: float) -> Ruling:
        """`log_odds` is the referee's view of the message; `time` is in seconds."""
        account = (mailbox, lesson.is_spam)
        doubt, since = self.doubts.pop(account, (0.0, time))
        doubt = max(0, doubt - RELIEF_A_DAY * max(0, time - since) / _DAY)
        contradicts = (-log_odds if lesson.is_spam else log_odds) > SURE_LOG_ODDS
        doubt = min(MOST_DOUBT, doubt + (1 if contradicts else -RELIEF_A_LABEL))
        if doubt > 0:
            self.doubts[account] = (doubt, max(time, since))
        if doubt > DOUBT_LIMIT:
            self.suspended_until[account] = time + SUSPENSION_DAYS * _DAY
        if time < self.suspended_until.get(account, time):
            taken_back = self._take_back(account, since=time - PROBATION_DAYS * _DAY)
            keys = self.withheld.setdefault(mailbox, set())
            keys.update(each.key for each in (*taken_back, lesson))
            return Ruling(False, True, taken_back)
        self.withheld.get(mailbox, set()).discard(lesson.key)
        if lesson.kind == "correction" or doubt > 0:  # answered mail would crowd the rest out
            indices, values = (array.tobytes() for array in lesson.vector)
            self.probation.append(
                _Probation(account, time, lesson.key, lesson.kind, indices, values)
            )
            del self.probation[:-LESSONS_ON_PROBATION]
        return Ruling(True, doubt > 0, [])

    def withdraw(self, mailbox: str, key: str) -> bool:
        """Note that a label no longer stands. Returns whether the shared model holds it."""
        self.probation = [p for p in self.probation if (p.account[0], p.key) != (mailbox, key)]
        return key not in self.withheld.get(mailbox, ())

    def _take_back(self, account: Account, since: float) -> list[Lesson]:
        """The account's recent lessons, newest first, which is the order in which to undo them."""
        own = [each for each in self.probation if each.account == account]
        self.probation = [each for each in self.probation if each.account != account]
        return [each.lesson() for each in reversed(own) if each.time >= since]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"state": np.frombuffer(msgspec.msgpack.encode(self), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return msgspec.msgpack.decode(arrays["state"].tobytes(), type=cls)
