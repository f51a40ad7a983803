"""From a probability to an action, through the classifier."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classifier import judge
from filterd.config import Config, load_config
from filterd.errors import FilterdError
from filterd.learners.stream import Lesson
from filterd.mail.features import extract_features
from filterd.mail.message import read_message
from filterd.model import Learner, Model, Teaching
from filterd.policy import Policy, strongest_action, thresholds_in_force
from filterd.sources import read_path
from filterd.verdict import probability_of
from tests.servers.daemon import SAMPLES, sample

OFFER = sample("offer.eml")
AUTHOR = read_message(OFFER).header("From").rpartition("<")[2].strip(">")
DOMAIN = AUTHOR.partition("@")[2]


def policy(**settings):
    return Policy(msgspec.convert(settings, Config))


def action_at(probability, recipient="", can_reject=True, floor=-math.inf, **settings):
    thresholds = thresholds_in_force(policy(**settings).rule_for(recipient), floor, can_reject)
    return strongest_action(math.log(probability / (1 - probability)), thresholds)


def trained(spam_count=15):
    spam, ham = (
        [read_message(raw) for _, raw in read_path(str(SAMPLES / name), 10**6)]
        for name in ("spam.mbox", "ham.mbox")
    )
    messages = [each for pair in zip(spam, ham, strict=True) for each in pair]
    teachings = [
        Teaching(Lesson(each.id, extract_features(each), each in spam, "bulk"))
        for each in messages
        if each not in spam[spam_count:]
    ]
    return Learner.fit(teachings, len(teachings)).model()


@pytest.fixture(scope="module")
def model():
    return trained()


@pytest.mark.parametrize(
    ("scenario", "actions"),
    [
        ("tag", "pass tag tag tag tag tag"),
        ("quarantine", "pass tag tag quarantine quarantine quarantine"),
        ("reject", "pass tag tag quarantine quarantine reject"),
    ],
)
def test_the_strongest_allowed_action_wins(scenario, actions):
    probabilities = (0.5, 0.501, 0.899, 0.901, 0.9989, 0.9991)
    assert [action_at(each, scenario=scenario) for each in probabilities] == actions.split()


@given(st.floats(0.01, 1e4), st.floats(-15, 15))
def test_an_action_is_taken_past_its_cost_ratio(cost, log_odds):
    probability, bar = probability_of(log_odds), cost / (1 + cost)
    expected = "tag" if probability > bar else "pass"
    found = action_at(probability, scenario="tag", costs={"tag": cost})
    assert found == expected or math.isclose(probability, bar)


def test_nothing_is_rejected_after_the_queue():
    assert action_at(0.99999, scenario="reject", can_reject=False) == "quarantine"


def test_a_budget_without_evidence_only_tags():
    assert action_at(0.99999, scenario="reject", floor=math.inf) == "tag"


def test_an_address_overrides_its_domain_and_that_the_site():
    rules = {"@Example.org": {"scenario": "tag"}, "ann@example.org": {"costs": {"tag": 99}}}
    recipients = ("bob@example.net", "bob@example.org", "Ann+lists@EXAMPLE.org")
    assert [action_at(0.95, to, recipients=rules) for to in recipients] == [
        "quarantine",
        "tag",
        "pass",
    ]


def test_the_maildir_that_takes_all_mail_counts_for_every_recipient(tmp_path):
    (tmp_path / "filterd.toml").write_text("[smtp]\ndeliver = '/home/ann/Maildir'")
    mailboxes = Policy(load_config(tmp_path / "filterd.toml")).mailboxes_of("Info+x@example.org")
    assert mailboxes == ("info@example.org", "info", "ann")


def test_several_recipients_get_the_mildest_verdict(model):
    careful = policy(recipients={"ann@example.org": {"costs": {"tag": 1e12, "quarantine": 1e12}}})
    message = read_message(OFFER)
    assert judge(message, model, careful, ["bob@example.org"]).verdict.is_flagged
    assert not judge(
        message, model, careful, ["bob@example.org", "ann@example.org"]
    ).verdict.is_flagged


@pytest.mark.parametrize(
    ("results", "passes"),
    [
        (f"mx.example.org; dmarc=pass header.from={DOMAIN}", True),
        (f"mx.example.org; dmarc=fail header.from={DOMAIN}", False),
        (f"forger.example; dmarc=pass header.from={DOMAIN}", False),
        ("mx.example.org; dkim=pass header.d=forger.example", False),
        ("", False),
    ],
)
@pytest.mark.parametrize("entry", [AUTHOR, DOMAIN])
def test_only_an_authenticated_sender_is_always_passed(model, entry, results, passes):
    header = f"Authentication-Results: {results}\n" if results else ""
    message = read_message(header.encode() + OFFER, "mx.example.org")
    verdict = judge(
        message, model, policy(trusted_hop="mx.example.org", always_pass=[entry])
    ).verdict
    assert (verdict.action == "pass") == (verdict.exemption == "always-pass") == passes


@pytest.mark.parametrize("weight", [math.nan, math.inf])
def test_damaged_weights_give_no_verdict(model, weight):
    arrays = model.to_arrays()
    arrays["shared.weights"] = arrays["shared.weights"] + weight
    with pytest.raises(FilterdError, match="damaged"):
        judge(read_message(OFFER), Model.from_arrays(arrays), policy())


def test_a_model_that_has_seen_too_little_flags_nothing():
    eager = policy(costs={"tag": 1e-9})
    verdict = judge(read_message(OFFER), trained(spam_count=9), eager).verdict
    assert (verdict.action, verdict.exemption) == ("pass", "not-ready")
