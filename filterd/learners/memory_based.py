"""Memory-based learning over binary features, after Sakkis and others (2003).

Every example within the k nearest distances votes, so there may be many more than k voters. The
score is the log of the ratio of the votes, and is infinite when they are unanimous.
"""

from dataclasses import dataclass

import numpy as np

from filterd.learners.batch import Flags, Floats, Matrix, Model, TrainingSet
from filterd.learners.information import mutual_information


@dataclass(frozen=True)
class MemoryBased:
    k: int
    weighted: bool = False  # features by their information gain, and votes by 1/d³

    def fit(self, training: TrainingSet) -> Model:
        memory = training.examples.toarray()
        weights = np.ones(memory.shape[1])
        if self.weighted:
            weights = mutual_information(training.examples, training.is_spam)

        def scores(examples: Matrix) -> Floats:
            # For bits, |a − b| = a + b − 2ab. Rounding keeps equal distances equal.
            shared = examples @ (memory * weights).T
            distances = ((examples @ weights)[:, None] + memory @ weights - 2 * shared).round(9)
            return np.array([self._vote(row, training.is_spam) for row in distances])

        return scores

    def _vote(self, distances: Floats, is_spam: Flags) -> float:
        votes = (distances <= np.unique(distances)[: self.k][-1]).astype(float)
        if self.weighted:
            # At distance 0 the weight is infinite, so identical examples decide alone.
            votes = votes / distances**3 if distances.min() > 0 else (distances <= 0).astype(float)
        with np.errstate(divide="ignore"):
            return float(np.log(votes[is_spam].sum()) - np.log(votes[~is_spam].sum()))
