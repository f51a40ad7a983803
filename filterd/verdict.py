"""What filterd concluded about one message."""

import math
from typing import Literal, NamedTuple

Action = Literal["pass", "tag", "quarantine", "reject"]
ACTIONS: tuple[Action, ...] = ("pass", "tag", "quarantine", "reject")  # mildest first

# Why a message passed whatever its score: scoring failed, the model has seen too little, or
# the sender is always passed.
Exemption = Literal["unscored", "not-ready", "always-pass"]


def probability_of(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2


class Verdict(NamedTuple):
    id: str  # the message's identity, the same for every copy of it
    action: Action
    log_odds: float  # of spam; 0 where unscored, and only a rough ranking where not ready
    thresholds: dict[Action, float]  # the log-odds past which each action is worth its cost
    exemption: Exemption | None = None

    @property
    def probability(self) -> float:
        return probability_of(self.log_odds)

    @property
    def threshold(self) -> float:
        """That of the action taken; for a pass, the lowest."""
        return self.thresholds.get(self.action, min(self.thresholds.values(), default=0.0))

    @property
    def is_flagged(self) -> bool:
        return self.action != "pass"
