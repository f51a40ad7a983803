"""The site's model as a whole: Learner takes labels, and gives the Model that scoring reads.

The operator's labels teach the shared model. A user's correction adjusts that user's mailbox, and
teaches the shared model too while the mailbox is trusted.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays, joined, part_of
from filterd.learners.personal import PersonalLearner, Preferences, adjust
from filterd.learners.scorer import Scorer
from filterd.learners.stream import Kind, Lesson, StreamLearner
from filterd.learners.trust import Referee, Trust
from filterd.learners.vector import Vector
from filterd.mail.message import Message

# A rebuild teaches so many lessons late. Those that trust takes back meanwhile are then never
# taught, whereas forgetting leaves traces.
REBUILD_LAG = 1000

# Some bulk senders put a new token in the address of each issue: after a "+", or as all of it.
_ADDRESS_TOKEN = re.compile(r"(?<=<)[^@<>]{25,200}(?=@)|\+[^@<>+]{0,200}(?=@)")


def sender_of(message: Message) -> str:
    """What the issues of a newsletter have in common, or "" without a From header.

    Where the trusted hop vouches for a sender, mail that only forges its From is another sender's.
    """
    if not (author := message.header("from")):
        return ""
    author = _ADDRESS_TOKEN.sub("", author.lower())
    return f"{author}\n{message.header('list-id')}\n{bool(message.authenticated_sender)}"


class Teaching(NamedTuple):
    lesson: Lesson
    mailbox: str = ""  # who gave the label; "" is the operator, or nobody
    is_overruled: bool = False  # by another's later label, so it holds for its own mailbox alone
    sender: str = ""  # see sender_of
    time: float = 0  # when the label was given, in seconds

    @property
    def is_personal(self) -> bool:
        return bool(self.mailbox) and self.lesson.kind == "correction"


class Model(NamedTuple):
    shared: Scorer
    preferences: Preferences
    withheld: dict[str, int]  # how many labels of each mailbox the shared model was spared

    def adjusted(
        self, log_odds: float, vector: Vector, mailboxes: Sequence[str], message: Message
    ) -> float:
        """The shared log-odds as the first known one of these mailboxes sees them."""
        rows = self.preferences.rows_of(mailboxes)
        return adjust(log_odds, rows, vector, sender_of(message)) if len(rows) else log_odds

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        withheld = msgspec.msgpack.encode(self.withheld, order="deterministic")
        return joined(
            shared=self.shared.to_arrays(),
            personal=self.preferences.to_arrays(),
            trust={"withheld": np.frombuffer(withheld, np.uint8)},
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        shared = Scorer.from_arrays(part_of(arrays, "shared"))
        withheld = msgspec.msgpack.decode(arrays["trust.withheld"].tobytes())
        return cls(shared, Preferences(part_of(arrays, "personal")), withheld)


class Learner:
    def __init__(self, shared: StreamLearner | None = None) -> None:
        self._shared = shared or StreamLearner()
        self._personal = PersonalLearner()
        self._trust = Trust()
        self._referee: Referee | None = None  # until a user gives a label
        # An overruled label leaves the shared model only once its successor proves trusted, or
        # filing good mail as spam would at least erase the operator's ham. Its class and kind wait
        # here, by key, for that successor.
        self._overruled: dict[str, tuple[bool, Kind]] = {}
        self._waiting: deque[tuple[Lesson, tuple[bool, Kind] | None]] = deque()  # with overruled
        self._lag = 0

    @classmethod
    def fit(cls, teachings: Iterable[Teaching], count: int) -> Self:
        """From every label in force: the operator's bulk with its classes interleaved, then the
        others as they came, since trust is judged by the model that each of them met."""
        remaining, first_other, overruled = iter(teachings), [], {}

        def bulk() -> Iterator[Lesson]:
            for teaching in remaining:
                lesson = teaching.lesson
                if lesson.kind != "bulk":
                    first_other.append(teaching)
                    return
                if teaching.is_overruled:
                    overruled[lesson.key] = (lesson.is_spam, lesson.kind)
                yield lesson

        learner = cls(StreamLearner.fit(bulk(), count))
        learner._overruled.update(overruled)
        learner._lag = REBUILD_LAG
        for teaching in chain(first_other, remaining):
            learner.learn(teaching)
        learner._lag = 0
        learner._teach_waiting()
        learner._overruled.clear()
        return learner

    def learn(self, teaching: Teaching) -> None:
        lesson = teaching.lesson
        if teaching.is_personal:
            self._personal.learn(teaching.mailbox, lesson.vector, teaching.sender, lesson.is_spam)
        if teaching.is_overruled and teaching.mailbox:
            return
        overruled = None if lesson.kind == "unreported" else self._overruled.pop(lesson.key, None)
        if teaching.is_overruled:
            self._overruled[lesson.key] = (lesson.is_spam, lesson.kind)
        if not teaching.mailbox or self._admit(teaching):
            self._waiting.append((lesson, overruled))
            self._teach_waiting(leave=self._lag)

    def _teach_waiting(self, leave: int = 0) -> None:
        while len(self._waiting) > leave:
            lesson, overruled = self._waiting.popleft()
            if overruled:
                self._shared.forget(Lesson(lesson.key, lesson.vector, *overruled))
            self._shared.learn(lesson)

    def _admit(self, teaching: Teaching) -> bool:
        self._referee = self._referee or self._new_referee(teaching.time)
        log_odds = self._referee.log_odds(teaching.lesson.vector)
        ruling = self._trust.rule_on(teaching.mailbox, teaching.lesson, log_odds, teaching.time)
        if self._referee.is_stale(teaching.time) and not ruling.is_doubted:
            self._referee = self._new_referee(teaching.time)
        for lesson in ruling.taken_back:
            self._take_back(lesson)
        return ruling.teaches

    def _new_referee(self, time: float) -> Referee:
        self._teach_waiting()
        return Referee(self._shared.scorer().to_arrays(), time)

    def _take_back(self, lesson: Lesson) -> None:
        for place, (waiting, _) in enumerate(self._waiting):
            if (waiting.key, waiting.kind) == (lesson.key, lesson.kind):
                del self._waiting[place]
                return
        self._shared.forget(lesson)

    def forget(self, teaching: Teaching) -> None:
        """Take back what was the message's label. If it is overruled, it stays with its own
        mailbox, and the label that overrules it is the next to be learned."""
        lesson = teaching.lesson
        if teaching.is_personal and not teaching.is_overruled:
            self._personal.forget(teaching.mailbox, lesson.vector, teaching.sender, lesson.is_spam)
        if not self._trust.withdraw(teaching.mailbox, lesson.key):
            return
        if teaching.is_overruled:
            self._overruled[lesson.key] = (lesson.is_spam, lesson.kind)
        else:
            self._shared.forget(lesson)

    def model(self) -> Model:
        withheld = {mailbox: len(keys) for mailbox, keys in self._trust.withheld.items() if keys}
        return Model(self._shared.scorer(), self._personal.preferences(), withheld)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return joined(
            shared=self._shared.to_arrays(),
            personal=self._personal.to_arrays(),
            trust=self._trust.to_arrays(),
            referee=self._referee.to_arrays() if self._referee else {},
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learner = cls(StreamLearner.from_arrays(part_of(arrays, "shared")))
        learner._personal = PersonalLearner.from_arrays(part_of(arrays, "personal"))
        learner._trust = Trust.from_arrays(part_of(arrays, "trust"))
        if referee := part_of(arrays, "referee"):
            learner._referee = Referee.from_arrays(referee)
        return learner
