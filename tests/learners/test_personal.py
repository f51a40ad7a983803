import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.learners import personal
from filterd.learners.personal import PersonalLearner, Preferences, adjust
from filterd.learners.vector import DIMENSIONS, Vector


def vector(seed, size=400, like=None, shared=0.0):
    random = np.random.default_rng(seed)
    indices = random.integers(DIMENSIONS, size=size)
    if like is not None:
        indices[: int(shared * size)] = random.permutation(like.indices)[: int(shared * size)]
    indices = np.unique(indices).astype(np.int32)
    return Vector(indices, np.full(len(indices), len(indices) ** -0.5, np.float32))


def seen_by(learner, mailbox, log_odds, message, sender=""):
    return adjust(log_odds, learner.preferences().rows_of([mailbox]), message, sender)


def test_each_agreeing_correction_moves_a_senders_mail_a_third_of_the_way():
    learner, views = PersonalLearner(), []
    for issue in range(4):
        learner.learn("ann", vector(issue), "shop", is_spam=True)
        views.append(seen_by(learner, "ann", -10, vector(99), "shop"))
    assert views == [-5, 0, 5, 5]
    assert seen_by(learner, "ann", -10, vector(99), "friend") == -10
    assert seen_by(learner, "bob", -10, vector(99), "shop") == -10


@given(st.floats(-100, 100), st.booleans())
def test_three_corrections_hold_wherever_the_shared_model_goes(shared, is_spam):
    learner = PersonalLearner()
    for issue in range(3):
        learner.learn("ann", vector(issue), "shop", is_spam)
    expected = max(shared, 5) if is_spam else min(shared, -5)
    assert seen_by(learner, "ann", shared, vector(99), "shop") == pytest.approx(expected)


def test_a_change_of_mind_counts_from_the_latest_correction():
    learner = PersonalLearner()
    for issue, is_spam in enumerate([True, True, True, False]):
        learner.learn("ann", vector(issue), "shop", is_spam)
    assert seen_by(learner, "ann", 1, vector(99), "shop") == -1
    assert seen_by(learner, "ann", 1, vector(0), "shop") == 5


@pytest.mark.parametrize(("shared", "view"), [(1, 5), (0.97, 5), (0.78, -5), (0.3, -10)])
def test_mail_from_another_sender_follows_by_its_likeness(shared, view):
    learner = PersonalLearner()
    learner.learn("ann", vector(1), "one", is_spam=True)
    assert seen_by(learner, "ann", -10, vector(2, like=vector(1), shared=shared), "two") == view


def test_short_messages_without_a_sender_are_not_alike():
    learner = PersonalLearner()
    for seed in range(100):
        learner.learn("ann", vector(seed, size=25), "", is_spam=True)
    assert {seen_by(learner, "ann", -3, vector(seed, size=25)) for seed in range(100, 200)} == {-3}


def test_forgetting_restores_the_arrays():
    learner = PersonalLearner()
    learner.learn("ann", vector(1), "shop", True)
    before = learner.to_arrays()
    for change in (learner.learn, learner.forget, learner.forget):
        change("ann", vector(2), "shop", True)
        change("bob", vector(1), "shop", True)
    np.testing.assert_equal(learner.to_arrays(), before)


def test_a_settled_wish_outlasts_a_heap_of_ordinary_spam():
    learner = PersonalLearner()
    for seed in range(600):
        learner.learn("ann", vector(seed), "shop" if seed < 3 else f"spammer {seed}", seed >= 3)
    assert len(learner.to_arrays()["rows"]) == personal.ROWS_A_MAILBOX
    assert seen_by(learner, "ann", 10, vector(999), "shop") == -5


def test_a_full_site_takes_rows_from_its_fullest_mailboxes(monkeypatch):
    monkeypatch.setattr(personal, "ROWS_A_SITE", 20)
    learner = PersonalLearner()
    for seed in range(50):
        learner.learn("quiet" if seed < 3 else "busy", vector(seed), "", True)
    assert [len(learner.preferences().rows_of([name])) for name in ("quiet", "busy")] == [3, 17]


def test_ten_thousand_mailboxes_are_scored_from_a_small_read_only_map(tmp_path):
    learner, message = PersonalLearner(), vector(1)
    for user in range(10_000):
        learner.learn(f"user{user}", message, "shop", is_spam=user % 2 == 1)
    mapped = {}
    for name, array in PersonalLearner.from_arrays(learner.to_arrays()).to_arrays().items():
        np.save(tmp_path / name, array)
        mapped[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    assert sum(array.nbytes for array in mapped.values()) < 90 * 10_000
    for user, view in ((0, -5), (4321, 5), (9999, 5), (10_000, 0)):
        rows = Preferences(mapped).rows_of([f"user{user}@example.com", f"user{user}"])
        assert adjust(0, rows, message, "shop") == view
