"""PA-AMU over a stream: each label starts a short round over a bounded memory of labelled mail.

A round steps on the new message, then on the max-loss candidate of each class in turn, and ends
at the average of its weights. The same state and lessons always give the same model. Nothing here
reads or writes outside its arrays, and no lesson fails.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.calibration import CAPACITY, Sample
from filterd.learners.memory import Example, Memory
from filterd.learners.pa_amu import HAM_MARGIN, SPAM_MARGIN
from filterd.learners.pins import Pins
from filterd.learners.scorer import MIN_EXAMPLES, Arrays, Scorer
from filterd.learners.vector import Vector
from filterd.learners.weights import Weights

Kind = Literal["bulk", "correction", "implied", "unreported"]

REPLAYS = 4  # updates in a round, after the one on the new message
FIRST_STEP = 0.6  # how far one label can move its own margin; it may be wrong
REPLAY_STEP = 1.0
DOUBT = 0.0
ROUNDS_PER_FIT = 10_000  # a larger fit spreads so many rounds over its lessons

# Mail that nobody corrected teaches gently, only where the verdict was clear, and only for as long
# as labels show that somebody is looking.
UNREPORTED_STEP = 0.2
UNREPORTED_CLEARANCE = 0.5  # of the class's margin
UNREPORTED_PER_LABEL = 200
MAX_UNREPORTED_CREDIT = 1000

_SIGNS, _MARGINS = (-1, 1), (HAM_MARGIN, SPAM_MARGIN)  # by is_spam


class Lesson(NamedTuple):
    """Something to learn about one message.

    bulk: a label from `filterd train`. correction: one explicit label, which then holds for the
    message and its near-duplicates. implied: ham, because a user answered it. unreported: a
    message drawn regardless of its score, some hours later; is_spam says whether it was flagged.
    """

    key: str
    vector: Vector
    is_spam: bool
    kind: Kind
    margin: float = 0  # on arrival; only for an unreported lesson


class StreamLearner:
    def __init__(self) -> None:
        self._weights = Weights()
        self._memories = [Memory(), Memory()]
        self._pins = Pins.empty()
        self._sample = Sample()
        self._labels: dict[int, bool] = {}  # the latest, for messages that are drawn afterwards
        self._counts = [0, 0]
        self._draws = 0
        self._credit = 0
        self._scorer: Scorer | None = None

    @classmethod
    def fit(cls, lessons: Iterable[Lesson], count: int) -> Self:
        """One pass over at most `count` lessons, with the classes interleaved."""
        learner, spacing = cls(), 1 + count // ROUNDS_PER_FIT
        for position, lesson in enumerate(lessons):
            learner.learn(lesson, REPLAYS if position % spacing == 0 else 0)
        return learner

    def learn(self, lesson: Lesson, replays: int = REPLAYS) -> None:
        self._scorer = None
        key = _short_key(lesson.key)
        if lesson.kind == "unreported":
            self._learn_unreported(key, lesson)
            return
        vector, is_spam = lesson.vector, bool(lesson.is_spam)
        if lesson.kind != "implied":
            self._pins = self._pins.dispute(vector, is_spam)
        if lesson.kind == "correction":
            self._pins = self._pins.remove(key).add(key, vector, is_spam)
        elif lesson.kind == "bulk" and min(self._counts) >= MIN_EXAMPLES:
            self._sample.add(key, self._weights.margin(vector), is_spam)
        self._sample.relabel(key, is_spam)
        self._labels[key] = is_spam
        if len(self._labels) > CAPACITY:
            self._labels = dict(list(self._labels.items())[CAPACITY // 4 :])
        self._counts[is_spam] += 1
        self._credit = min(self._credit + UNREPORTED_PER_LABEL, MAX_UNREPORTED_CREDIT)
        self._weights.count(vector, is_spam)
        example = Example(key, vector)
        self._memories[is_spam].add(example)
        self._run_round(example, is_spam, replays)

    def _run_round(self, new: Example, is_spam: bool, replays: int) -> None:
        loss = self._loss(new.vector, is_spam)
        new.moved += self._weights.step(new.vector, loss, FIRST_STEP, _SIGNS[is_spam])
        steps = []
        for update in range(1, replays + 1):
            is_spam = not is_spam
            if worst := self._max_loss_example(is_spam):
                loss, example = worst
                moved = self._weights.step(example.vector, loss, REPLAY_STEP, _SIGNS[is_spam])
                steps.append((update, example, is_spam, moved))
        # In the average of the round's weights, a step counts for the share of the round that it
        # was present. An average over the whole history could not follow the stream.
        for update, example, is_spam, moved in steps:
            absent = moved * update / (replays + 1)
            self._weights.step(example.vector, absent, absent, -_SIGNS[is_spam])
            example.moved += moved - absent

    def _max_loss_example(self, is_spam: bool) -> tuple[float, Example] | None:
        """Examples still on the wrong side are passed over: the worst losses are wrong labels."""
        self._draws += 1
        worst, highest = None, 0.0
        for example in self._memories[is_spam].candidates(self._draws):
            loss = self._loss(example.vector, is_spam)
            if highest < loss < _MARGINS[is_spam] + DOUBT:
                worst, highest = example, loss
        return (highest, worst) if worst else None

    def _loss(self, vector: Vector, is_spam: bool) -> float:
        return _MARGINS[is_spam] - _SIGNS[is_spam] * self._weights.margin(vector)

    def _learn_unreported(self, key: int, lesson: Lesson) -> None:
        vector, is_spam = lesson.vector, bool(lesson.is_spam)
        self._sample.add(key, lesson.margin, self._labels.get(key, is_spam))
        if key in self._labels or not self._credit:
            return
        self._credit -= 1
        sign = _SIGNS[is_spam]
        # Today's margin too, since a correction of a similar message may have come meanwhile.
        clearance = min(sign * lesson.margin, sign * self._weights.margin(vector))
        if clearance > UNREPORTED_CLEARANCE * _MARGINS[is_spam]:
            self._weights.count(vector, is_spam)
            self._weights.step(vector, self._loss(vector, is_spam), UNREPORTED_STEP, sign)

    def forget(self, lesson: Lesson) -> None:
        """Undo a label's counts and steps. What it did to later steps stays until a rebuild."""
        if lesson.kind == "unreported":
            return
        self._scorer = None
        key, vector, is_spam = _short_key(lesson.key), lesson.vector, bool(lesson.is_spam)
        self._pins = self._pins.remove(key)
        self._labels.pop(key, None)
        self._sample.relabel(key, None)
        self._counts[is_spam] = max(0, self._counts[is_spam] - 1)
        if example := self._memories[is_spam].remove(key):
            self._weights.step(vector, example.moved, example.moved, -_SIGNS[is_spam])
        self._weights.count(vector, is_spam, -1)

    def scorer(self) -> Scorer:
        """The model as it stands. It shares the weights, so it is good until the next lesson."""
        if self._scorer is None:
            calibration = self._sample.calibration(min(self._counts))
            self._scorer = Scorer(
                {
                    "weights": self._weights.values,
                    "counts": np.array(self._counts),
                    "calibration": np.array(calibration),
                    "ham_margins": np.sort(self._sample.ham_margins()),
                    **_named("pins", self._pins._asdict()),
                }
            )
        return self._scorer

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "counters": np.array([*self._counts, self._draws, self._credit], np.int64),
            "labels": np.array(list(self._labels.items()), np.int64),
            **_named("weights", self._weights.to_arrays()),
            **_named("ham", self._memories[False].to_arrays()),
            **_named("spam", self._memories[True].to_arrays()),
            **_named("pins", self._pins._asdict()),
            **_named("sample", self._sample.to_arrays()),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learner = cls()
        *learner._counts, learner._draws, learner._credit = arrays["counters"].tolist()
        learner._labels = {key: bool(is_spam) for key, is_spam in arrays["labels"].tolist()}
        learner._weights = Weights(_part("weights", arrays))
        learner._memories = [Memory.from_arrays(_part(name, arrays)) for name in ("ham", "spam")]
        learner._pins = Pins(**_part("pins", arrays))
        learner._sample = Sample(_part("sample", arrays))
        return learner


def _short_key(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _named(part: str, arrays: Arrays) -> Arrays:
    return {f"{part}.{name}": array for name, array in arrays.items()}


def _part(part: str, arrays: Arrays) -> Arrays:
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
