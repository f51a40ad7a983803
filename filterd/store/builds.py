"""The learner's whole state as of a rebuild. With the later journal entries, it is the model."""

import secrets
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, insert, select, update

from filterd.store.database import Database, Record
from filterd.store.schema import builds, counters


class Progress(NamedTuple):
    """How far the journal has come, and the newest build. All but the first two are 0 with none."""

    head: int
    stale: int  # the last entry that only a rebuild can honour in full
    token: int
    features: int
    built_through: int
    position: int


def _counter(name: str) -> Any:
    return select(counters.c.value).where(counters.c.name == name).scalar_subquery()


def _of_newest(column: str) -> Any:
    newest = select(builds.c[column]).order_by(builds.c.number.desc()).limit(1)
    return func.coalesce(newest.scalar_subquery(), 0)


_PROGRESS = select(*map(_counter, Progress._fields[:2]), *map(_of_newest, Progress._fields[2:]))


def new_token() -> int:
    return secrets.randbits(62) + 1


def progress(database: Database) -> Progress:
    with database.reading() as connection:
        return Progress(*connection.execute(_PROGRESS).one())


def load(database: Database, token: int) -> Record | None:
    """The build's position and content; None if a newer build has just taken its place."""
    query = select(builds.c.position, builds.c.content).where(builds.c.content.is_not(None))
    with database.reading() as connection:
        return connection.execute(query.where(builds.c.token == token)).first()


def add(
    database: Database, features: int, counts: tuple[int, int], position: int, content: bytes
) -> None:
    """Older content goes, since it bears the traces of labels that were taken back."""
    with database.writing_journal() as connection:
        number = connection.scalar(select(func.max(builds.c.number))) or 0
        connection.execute(update(builds).where(builds.c.number == number).values(content=None))
        build = insert(builds).values(
            number=number + 1,
            token=new_token(),
            time=time.time(),
            features=features,
            spam_count=counts[0],
            ham_count=counts[1],
            built_through=position,
            position=position,
            content=content,
        )
        connection.execute(build)


def bring_forward(database: Database, token: int, position: int, content: bytes) -> None:
    query = update(builds).where(builds.c.token == token, builds.c.content.is_not(None))
    with database.writing() as connection:
        connection.execute(query.values(position=position, content=content))


def request_rebuild(database: Database) -> None:
    with database.writing_journal() as connection:
        query = update(counters).where(counters.c.name.in_(("head", "stale")))
        connection.execute(query.values(value=_counter("head") + 1))


def recent(database: Database, most: int) -> Sequence[Record]:
    query = select(*(column for column in builds.c if column.name != "content"))
    with database.reading() as connection:
        return connection.execute(query.order_by(builds.c.number.desc()).limit(most)).all()
