import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.evaluation import measures
from filterd.evaluation.measures import Confusion

# Small whole numbers, so that ties are common.
class_scores = st.lists(st.integers(-5, 5), min_size=1, max_size=20)


def labelled(spam, ham):
    return np.arange(len(spam) + len(ham)) < len(spam), np.array(spam + ham, dtype=float)


@given(class_scores, class_scores)
def test_one_minus_roca_counts_wrongly_ranked_pairs(spam, ham):
    wrong = [(s < h) + (s == h) / 2 for s in spam for h in ham]
    assert measures.one_minus_roca(*labelled(spam, ham)) == pytest.approx(100 * np.mean(wrong))


@given(class_scores, class_scores, st.sampled_from([1, 9, 999]))
def test_no_threshold_costs_less_than_the_best(spam, ham, cost):
    costs = [cost * sum(h > t for h in ham) + sum(s <= t for s in spam) for t in range(-6, 6)]
    assert measures.best_cost(*labelled(spam, ham), cost) == min(costs)


@pytest.mark.parametrize(("rate", "missed"), [(0, 0.75), (0.25, 0.5), (0.49, 0.5), (1, 0)])
def test_missed_spam_at_a_false_positive_rate(rate, missed):
    assert measures.missed_at(*labelled([1, 3, 4, 9], [0, 2, 3, 5]), rate) == missed


def test_the_measures_agree_with_a_row_of_the_cost_paper():
    svm = Confusion(spam=481, ham=2412, false_positives=2, false_negatives=55)
    assert (svm.recall, svm.precision) == pytest.approx((0.88565, 0.99532), abs=1e-5)
    assert svm.total_cost_ratio(9) == pytest.approx(6.59, abs=0.005)


def test_each_class_has_its_own_precision_and_recall():
    is_spam, scores = labelled([1, 1, -1], [1, 1, -1, -1, -1])
    outcome = Confusion.of(is_spam, scores > 0)
    assert (outcome.accuracy, outcome.precision, outcome.f1) == (5 / 8, 2 / 4, 4 / 7)
    assert (outcome.of_ham().precision, outcome.of_ham().recall) == (3 / 4, 3 / 5)


def test_undefined_measures_are_not_numbers():
    assert math.isnan(measures.one_minus_roca(*labelled([1], [])))
    assert math.isnan(Confusion(1, 1, 0, 1).precision)
    assert Confusion(1, 1, 0, 0).total_cost_ratio(9) == math.inf


def test_the_bootstrap_interval_of_a_rate_is_about_the_binomial_one():
    def flagged_ham(is_spam, scores):
        return Confusion.of(is_spam, scores > 0).false_positive_rate

    interval = measures.bootstrap_interval(flagged_ham, *labelled([1], [1] * 80 + [-1] * 320))
    assert interval == pytest.approx((0.2 - 0.039, 0.2 + 0.039), abs=0.006)
