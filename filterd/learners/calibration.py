"""From margins to log-odds, fitted on the margins that messages got before they were learned.

Corrections alone are a biased sample: they are all mistakes. So the sample is the mail that came
in bulk or was drawn regardless of its score. A drawn message counts as rightly judged until
somebody labels it otherwise. With little evidence the fit stays near a cautious default.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CAPACITY = 32_768

# If mistakes go unreported, the sample looks flawless and the slope would grow without end.
MIN_SLOPE, MAX_SLOPE = 2.0, 14.0
# If only missed spam is reported, the threshold would creep into the ham.
MIN_THRESHOLD = -0.4
# Imagined messages, as (margin, ham, spam), which decide the fit until real ones outweigh them.
IMAGINED = ((-1.0, 4.0, 0.1), (0.0, 1.0, 1.0), (1.0, 0.1, 4.0))
LOPSIDED = 1.0
YOUTH = 5.0

_BINS_PER_UNIT, _REACH = 32, 2
_GRID = np.linspace(-_REACH, _REACH, 2 * _REACH * _BINS_PER_UNIT + 1)
_DESIGN = np.stack([_GRID, np.ones_like(_GRID)])
_NEWTON_STEPS = 25


class Calibration(NamedTuple):
    slope: float
    threshold: float  # the margin at which spam and ham are equally likely

    def log_odds(self, margin: float) -> float:
        return self.slope * (margin - self.threshold)

    def margin_at(self, log_odds: float) -> float:
        return self.threshold + log_odds / self.slope


class Sample:
    """The margins and believed labels of the latest messages."""

    def __init__(self, arrays: Any = None) -> None:
        self._keys: NDArray[np.int64] = np.zeros(CAPACITY, np.int64)
        self._margins: NDArray[np.float32] = np.zeros(CAPACITY, np.float32)
        self._is_spam: NDArray[np.bool_] = np.zeros(CAPACITY, np.bool_)
        self._size = 0
        if arrays:
            self._size = len(arrays["keys"])
            for name, array in self.to_arrays().items():
                array[:] = arrays[name]
        self._places = {key: n for n, key in enumerate(self._keys[: self._size].tolist())}

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        held = slice(self._size)
        return {
            "keys": self._keys[held],
            "margins": self._margins[held],
            "is_spam": self._is_spam[held],
        }

    def add(self, key: int, margin: float, is_spam: bool) -> None:
        """A message counts once, with the margin that it got first."""
        if key in self._places:
            return
        if self._size == CAPACITY:
            self._size = CAPACITY * 3 // 4
            for array in (self._keys, self._margins, self._is_spam):
                array[: self._size] = array[-self._size :]
            self._places = {key: n for n, key in enumerate(self._keys[: self._size].tolist())}
        place = self._places[key] = self._size
        self._keys[place], self._margins[place], self._is_spam[place] = key, margin, is_spam
        self._size += 1

    def relabel(self, key: int, is_spam: bool | None) -> None:
        """With None, the label is taken back and the margin's own verdict stands."""
        if (place := self._places.get(key)) is not None:
            self._is_spam[place] = self._margins[place] > 0 if is_spam is None else is_spam

    def ham_margins(self) -> NDArray[np.float32]:
        return self._margins[: self._size][~self._is_spam[: self._size]]

    def calibration(self, labels_of_rarer_class: int) -> Calibration:
        margins, is_spam = self._margins[: self._size], self._is_spam[: self._size]
        # Later margins come from a model more like today's.
        recency = np.arange(1, self._size + 1) / max(1, self._size)
        bins = _bin(margins) + len(_GRID) * is_spam
        ham, spam = np.bincount(bins, recency, 2 * len(_GRID)).reshape(2, -1).astype(np.float64)
        # A model that was shown mostly spam must not conclude that mail is mostly spam.
        spam *= min(1, LOPSIDED * (ham.sum() + 1) / (spam.sum() + 1))
        for margin, imagined_ham, imagined_spam in IMAGINED:
            ham[_bin(margin)] += imagined_ham
            spam[_bin(margin)] += imagined_spam
        slope, intercept = _logistic_fit(ham, spam)
        threshold = max(-intercept / max(slope, MIN_SLOPE), MIN_THRESHOLD)
        slope = min(max(slope, MIN_SLOPE), MAX_SLOPE)
        return Calibration(slope, threshold + YOUTH / (labels_of_rarer_class + 20) / slope)


def _bin(margins: Any) -> Any:
    return ((np.clip(margins, -_REACH, _REACH) + _REACH) * _BINS_PER_UNIT + 0.5).astype(np.intp)


def _logistic_fit(ham: NDArray[np.float64], spam: NDArray[np.float64]) -> tuple[float, float]:
    """The slope and intercept of most likelihood, by Newton's method from zero."""
    line, total = np.zeros(2), ham + spam
    for _ in range(_NEWTON_STEPS):
        chance = 0.5 + 0.5 * np.tanh(line @ _DESIGN / 2)
        (a, b), (_, d) = ((_DESIGN * (total * chance * (1 - chance))) @ _DESIGN.T).tolist()
        g, h = (_DESIGN @ (spam - total * chance)).tolist()
        change = np.array([d * g - b * h, a * h - b * g]) / (a * d - b * b)
        line += change
        if abs(change[0]) + abs(change[1]) < 0.01:
            break
    return float(line[0]), float(line[1])


def tolerated_false_positives(ham: int, rate: float) -> int:
    """The most false positives among so much ham that still show, with 90% confidence, a true
    rate below this one. Negative if not even none would. It is the Poisson tenth percentile."""
    expected = ham * rate
    return math.floor(expected - 1.2816 * math.sqrt(expected) - 0.36)
