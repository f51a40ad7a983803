import math
import time

import pytest

from filterd.store import verdicts
from filterd.store.verdicts import DAY, ErrorRates
from tests.store.examples import judged, label


def test_rates_join_corrections_to_verdicts(database):
    for name in "abcde":
        judged(database, name, "pass")
    for name in "xyz":
        judged(database, name, "quarantine", log_odds=math.log(9))
    label(database, "x", False)
    label(database, "a", True)
    label(database, "y", True)
    label(database, "never judged", False)
    rates = verdicts.error_rates(database, 7)
    assert rates == (5, 3, pytest.approx(0.3), 1, 1)
    assert (rates.false_positive_ratio, rates.false_negative_ratio) == (1 / 5, 1 / 3)
    assert verdicts.corrections(database) == {"false_positive": 1, "false_negative": 1, "other": 2}


def test_two_people_making_one_correction_count_once(database):
    judged(database, "x", "tag")
    label(database, "x", False, "ann")
    label(database, "x", False, "bob")
    assert verdicts.error_rates(database, 7).false_positives == 1
    assert verdicts.corrections(database)["false_positive"] == 1


@pytest.mark.parametrize("undoing", [True, None])
def test_undoing_a_correction_restores_the_ratio(database, undoing):
    judged(database, "a", "pass")
    judged(database, "x", "tag")
    label(database, "x", False)
    assert verdicts.error_rates(database, 7).false_positive_ratio == 0.5
    label(database, "x", undoing)
    assert verdicts.error_rates(database, 7).false_positive_ratio == 0


def test_a_correction_may_reach_the_store_before_its_verdict(database):
    label(database, "x", False)
    judged(database, "x", "tag", at=time.time() - 5)
    assert verdicts.error_rates(database, 7).false_positives == 1


def test_verdicts_before_the_window_do_not_count(database):
    judged(database, "x", "tag", at=time.time() - 8 * DAY)
    label(database, "x", False)
    assert verdicts.error_rates(database, 7) == (0, 0, 0, 0, 0)
    assert verdicts.error_rates(database, 9).false_positives == 1


def test_the_bound_with_no_mistakes_is_the_rule_of_three():
    assert ErrorRates(3000, 0, 0, 0, 0).false_positive_upper_bound == pytest.approx(0.001, rel=0.01)
