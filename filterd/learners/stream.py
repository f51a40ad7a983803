"""PA-AMU over a stream: each label starts a short round over a bounded memory of labelled mail.

A round steps on the new message, then on the max-loss candidate of each class in turn, and ends
at the average of its weights. The same state and lessons always give the same model. Nothing here
reads or writes outside its arrays, and no lesson fails.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays, joined, part_of
from filterd.learners.memory import Example, Memory
from filterd.learners.pa_amu import HAM_MARGIN
from filterd.learners.pins import Pins
from filterd.learners.sample import CAPACITY, Sample
from filterd.learners.scorer import MIN_EXAMPLES, Scorer
from filterd.learners.vector import Vector
from filterd.learners.weights import Weights

Kind = Literal["bulk", "correction", "implied", "unreported"]
T = TypeVar("T")

# Above the paper's 1, so that one step, and so one wrong label, covers less of the way. The
# calibration and the costs do the rest of what the paper's wider gap did against false positives.
SPAM_MARGIN = 1.4
REPLAYS = 4  # updates in a round, after the one on the new message
MAX_STEP = 1.0  # how far one update can move its example's margin
MIN_TRUST = 0.1  # the share of a step that even the most doubtful label gets
MATURE = 20  # labels of each class; a younger model is in no position to doubt one
NOISY = 0.01  # the share of wrong labels from which one unlikely correction is not enough
ROUNDS_PER_FIT = 5000  # a larger fit spreads so many rounds over its lessons

# Mail that nobody corrected teaches gently, and only where the verdict was clear.
UNREPORTED_STEP, UNREPORTED_REPLAYS = 0.2, 2
CLEAR_HAM, CLEAR_SPAM = 0.5, 0.8  # margins; a false positive is the worse mistake to learn

# It counts only while users are seen to report mistakes, or the model would learn its own. Each
# reported mistake among the drawn mail earns a credit; verdicts left standing use credit up, close
# calls fastest, since about one in four of those is wrong.
MAX_CREDIT = 3.0
CLOSE_CALL, CLOSE_CALL_COST, CLEAR_CALL_COST = 0.25, 0.15, 0.003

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


def interleaved(spam: Sequence[T], ham: Sequence[T]) -> list[T]:
    """The order for a fit: each class spread evenly over the whole."""
    items = [*spam, *ham]
    places = [(rank + 0.5) / len(each) for each in (spam, ham) for rank in range(len(each))]
    return [items[i] for i in sorted(range(len(items)), key=places.__getitem__)]


class StreamLearner:
    def __init__(self) -> None:
        self._weights = Weights()
        self._memories = [Memory(), Memory()]
        self._pins = Pins.empty()
        self._sample = Sample()
        self._labels: dict[int, bool] = {}  # the latest, for messages that are drawn afterwards
        self._counts = [0, 0]
        self._draws = 0
        self._credit = 0.0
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
        margin, example = self._weights.margin(vector), Example(key, vector)
        calibration = self._sample.summary().calibration
        if min(self._counts) >= MATURE:
            example.trust = max(calibration.trust_in_label(margin, is_spam), MIN_TRUST)
        if lesson.kind != "implied":
            self._pins = self._pins.dispute(vector, is_spam)
        if lesson.kind == "correction":
            is_doubted = example.trust < 0.5 and calibration.noise > NOISY
            self._pins = self._pins.remove(key).add(key, vector, is_spam, is_doubted)
        elif lesson.kind == "bulk" and min(self._counts) >= MIN_EXAMPLES:
            self._sample.add(key, margin, is_spam, is_checked=True)
        if self._sample.relabel(key, is_spam):
            self._earn(1)
        self._labels[key] = is_spam
        if len(self._labels) > CAPACITY:
            self._labels = dict(list(self._labels.items())[CAPACITY // 4 :])
        self._counts[is_spam] += 1
        self._weights.count(vector, is_spam, example.trust)
        self._memories[is_spam].add(example)
        self._run_round(example, is_spam, MAX_STEP * example.trust, replays)

    def _run_round(self, new: Example, is_spam: bool, limit: float, replays: int) -> None:
        loss = self._loss(new.vector, is_spam)
        new.moved += self._weights.step(new.vector, loss, limit, _SIGNS[is_spam])
        steps = []
        for update in range(1, replays + 1):
            is_spam = not is_spam
            if worst := self._max_loss_example(is_spam):
                loss, example = worst
                moved = self._weights.step(example.vector, loss, MAX_STEP, _SIGNS[is_spam])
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
            if highest < loss < _MARGINS[is_spam]:
                worst, highest = example, loss
        return (highest, worst) if worst else None

    def _loss(self, vector: Vector, is_spam: bool) -> float:
        return _MARGINS[is_spam] - _SIGNS[is_spam] * self._weights.margin(vector)

    def _learn_unreported(self, key: int, lesson: Lesson) -> None:
        vector, is_spam = lesson.vector, bool(lesson.is_spam)
        label = self._labels.get(key, is_spam)
        is_close = abs(lesson.margin - self._sample.summary().calibration.threshold) < CLOSE_CALL
        self._earn(1 if label != is_spam else -CLOSE_CALL_COST if is_close else -CLEAR_CALL_COST)
        self._sample.add(key, lesson.margin, label, is_checked=self._credit > 0)
        if key in self._labels or not self._credit:
            return
        sign = _SIGNS[is_spam]
        # Today's margin too, since a correction of a similar message may have come meanwhile.
        clearance = min(sign * lesson.margin, sign * self._weights.margin(vector))
        if clearance > (CLEAR_SPAM if is_spam else CLEAR_HAM):
            self._weights.count(vector, is_spam)
            # The replays keep labelled mail from being outvoted by look-alike unlabelled mail.
            self._run_round(Example(key, vector), is_spam, UNREPORTED_STEP, UNREPORTED_REPLAYS)

    def _earn(self, credit: float) -> None:
        self._credit = min(max(self._credit + credit, 0), MAX_CREDIT)

    def forget(self, lesson: Lesson) -> None:
        """Undo a label's counts and steps. What it did to later steps stays until a rebuild."""
        if lesson.kind == "unreported":
            return
        self._scorer = None
        key, vector, is_spam = _short_key(lesson.key), lesson.vector, bool(lesson.is_spam)
        self._pins = self._pins.remove(key)
        self._labels.pop(key, None)
        self._sample.unlabel(key)
        self._counts[is_spam] = max(0, self._counts[is_spam] - 1)
        example = self._memories[is_spam].remove(key) or Example(key, vector)
        self._weights.step(vector, example.moved, example.moved, -_SIGNS[is_spam])
        self._weights.count(vector, is_spam, -example.trust)

    def scorer(self) -> Scorer:
        """The model as it stands. It shares the weights, so it is good until the next lesson."""
        if self._scorer is None:
            calibration, ham_margins = self._sample.summary()
            self._scorer = Scorer(
                {
                    "weights": self._weights.values,
                    "counts": np.array(self._counts),
                    "calibration": np.array(calibration.with_caution(min(self._counts))),
                    "ham_margins": ham_margins,
                    **joined(pins=self._pins._asdict()),
                }
            )
        return self._scorer

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "counters": np.array([*self._counts, self._draws], np.int64),
            "credit": np.array([self._credit], np.float64),
            "labels": np.array(list(self._labels.items()), np.int64),
            **joined(
                weights=self._weights.to_arrays(),
                ham=self._memories[False].to_arrays(),
                spam=self._memories[True].to_arrays(),
                pins=self._pins._asdict(),
                sample=self._sample.to_arrays(),
            ),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learner = cls()
        *learner._counts, learner._draws = arrays["counters"].tolist()
        learner._credit = float(arrays["credit"][0])
        learner._labels = {key: bool(is_spam) for key, is_spam in arrays["labels"].tolist()}
        learner._weights = Weights(part_of(arrays, "weights"))
        learner._memories = [Memory.from_arrays(part_of(arrays, name)) for name in ("ham", "spam")]
        learner._pins = Pins(**part_of(arrays, "pins"))
        learner._sample = Sample(part_of(arrays, "sample"))
        return learner


def _short_key(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)
