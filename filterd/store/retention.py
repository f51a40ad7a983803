"""Deleting what the store need no longer keep. Held mail is never touched."""

import time

from sqlalchemy import ColumnElement, Table, delete, exists, func, select

from filterd.config import Store
from filterd.store.database import Database
from filterd.store.journal import IN_FORCE
from filterd.store.schema import builds, hours, journal, samples, texts, verdicts
from filterd.store.verdicts import DAY, HOUR

SAMPLES_KEPT = 10_000
BUILDS_LISTED = 100
_ROWS_A_TRANSACTION = 2000

_IS_SAMPLE = journal.c.kind == "unreported"
# Hosts replay the entries after the build's position, and must all find the same ones.
_IS_ABSORBED = journal.c.position <= select(func.max(builds.c.position)).scalar_subquery()


def _delete(database: Database, table: Table, condition: ColumnElement[bool]) -> None:
    """In short transactions, so that verdicts and corrections get their turns in between."""
    key = table.c[0]
    chosen = select(key).where(condition).limit(_ROWS_A_TRANSACTION).correlate(None)
    while True:
        # Texts under the journal's lock, or one could go just as it is being labelled.
        with database.writing_journal() if table is texts else database.writing() as connection:
            count = connection.execute(delete(table).where(condition, key.in_(chosen))).rowcount
        if count < _ROWS_A_TRANSACTION:
            return
        time.sleep(0.05)


def _keep_newest(database: Database, group: ColumnElement[bool], count: int) -> None:
    positions = select(journal.c.position).where(group).order_by(journal.c.position.desc())
    with database.reading() as connection:
        last_unwanted = connection.scalar(positions.offset(count).limit(1))
    if last_unwanted:
        is_unwanted = group & _IS_ABSORBED & (journal.c.position <= last_unwanted)
        # First what those labels replaced, which would otherwise be in force again.
        messages = select(journal.c.message_id).where(is_unwanted).correlate(None)
        is_replaced = (journal.c.state == "retired") & journal.c.message_id.in_(messages)
        _delete(database, journal, is_replaced & _IS_ABSORBED)
        _delete(database, journal, is_unwanted)


def drop_forgotten_texts(database: Database) -> None:
    _drop_texts(database, before=1)
    database.erase_deleted()


def _drop_texts(database: Database, before: float) -> None:
    is_labelled = exists().where(
        journal.c.message_id == texts.c.message_id, journal.c.state.in_(IN_FORCE), ~_IS_SAMPLE
    )
    _delete(database, texts, (texts.c.time < before) & ~is_labelled.correlate(texts))


def prune(database: Database, settings: Store, now: float) -> None:
    expiry = (now - settings.verdict_days * DAY) // HOUR * HOUR
    _delete(database, verdicts, verdicts.c.time < expiry)
    _delete(database, hours, hours.c.start < expiry)

    is_label = journal.c.state.in_(IN_FORCE) & ~_IS_SAMPLE
    # Answered mail has its own allowance, so that it never crowds out an explicit label.
    for group in (journal.c.is_spam, ~journal.c.is_spam):
        for kind in (journal.c.kind == "implied", journal.c.kind != "implied"):
            _keep_newest(database, is_label & group & kind, settings.labels_per_class)
    _keep_newest(database, _IS_SAMPLE, SAMPLES_KEPT)
    _drop_texts(database, before=now - settings.text_days * DAY)

    has_text = exists().where(texts.c.message_id == journal.c.message_id).correlate(journal)
    _delete(database, journal, ~_IS_SAMPLE & _IS_ABSORBED & ~has_text)
    is_journalled = exists().where(journal.c.message_id == samples.c.message_id, _IS_SAMPLE)
    _delete(database, samples, samples.c.is_settled & ~is_journalled.correlate(samples))
    newest = select(func.max(builds.c.number)).correlate(None).scalar_subquery()
    _delete(database, builds, builds.c.number <= newest - BUILDS_LISTED)
    database.erase_deleted()
