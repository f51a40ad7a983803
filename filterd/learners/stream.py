"""PA-AMU over a stream: each lesson starts a short round over a bounded memory of lessons."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.scorer import Arrays, Scorer
from filterd.learners.vector import DIMENSIONS, Vector

Kind = Literal["bulk", "correction", "implied", "unreported"]


class Lesson(NamedTuple):
    key: str
    vector: Vector
    is_spam: bool
    kind: Kind
    margin: float = 0


class StreamLearner:
    def __init__(self) -> None:
        self._weights = np.zeros(DIMENSIONS, np.float32)
        self._counts = np.zeros(2, np.int64)

    @classmethod
    def fit(cls, lessons: Iterable[Lesson], count: int) -> Self:
        learner = cls()
        for lesson in lessons:
            learner.learn(lesson)
        return learner

    def learn(self, lesson: Lesson) -> None:
        if lesson.kind != "unreported":
            self._counts[int(lesson.is_spam)] += 1
            self._step(lesson.vector, 1 if lesson.is_spam else -1, 1)

    def forget(self, lesson: Lesson) -> None:
        if lesson.kind != "unreported":
            self._counts[int(lesson.is_spam)] = max(0, self._counts[int(lesson.is_spam)] - 1)
            self._step(lesson.vector, -1 if lesson.is_spam else 1, 0)

    def _step(self, vector: Vector, sign: int, wanted: float) -> None:
        loss = max(0, wanted - sign * float(self._weights[vector.indices] @ vector.values))
        self._weights[vector.indices] += sign * loss * vector.values

    def scorer(self) -> Scorer:
        """A view of the model as it stands, good until the next lesson."""
        return Scorer(self.to_arrays())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"weights": self._weights, "counts": self._counts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learner = cls()
        learner._weights, learner._counts = np.array(arrays["weights"]), np.array(arrays["counts"])
        return learner
