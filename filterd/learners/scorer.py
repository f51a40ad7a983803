"""The read-only model that scores mail. It works on its arrays in place and never changes them."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays, part_of
from filterd.learners.calibration import Calibration, tolerated_false_positives
from filterd.learners.pins import Pins
from filterd.learners.vector import Vector

MIN_EXAMPLES = 10
FEW_HAM = 100  # under this, the odds of spam are at most ten times the hams seen: too low to reject

# A pin moves a message this far and no further, so that a wrong correction does little harm: the
# message itself into quarantine or clear of tag, and just across the line if the label is doubtful
# or the message only a near-duplicate.
PINNED_SPAM, PINNED_HAM, PINNED_NEAR = 2.5, -1.0, 0.2  # log-odds

# Padding with ordinary text pulls spam into this band of margins, where few hams lie. There the
# two ends of the text are scored alone too. A short piece is weaker evidence, hence the discount.
UNDECIDED_FROM, UNDECIDED_TO, END_DISCOUNT = -1.3, 0.6, 0.55


class Scorer:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: np.asarray(array) for name, array in arrays.items()}
        self._weights: NDArray[np.float32] = self._arrays["weights"]
        self._pins = Pins(**part_of(self._arrays, "pins"))
        self._calibration = Calibration(*arrays["calibration"].tolist())
        self._ham_margins = self._arrays["ham_margins"]  # ascending
        self.ham_count: int = int(arrays["counts"][0])
        self.spam_count: int = int(arrays["counts"][1])
        self.is_ready = min(self.ham_count, self.spam_count) >= MIN_EXAMPLES
        is_young = self.is_ready and self.ham_count < FEW_HAM
        self._ceiling = math.log(10 * self.ham_count) if is_young else math.inf

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return dict(self._arrays)

    def unpinned_margin(self, vector: Vector, ends: Iterable[Vector] = ()) -> float:
        """`ends` are the vectors of the text's two ends. They are seldom drawn, so make it lazy."""
        margin = float(self._weights.take(vector.indices).dot(vector.values))
        if UNDECIDED_FROM < margin < UNDECIDED_TO:
            return max([margin, *(self.unpinned_margin(end) - END_DISCOUNT for end in ends)])
        return margin

    def margin(self, vector: Vector, ends: Iterable[Vector] = ()) -> float:
        """The weights' margin, held on the corrected side for a near-duplicate of a correction."""
        margin = self.unpinned_margin(vector, ends)
        if (pin := self._pins.find(vector)) is None:
            return margin
        margin_at = self._calibration.margin_at
        is_firm = pin.is_exact and self._calibration.trust_in_label(margin, pin.is_spam) > 0.5
        if pin.is_spam:
            return max(margin, margin_at(PINNED_SPAM if is_firm else PINNED_NEAR))
        return min(margin, margin_at(PINNED_HAM if is_firm else -PINNED_NEAR))

    def contributions(self, vector: Vector) -> NDArray[np.float32]:
        """Each feature's share of the margin, before any correction holds it."""
        return self._weights.take(vector.indices) * vector.values

    def log_odds(self, margin: float) -> float:
        return min(self._calibration.log_odds(margin), self._ceiling)

    def budget_threshold(self, rate: float) -> float:
        """The log-odds that at most this share of ham exceeds; infinite without the evidence."""
        tolerated = tolerated_false_positives(len(self._ham_margins), rate)
        if tolerated < 0:
            return math.inf
        return self.log_odds(float(self._ham_margins[-1 - tolerated]))
