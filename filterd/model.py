"""The site's model as a whole: Learner takes labels, and gives the Model that scoring reads."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from filterd.learners.scorer import Scorer
from filterd.learners.stream import Lesson, StreamLearner
from filterd.learners.vector import Vector

Arrays = dict[str, NDArray[Any]]


class Teaching(NamedTuple):
    lesson: Lesson
    mailbox: str = ""  # who gave the label; "" is the operator, or nobody
    is_overruled: bool = False  # by another's later label, so it holds for its own mailbox alone


class Model(NamedTuple):
    shared: Scorer

    def adjusted(self, log_odds: float, vector: Vector, mailboxes: Sequence[str]) -> float:
        """The shared log-odds as the first known one of these mailboxes sees them."""
        return log_odds

    def to_arrays(self) -> Arrays:
        return self.shared.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Scorer.from_arrays(arrays))


class Learner:
    def __init__(self, shared: StreamLearner | None = None) -> None:
        self._shared = shared or StreamLearner()

    @classmethod
    def fit(cls, teachings: Iterable[Teaching], count: int) -> Self:
        """From every label in force: the classes interleaved, each oldest first."""
        lessons = (teaching.lesson for teaching in teachings if not teaching.is_overruled)
        return cls(StreamLearner.fit(lessons, count))

    def learn(self, teaching: Teaching) -> None:
        self._shared.learn(teaching.lesson)

    def forget(self, teaching: Teaching) -> None:
        """Take back what was the message's label; if overruled, from all but its own mailbox."""
        self._shared.forget(teaching.lesson)

    def model(self) -> Model:
        return Model(self._shared.scorer())

    def to_arrays(self) -> Arrays:
        return self._shared.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(StreamLearner.from_arrays(arrays))
