"""From a probability to an action, by what a mistake would cost each recipient."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from filterd.config import Config, RecipientRule
from filterd.mailboxes import mailbox_name, mailbox_names
from filterd.verdict import ACTIONS, Action


def _domain(address: str) -> str:
    return address.rpartition("@")[2] if "@" in address else ""


def _entry(text: str) -> str:
    """An address or a domain as people type it in the config: "@domain" is "domain"."""
    return text.strip().lower().removeprefix("*").removeprefix("@")


class Rule(NamedTuple):
    """What holds for one recipient."""

    thresholds: dict[Action, float]  # in log-odds, for the allowed actions, mildest first
    always_pass: frozenset[str]

    def passes(self, authenticated_sender: str) -> bool:
        return bool(authenticated_sender) and not self.always_pass.isdisjoint(
            (authenticated_sender, _domain(authenticated_sender))
        )


class Policy:
    def __init__(self, config: Config) -> None:
        self.false_positive_budget = config.false_positive_budget
        self._config = config
        self._overrides = {_entry(name): rule for name, rule in config.recipients.items()}
        self._site_rule = self._combine([])
        deliver = config.smtp.deliver if config.smtp else None
        self._catch_all = (mailbox_name(deliver),) if deliver else ()

    def mailboxes_of(self, recipient: str) -> tuple[str, ...]:
        """Whose corrections may count for a recipient, the likeliest first."""
        return mailbox_names(recipient) + self._catch_all

    def rule_for(self, recipient: str) -> Rule:
        """The site's settings, overridden by the domain's, and those by the address's."""
        if not self._overrides:
            return self._site_rule
        names = (_domain(recipient.lower()), mailbox_names(recipient)[0], recipient.lower())
        return self._combine([self._overrides[name] for name in names if name in self._overrides])

    def _combine(self, overrides: Sequence[RecipientRule]) -> Rule:
        scenario, costs = self._config.scenario, asdict(self._config.costs)
        senders = list(self._config.always_pass)
        for override in overrides:
            scenario = override.scenario or scenario
            costs.update(override.costs.items())
            senders += override.always_pass
        allowed = ACTIONS[1 : ACTIONS.index(scenario) + 1]
        # P(spam) > λ/(1+λ) is the same as log-odds > ln λ.
        thresholds = {action: math.log(costs[action]) for action in allowed}
        return Rule(thresholds, frozenset(map(_entry, senders)))


def thresholds_in_force(rule: Rule, floor: float, can_reject: bool) -> dict[Action, float]:
    """The rule's thresholds, with those that move mail raised to the budget's floor."""
    return {
        action: threshold if action == "tag" else max(threshold, floor)
        for action, threshold in rule.thresholds.items()
        if can_reject or action != "reject"
    }


def strongest_action(log_odds: float, thresholds: dict[Action, float]) -> Action:
    for action in reversed(thresholds):
        if log_odds > thresholds[action]:
            return action
    return "pass"
