"""PA-AMU: passive-aggressive learning with alternating max-loss updates, as a batch fit.

After Algorithm 1 of Suhara, Suzuki and Kataoka, "Spam Detection Using Online Learning Focused on
False Positive Rate". Three misprints there are mended: the loss and the step both carry the label
y, the step divides by the squared length, and the candidates are refilled once a round.

The weights are kept as a coefficient for each example, w = Σ aᵢ·xᵢ, so an update moves every
example's score by one cached column of the Gram matrix. Fitting needs both classes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from filterd.learners.batch import Floats, Model, TrainingSet

SPAM_MARGIN = 1.0  # E₊₁
HAM_MARGIN = 1.5  # E₋₁: ham is held further from the boundary, for fewer false positives
UPDATES_PER_ROUND = 10  # U
SETTLED_LOSS = 1e-3  # once no loss is larger, later rounds would leave the weights as they are


def step_size(loss: float, squared_length: float, aggressiveness: float) -> float:
    """PA-I's τ = min(C, ℓ/‖x‖²), for the loss ℓ = E(y) − y·w·x. It is 0 if there is no loss."""
    if loss <= 0 or squared_length == 0:
        return 0.0
    return min(aggressiveness, loss / squared_length)


@dataclass(frozen=True)
class PaAmu:
    aggressiveness: float = 1.0  # C
    rounds: int = 10_000  # T
    updates_per_round: int = UPDATES_PER_ROUND
    ham_margin: float = HAM_MARGIN
    alternate: bool = True
    average: bool = True

    def fit(self, training: TrainingSet) -> Model:
        return next(self.fit_stages(training, [self.rounds]))

    def fit_stages(self, training: TrainingSet, stages: Sequence[int]) -> Iterator[Model]:
        """The model after each of a rising series of round counts, from a single run."""
        y = training.signs
        # No step can mend an empty example's loss, so it is never a candidate.
        margins = np.where(y > 0, SPAM_MARGIN, self.ham_margin)
        margins[training.squared_lengths == 0] = -np.inf
        pools = [training.ham, training.spam] if self.alternate else [slice(0, len(y))]
        agreement = np.zeros(len(y))  # y·w·x
        coefficients = np.zeros(len(y))
        absent: Floats = np.zeros(len(y))  # each step, times the updates that came before it
        t = 0
        for rounds in stages:
            updates = rounds * self.updates_per_round
            while t < updates and (margins - agreement).max() > SETTLED_LOSS:
                candidates = margins.copy()
                for _ in range(self.updates_per_round):
                    pool = pools[t % len(pools)]
                    losses = candidates[pool] - agreement[pool]
                    worst = int(losses.argmax())
                    i = pool.start + worst
                    if tau := step_size(
                        losses[worst], training.squared_lengths[i], self.aggressiveness
                    ):
                        agreement += tau * training.signed_gram_column(i)
                        coefficients[i] += tau
                        absent[i] += tau * t
                    candidates[i] = -np.inf
                    t += 1
            yield training.linear_model(
                coefficients - absent / updates if self.average else coefficients
            )
