"""The tables, the same in SQLite and PostgreSQL, and the steps that bring a database to them."""

from collections.abc import Callable

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    insert,
    inspect,
    select,
    update,
)

from filterd.errors import StoreError

tables = MetaData()

# Named numbers: "format", the journal's "head", the entry at which the model went "stale" and
# needs a rebuild, and the corrections of each kind so far.
counters = Table(
    "counters",
    tables,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

journal = Table(
    "journal",
    tables,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False, index=True),
    Column("message_id", Text, nullable=False, index=True),
    Column("mailbox", Text, nullable=False),  # "" for the operator
    Column("kind", Text, nullable=False),  # a Lesson's kind
    Column("is_spam", Boolean),  # NULL takes the label back
    Column("state", Text, nullable=False),  # see journal.State
    Column("replaces", BigInteger),  # the position of what was the message's label until then
)

# The decoded reading of labelled messages, and of recent ones for `filterd explain`.
texts = Table(
    "texts",
    tables,
    Column("message_id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("ix_texts_time", "time", "message_id"),
)

# Hashed features of a sample of the scored mail, waiting for users to object or in the journal.
samples = Table(
    "samples",
    tables,
    Column("message_id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("is_settled", Boolean, nullable=False),
    Column("is_flagged", Boolean, nullable=False),
    Column("margin", Double, nullable=False),
    Column("features", Integer, nullable=False),
    Column("vector", LargeBinary, nullable=False),
    Index("ix_samples_waiting", "is_settled", "time"),
)

verdicts = Table(
    "verdicts",
    tables,
    Column("message_id", Text, nullable=False, index=True),
    Column("time", Double, nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("log_odds", Double, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("exemption", Text),
)

# Sums over the verdicts, so that an error rate costs the same however much mail there is.
hours = Table(
    "hours",
    tables,
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("passed", BigInteger, nullable=False),
    Column("flagged", BigInteger, nullable=False),
    Column("expected_false_positives", Double, nullable=False),
)

# One row a rebuild. Only the newest keeps its content, which is brought forward now and then.
builds = Table(
    "builds",
    tables,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("token", BigInteger, nullable=False),  # random, as a restore can reuse a number
    Column("time", Double, nullable=False),
    Column("features", Integer, nullable=False),
    Column("spam_count", Integer, nullable=False),
    Column("ham_count", Integer, nullable=False),
    Column("built_through", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("content", LargeBinary),
)

held = Table(
    "held",
    tables,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("log_odds", Double, nullable=False),
    Column("summary", Text, nullable=False),  # JSON: envelope, From and Subject
    Column("content", LargeBinary, nullable=False),
)


def _create_tables(connection: Connection) -> None:
    tables.create_all(connection, checkfirst=False)
    names = ("format", "head", "stale", "false_positive", "false_negative", "other")
    connection.execute(insert(counters), [{"name": name, "value": 0} for name in names])


# Step N takes a database from format N to N + 1. A released step never changes: before a table
# does, give the first step its own copy of the definitions above.
MIGRATIONS: list[Callable[[Connection], None]] = [_create_tables]


def stored_format(connection: Connection) -> int:
    if not inspect(connection).has_table(counters.name):
        return 0
    query = select(counters.c.value).where(counters.c.name == "format")
    found = int(connection.execute(query).scalar_one())
    if found > len(MIGRATIONS):
        raise StoreError(f"the database has format {found}, from a newer filterd than this one")
    return found


def migrate(connection: Connection) -> None:
    """Run inside one locked transaction, so a failed step leaves the old format whole."""
    for step in MIGRATIONS[stored_format(connection) :]:
        step(connection)
    set_counter(connection, "format", len(MIGRATIONS))


def read_counters(connection: Connection) -> dict[str, int]:
    return {row.name: row.value for row in connection.execute(select(counters))}


def set_counter(connection: Connection, name: str, value: int) -> None:
    connection.execute(update(counters).where(counters.c.name == name).values(value=value))
