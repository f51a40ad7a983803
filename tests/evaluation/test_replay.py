import random

import numpy as np
import pytest

from filterd.evaluation.disguises import DISGUISES, disguise
from filterd.evaluation.measures import one_minus_roca
from filterd.evaluation.stream import replay
from filterd.learners.stream import StreamLearner
from filterd.mail.features import extract_features
from filterd.mail.message import read_message

SPAM = b"Subject: Offer\n\nCheap watches & pills, see http://shop.example/buy"
HAM = b"Subject: Minutes\n\nThe meeting is moved to Tuesday"


@pytest.fixture
def labels(monkeypatch):
    """The (position, label) of each label that the learner is given."""
    given, learn = [], StreamLearner.learn

    def watch(learner, lesson):
        if lesson.kind != "unreported":
            given.append((int(lesson.key), lesson.is_spam))
        learn(learner, lesson)

    monkeypatch.setattr(StreamLearner, "learn", watch)
    return given


def stream_with_a_surprise():
    """Spam and ham in turn, but message 110 is spam that nothing before it resembles."""
    messages = [(True, SPAM), (False, HAM)] * 60
    messages[110] = (True, HAM + b" at noon")
    return messages[:111] + [(True, SPAM)] * 9


def test_after_the_first_fifth_only_mistakes_are_learned(labels):
    outcomes = list(replay(stream_with_a_surprise(), 120, "corrections"))
    assert [position for position, _ in labels] == [*range(24), 110]
    assert [outcome.is_ready for outcome in outcomes[19:21]] == [False, True]
    assert {outcome.action for outcome in outcomes[:20]} == {"pass"}


@pytest.mark.parametrize("harshness", [{"unreported": 1}, {"delay": 10}])
def test_a_report_can_be_missing_or_late(labels, harshness):
    list(replay(stream_with_a_surprise(), 120, "corrections", **harshness))
    assert [position for position, _ in labels] == [*range(24)]


def test_wrong_labels_reach_the_learner_but_not_the_outcomes(labels):
    outcomes = list(replay([(True, SPAM)] * 100, 100, wrong_labels=0.2))
    assert all(outcome.is_spam for outcome in outcomes)
    assert 10 < sum(not is_spam for _, is_spam in labels) < 30


def test_real_mail_is_ranked_well(corpus):
    folder = corpus("enron2")
    rows = [line.split() for line in (folder / "index").read_text().splitlines()[:1500]]
    messages = [(label == "spam", (folder / path).read_bytes()) for label, path in rows]
    outcomes = list(replay(messages, len(messages), "corrections"))[300:]
    is_spam, log_odds, *_ = map(np.array, zip(*outcomes, strict=True))
    assert one_minus_roca(is_spam, log_odds) < 0.2


@pytest.mark.parametrize("name", DISGUISES)
def test_only_visible_padding_changes_the_features(name):
    plain, disguised = (
        extract_features(read_message(disguise(SPAM, each, "other words " * 300, random.Random(0))))
        for each in ("rewritten", name)
    )
    assert np.array_equal(plain, disguised) != (name in ("padded after", "padded before"))
