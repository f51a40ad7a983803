"""One self-contained HTML page about a replayed stream: no script, and nothing to fetch.

The page quotes the senders and subjects of misjudged mail. All such text is escaped.
"""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from filterd.evaluation import measures
from filterd.evaluation.chart import Axis, Chart, count_axis, percent_axis
from filterd.evaluation.corpora import Entry
from filterd.evaluation.measures import Flags
from filterd.evaluation.summary import SCENARIO_COLUMNS, Scenario, Summary
from filterd.mail.message import read_message
from filterd.text import printable
from filterd.verdict import probability_of

LISTED_MISTAKES = 20
CURVE_POINTS = 100
CALIBRATION_EDGES = (-7, -5, -3, -1, 1, 3, 5, 7)  # in log-odds


def render_report(source: str, conditions: str, summary: Summary, entries: Sequence[Entry]) -> str:
    """The page. `entries` are the measured messages, in the summary's order."""
    page = files("filterd.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    return Template(page).substitute(
        source=_text(source),
        conditions=_text(conditions),
        headlines="".join(
            f"<div>{_text(name)}<b>{_text(figure)}</b><small>{_text(note)}</small></div>"
            for name, figure, note in summary.headlines()
        ),
        scenarios=_table(SCENARIO_COLUMNS, (scenario.cells() for scenario in summary.scenarios)),
        roc=_roc(summary),
        learning=_learning_curve(summary),
        calibration=_calibration(summary),
        mistakes="".join(_mistakes(scenario, summary, entries) for scenario in summary.scenarios),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<table>{row('th', header)}{''.join(row('td', cells) for cells in rows)}</table>"


def _roc(summary: Summary) -> str:
    chart = Chart(
        percent_axis("Ham flagged", 0.5 / summary.ham),
        percent_axis("Spam missed", 0.5 / summary.spam),
    )
    roc = measures.Roc.of(summary.is_spam, summary.log_odds)
    rates = (roc.false_positives / summary.ham, roc.false_negatives / summary.spam)
    chart.line(zip(*rates, strict=True), "curve")
    for scenario in summary.scenarios:
        point = (scenario.outcome.false_positive_rate, scenario.outcome.false_negative_rate)
        chart.dot(point, scenario.name, scenario.name)
    return chart.svg()


def _learning_curve(summary: Summary) -> str:
    total = len(summary.is_spam)
    counts = np.unique(np.linspace(1, total, CURVE_POINTS, dtype=int))
    curve = [
        (count, measures.one_minus_roca(summary.is_spam[:count], summary.log_odds[:count]) / 100)
        for count in counts
    ]
    curve = [(count, share) for count, share in curve if not math.isnan(share)]
    shares = [share for _, share in curve if share] or [0.001]
    chart = Chart(
        count_axis("Messages measured", total),
        percent_axis("1-ROCA so far", min(shares), max(shares)),
    )
    chart.line(curve, "curve")
    return chart.svg()


def _calibration(summary: Summary) -> str:
    ticks = {share: f"{100 * share:g}%" for share in (0.0001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.9999)}

    def logit(share: float) -> float:
        return math.log(share / (1 - share))

    chart = Chart(Axis("Stated probability", ticks, logit), Axis("Really spam", ticks, logit))
    chart.line([(0, 0), (1, 1)], "ideal")
    bins = np.digitize(summary.log_odds, CALIBRATION_EDGES)
    for number in np.unique(bins[~summary.is_unready]):
        members = ~summary.is_unready & (bins == number)
        stated = float(np.mean([probability_of(score) for score in summary.log_odds[members]]))
        spam, total = int(summary.is_spam[members].sum()), int(members.sum())
        chart.line([(stated, end) for end in measures.wilson_interval(spam, total)], "interval")
        chart.dot((stated, spam / total), "bin", f"{spam:,} of {total:,} were spam")
    return chart.svg()


def _mistakes(scenario: Scenario, summary: Summary, entries: Sequence[Entry]) -> str:
    def listing(title: str, chosen: Flags, sign: int) -> str:
        rows = np.flatnonzero(chosen)
        heading = f"<b>{scenario.name}</b>: {len(rows):,} {title}"
        if not len(rows):
            return f"<p>{heading}</p>"
        worst = rows[np.argsort(sign * summary.log_odds[rows], kind="stable")][:LISTED_MISTAKES]
        if len(worst) < len(rows):
            heading += f" <small>(the worst {len(worst)} are listed)</small>"
        table = _table(
            ("P(spam)", "From", "Subject", "Message"),
            (_describe(entries[row], summary, row) for row in worst),
        )
        return f"<details><summary>{heading}</summary>{table}</details>"

    flagged_ham = listing("ham flagged", scenario.flagged & ~summary.is_spam, -1)
    return flagged_ham + listing("spam missed", ~scenario.flagged & summary.is_spam, 1)


def _describe(entry: Entry, summary: Summary, row: int) -> tuple[str, ...]:
    message = read_message(entry.read())
    probability = f"{probability_of(summary.log_odds[row]):.4f}"
    if summary.is_unready[row]:
        probability += ", not ready"
    return probability, message.header("from")[:80], message.header("subject")[:120], entry.name
