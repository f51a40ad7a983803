"""The one way from a message to a verdict. Front ends, commands and the evaluation all take it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from filterd.errors import FilterdError
from filterd.learners.scorer import Scorer
from filterd.learners.vector import Vector
from filterd.mail.features import ends_of, extract_features
from filterd.mail.message import Message
from filterd.model import Model
from filterd.policy import Policy, strongest_action, thresholds_in_force
from filterd.verdict import ACTIONS, Verdict


class Evidence(NamedTuple):
    """What a verdict rests on."""

    message: Message
    vector: Vector
    margin: float


class Judgement(NamedTuple):
    verdict: Verdict
    evidence: Evidence | None  # None where scoring failed


def margin_of(message: Message, vector: Vector, scorer: Scorer) -> float:
    return scorer.margin(vector, map(extract_features, ends_of(message)))


def judge(
    message: Message,
    model: Model,
    policy: Policy,
    recipients: Sequence[str] = (),
    can_reject: bool = False,
) -> Judgement:
    """A message for several recipients gets the mildest of their verdicts."""
    vector = extract_features(message)
    margin = margin_of(message, vector, model.shared)
    if not math.isfinite(margin):  # the mapped snapshot can be damaged after it was checked
        raise FilterdError("the model is damaged: it gave no finite score")
    shared_log_odds = model.shared.log_odds(margin)
    budget = policy.false_positive_budget
    floor = model.shared.budget_threshold(budget) if budget else -math.inf

    def verdict_for(recipient: str) -> Verdict:
        rule = policy.rule_for(recipient)
        thresholds = thresholds_in_force(rule, floor, can_reject)
        if not model.shared.is_ready:
            return Verdict(message.id, "pass", shared_log_odds, thresholds, "not-ready")
        log_odds = model.adjusted(shared_log_odds, vector, policy.mailboxes_of(recipient), message)
        if rule.passes(message.authenticated_sender):
            return Verdict(message.id, "pass", log_odds, thresholds, "always-pass")
        return Verdict(message.id, strongest_action(log_odds, thresholds), log_odds, thresholds)

    mildest = min(map(verdict_for, recipients or ("",)), key=_severity)
    return Judgement(mildest, Evidence(message, vector, margin))


def _severity(verdict: Verdict) -> tuple[int, float]:
    return ACTIONS.index(verdict.action), verdict.log_odds
