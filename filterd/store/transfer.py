"""Copying a whole store into another: a backup, a restore, or the move to PostgreSQL."""

from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import delete, select, update

from filterd.store.builds import new_token
from filterd.store.database import Database
from filterd.store.schema import builds, held, journal, tables, verdicts

Watch = Callable[[Iterable[Any], str], Iterable[Any]]


def is_empty(database: Database) -> bool:
    with database.reading() as connection:
        return not any(
            connection.execute(select(table.c[0]).limit(1)).first()
            for table in (journal, verdicts, held)
        )


def copy(source: Database, target: Database, watch: Watch) -> dict[str, int]:
    """Replace the target's content by one moment of the source's, in one transaction.

    Mail that the target holds in quarantine stays. Returns the rows copied, by table.
    """
    counts = dict.fromkeys(tables.tables, 0)
    with source.reading() as reader, target.writing_journal() as writer:
        for name, table in tables.tables.items():
            if table is not held:
                writer.execute(delete(table))
            at_once = 1 if table in (held, builds) else 1000
            rows = reader.execute(select(table), execution_options={"yield_per": at_once})
            for batch in watch(rows.mappings().partitions(), name):
                writer.execute(target.insert(table).on_conflict_do_nothing(), batch)
                counts[name] += len(batch)
        # A running trainer must not take the copied build for the one that it has.
        writer.execute(
            update(builds).where(builds.c.content.is_not(None)).values(token=new_token())
        )
    return counts


def copy_held(source: Database, target: Database) -> None:
    """One message at a time, so that a damaged source gives all that comes before the damage."""
    with source.reading() as reader:
        for row in reader.execute(select(held), execution_options={"yield_per": 1}).mappings():
            with target.writing() as writer:
                writer.execute(target.insert(held).on_conflict_do_nothing(), dict(row))
