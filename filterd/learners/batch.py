"""What the batch learners share: `learner.fit(TrainingSet(examples, is_spam))` gives a model.

Examples are the rows of a sparse matrix. A model maps such a matrix to one score a row, above 0
for spam; where the method gives probabilities, the score is the log-odds. A training set that
lacks either class raises ValueError.
"""

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Matrix = csr_array
Model = Callable[[Matrix], Floats]

GRAM_CACHE_BYTES = 256 * 2**20


class TrainingSet:
    """Labelled examples, ham first. Fits on one set share its cache of Gram columns."""

    def __init__(self, examples: Matrix, is_spam: Flags) -> None:
        if is_spam.all() or not is_spam.any():
            raise ValueError("a training set needs both spam and ham")
        order = np.argsort(is_spam, kind="stable")
        self.examples: Matrix = examples[order].astype(np.float64)
        self.is_spam = is_spam[order]
        self.signs: Floats = np.where(self.is_spam, 1.0, -1.0)
        self.ham = slice(0, int((~is_spam).sum()))
        self.spam = slice(self.ham.stop, len(is_spam))
        self.squared_lengths: Floats = self.examples.power(2).sum(axis=1)
        self._by_feature = self.examples.T.tocsr()
        columns = max(1, GRAM_CACHE_BYTES // self.signs.nbytes)
        self.signed_gram_column = functools.lru_cache(columns)(self._signed_gram_column)

    def _signed_gram_column(self, i: int) -> Floats:
        """yᵢ·yⱼ·(xᵢ·xⱼ) for every j: how a unit step on example i moves each yⱼ·w·xⱼ."""
        row = slice(*self.examples.indptr[i : i + 2])
        products = self.examples.data[row] @ self._by_feature[self.examples.indices[row]]
        column: Floats = self.signs[i] * self.signs * products
        return column

    def linear_model(self, coefficients: Floats) -> Model:
        """The model with weights w = Σ aᵢ·yᵢ·xᵢ."""
        weights = self._by_feature @ (coefficients * self.signs)
        return lambda examples: examples @ weights


class Learner(Protocol):
    def fit(self, training: TrainingSet) -> Model: ...
