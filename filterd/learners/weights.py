"""PA's weights, over features that are each scaled by what they tell of the class.

A feature's scale is (0.3 + |its log spam/ham ratio|) / (1 + its count)^¼, so rare and one-sided
features move most. The weights are stored with the scale multiplied in, which leaves scoring one
plain dot product.
"""

import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays
from filterd.learners.pa_amu import step_size
from filterd.learners.vector import DIMENSIONS, Vector

NEUTRAL_SCALE = 0.3  # of a feature that is as common in spam as in ham


class Weights:
    def __init__(self, arrays: Arrays | None = None) -> None:
        arrays = arrays or {
            "weights": np.zeros(DIMENSIONS, np.float32),
            "scales": np.full(DIMENSIONS, NEUTRAL_SCALE, np.float32),
            "occurrences": np.zeros(DIMENSIONS, np.complex64),
            "totals": np.zeros(2),
        }
        self.values: NDArray[np.float32] = np.array(arrays["weights"])
        self._scales: NDArray[np.float32] = np.array(arrays["scales"])
        # Messages with each feature, as ham + spam·j: one memory access fetches both.
        self._occurrences: NDArray[np.complex64] = np.array(arrays["occurrences"])
        self._totals: NDArray[np.float64] = np.array(arrays["totals"])

    def to_arrays(self) -> Arrays:
        return {
            "weights": self.values,
            "scales": self._scales,
            "occurrences": self._occurrences,
            "totals": self._totals,
        }

    def margin(self, vector: Vector) -> float:
        return float(self.values.take(vector.indices).dot(vector.values))

    def count(self, vector: Vector, is_spam: bool, times: float = 1) -> None:
        """Note a message's features, or with times = -1 take them back, and rescale them."""
        self._totals[int(is_spam)] = max(0, self._totals[int(is_spam)] + times)
        # Capped, so that what little ham a spam-heavy model has seen cannot outweigh all its spam.
        ham, spam = self._totals.tolist()
        spam_share = min((spam + 1) / (ham + spam + 2), 0.5)
        indices = vector.indices.astype(np.intp)
        seen = self._occurrences.take(indices)
        counted = seen.imag if is_spam else seen.real
        counted += times
        if times < 0:
            np.maximum(counted, 0, out=counted)
        self._occurrences[indices] = seen
        # Smoothed by one more message, split between the classes as all mail is.
        ratio = (seen.imag / spam_share + 1) / (seen.real / (1 - spam_share) + 1)
        scales = np.abs(np.log(ratio)) + NEUTRAL_SCALE
        scales /= np.sqrt(np.sqrt(seen.real + seen.imag + 1))
        self.values[indices] = self.values.take(indices) * scales / self._scales.take(indices)
        self._scales[indices] = scales

    def step(self, vector: Vector, loss: float, limit: float, sign: int) -> float:
        """PA-I's update, which moves the vector's margin by its loss but no more than the limit.

        Gives the distance moved. The limit stands for C·‖x‖², as scaled vectors differ in length.
        """
        if loss <= 0 or not len(vector.indices):
            return 0.0
        indices = vector.indices.astype(np.intp)
        scales = self._scales.take(indices)
        scaled = scales * vector.values
        squared_length = float(scaled.dot(scaled))
        tau = step_size(loss, squared_length, limit / squared_length)
        self.values[indices] += sign * tau * scaled * scales
        return tau * squared_length
