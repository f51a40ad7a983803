"""What the watcher remembers: the files that it has seen, and the labels that users gave.

The notes are one SQLite file, used by one thread. A failure raises sqlite3.Error, and the
transaction is then undone. File names are stored as bytes, since they need not be UTF-8.
"""

import os
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from filterd.errors import FilterdError
from filterd.mail.message import Message
from filterd.maildir.folders import Label, Marks

FILE_NAME = "watcher.sqlite"
VERSION = 1

DAY_NS = 86_400 * 10**9
_GONE_FILE_DAYS = 30
_OPINION_DAYS = 365
_GONE_MAILBOX_DAYS = 90

_SCHEMA = f"""
BEGIN;
CREATE TABLE patterns (pattern BLOB PRIMARY KEY, since_ns INTEGER);
CREATE TABLE mailboxes (
    id INTEGER PRIMARY KEY, root BLOB UNIQUE, since_ns INTEGER, pruned_ns INTEGER);
CREATE TABLE folders (
    mailbox INTEGER, folder BLOB, inode TEXT, version TEXT,
    PRIMARY KEY (mailbox, folder)) WITHOUT ROWID;
CREATE TABLE copies (
    mailbox INTEGER, folder BLOB, base BLOB, place BLOB, marks INTEGER, digest BLOB,
    came_ns INTEGER, gone_ns INTEGER,
    PRIMARY KEY (mailbox, base, folder)) WITHOUT ROWID;
CREATE INDEX copies_by_digest ON copies (mailbox, digest) WHERE digest IS NOT NULL;
CREATE TABLE opinions (
    mailbox INTEGER, message_id TEXT, label TEXT, home TEXT, is_by_keyword INTEGER, time_ns INTEGER,
    PRIMARY KEY (mailbox, message_id)) WITHOUT ROWID;
CREATE TABLE unsent (
    id INTEGER PRIMARY KEY, mailbox BLOB, label TEXT, is_implied INTEGER, message BLOB);
CREATE INDEX unsent_by_mailbox ON unsent (mailbox);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_COPIES = "SELECT folder, base, place, marks, digest, came_ns, gone_ns FROM copies"

# These stand in for a digest.
UNREADABLE = b""
REPLACED = b"replaced"


class Copy(NamedTuple):
    """A message file in one folder. It is remembered for some time after it has gone."""

    folder: str
    base: str  # the part of its name that never changes
    place: str  # the rest of its path, such as "cur/:2,S"
    marks: Marks
    digest: bytes | None = None  # of the content, if that was ever read
    came_ns: int = 0  # 0 if it was there from the start
    gone_ns: int | None = None


class Opinion(NamedTuple):
    """What one user has said of one message."""

    label: Label
    home: Label | None  # a move that says this only puts the message back where it came from
    is_by_keyword: bool


class Correction(NamedTuple):
    message: Message
    label: Label | None
    is_implied: bool


class Notes:
    def __init__(self, state_dir: Path) -> None:
        path = state_dir / FILE_NAME
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        self.db = sqlite3.connect(path, timeout=1)
        try:
            self.db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
            )
            (version,) = self.db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self.db.executescript(_SCHEMA)
            elif version != VERSION:
                raise FilterdError(f"{path} was written by a newer filterd")
        except BaseException:
            self.db.close()
            raise

    def close(self) -> None:
        self.db.close()

    def watched_since(self, patterns: list[str], now_ns: int) -> dict[str, int]:
        """When each pattern was first watched."""
        known = dict(self.db.execute("SELECT pattern, since_ns FROM patterns"))
        since = {pattern: known.get(os.fsencode(pattern), now_ns) for pattern in patterns}
        with self.db:
            self.db.execute("DELETE FROM patterns")
            rows = [(os.fsencode(pattern), since_ns) for pattern, since_ns in since.items()]
            self.db.executemany("INSERT INTO patterns VALUES (?, ?)", rows)
        return since

    def forget_gone_mailboxes(self) -> None:
        query = "SELECT id, root FROM mailboxes WHERE pruned_ns < ?"
        stale = self.db.execute(query, (time.time_ns() - _GONE_MAILBOX_DAYS * DAY_NS,)).fetchall()
        gone = [(number,) for number, root in stale if not os.path.exists(root)]
        with self.db:
            self.db.executemany("DELETE FROM mailboxes WHERE id = ?", gone)
            for table in ("folders", "copies", "opinions"):
                self.db.executemany(f"DELETE FROM {table} WHERE mailbox = ?", gone)

    def add_unsent(self, mailbox: str, correction: Correction) -> None:
        message, label, is_implied = correction
        row = (os.fsencode(mailbox), label, is_implied, msgspec.msgpack.encode(message))
        self.db.execute("INSERT INTO unsent VALUES (NULL, ?, ?, ?, ?)", row)

    def next_unsent(self, after: str) -> tuple[int, str, Correction] | None:
        """The oldest correction of the next mailbox in turn, so that no user holds up another."""
        query = "SELECT * FROM unsent WHERE mailbox > ? ORDER BY mailbox, id LIMIT 1"
        for start in (os.fsencode(after), ""):  # to SQLite, any bytes are greater than text
            for number, mailbox, label, is_implied, packed in self.db.execute(query, (start,)):
                try:
                    message = msgspec.msgpack.decode(packed, type=Message)
                except msgspec.DecodeError as error:
                    raise sqlite3.DatabaseError("a waiting correction is damaged") from error
                return number, os.fsdecode(mailbox), Correction(message, label, bool(is_implied))
        return None

    def remove_unsent(self, number: int) -> None:
        with self.db:
            self.db.execute("DELETE FROM unsent WHERE id = ?", (number,))
        if not self.db.execute("SELECT 1 FROM unsent").fetchone():
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds their text


def set_aside(state_dir: Path) -> None:
    for suffix in ("-wal", "-shm"):
        (state_dir / f"{FILE_NAME}{suffix}").unlink(missing_ok=True)
    (state_dir / FILE_NAME).replace(state_dir / f"{FILE_NAME}.damaged")


class MailboxNotes:
    """The notes on one mailbox, within the caller's transaction."""

    def __init__(self, notes: Notes, root: str, since_ns: int) -> None:
        self._db = notes.db
        key = os.fsencode(root)
        query = "SELECT id, since_ns, pruned_ns FROM mailboxes WHERE root = ?"
        if not (row := self._db.execute(query, (key,)).fetchone()):
            insert = "INSERT INTO mailboxes VALUES (NULL, ?, ?, ?)"
            self._db.execute(insert, (key, since_ns, time.time_ns()))
            row = self._db.execute(query, (key,)).fetchone()
        self._id: int = row[0]
        # Until the first look at the mailbox is complete: what is older than this was there before.
        self.since_ns: int | None = row[1]
        self._pruned_ns: int = row[2]

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(statement, (self._id, *values))

    def folders(self) -> dict[str, tuple[str, str]]:
        """Each folder's inode and version when it was last listed."""
        rows = self._run("SELECT folder, inode, version FROM folders WHERE mailbox = ?")
        return {os.fsdecode(folder): (inode, version) for folder, inode, version in rows}

    def finish_look(self, folders: dict[str, tuple[str, str]]) -> None:
        if folders != self.folders():
            self._run("DELETE FROM folders WHERE mailbox = ?")
            for folder, state in folders.items():
                self._run("INSERT INTO folders VALUES (?, ?, ?, ?)", os.fsencode(folder), *state)
        if self.since_ns is not None:
            self._run("UPDATE mailboxes SET since_ns = NULL WHERE id = ?")
        if (now := time.time_ns()) > self._pruned_ns + DAY_NS:
            old_files, old_opinions = now - _GONE_FILE_DAYS * DAY_NS, now - _OPINION_DAYS * DAY_NS
            self._run("DELETE FROM copies WHERE mailbox = ? AND gone_ns < ?", old_files)
            self._run("DELETE FROM opinions WHERE mailbox = ? AND time_ns < ?", old_opinions)
            self._run("UPDATE mailboxes SET pruned_ns = ?2 WHERE id = ?1", now)

    def places(self) -> dict[str, dict[str, str]]:
        """The place of each file that is still there, by folder and base."""
        places: dict[bytes, dict[str, str]] = {}
        query = "SELECT folder, base, place FROM copies WHERE mailbox = ? AND gone_ns IS NULL"
        for folder, base, place in self._run(query):
            places.setdefault(folder, {})[os.fsdecode(base)] = os.fsdecode(place)
        return {os.fsdecode(folder): files for folder, files in places.items()}

    def named(self, base: str) -> list[Copy]:
        return self._copies("WHERE mailbox = ? AND base = ?", os.fsencode(base))

    def between(self, low: str, high: str) -> list[Copy]:
        bounds = map(os.fsencode, (low, high))
        return self._copies("WHERE mailbox = ? AND base BETWEEN ? AND ?", *bounds)

    def with_digest(self, digest: bytes) -> list[Copy]:
        return self._copies("INDEXED BY copies_by_digest WHERE mailbox = ? AND digest = ?", digest)

    def _copies(self, condition: str, *values: object) -> list[Copy]:
        return [
            Copy(os.fsdecode(folder), os.fsdecode(base), os.fsdecode(place), Marks(marks), *rest)
            for folder, base, place, marks, *rest in self._run(f"{_COPIES} {condition}", *values)
        ]

    def save(self, copies: Iterable[Copy]) -> None:
        rows = ((self._id, *map(os.fsencode, c[:3]), int(c.marks), *c[4:]) for c in copies)
        self._db.executemany("INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def opinion(self, message_id: str) -> Opinion | None:
        query = (
            "SELECT label, home, is_by_keyword FROM opinions WHERE mailbox = ? AND message_id = ?"
        )
        row = self._run(query, message_id).fetchone()
        return Opinion(*row) if row else None

    def set_opinion(self, message_id: str, opinion: Opinion | None) -> None:
        if opinion:
            insert = "INSERT OR REPLACE INTO opinions VALUES (?, ?, ?, ?, ?, ?)"
            self._run(insert, message_id, *opinion, time.time_ns())
        else:
            self._run("DELETE FROM opinions WHERE mailbox = ? AND message_id = ?", message_id)
