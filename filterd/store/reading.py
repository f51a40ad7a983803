"""Reading the journal: the entries that a trainer has yet to learn, or all that are in force."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, and_, func, select

from filterd.store.database import Database, Record
from filterd.store.journal import IN_FORCE
from filterd.store.schema import journal, read_counters, samples, texts

# A journal row with its `content`, or its sample's `vector`, `features` and `margin`.
FullEntry = Record

_ENTRIES_A_QUERY = 250
_IS_SAMPLE = journal.c.kind == "unreported"
_FULL: Select[*tuple[Any, ...]] = (
    select(journal, texts.c.content, samples.c.vector, samples.c.features, samples.c.margin)
    .outerjoin(texts, and_(texts.c.message_id == journal.c.message_id, ~_IS_SAMPLE))
    .outerjoin(samples, and_(samples.c.message_id == journal.c.message_id, _IS_SAMPLE))
)


def _at(connection: Connection, positions: Sequence[int]) -> dict[int, FullEntry]:
    rows = connection.execute(_FULL.where(journal.c.position.in_(positions)))
    return {row.position: row for row in rows}


def changes(
    database: Database, after: int, through: int
) -> Iterator[tuple[FullEntry, FullEntry | None]]:
    """Each entry with the one that it replaces, in order. Bulk ones are left to a rebuild."""
    query = _FULL.where(journal.c.kind != "bulk", journal.c.position <= through)
    query = query.order_by(journal.c.position).limit(_ENTRIES_A_QUERY)
    while after < through:
        with database.reading() as connection:
            entries = connection.execute(query.where(journal.c.position > after)).all()
            replaced = _at(connection, [entry.replaces for entry in entries if entry.replaces])
        for entry in entries:
            yield entry, replaced.get(entry.replaces)
        after = entries[-1].position if len(entries) == _ENTRIES_A_QUERY else through


def in_force(database: Database) -> tuple[int, Sequence[Record]]:
    """The journal's head, and the position, kind, class and state of each entry in force there."""
    query = select(journal.c.position, journal.c.kind, journal.c.is_spam, journal.c.state)
    query = query.where(journal.c.state.in_(IN_FORCE)).order_by(journal.c.position)
    with database.reading() as connection:
        return read_counters(connection)["head"], connection.execute(query).all()


def entries_at(database: Database, positions: Sequence[int]) -> Iterator[list[FullEntry]]:
    """In the order given, a few at a time, so that a rebuild holds no long transaction."""
    for start in range(0, len(positions), _ENTRIES_A_QUERY):
        wanted = positions[start : start + _ENTRIES_A_QUERY]
        with database.reading() as connection:
            found = _at(connection, wanted)
        yield [found[position] for position in wanted if position in found]


def has_labels(database: Database, count: int) -> bool:
    """Whether more than that many messages are labelled."""
    query = select(journal.c.position).where(journal.c.state == "standing", ~_IS_SAMPLE)
    with database.reading() as connection:
        return connection.scalar(query.offset(count).limit(1)) is not None


def text_of(database: Database, message_id: str) -> bytes | None:
    query = select(texts.c.content).where(texts.c.message_id == message_id)
    with database.reading() as connection:
        return connection.execute(query).scalar()


def labels_of(database: Database, message_id: str) -> Sequence[Record]:
    query = select(journal).where(journal.c.message_id == message_id, ~_IS_SAMPLE)
    query = query.where(journal.c.state.in_(IN_FORCE)).order_by(journal.c.position)
    with database.reading() as connection:
        return connection.execute(query).all()


def corrected_among(database: Database, message_ids: Sequence[str]) -> set[str]:
    query = select(journal.c.message_id).where(journal.c.message_id.in_(message_ids))
    query = query.where(journal.c.state == "standing", journal.c.kind == "correction")
    with database.reading() as connection:
        return set(connection.scalars(query))


def labels_by_mailbox(database: Database, since: float, most: int) -> Sequence[Record]:
    """The mailboxes with the most labels in force: name, spam, ham, and the time of the last."""
    query = (
        select(
            journal.c.mailbox,
            func.count().filter(journal.c.is_spam),
            func.count().filter(~journal.c.is_spam),
            func.max(journal.c.time),
        )
        .where(journal.c.state.in_(IN_FORCE), ~_IS_SAMPLE, journal.c.time >= since)
        .group_by(journal.c.mailbox)
    )
    with database.reading() as connection:
        return connection.execute(query.order_by(func.count().desc()).limit(most)).all()


def oldest_unlearned(database: Database, position: int, built_through: int) -> list[float]:
    """The times of the first label past the model's position and of the first bulk one past its
    build, where there are such."""
    query = select(journal.c.time).order_by(journal.c.position).limit(1)
    waiting = (
        (journal.c.position > position) & ~_IS_SAMPLE,
        (journal.c.position > built_through) & (journal.c.kind == "bulk"),
    )
    with database.reading() as connection:
        return [time for each in waiting for time in connection.scalars(query.where(each))]
