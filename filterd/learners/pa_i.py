"""Plain PA-I (Crammer and others, 2006): one margin, no averaging, examples in shuffled turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from filterd.learners.batch import Model, TrainingSet
from filterd.learners.pa_amu import SETTLED_LOSS, step_size


@dataclass(frozen=True)
class PaI:
    aggressiveness: float = 1.0  # C
    iterations: int = 10_000  # of one example each

    def fit(self, training: TrainingSet) -> Model:
        return next(self.fit_stages(training, [self.iterations]))

    def fit_stages(self, training: TrainingSet, stages: Sequence[int]) -> Iterator[Model]:
        """The model after each of a rising series of iteration counts, from a single run."""
        order = np.random.default_rng(0).permutation(np.flatnonzero(training.squared_lengths))
        agreement, coefficients = np.zeros((2, len(training.signs)))
        t = last_loss = 0
        for iterations in stages:
            # After a whole pass without loss, later ones would change nothing.
            while t < iterations and t - last_loss < len(order):
                i = int(order[t % len(order)])
                loss = 1 - agreement[i]
                t += 1
                if loss > SETTLED_LOSS:
                    tau = step_size(loss, training.squared_lengths[i], self.aggressiveness)
                    agreement += tau * training.signed_gram_column(i)
                    coefficients[i] += tau
                    last_loss = t
            yield training.linear_model(coefficients)
