"""The figures of a replayed stream, as the table, the JSON and the report all give them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from filterd.config import Costs
from filterd.evaluation import measures
from filterd.evaluation.measures import Confusion, Flags, Floats
from filterd.evaluation.stream import Outcome
from filterd.verdict import ACTIONS

FALSE_POSITIVE_RATES = (0.001, 0.01)
SCENARIO_COLUMNS = ("scenario", "λ", "ham flagged", "spam missed", "cost", "least cost", "TCR")


def percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.2%}"


class Scenario(NamedTuple):
    """The messages that got this action or a stronger one, and what that cost."""

    name: str
    false_positive_cost: float
    flagged: Flags
    outcome: Confusion
    least_cost: float  # at the best threshold in hindsight

    def cells(self) -> tuple[str, ...]:
        outcome, cost = self.outcome, self.false_positive_cost
        return (
            self.name,
            f"{cost:g}",
            f"{outcome.false_positives:,} ({percent(outcome.false_positive_rate)})",
            f"{outcome.false_negatives:,} ({percent(outcome.false_negative_rate)})",
            f"{outcome.cost(cost):,.0f}",
            f"{self.least_cost:,.0f}",
            f"{outcome.total_cost_ratio(cost):.2f}",
        )


class Summary:
    def __init__(self, outcomes: Sequence[Outcome], costs: Costs) -> None:
        self.is_spam: Flags = np.array([outcome.is_spam for outcome in outcomes])
        self.log_odds: Floats = np.array([outcome.log_odds for outcome in outcomes])
        scored = (self.is_spam, self.log_odds)
        self.spam, self.ham = int(self.is_spam.sum()), int((~self.is_spam).sum())
        self.is_unready: Flags = np.array([not outcome.is_ready for outcome in outcomes])
        self.one_minus_roca = measures.one_minus_roca(*scored)
        self.interval = measures.bootstrap_interval(measures.one_minus_roca, *scored)
        self.missed_at = {rate: measures.missed_at(*scored, rate) for rate in FALSE_POSITIVE_RATES}
        strengths = np.array([ACTIONS.index(outcome.action) for outcome in outcomes])
        self.scenarios = []
        for name, cost in asdict(costs).items():
            flagged = strengths >= ACTIONS.index(name)
            outcome = Confusion.of(self.is_spam, flagged)
            self.scenarios.append(
                Scenario(name, cost, flagged, outcome, measures.best_cost(*scored, cost))
            )

    def headlines(self) -> list[tuple[str, str, str]]:
        """Each as a name, a figure and a note on it."""
        low, high = self.interval
        unready, unready_spam = self.is_unready.sum(), (self.is_unready & self.is_spam).sum()
        return [
            ("Measured", f"{self.spam + self.ham:,}", f"{self.spam:,} spam, {self.ham:,} ham"),
            ("Not ready", f"{unready:,}", f"all passed; {unready_spam:,} were spam"),
            ("1-ROCA", f"{self.one_minus_roca:.4f}%", f"95% interval {low:.4f} to {high:.4f}"),
            *(
                ("Spam missed", percent(missed), f"with {rate:.1%} of ham flagged")
                for rate, missed in self.missed_at.items()
            ),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "spam": self.spam,
            "ham": self.ham,
            "not_ready": int(self.is_unready.sum()),
            "one_minus_roca_percent": self.one_minus_roca,
            "one_minus_roca_interval": self.interval,
            "missed_at_false_positive_rate": self.missed_at,
            "scenarios": [
                {
                    "scenario": scenario.name,
                    **scenario.outcome.at_cost(scenario.false_positive_cost),
                    "least_cost": scenario.least_cost,
                }
                for scenario in self.scenarios
            ],
        }
