"""The PA-AMU paper's protocol, with its ablations, on any labelled corpus.

The corpus is dealt into five blocks. In each fold three train, one chooses C and the number of
rounds by accuracy, and one is tested. Mistakes are pooled over the five test blocks. A corpus with
fewer than five messages of a class raises FilterdError.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from filterd.errors import FilterdError
from filterd.evaluation.measures import Confusion
from filterd.learners.batch import Flags, Matrix, Model, TrainingSet
from filterd.learners.pa_amu import PaAmu
from filterd.learners.pa_i import PaI
from filterd.learners.svm import UndersampledSvm

FOLDS = 5
AGGRESSIVENESS = (10.0, 1.0, 0.1, 0.01, 0.001)
ROUNDS = (10_000, 50_000, 100_000, 500_000)

Tunable = UndersampledSvm | PaI | PaAmu

METHODS: dict[str, Tunable] = {
    "liblinear": UndersampledSvm(),
    "pa-i": PaI(),
    "pa-amu": PaAmu(),
    "no-alternation": PaAmu(alternate=False),
    "no-averaging": PaAmu(average=False),
    **{f"ham-margin-{margin}": PaAmu(ham_margin=margin) for margin in (1, 2, 3, 5)},
}


class Choice(NamedTuple):
    """What validation chose in one fold, and how that did on the test block."""

    aggressiveness: float
    rounds: int | None
    outcome: Confusion


def deal_blocks(is_spam: Flags, seed: int) -> list[Flags]:
    """Five random blocks, each with a fifth of each class."""
    if min(is_spam.sum(), (~is_spam).sum()) < FOLDS:
        raise FilterdError(f"five folds need at least {FOLDS} spams and {FOLDS} hams")
    shuffled = np.random.default_rng(seed).permutation(len(is_spam))
    block_of = np.empty(len(is_spam), int)
    block_of[shuffled[np.argsort(is_spam[shuffled], kind="stable")]] = range(len(is_spam))
    return [block_of % FOLDS == number for number in range(FOLDS)]


class Fold:
    def __init__(self, words: Matrix, is_spam: Flags, blocks: Sequence[Flags], number: int) -> None:
        test, validation = blocks[number], blocks[(number + 1) % FOLDS]
        training = ~(test | validation)
        training[training] = ~_is_contradicted(words[training], is_spam[training])
        if len(set(is_spam[training])) < 2:
            raise FilterdError("the spam and the ham are the same messages, or have no words")
        self._training = TrainingSet(words[training], is_spam[training])
        self._validation = (words[validation], is_spam[validation])
        self._test = (words[test], is_spam[test])

    def choose(self, learner: Tunable, rounds: Sequence[int]) -> Choice:
        """Of equally accurate settings, the first in the paper's order wins."""
        c, chosen_rounds, model = max(
            self._candidates(learner, sorted(rounds)),
            key=lambda candidate: _outcome(candidate[2], *self._validation).accuracy,
        )
        return Choice(c, chosen_rounds, _outcome(model, *self._test))

    def _candidates(
        self, learner: Tunable, stages: Sequence[int]
    ) -> Iterator[tuple[float, int | None, Model]]:
        for c in AGGRESSIVENESS:
            tuned = replace(learner, aggressiveness=c)
            if isinstance(tuned, UndersampledSvm):
                yield c, None, tuned.fit(self._training)
            else:
                models = tuned.fit_stages(self._training, stages)
                yield from ((c, *stage) for stage in zip(stages, models, strict=True))


def _is_contradicted(words: Matrix, is_spam: Flags) -> Flags:
    """The messages whose very words also appear under the other label.

    No weights can fit those, so max-loss selection would spend hours of rounds on them.
    """
    bags = [np.sort(row).tobytes() for row in np.split(words.indices, words.indptr[1:-1])]
    labelled = set(zip(bags, is_spam.tolist(), strict=True))
    return np.array([(bag, True) in labelled and (bag, False) in labelled for bag in bags])


def _outcome(model: Model, words: Matrix, is_spam: Flags) -> Confusion:
    return Confusion.of(is_spam, model(words) > 0)


def pooled_row(method: str, choices: Sequence[Choice]) -> dict[str, Any]:
    outcome = Confusion(*map(sum, zip(*(choice.outcome for choice in choices), strict=True)))
    return {
        "method": method,
        "accuracy": outcome.accuracy,
        **{
            f"{label}_{measure}": getattr(side, measure)
            for label, side in (("spam", outcome), ("ham", outcome.of_ham()))
            for measure in ("precision", "recall", "f1")
        },
        "false_positives": outcome.false_positives,
        "false_negatives": outcome.false_negatives,
        "false_positive_rate": outcome.false_positive_rate,
        "c": [choice.aggressiveness for choice in choices],
        "rounds": [choice.rounds for choice in choices],
    }
