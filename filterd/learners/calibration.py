"""From margins to log-odds, fitted on the margins that messages got before they were learned.

The curve is logistic, with its own slope on each side of the threshold, and allows for wrong
labels. Any sample gives a bounded, rising curve; a small one gives a cautious one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_SLOPE, MAX_SLOPE = 4.0, 16.0
# If only missed spam is reported, the threshold would creep into the ham.
MIN_THRESHOLD, MAX_THRESHOLD = -0.4, 0.9
HAM_PER_SLOPE = 100  # a slope past the least must be earned, by so much ham for each unit
YOUTH = 5.0  # over 20 plus the labels of the rarer class, it is taken off the log-odds
MAX_NOISE = 0.1

_BINS_PER_UNIT, _REACH = 32, 2
_GRID = np.linspace(-_REACH, _REACH, 2 * _REACH * _BINS_PER_UNIT + 1)
# Imagined ham at margins -1, 0 and 1, and spam the other way round, decide the fit at first.
_IMAGINED_BINS = np.searchsorted(_GRID, [-1, 0, 1])
_IMAGINED_COUNTS = np.array([4, 1, 0.1])
_FADE = 20  # real messages of each class, at which the imagined ones count half
_MAX_STEPS, _MAX_CHANGE = 25, 3
_RIDGE = 1e-6 * np.eye(2)  # keeps a step finite where the classes do not overlap

Counts = NDArray[np.float64]  # of messages, at each margin of the grid


class Calibration(NamedTuple):
    ham_slope: float  # below the threshold
    spam_slope: float  # above it, where the few hams that score high decide what is safe
    threshold: float  # the margin at which spam and ham are equally likely
    noise: float  # the share of labels that are wrong

    def log_odds(self, margin: float) -> float:
        distance = margin - self.threshold
        return distance * (self.spam_slope if distance > 0 else self.ham_slope)

    def margin_at(self, log_odds: float) -> float:
        return self.threshold + log_odds / (self.spam_slope if log_odds > 0 else self.ham_slope)

    def with_caution(self, labels_of_rarer_class: int) -> "Calibration":
        """A young model errs toward passing mail."""
        return self._replace(threshold=self.margin_at(YOUTH / (labels_of_rarer_class + 20)))

    def trust_in_label(self, margin: float, is_spam: bool) -> float:
        """The chance that a label is right. It is 1 where no wrong labels have been seen."""
        if not self.noise:
            return 1.0
        agreement = (1 + math.tanh(self.log_odds(margin) / (2 if is_spam else -2))) / 2
        return agreement / (agreement + self.noise * (1 - agreement))


def calibrate(margins: NDArray[np.float32], is_spam: NDArray[np.bool_]) -> Calibration:
    """A logistic fit to margins that are given oldest first."""
    # Later margins come from a model more like today's.
    recency = np.linspace(0, 1, len(margins) + 1)[1:]
    bins = _bin(margins) + len(_GRID) * is_spam
    ham, spam = np.bincount(bins, recency, 2 * len(_GRID)).reshape(2, -1).astype(np.float64)
    noise = _label_noise(ham, spam)
    # A model that was shown mostly spam must not conclude that mail is mostly spam.
    lopsidedness = max(0, math.log((spam.sum() + 1) / (ham.sum() + 1)))
    fading = _FADE / (_FADE + min(ham.sum(), spam.sum()))
    ham[_IMAGINED_BINS] += fading * _IMAGINED_COUNTS
    spam[_IMAGINED_BINS] += fading * _IMAGINED_COUNTS[::-1]
    slope, intercept = _logistic_fit([_GRID, np.ones_like(_GRID)], ham, spam, noise)
    even = min(max(-intercept / max(slope, MIN_SLOPE), MIN_THRESHOLD), MAX_THRESHOLD)
    sides = [np.minimum(_GRID - even, 0), np.maximum(_GRID - even, 0)]
    slopes = _logistic_fit(sides, ham, spam, noise)
    steepest = min(MAX_SLOPE, MIN_SLOPE + int((~is_spam).sum()) / HAM_PER_SLOPE)
    below, above = (min(max(each, MIN_SLOPE), steepest) for each in slopes)
    return Calibration(below, above, even + lopsidedness / above, noise)


def _bin(margins: Any) -> Any:
    return ((np.clip(margins, -_REACH, _REACH) + _REACH) * _BINS_PER_UNIT + 0.5).astype(np.intp)


def _label_noise(ham: Counts, spam: Counts) -> float:
    """The share of wrong labels, as seen where the model is all but never wrong itself."""
    low, high = _GRID < -1.25, _GRID > 1
    contrary, agreeing = spam[low].sum() + ham[high].sum(), ham[low].sum() + spam[high].sum()
    return float(min(max(0, contrary - 1) / (agreeing + contrary + 20), MAX_NOISE))


def _logistic_fit(
    terms: list[Counts], ham: Counts, spam: Counts, noise: float
) -> tuple[float, float]:
    """The likeliest coefficients of two terms if that share of labels is flipped."""
    line, design, total = np.zeros(2), np.stack(terms), ham + spam
    for _ in range(_MAX_STEPS):
        true = 0.5 + 0.5 * np.tanh(np.clip(line @ design / 2, -15, 15))
        labelled = noise + (1 - 2 * noise) * true
        rise = (1 - 2 * noise) * true * (1 - true)
        weight = rise / (labelled * (1 - labelled))
        (a, b), (_, d) = ((design * (total * weight * rise)) @ design.T + _RIDGE).tolist()
        g, h = (design @ (weight * (spam - total * labelled))).tolist()
        change = np.array([d * g - b * h, a * h - b * g]) / (a * d - b * b)
        line += np.clip(change, -_MAX_CHANGE, _MAX_CHANGE)
        if abs(change[0]) + abs(change[1]) < 0.01 or line.max() > 3 * MAX_SLOPE:
            break
    return float(line[0]), float(line[1])


def tolerated_false_positives(ham: int, rate: float) -> int:
    """The most false positives among so much ham that still show, with 90% confidence, a true
    rate below this one. Negative if not even none would. It is the Poisson tenth percentile."""
    expected = ham * rate
    return math.floor(expected - 1.2816 * math.sqrt(expected) - 0.36)
