import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from filterd.learners.batch import TrainingSet
from filterd.learners.pa_amu import PaAmu, step_size


def weights_of(learner, spam, ham):
    examples = csr_array(np.array([*spam, *ham], dtype=float))
    is_spam = np.arange(examples.shape[0]) < len(spam)
    model = learner.fit(TrainingSet(examples, is_spam))
    return model(csr_array(np.eye(examples.shape[1])))


@pytest.mark.parametrize(
    ("loss", "squared_length", "step"), [(1, 4, 0.25), (3, 1, 0.5), (-1, 1, 0), (1, 0, 0)]
)
def test_the_step_is_the_loss_over_the_squared_length_up_to_c(loss, squared_length, step):
    assert step_size(loss, squared_length, 0.5) == step


def test_two_rounds_worked_by_hand():
    # 1. ham (1, 1):  loss 1.5,   τ = 0.75     w = (-0.75, -0.75)
    # 2. spam (2, 0): loss 2.5,   τ = 0.625    w = (0.5, -0.75)
    # 3. ham:         loss 1.25,  τ = 0.625    w = (-0.125, -1.375)
    # 4. spam:        loss 1.25,  τ = 0.3125   w = (0.5, -1.375)
    settings = {"rounds": 2, "updates_per_round": 2}
    assert list(weights_of(PaAmu(**settings, average=False), [(2, 0)], [(1, 1)])) == [0.5, -1.375]
    assert list(weights_of(PaAmu(**settings), [(2, 0)], [(1, 1)])) == [0.03125, -1.0625]


def test_an_example_is_taken_once_a_round():
    # With C = 0.1 the lone spam keeps the highest loss, but waits for the next round.
    learner = PaAmu(0.1, rounds=1, updates_per_round=4, average=False)
    assert weights_of(learner, [(1, 0, 0)], [(0, 1, 0), (0, 0, 1)]) == pytest.approx(
        [0.1, -0.1, -0.1]
    )


def test_without_alternation_the_wider_margin_takes_the_whole_round():
    learner = PaAmu(0.1, rounds=1, updates_per_round=2, alternate=False, average=False)
    assert weights_of(learner, [(1, 0, 0)], [(0, 1, 0), (0, 0, 1)]) == pytest.approx(
        [0, -0.1, -0.1]
    )


def test_rounds_after_the_weights_settle_still_count_in_the_average():
    # Ham is at its margin from update 1, spam from update 2 of 1,000.
    assert weights_of(PaAmu(10, rounds=100), [(1, 0)], [(0, 1)]) == pytest.approx([0.999, -1.5])


def test_an_empty_example_does_not_hold_its_class_up():
    learner = PaAmu(rounds=1, updates_per_round=2, average=False)
    assert list(weights_of(learner, [(0, 0), (1, 0)], [(0, 1)])) == [1, -1]


def as_printed(x, y, c, rounds, updates):
    w, history = np.zeros(x.shape[1]), []
    for _ in range(rounds):
        candidates = list(range(len(y)))
        for _ in range(updates):
            label = 1 if len(history) % 2 else -1
            loss = np.where(y > 0, 1.0, 1.5) - y * (x @ w)
            i = max((i for i in candidates if y[i] == label), key=loss.__getitem__)
            w = w + min(c, max(0, loss[i]) / (x[i] @ x[i])) * y[i] * x[i]
            candidates.remove(i)
            history.append(w)
    return np.mean(history, axis=0)


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.1, 10]), st.integers(1, 6))
def test_the_gram_form_equals_the_algorithm_written_out(seed, c, rounds):
    x = np.random.default_rng(seed).normal(size=(24, 5))
    y = np.repeat([1, -1], [8, 16])
    assert weights_of(PaAmu(c, rounds), x[:8], x[8:]) == pytest.approx(
        as_printed(x, y, c, rounds, 10)
    )
