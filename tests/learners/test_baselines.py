"""The checks that every batch learner passes, then each baseline against figures worked by hand."""

import math

import numpy as np
import pytest
from scipy.sparse import csr_array

from filterd.learners import svm
from filterd.learners.batch import TrainingSet
from filterd.learners.information import mutual_information
from filterd.learners.memory_based import MemoryBased
from filterd.learners.naive_bayes import NaiveBayes
from filterd.learners.pa_amu import PaAmu
from filterd.learners.pa_i import PaI
from tests.needs import missing

LEARNERS = {
    "naive-bayes": NaiveBayes(),
    "mbl": MemoryBased(2),
    "weighted-mbl": MemoryBased(8, weighted=True),
    "libsvm": svm.ProbabilisticSvm(),
    "liblinear": svm.UndersampledSvm(),
    "pa-i": PaI(),
    "pa-amu": PaAmu(rounds=100),
}


@pytest.fixture(params=LEARNERS.values(), ids=LEARNERS)
def learner(request):
    if not svm.can_run(request.param):
        missing("scikit-learn is not installed")
    return request.param


def matrix(*rows):
    return csr_array(np.array(rows, dtype=float))


def mail(seed, count=150):
    """A fifth is spam. Each class prefers its own half of 40 words, and one word is never used."""
    random = np.random.default_rng(seed)
    is_spam = random.permutation(count) < count // 5
    preferred = (np.arange(40) < 20) == is_spam[:, None]
    words = random.random(preferred.shape) < np.where(preferred, 0.5, 0.08)
    return matrix(*np.column_stack([words, np.zeros(count)])), is_spam


def test_learns_both_of_two_unequal_classes(learner):
    examples, is_spam = mail(2)
    flagged = learner.fit(TrainingSet(*mail(1)))(examples) > 0
    assert flagged[is_spam].mean() > 0.9
    assert flagged[~is_spam].mean() < 0.05


def test_a_second_fit_on_the_same_set_gives_the_same_model(learner):
    training, examples = TrainingSet(*mail(1)), mail(2)[0]
    assert list(learner.fit(training)(examples)) == list(learner.fit(training)(examples))


def test_a_score_does_not_depend_on_the_other_rows(learner):
    model, examples = learner.fit(TrainingSet(*mail(1))), mail(2)[0]
    assert model(examples[:3]) == pytest.approx(model(examples)[:3])


def test_empty_and_contradictory_examples_give_numbers(learner):
    examples, is_spam = mail(1)
    rows = examples.toarray()
    rows[:10] = 0
    rows[np.flatnonzero(is_spam)[-1]] = rows[np.flatnonzero(~is_spam)[-1]]
    scores = learner.fit(TrainingSet(matrix(*rows), is_spam))(matrix(*rows))
    assert scores.shape == is_spam.shape
    assert not np.isnan(scores).any()


def test_one_class_is_no_training_set():
    with pytest.raises(ValueError, match="both spam and ham"):
        TrainingSet(matrix([1], [0]), np.array([True, True]))


def test_mutual_information_of_a_perfect_a_useless_and_a_partial_feature():
    examples = matrix([1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0])
    information = mutual_information(examples, np.array([True, True, False, False]))
    assert information == pytest.approx([1, 0, 0.3113], abs=1e-4)


def test_naive_bayes_counts_absent_words_too():
    # P(word | spam) = 2/3 and P(word | ham) = 1/4, with prior odds of 1 to 2.
    model = NaiveBayes().fit(TrainingSet(matrix([1], [0], [0]), np.array([True, False, False])))
    assert np.exp(model(matrix([1], [0]))) == pytest.approx([4 / 3, 2 / 9])


def test_every_example_within_the_nearest_distances_votes():
    # From the query, two spams lie at distance 1, and hams at 2 and 3.
    memory = matrix([1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1])
    training = TrainingSet(memory, np.array([True, True, False, False]))
    odds = [np.exp(MemoryBased(k).fit(training)(matrix([0, 0, 0]))[0]) for k in (1, 2, 3)]
    assert odds == pytest.approx([math.inf, 2, 1])


def test_weighted_votes_fall_with_the_cube_of_the_distance():
    # The first three features carry one bit each and the last none: spam lies at 1, ham at 2.
    training = TrainingSet(matrix([1, 1, 1, 0], [0, 0, 0, 0]), np.array([True, False]))
    model = MemoryBased(2, weighted=True).fit(training)
    assert np.exp(model(matrix([1, 1, 0, 1], [0, 0, 0, 1]))) == pytest.approx([8, 0])


def test_pa_i_steps_to_a_margin_of_one_unless_c_stops_it():
    training = TrainingSet(matrix([2, 0], [0, 1]), np.array([True, False]))
    assert list(PaI(0.5, iterations=2).fit(training)(matrix([1, 0], [0, 1]))) == [0.5, -0.5]
