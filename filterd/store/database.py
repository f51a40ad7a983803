"""Transactions, locks and wake-ups: all that differs between SQLite and PostgreSQL.

Every failure of the database comes out as StoreError, with no password and no stored data in its
text. Nothing connects until it is first used, and a failure makes the next use connect afresh.
"""

import os
import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Row, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry

from filterd.config import Config
from filterd.errors import FilterdError, StoreError
from filterd.store import schema
from filterd.store.files import DATABASE_FILE, create_file, locked

PATIENCE_SECONDS = 5

Record = Row[*tuple[Any, ...]]


def is_damage(error: BaseException | None) -> bool:
    """A lock or a full disk raises a subclass; only a corrupt file raises this class itself."""
    return type(error) is sqlite3.DatabaseError


class Database(ABC):
    _BEGIN_READING: tuple[str, ...]
    _BEGIN_WRITING: tuple[str, ...]
    _BEGIN_JOURNAL: tuple[str, ...]

    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self._engine = engine
        self._is_migrated = False

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment of the database and blocks nobody."""
        return self._transaction(self._BEGIN_READING)

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._BEGIN_WRITING)

    @contextmanager
    def writing_journal(self) -> Iterator[Connection]:
        """One such transaction runs at a time on all hosts, so entries commit in their order and
        a reader that has seen one has seen all before it. Its commit wakes the trainers."""
        with self._transaction(self._BEGIN_JOURNAL) as connection:
            yield connection
        self._announce_change()

    @abstractmethod
    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes ON CONFLICT."""

    @abstractmethod
    def rebuild_lock(self, wait: bool) -> AbstractContextManager[bool]:
        """Held by one process of the whole site at a time, and freed if that process dies."""

    @abstractmethod
    def _announce_change(self) -> None: ...

    @abstractmethod
    def wait_for_change(self) -> None:
        """Return soon after the journal or the builds change, and within a second in any case."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Leave no copy of deleted rows in the files, as far as a client can see to that."""

    def close(self) -> None:
        self._is_migrated = False
        self._engine.dispose()

    @contextmanager
    def _transaction(self, statements: tuple[str, ...]) -> Iterator[Connection]:
        if not self._is_migrated:
            with self._connection(self._BEGIN_READING) as connection:
                is_current = schema.stored_format(connection) == len(schema.MIGRATIONS)
            if not is_current:
                with self._connection(self._BEGIN_JOURNAL) as connection:
                    schema.migrate(connection)
            self._is_migrated = True
        with self._connection(statements) as connection:
            yield connection

    @contextmanager
    def _connection(self, statements: tuple[str, ...]) -> Iterator[Connection]:
        with self._failures(), self._engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            self.close()
            cause = error.orig if isinstance(error, DBAPIError) else error
            first_line = str(cause).partition("\n")[0]
            if is_damage(cause):
                first_line += "; `filterd restore` mends it from a backup"
            raise StoreError(f"{self.name}: {first_line}") from None


class SQLite(Database):
    _BEGIN_READING = ("BEGIN",)
    _BEGIN_WRITING = _BEGIN_JOURNAL = ("BEGIN IMMEDIATE",)

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bell = path.with_name("journal.changed")
        self._last_ring = 0
        options = {"timeout": PATIENCE_SECONDS, "isolation_level": None}
        url = URL.create("sqlite", database=str(path))
        super().__init__(create_engine(url, connect_args=options), str(path))
        event.listen(self._engine, "do_connect", self._create_file)
        event.listen(self._engine, "connect", self._configure)
        event.listen(self._engine, "checkout", self._check_file)

    def _create_file(self, *_: object) -> None:
        try:
            create_file(self._path)
        except OSError as error:
            raise StoreError(f"{self._path}: {error.strerror}") from error

    def _configure(self, connection: sqlite3.Connection, record: ConnectionPoolEntry) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # SQLite fails this switch at once, without waiting, if another process is making it.
            with locked(self._path.parent):
                connection.execute("PRAGMA journal_mode = WAL")
        record.info["inode"] = self._inode()
        for pragma in ("synchronous = FULL", "secure_delete = ON", "journal_size_limit = 8000000"):
            connection.execute(f"PRAGMA {pragma}")

    def _inode(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except OSError:
            return None

    def _check_file(self, _: object, record: ConnectionPoolEntry, __: object) -> None:
        """Have the pool connect afresh once a restore has set the file aside."""
        if record.info["inode"] != self._inode():
            raise DisconnectionError

    def is_damaged(self) -> bool:
        """As against locked, or on a full disk."""
        self._create_file()
        try:
            with closing(sqlite3.connect(self._path)) as connection:
                return bool(connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
        except sqlite3.DatabaseError as error:
            return not isinstance(error, sqlite3.OperationalError)

    def move_aside(self, path: Path) -> None:
        """The next use then starts an empty database."""
        self.close()
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                os.rename(f"{self._path}{suffix}", f"{path}{suffix}")

    def insert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def rebuild_lock(self, wait: bool) -> AbstractContextManager[bool]:
        return locked(self._path.with_name("rebuild.lock"), wait)

    def _announce_change(self) -> None:
        with suppress(OSError):  # the trainer then finds it a second later
            create_file(self._bell)
            os.utime(self._bell, ns=(0, time.time_ns()))

    def wait_for_change(self) -> None:
        for _ in range(16):
            with suppress(FileNotFoundError):
                if (ring := os.stat(self._bell).st_mtime_ns) != self._last_ring:
                    self._last_ring = ring
                    return
            time.sleep(0.06)

    def erase_deleted(self) -> None:
        with self._connection(("PRAGMA wal_checkpoint(TRUNCATE)",)):
            pass


def holds_a_store(path: Path) -> bool:
    """Whether the file is a filterd database. Looking changes nothing in it."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as file:
            return bool(file.execute("SELECT 1 FROM counters WHERE name = 'format'").fetchone())
    except sqlite3.Error:
        return False


class PostgreSQL(Database):
    _JOURNAL_KEY, _REBUILD_KEY = 0x66696C7401, 0x66696C7402
    _BEGIN_READING = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    _BEGIN_WRITING = ()
    _BEGIN_JOURNAL = (f"SELECT pg_advisory_xact_lock({_JOURNAL_KEY})", "NOTIFY filterd")

    # Both ends give up on a peer that has gone silent, so its locks do not outlive it.
    _CONNECTION_DEFAULTS = (
        ("application_name", "filterd"),
        ("connect_timeout", PATIENCE_SECONDS),
        ("keepalives_idle", 10),
        ("keepalives_interval", 5),
        ("tcp_user_timeout", 20_000),
        (
            "options",
            f"-c lock_timeout={PATIENCE_SECONDS}s -c tcp_keepalives_idle=10"
            " -c tcp_keepalives_interval=5 -c tcp_user_timeout=20s",
        ),
    )

    def __init__(self, url_text: str) -> None:
        try:
            url = make_url(url_text)
        except (ArgumentError, ValueError):
            raise FilterdError("store.url is not a valid postgresql:// URL") from None
        # Else part of the password would be shown as the host.
        if url_text.count("@") > 1 or re.search(r"\?\w+=.*@", url_text):
            raise FilterdError("store.url has an @ in a password or parameter; write it as %40")
        options = {
            name: value for name, value in self._CONNECTION_DEFAULTS if name not in url.query
        }
        try:
            engine = create_engine(
                url.set(drivername="postgresql+psycopg"), connect_args=options, pool_pre_ping=True
            )
        except ImportError:
            raise FilterdError("PostgreSQL needs the extra: install filterd[postgresql]") from None
        super().__init__(engine, url.set(query={}).render_as_string(hide_password=True))
        self._listener: Any = None

    def insert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    @contextmanager
    def rebuild_lock(self, wait: bool) -> Iterator[bool]:
        attempt = f"SELECT pg_try_advisory_lock({self._REBUILD_KEY})"
        with self._failures(), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()  # so that leaving ends the session, and the lock with it
            while not (is_held := bool(connection.exec_driver_sql(attempt).scalar())) and wait:
                time.sleep(0.2)
            yield is_held

    def _announce_change(self) -> None:
        """The transaction's own NOTIFY has done it."""

    def wait_for_change(self) -> None:
        with self._failures():
            if self._listener is None:
                pooled = self._engine.raw_connection()
                self._listener = pooled.driver_connection
                pooled.detach()
                self._listener.autocommit = True
                self._listener.execute("LISTEN filterd")
                return  # a change may have come just before that
            list(self._listener.notifies(timeout=1, stop_after=1))

    def erase_deleted(self) -> None:
        """That is the server's autovacuum's job."""

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()
        super().close()


def open_database(config: Config) -> Database:
    url = config.store.url
    return PostgreSQL(url) if url else SQLite(config.state_dir / DATABASE_FILE)
