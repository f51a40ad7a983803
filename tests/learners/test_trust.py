import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from filterd.learners.stream import Lesson
from filterd.learners.trust import Trust
from filterd.learners.vector import Vector

SURE_HAM, UNSURE, DAY = -10.0, -1.0, 86_400


def lesson(number, is_spam=True):
    vector = Vector(np.array([number], np.int32), np.ones(1, np.float32))
    return Lesson(f"{number}", vector, is_spam, "correction")


def flooded(count=100):
    trust = Trust()
    return trust, [trust.rule_on("ann", lesson(n), SURE_HAM, 0) for n in range(count)]


def test_an_ordinary_user_teaches_for_ever_though_the_model_is_sometimes_sure():
    trust = Trust()
    views = ([SURE_HAM] * 3 + [UNSURE] * 7) * 200
    assert all(trust.rule_on("ann", lesson(n), view, 0).teaches for n, view in enumerate(views))


def test_a_flood_is_stopped_and_its_first_labels_are_taken_back():
    trust, rulings = flooded()
    taught = [f"{number}" for number, ruling in enumerate(rulings) if ruling.teaches]
    assert 10 <= len(taught) <= 20
    assert [each.key for ruling in rulings for each in ruling.taken_back] == taught[::-1]
    assert not any(trust.withdraw("ann", f"{number}") for number in range(100))
    assert not trust.rule_on("ann", lesson(100), UNSURE, 0).teaches


def test_doubt_touches_no_other_mailbox_and_no_other_label():
    trust, _ = flooded()
    assert trust.rule_on("bob", lesson(1), SURE_HAM, 0).teaches
    assert trust.rule_on("ann", lesson(1, is_spam=False), 10, 0).teaches
    assert trust.withdraw("ann", "1")


def test_trust_returns_within_a_month():
    trust, _ = flooded(1000)
    lull = [trust.rule_on("ann", lesson(n), UNSURE, 9 * DAY) for n in range(1000, 1100)]
    assert not any(ruling.teaches for ruling in lull)
    assert trust.rule_on("ann", lesson(1100), UNSURE, 30 * DAY).teaches


def test_the_unremarkable_start_of_a_flood_is_taken_back_too():
    trust = Trust()
    views = [UNSURE] * 50 + [SURE_HAM] * 50
    for number, view in enumerate(views):
        trust.rule_on("ann", lesson(number), view, number)
    assert not any(trust.withdraw("ann", f"{number}") for number in range(100))


def test_only_standing_labels_of_the_past_month_are_taken_back():
    trust = Trust()
    trust.rule_on("ann", lesson(0), SURE_HAM, 0)
    trust.rule_on("ann", lesson(1), SURE_HAM, 40 * DAY)
    assert trust.withdraw("ann", "1")
    rulings = [trust.rule_on("ann", lesson(n), SURE_HAM, 40 * DAY) for n in range(2, 30)]
    assert min(int(each.key) for ruling in rulings for each in ruling.taken_back) == 2


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([SURE_HAM] * 3 + [UNSURE]))))
def test_saving_between_labels_changes_no_ruling(labels):
    steady, reloaded = Trust(), Trust()
    for number, (mailbox, view) in enumerate(labels * 4):
        reloaded = Trust.from_arrays(reloaded.to_arrays())
        arguments = (mailbox, lesson(number), view, number * 600.0)
        assert reloaded.rule_on(*arguments) == steady.rule_on(*arguments)
