"""The cost comparison of Eryiğit, Tantuğ and Adalı, on Ling-Spam's own ten folds.

Features are chosen and probabilities fitted on the nine training parts of each fold. As in the
paper, mistakes are pooled over the folds before any ratio is taken.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier import margin_of
from filterd.evaluation.corpora import Entry
from filterd.evaluation.measures import Confusion, best_cost
from filterd.evaluation.words import bag_of_words
from filterd.learners.batch import Flags, Floats, Learner, Matrix, TrainingSet
from filterd.learners.information import mutual_information
from filterd.learners.memory_based import MemoryBased
from filterd.learners.naive_bayes import NaiveBayes
from filterd.learners.stream import Lesson, StreamLearner, interleaved
from filterd.learners.svm import ProbabilisticSvm
from filterd.learners.vector import Vector
from filterd.mail.features import extract_features
from filterd.mail.message import Message, read_message

COSTS = (1, 9, 999)


class Method(NamedTuple):
    name: str
    learner: Learner | None  # None is the daemon's own learner, on its own features
    features: int | None
    published_tcr: Sequence[float | None] = (None, None, None)  # at each of COSTS


# The published figures are from the paper's tables 2 and 5, and its figure 1.
METHODS = (
    Method("naive-bayes", NaiveBayes(), 100, (7.77, 3.68, 4.19)),
    Method("mbl-k2", MemoryBased(2), 600, (2.52, 1.83, 1.83)),
    Method("mbl-k8", MemoryBased(8), 600),
    Method("weighted-mbl-k2", MemoryBased(2, weighted=True), 600, (5.87, 3.37, 0.15)),
    Method("weighted-mbl-k8", MemoryBased(8, weighted=True), 600, (4.86, 2.00, 0.38)),
    Method("svm", ProbabilisticSvm(), 600, (19.26, 6.60, 2.78)),
    Method("pa-amu", None, None),
    Method("svm-sweep", ProbabilisticSvm(), 50),
    Method("svm-sweep", ProbabilisticSvm(), 100, (9.25, 4.63, 0.40)),
    Method("svm-sweep", ProbabilisticSvm(), 150, (11.73, 3.94, 2.18)),
    Method("svm-sweep", ProbabilisticSvm(), 200, (12.66, 4.90, 2.60)),
    Method("svm-sweep", ProbabilisticSvm(), 250, (16.59, 6.68, 2.93)),
    Method("svm-sweep", ProbabilisticSvm(), 300, (16.03, 7.51, 2.93)),
    Method("svm-sweep", ProbabilisticSvm(), 350, (16.59, 7.40, 3.04)),
    Method("svm-sweep", ProbabilisticSvm(), 400, (16.59, 7.18, 0.42)),
    Method("svm-sweep", ProbabilisticSvm(), 450, (14.15, 7.51, 2.85)),
    Method("svm-sweep", ProbabilisticSvm(), 500, (17.18, 6.87, 2.73)),
    Method("svm-sweep", ProbabilisticSvm(), 550, (16.59, 7.29, 2.63)),
    Method("svm-sweep", ProbabilisticSvm(), 600, (19.24, 6.59, 2.78)),
    Method("svm-sweep", ProbabilisticSvm(), 650, (17.81, 6.68, 0.41)),
    Method("svm-sweep", ProbabilisticSvm(), 700, (17.81, 6.25, 2.70)),
)


class Comparison:
    def __init__(self, parts: Sequence[Sequence[Entry]]) -> None:
        self._mail = [entry.read() for part in parts for entry in part]
        self._is_spam: Flags = np.array([entry.is_spam for part in parts for entry in part])
        part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self._test_sets: list[Flags] = [part_of == number for number in range(len(parts))]

    def measure(self, method: Method) -> list[dict[str, Any]]:
        """A row of measures for each cost."""
        folds = range(len(self._test_sets))
        log_odds = np.concatenate([self._log_odds(method, fold) for fold in folds])
        return [
            {
                "method": method.name,
                "features": method.features,
                **Confusion.of(self._is_spam, log_odds > math.log(cost)).at_cost(cost),
                "least_cost": best_cost(self._is_spam, log_odds, cost),
                "paper_tcr": published,
            }
            for cost, published in zip(COSTS, method.published_tcr, strict=True)
        ]

    def _log_odds(self, method: Method, fold: int) -> Floats:
        """The scores of the test messages, from the method trained on all the others."""
        test = self._test_sets[fold]
        if method.learner is None:
            return self._daemon_log_odds(test)
        chosen = self._words[:, self._rankings[fold][: method.features]]
        return method.learner.fit(TrainingSet(chosen[~test], self._is_spam[~test]))(chosen[test])

    def _daemon_log_odds(self, test: Flags) -> Floats:
        spam, ham = (np.flatnonzero(~test & members) for members in (self._is_spam, ~self._is_spam))
        order = interleaved(spam.tolist(), ham.tolist())
        lessons = (Lesson(f"{i}", self._vectors[i], bool(self._is_spam[i]), "bulk") for i in order)
        scorer = StreamLearner.fit(lessons, len(order)).scorer()
        rows = np.flatnonzero(test)
        margins = [margin_of(self._messages[i], self._vectors[i], scorer) for i in rows]
        return np.array([scorer.log_odds(margin) for margin in margins])

    @cached_property
    def _words(self) -> Matrix:
        # The corpus comes with its words already set apart by spaces.
        return bag_of_words(raw.decode("latin-1").split()[1:] for raw in self._mail)

    @cached_property
    def _rankings(self) -> list[NDArray[np.intp]]:
        """For each fold, the words from most to least informative on its training parts."""
        return [
            np.argsort(-mutual_information(self._words[~test], self._is_spam[~test]), kind="stable")
            for test in self._test_sets
        ]

    @cached_property
    def _messages(self) -> list[Message]:
        return [read_message(raw) for raw in self._mail]

    @cached_property
    def _vectors(self) -> list[Vector]:
        return [extract_features(message) for message in self._messages]
