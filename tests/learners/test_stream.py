import math
import random

import numpy as np
import pytest

from filterd.learners.calibration import MAX_SLOPE, calibrate, tolerated_false_positives
from filterd.learners.sample import CAPACITY
from filterd.learners.scorer import MIN_EXAMPLES, Scorer
from filterd.learners.stream import Lesson, StreamLearner
from filterd.learners.vector import Vector
from filterd.learners.weights import Weights
from filterd.mail.features import extract_features
from filterd.mail.message import read_message


def words(seed):
    chance = random.Random(seed)
    return ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(150)]


VOCABULARY = {False: words(1) + words(0), True: words(2) + words(0)}


def text_of(number, is_spam):
    return " ".join(random.Random(number).choices(VOCABULARY[is_spam], k=40))


def vector_of(text, sender="a"):
    return extract_features(read_message(f"From: {sender}@example.org\n\n{text}".encode()))


def lessons(count, start=0):
    return [
        Lesson(str(n), vector_of(text_of(n, n % 2 == 1)), n % 2 == 1, "bulk")
        for n in range(start, start + count)
    ]


def trained(count):
    return StreamLearner.fit(lessons(count), count)


def log_odds(learner, vector):
    return learner.scorer().log_odds(learner.scorer().margin(vector))


def draw(learner, key, vector):
    margin, is_flagged = learner.scorer().margin(vector), log_odds(learner, vector) > 0
    learner.learn(Lesson(key, vector, is_flagged, "unreported", margin))


def test_a_step_mends_the_loss_up_to_its_limit():
    weights, vector = Weights(), Vector(np.array([1, 5], np.int32), np.float32([0.6, 0.8]))
    assert weights.step(vector, loss=1.5, limit=1, sign=-1) == pytest.approx(1)
    assert weights.values[[1, 5]] == pytest.approx([-0.6, -0.8])
    assert weights.step(vector, loss=0.5, limit=1, sign=-1) == pytest.approx(0.5)
    assert weights.margin(vector) == pytest.approx(-1.5)


def test_readiness_needs_both_classes():
    assert not StreamLearner.fit([], 0).scorer().is_ready
    assert not trained(2 * MIN_EXAMPLES - 1).scorer().is_ready
    assert trained(2 * MIN_EXAMPLES).scorer().is_ready


def test_a_young_model_tags_clear_spam_and_passes_the_unknown():
    learner = trained(30)
    for lesson in lessons(20, start=100):
        assert (log_odds(learner, lesson.vector) > 0) == lesson.is_spam
    assert learner.scorer().log_odds(margin=3) < math.log(999)
    assert log_odds(learner, vector_of("Something else entirely", "b")) < 0


def test_a_model_of_mostly_spam_passes_the_unknown():
    lopsided = [each for n, each in enumerate(lessons(600)) if each.is_spam or n % 40 == 0]
    learner = StreamLearner.fit(lopsided, len(lopsided))
    assert log_odds(learner, vector_of("Something else entirely", "b")) < 0


@pytest.mark.parametrize("is_spam", [True, False])
def test_a_correction_holds_for_near_duplicates_until_it_is_taken_back(is_spam):
    text = text_of(1000, not is_spam)
    correction = Lesson("c", vector_of(text), is_spam, "correction")
    copies = [correction.vector, vector_of(f"Dear Bob, {text[7:]} regards", "b")]
    history = [*lessons(100), correction, *lessons(100, start=100)]
    learner = StreamLearner.fit(history, len(history))
    assert [log_odds(learner, copy) > 0 for copy in copies] == [is_spam, is_spam]
    assert (log_odds(learner, vector_of(text_of(1001, not is_spam))) > 0) != is_spam
    learner.forget(correction)
    assert [log_odds(learner, copy) > 0 for copy in copies] == [not is_spam, not is_spam]
    assert learner.scorer().spam_count == learner.scorer().ham_count == 100


def test_the_later_of_two_contrary_corrections_holds_the_near_duplicates():
    learner, text = trained(60), text_of(1000, False)
    first, second, third = (vector_of(f"{text} {name}", name) for name in ("ann", "bob", "cyd"))
    learner.learn(Lesson("first", first, False, "correction"))
    learner.learn(Lesson("second", second, True, "correction"))
    assert [log_odds(learner, each) > 0 for each in (first, second, third)] == [False, True, True]


def test_among_many_wrong_labels_an_unlikely_correction_needs_a_second():
    flipped = [
        each._replace(is_spam=each.is_spam != (n % 19 == 0)) for n, each in enumerate(lessons(600))
    ]
    learner, text = StreamLearner.fit(flipped, len(flipped)), text_of(1000, False)
    first, second, third = (vector_of(f"{text} {name}", name) for name in ("ann", "bob", "cyd"))
    learner.learn(Lesson("first", first, True, "correction"))
    assert [log_odds(learner, each) > 0 for each in (first, third)] == [True, False]
    learner.learn(Lesson("second", second, True, "correction"))
    assert log_odds(learner, third) > 0


def test_a_message_without_features_is_harmless():
    learner, empty = trained(30), extract_features(read_message(b""))
    learner.learn(Lesson("empty", empty, True, "correction"))
    assert learner.scorer().margin(empty) == 0


def test_a_restored_learner_goes_on_exactly_as_the_original():
    original = trained(60)
    original.learn(Lesson("c", vector_of(text_of(1000, False)), True, "correction"))
    restored = StreamLearner.from_arrays({k: v.copy() for k, v in original.to_arrays().items()})
    for learner in (original, restored):
        draw(learner, "c", vector_of(text_of(1000, False)))
        for lesson in lessons(20, start=60):
            draw(learner, f"drawn {lesson.key}", lesson.vector)
            learner.learn(lesson)
    for ours, theirs in ((original, restored), (original.scorer(), restored.scorer())):
        np.testing.assert_equal(ours.to_arrays(), theirs.to_arrays())


def test_a_scorer_works_in_place_on_read_only_arrays():
    scorer, vector = trained(30).scorer(), lessons(1, start=99)[0].vector
    arrays = {name: array.copy() for name, array in scorer.to_arrays().items()}
    for array in arrays.values():
        array.flags.writeable = False
    restored = Scorer.from_arrays(arrays)
    assert restored.margin(vector) == scorer.margin(vector)
    assert restored.contributions(vector).sum() == pytest.approx(scorer.margin(vector), abs=1e-5)
    assert np.shares_memory(restored.to_arrays()["weights"], arrays["weights"])


def test_unreported_mail_teaches_only_once_users_are_seen_to_report():
    learner = trained(60)
    before = learner.scorer().to_arrays()["weights"].copy()
    for lesson in lessons(40, start=100):
        draw(learner, lesson.key, lesson.vector)
    assert np.array_equal(learner.scorer().to_arrays()["weights"], before)
    learner.learn(Lesson("100", lessons(1, start=100)[0].vector, True, "correction"))
    before = learner.scorer().to_arrays()["weights"].copy()
    for lesson in lessons(10, start=200):
        draw(learner, lesson.key, lesson.vector)
    assert not np.array_equal(learner.scorer().to_arrays()["weights"], before)


def test_a_long_run_without_reports_leaves_the_calibration_as_it_was():
    learner, vector = trained(100), vector_of("anything")
    before = learner.scorer().log_odds(0.5)
    for number, margin in enumerate(np.random.default_rng(0).uniform(-1, 2, CAPACITY + 1000)):
        learner.learn(Lesson(f"drawn {number}", vector, margin > 0, "unreported", margin))
    assert learner.scorer().log_odds(0.5) == before


@pytest.mark.parametrize("noise", [0, 0.03])
def test_calibration_recovers_a_known_curve_despite_wrong_labels(noise):
    chance = np.random.default_rng(0)
    margins = chance.uniform(-2, 2, 20_000).astype(np.float32)
    is_spam = chance.logistic(size=len(margins)) < 8 * (margins - 0.1)
    fit = calibrate(margins, is_spam ^ (chance.random(len(margins)) < noise))
    assert [fit.log_odds(-0.4), fit.log_odds(0.6)] == pytest.approx([-4, 4], rel=0.15)
    assert fit.log_odds(fit.margin_at(3)) == pytest.approx(3)
    assert fit.threshold == pytest.approx(0.1, abs=0.03)
    assert fit.noise == pytest.approx(noise, abs=0.006)


@pytest.mark.parametrize("labels", ["flawless", "all ham", "all spam", "backward"])
def test_calibration_stays_bounded_on_any_sample(labels):
    margins = np.linspace(-3, 3, 30_000, dtype=np.float32)[np.argsort(np.arange(30_000) % 97)]
    is_spam = {"flawless": margins > 0, "all ham": margins > 9, "all spam": margins < 9}
    fit = calibrate(margins, is_spam.get(labels, margins < 0))
    assert 0 < fit.spam_slope <= MAX_SLOPE
    assert math.isfinite(fit.threshold)


def test_the_budget_waits_for_evidence_and_then_clears_the_ham():
    assert [tolerated_false_positives(n, 0.001) for n in (2200, 2400, 4000, 5400)] == [-1, 0, 1, 2]
    scorer = trained(200).scorer()
    assert scorer.budget_threshold(0.001) == math.inf
    ham = [each.vector for each in lessons(200, start=1000) if not each.is_spam]
    scores = np.array([scorer.log_odds(scorer.margin(vector)) for vector in ham])
    assert scorer.budget_threshold(0.1) < 0
    assert (scores > scorer.budget_threshold(0.1)).mean() <= 0.1
