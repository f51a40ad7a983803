"""How the filter is doing, for `filterd status`, /metrics and /health. Looking never fails."""

import time
from typing import NamedTuple

from filterd.config import Config
from filterd.errors import FilterdError, describe
from filterd.learners.scorer import Scorer
from filterd.published import PublishedModel, not_ready_note
from filterd.store import builds, reading, verdicts
from filterd.store.database import Database
from filterd.store.outbox import Outbox
from filterd.store.verdicts import ErrorRates

STALLED_SECONDS = 600


class Health(NamedTuple):
    model: Scorer | None  # None where the snapshot is damaged
    position: int  # the last journal entry in the published model
    rates: ErrorRates | None  # None, like corrections, where the database is away
    corrections: dict[str, int] | None
    learning_lag: float  # the age in seconds of the oldest label that is not in effect
    problems: list[str]


def _model_and_problem(published: PublishedModel) -> tuple[Scorer | None, str | None]:
    try:
        model = published.current().shared
    except (FilterdError, OSError) as error:
        return None, f"{describe(error)}; mail passes unscored until it is rebuilt"
    return model, None if model.is_ready else not_ready_note(model)


def model_problem(config: Config) -> str | None:
    return _model_and_problem(PublishedModel(config.state_dir))[1]


def advice(config: Config) -> list[str]:
    """On settings that are valid, but may not do what their author expects."""
    notes = []
    if not (config.smtp or config.spamd or config.maildir.paths):
        notes.append("the daemon gets no mail: set [smtp], [spamd] or maildir.paths")
    scenarios = {config.scenario, *(rule.scenario for rule in config.recipients.values())}
    if "reject" in scenarios and not config.can_reject:
        notes.append("reject acts as quarantine, since smtp.before_queue is not set")
    if config.shadow:
        notes.append("shadow mode: verdicts are recorded, and no mail is changed")
    return notes


def examine(config: Config, database: Database) -> Health:
    published = PublishedModel(config.state_dir)
    model, problem = _model_and_problem(published)
    problems = [problem] if problem else []
    rates, corrections, waiting_since = None, None, [time.time()]
    try:
        waiting_since += Outbox(config.state_dir).oldest_time()
        rates = verdicts.error_rates(database, config.metrics.window_days)
        corrections = verdicts.corrections(database)
        built_through = builds.progress(database).built_through
        waiting_since += reading.oldest_unlearned(database, published.position, built_through)
    except (FilterdError, OSError) as error:
        problems.append(f"the store cannot be read: {describe(error)}")
    lag = waiting_since[0] - min(waiting_since)
    if lag > STALLED_SECONDS:
        problems.append(
            f"learning has stalled: the oldest record has waited {lag / 60:.0f} minutes"
        )
    budget = config.false_positive_budget
    if rates and budget and rates.false_positive_ratio > budget:
        problems.append(f"false positives are over budget: {rates.false_positive_ratio:.3%} of ham")
    return Health(model, published.position, rates, corrections, lag, problems)
