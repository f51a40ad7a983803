"""Verdict records, and the error rates that come of joining them to users' corrections."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, insert, select

from filterd.store.database import Database, Record
from filterd.store.journal import CORRECTION_KINDS
from filterd.store.records import VerdictRecord
from filterd.store.schema import hours, journal, read_counters, samples, texts, verdicts
from filterd.verdict import probability_of

HOUR = 3600
DAY = 24 * HOUR
_SUMS = ("passed", "flagged", "expected_false_positives")


def record(database: Database, records: Sequence[VerdictRecord]) -> None:
    columns = verdicts.c.keys()
    rows = [{column: getattr(each, column) for column in columns} for each in records]
    kept = [
        {"message_id": each.message_id, "time": each.time, "content": each.text}
        for each in records
        if each.text
    ]
    sampled = [
        {
            "message_id": each.message_id,
            "time": each.time,
            "is_settled": False,
            "is_flagged": each.action != "pass",
            "margin": each.sample.margin,
            "features": each.sample.features,
            "vector": each.sample.vector,
        }
        for each in records
        if each.sample
    ]
    with database.writing() as connection:
        connection.execute(insert(verdicts), rows)
        for table, extra in ((texts, kept), (samples, sampled)):
            if extra:
                # In one order on every host, or two could each wait for the other's row.
                extra.sort(key=lambda row: str(row["message_id"]))
                connection.execute(database.insert(table).on_conflict_do_nothing(), extra)
        _add_to_hours(database, connection, records)


def _add_to_hours(
    database: Database, connection: Connection, records: Sequence[VerdictRecord]
) -> None:
    for hour in sorted({each.time // HOUR for each in records}):
        within = [each for each in records if each.time // HOUR == hour]
        doubts = [probability_of(-each.log_odds) for each in within if each.action != "pass"]
        sums = dict(zip(_SUMS, (len(within) - len(doubts), len(doubts), sum(doubts)), strict=True))
        query = database.insert(hours)
        added = {name: hours.c[name] + query.excluded[name] for name in _SUMS}
        upsert = query.on_conflict_do_update(index_elements=["start"], set_=added)
        connection.execute(upsert, {"start": int(hour) * HOUR, **sums})


def is_recorded(database: Database, record: VerdictRecord) -> bool:
    query = select(verdicts).filter_by(message_id=record.message_id, time=record.time)
    with database.reading() as connection:
        return connection.execute(query).first() is not None


def latest(database: Database, message_id: str) -> Record | None:
    query = select(verdicts).where(verdicts.c.message_id == message_id)
    with database.reading() as connection:
        return connection.execute(query.order_by(verdicts.c.time.desc()).limit(1)).first()


class ErrorRates(NamedTuple):
    passed: int
    flagged: int
    expected_false_positives: float  # the sum of 1 - P(spam) over the flagged
    false_positives: int
    false_negatives: int

    @property
    def ham(self) -> int:
        """Messages believed to be ham: a verdict is taken as right until somebody corrects it."""
        return self.passed - self.false_negatives + self.false_positives

    @property
    def spam(self) -> int:
        return self.passed + self.flagged - self.ham

    @property
    def false_positive_ratio(self) -> float:
        return self.false_positives / max(self.ham, 1)

    @property
    def false_negative_ratio(self) -> float:
        return self.false_negatives / max(self.spam, 1)

    @property
    def false_positive_upper_bound(self) -> float:
        """The one-sided 95% Clopper-Pearson bound."""
        from scipy.special import betaincinv

        right = self.ham - self.false_positives
        return float(betaincinv(self.false_positives + 1, right, 0.95)) if right > 0 else 1.0


def error_rates(database: Database, days: int) -> ErrorRates:
    """Over the verdicts of the last days, from a whole hour on."""
    since = int(time.time() - days * DAY) // HOUR * HOUR
    totals = select(*(func.coalesce(func.sum(hours.c[name]), 0) for name in _SUMS))
    was_passed = verdicts.c.action == "pass"

    # A subquery for each label, so that the work follows the corrections and not the mail.
    contradicted = select(func.count()).where(
        verdicts.c.message_id == journal.c.message_id,
        verdicts.c.time + 0 >= since,
        was_passed == journal.c.is_spam,
    )
    mistakes = select(journal.c.is_spam, func.sum(contradicted.scalar_subquery()))
    mistakes = mistakes.where(
        journal.c.time >= since, journal.c.state == "standing", journal.c.kind != "unreported"
    )
    with database.reading() as connection:
        passed, flagged, expected = connection.execute(totals.where(hours.c.start >= since)).one()
        by_label = {row[0]: int(row[1]) for row in connection.execute(mistakes.group_by("is_spam"))}
    return ErrorRates(
        int(passed), int(flagged), float(expected), by_label.get(False, 0), by_label.get(True, 0)
    )


def corrections(database: Database) -> dict[str, int]:
    """How many corrections of each kind the site has ever had."""
    with database.reading() as connection:
        counts = read_counters(connection)
    return {kind: counts[kind] for kind in CORRECTION_KINDS}
