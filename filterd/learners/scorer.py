"""The read-only model that scores mail. It works on its arrays in place and never changes them."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.calibration import Calibration, tolerated_false_positives
from filterd.learners.pins import Pins
from filterd.learners.vector import Vector

MIN_EXAMPLES = 10

# A pin moves a message this far and no further, so that a wrong correction does little harm: the
# message itself into quarantine or well clear of tag, and its near-duplicates just across the line.
PINNED_LOG_ODDS, NEAR_PINNED_LOG_ODDS = 3.0, 0.2

Arrays = Mapping[str, NDArray[Any]]


class Scorer:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: np.asarray(array) for name, array in arrays.items()}
        self._weights: NDArray[np.float32] = self._arrays["weights"]
        self._pins = Pins(*(self._arrays[f"pins.{name}"] for name in Pins._fields))
        self._calibration = Calibration(*arrays["calibration"].tolist())
        self._ham_margins = self._arrays["ham_margins"]  # ascending
        self.ham_count: int = int(arrays["counts"][0])
        self.spam_count: int = int(arrays["counts"][1])
        self.is_ready = min(self.ham_count, self.spam_count) >= MIN_EXAMPLES

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return dict(self._arrays)

    def margin(self, vector: Vector) -> float:
        """The weights' margin, held on the corrected side for a near-duplicate of a correction."""
        margin = float(self._weights.take(vector.indices).dot(vector.values))
        if (pin := self._pins.find(vector)) is None:
            return margin
        held = PINNED_LOG_ODDS if pin.is_exact else NEAR_PINNED_LOG_ODDS
        if pin.is_spam:
            return max(margin, self._calibration.margin_at(held))
        return min(margin, self._calibration.margin_at(-held))

    def contributions(self, vector: Vector) -> NDArray[np.float32]:
        """Each feature's share of the margin, before any correction holds it."""
        return self._weights.take(vector.indices) * vector.values

    def log_odds(self, margin: float) -> float:
        return self._calibration.log_odds(margin)

    def budget_threshold(self, rate: float) -> float:
        """The log-odds that at most this share of ham exceeds; infinite without the evidence."""
        tolerated = tolerated_false_positives(len(self._ham_margins), rate)
        if tolerated < 0:
            return math.inf
        return self.log_odds(float(self._ham_margins[-1 - tolerated]))
