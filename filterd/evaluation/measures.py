"""Measures of a filter's scores against the true labels, with spam as the positive class.

A message is flagged when its score is above the threshold. A measure that the messages leave
undefined, such as 1-ROCA on one class or precision with nothing flagged, is NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

BOOTSTRAP_SAMPLES = 1000


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


class Confusion(NamedTuple):
    spam: int
    ham: int
    false_positives: int
    false_negatives: int

    @classmethod
    def of(cls, is_spam: Flags, flagged: Flags) -> "Confusion":
        groups = (is_spam, ~is_spam, flagged & ~is_spam, is_spam & ~flagged)
        return cls(*(int(group.sum()) for group in groups))

    @property
    def false_positive_rate(self) -> float:
        return _share(self.false_positives, self.ham)

    @property
    def false_negative_rate(self) -> float:
        return _share(self.false_negatives, self.spam)

    @property
    def accuracy(self) -> float:
        return 1 - _share(self.false_positives + self.false_negatives, self.spam + self.ham)

    @property
    def recall(self) -> float:
        return 1 - self.false_negative_rate

    @property
    def precision(self) -> float:
        caught = self.spam - self.false_negatives
        return _share(caught, caught + self.false_positives)

    @property
    def f1(self) -> float:
        caught = self.spam - self.false_negatives
        return _share(2 * caught, self.spam + caught + self.false_positives)

    def of_ham(self) -> "Confusion":
        """The same outcome with ham as the positive class."""
        return Confusion(self.ham, self.spam, self.false_negatives, self.false_positives)

    def cost(self, false_positive_cost: float) -> float:
        """λ·FP + FN, in missed spams."""
        return false_positive_cost * self.false_positives + self.false_negatives

    def total_cost_ratio(self, false_positive_cost: float) -> float:
        """TCR: the cost of having no filter over the cost of this one; infinite with no mistake."""
        cost = self.cost(false_positive_cost)
        return self.spam / cost if cost else math.inf

    def at_cost(self, false_positive_cost: float) -> dict[str, float]:
        """The measures of a cost scenario, by their names in JSON."""
        return {
            "lambda": false_positive_cost,
            "tcr": self.total_cost_ratio(false_positive_cost),
            "cost": self.cost(false_positive_cost),
            "recall": self.recall,
            "precision": self.precision,
            "false_positives": self.false_positives,
            "false_negatives": self.false_negatives,
            "false_positive_rate": self.false_positive_rate,
            "false_negative_rate": self.false_negative_rate,
        }


class Roc(NamedTuple):
    """The mistakes at every threshold that makes a difference, from -inf upward."""

    thresholds: Floats
    false_positives: Counts
    false_negatives: Counts

    @classmethod
    def of(cls, is_spam: Flags, scores: Floats) -> "Roc":
        thresholds = np.unique(np.append(scores, -np.inf))
        spam, ham = np.sort(scores[is_spam]), np.sort(scores[~is_spam])
        passed_ham = np.searchsorted(ham, thresholds, "right")
        return cls(thresholds, len(ham) - passed_ham, np.searchsorted(spam, thresholds, "right"))


def one_minus_roca(is_spam: Flags, scores: Floats) -> float:
    """The percentage of spam/ham pairs that are ranked wrongly, ties counting half."""
    spam, ham = np.sort(scores[is_spam]), np.sort(scores[~is_spam])
    wrong = (np.searchsorted(spam, ham, "left") + np.searchsorted(spam, ham, "right")).sum() / 2
    return 100 * _share(float(wrong), len(spam) * len(ham))


def missed_at(is_spam: Flags, scores: Floats, false_positive_rate: float) -> float:
    """The share of spam missed at the lowest threshold that flags at most that share of ham."""
    roc = Roc.of(is_spam, scores)
    allowed = roc.false_positives <= int((~is_spam).sum() * false_positive_rate)
    return _share(int(roc.false_negatives[allowed][0]), int(is_spam.sum()))


def best_threshold(is_spam: Flags, scores: Floats, false_positive_cost: float) -> float:
    """The threshold that, in hindsight, would have cost least."""
    roc = Roc.of(is_spam, scores)
    costs = false_positive_cost * roc.false_positives + roc.false_negatives
    return float(roc.thresholds[costs.argmin()])


def best_cost(is_spam: Flags, scores: Floats, false_positive_cost: float) -> float:
    flagged = scores > best_threshold(is_spam, scores, false_positive_cost)
    return Confusion.of(is_spam, flagged).cost(false_positive_cost)


def bootstrap_interval(
    measure: Callable[[Flags, Floats], float], is_spam: Flags, scores: Floats
) -> tuple[float, float]:
    """A seeded 95% percentile interval, from resampling the messages within each class."""
    random = np.random.default_rng(0)
    classes = (np.flatnonzero(is_spam), np.flatnonzero(~is_spam))
    figures = []
    for _ in range(BOOTSTRAP_SAMPLES):
        drawn = np.concatenate([random.choice(rows, len(rows)) for rows in classes])
        figures.append(measure(is_spam[drawn], scores[drawn]))
    low, high = np.quantile(figures, [0.025, 0.975], method="nearest")
    return float(low), float(high)


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share, which stays honest at a count of 0 where a bootstrap cannot."""
    z = 1.96
    centre = count + z**2 / 2
    spread = z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return (centre - spread) / (total + z**2), (centre + spread) / (total + z**2)
