"""The read-only model that scores mail. It works on its arrays in place and never changes them."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.vector import Vector

MIN_EXAMPLES = 10

Arrays = Mapping[str, NDArray[Any]]


class Scorer:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = dict(arrays)
        self._weights: NDArray[np.float32] = np.asarray(arrays["weights"])
        self.ham_count: int = int(arrays["counts"][0])
        self.spam_count: int = int(arrays["counts"][1])

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return dict(self._arrays)

    @property
    def is_ready(self) -> bool:
        return min(self.ham_count, self.spam_count) >= MIN_EXAMPLES

    def margin(self, vector: Vector) -> float:
        return float(self._weights.take(vector.indices) @ vector.values)

    def contributions(self, vector: Vector) -> NDArray[np.float32]:
        """Each feature's share of the margin."""
        return self._weights.take(vector.indices) * vector.values

    def log_odds(self, margin: float) -> float:
        return 6 * margin

    def budget_threshold(self, rate: float) -> float:
        """The log-odds that at most this share of ham exceeds; infinite without the evidence."""
        return math.inf
