"""filterd status"""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command
from filterd.text import printable

if TYPE_CHECKING:
    from filterd.config import Config
    from filterd.store.verdicts import ErrorRates


def add_parser(commands: Commands) -> None:
    summary = "show readiness, recent error rates and anything wrong"
    more = "The exit status is 0 whenever it could look; monitors should use /health."
    add_command(commands, "status", summary, more).set_defaults(run=run)


def run(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.health import advice, examine
    from filterd.store.files import is_daemon_running

    with opened_database(config) as database:
        health = examine(config, database)
    is_running = is_daemon_running(config.state_dir)
    lines = [("daemon", "running" if is_running else "not running"), ("store", database.name)]
    if model := health.model:
        examples = f"{model.spam_count} spam and {model.ham_count} ham examples"
        lines.append(("model", f"{'ready' if model.is_ready else 'not ready'}, {examples}"))
    lines.append(("learning lag", f"{health.learning_lag:.0f} s"))
    if health.rates:
        lines += _rate_lines(health.rates, config.metrics.window_days)
    lines += [("note", note) for note in advice(config)]
    if health.model:
        lines += [("note", note) for note in _distrust_notes(config)]
    problems = _ask_daemon(config, health.problems) if is_running else health.problems
    lines += [("problem", problem) for problem in problems] or [("problems", "none")]
    for name, text in lines:
        print(f"{name:<17}{printable(text)}")


def _rate_lines(rates: "ErrorRates", days: int) -> list[tuple[str, str]]:
    reported = f"{rates.false_positives} of {rates.ham} ham ({rates.false_positive_ratio:.3%}"
    bound = f"at most {rates.false_positive_upper_bound:.3%} with 95% confidence"
    expected = f"the model expected {rates.expected_false_positives:.1f}"
    missed = f"{rates.false_negatives} of {rates.spam} spam ({rates.false_negative_ratio:.3%})"
    return [
        (f"last {days} days", f"{rates.passed} passed, {rates.flagged} flagged"),
        ("false positives", f"{reported}, {bound}); {expected}"),
        ("false negatives", missed),
    ]


def _distrust_notes(config: "Config") -> list[str]:
    from collections import Counter

    from filterd.published import PublishedModel

    withheld = Counter(PublishedModel(config.state_dir).current().withheld)
    return [
        f"{count} labels by {mailbox} contradict the model, and count for that mailbox alone"
        for mailbox, count in withheld.most_common(10)
    ]


def _ask_daemon(config: "Config", own_findings: list[str]) -> list[str]:
    """Only the daemon knows of a failing next hop or of unscored mail."""
    from contextlib import closing
    from http.client import HTTPConnection, HTTPException

    from filterd.config import Address

    try:
        with closing(HTTPConnection(*Address.parse(config.metrics.listen), timeout=15)) as daemon:
            daemon.request("GET", "/health")
            return list(json.load(daemon.getresponse())["problems"])
    except (OSError, HTTPException, ValueError, KeyError):
        return [*own_findings, f"the daemon does not answer on {config.metrics.listen}"]
