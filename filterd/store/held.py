"""The central quarantine. A message leaves it only by being released or purged."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, insert, select, update

from filterd.errors import FilterdError
from filterd.store.database import Database
from filterd.store.schema import held


class Summary(NamedTuple):
    message_id: str
    sender: str
    recipients: Sequence[str]
    author: str
    subject: str


class Held(NamedTuple):
    id: str
    time: float
    log_odds: float
    summary: Summary


def _encode(summary: Summary) -> str:
    return json.dumps(summary._asdict())


def add(database: Database, summary: Summary, log_odds: float, content: bytes) -> None:
    row = {"id": secrets.token_hex(6), "time": time.time(), "summary": _encode(summary)}
    with database.writing() as connection:
        connection.execute(insert(held), {**row, "log_odds": log_odds, "content": content})


def listing(database: Database) -> list[Held]:
    query = select(held.c.id, held.c.time, held.c.log_odds, held.c.summary).order_by(held.c.time)
    with database.reading() as connection:
        return [Held(*row[:3], Summary(**json.loads(row[3]))) for row in connection.execute(query)]


def ids_of(messages: Sequence[Held], given: Sequence[str]) -> list[str]:
    """Each is a held copy's own id, or a logged one, which stands for all of that message's."""
    found: dict[str, list[str]] = {each: [] for each in given}
    for message in messages:
        for name in found.keys() & {message.id, message.summary.message_id}:
            found[name].append(message.id)
    if unknown := [name for name, ids in found.items() if not ids]:
        raise _not_held(unknown[0])
    return list(dict.fromkeys(held_id for ids in found.values() for held_id in ids))


def _not_held(given: str) -> FilterdError:
    return FilterdError(f"no held message has the id {given}; see `filterd quarantine list`")


def load(database: Database, held_id: str) -> tuple[Summary, bytes]:
    with database.reading() as connection:
        row = connection.execute(select(held).where(held.c.id == held_id)).first()
    if row is None:
        raise _not_held(held_id)
    return Summary(**json.loads(row.summary)), row.content


def keep_for(database: Database, held_id: str, summary: Summary) -> None:
    """Hold the message on for the summary's recipients; with none left, let it go."""
    query = update(held).values(summary=_encode(summary)) if summary.recipients else delete(held)
    with database.writing() as connection:
        connection.execute(query.where(held.c.id == held_id))


def purge(database: Database, ids: Sequence[str]) -> None:
    with database.writing() as connection:
        for held_id in ids:
            connection.execute(delete(held).where(held.c.id == held_id))
    database.erase_deleted()
