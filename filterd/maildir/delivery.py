"""Creating maildir folders and delivering into them.

A delivered message is on disk, whole, when deliver returns. Any failure raises OSError and
leaves no part of the message where a reader would find it.
"""

import contextlib
import os
import re
import secrets
import socket
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from filterd import config
from filterd.maildir.directory import Directory
from filterd.maildir.names import INBOX, directory_of

_SUBSCRIPTIONS_V2 = b"V\t2\n\n"
_LARGEST_SUBSCRIPTIONS = 2**20


def create_maildir(root: Path, settings: config.Maildir) -> None:
    """Make whatever is missing of the maildir, its Junk folder and its learn folders."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    with Directory.open_root(root) as mailbox:
        create_folder(mailbox, INBOX)
        for setting in (settings.junk, settings.learn_spam, settings.learn_ham):
            create_folder(mailbox, directory_of(setting))


def deliver(root: Path, raw: bytes | Iterable[bytes], folder: str = "") -> Path:
    """Store a message, whole or in pieces, in the inbox or in a folder named as in the config."""
    folder = directory_of(folder) if folder else INBOX
    pieces = _with_lf([raw] if isinstance(raw, bytes) else raw)
    stem = _unique_name()
    with Directory.open_root(root) as mailbox:
        create_folder(mailbox, folder)
        with mailbox.child(folder) as top, top.child("tmp") as tmp, top.child("new") as new:
            name = stem + write_message(tmp, stem, pieces)
            try:
                tmp.move(stem, new, name)
            except OSError:
                tmp.remove(stem)
                raise
    return root / folder / "new" / name


def write_message(
    tmp: Directory, name: str, pieces: Iterable[bytes], mtime_ns: int | None = None
) -> str:
    """Returns the sizes that Dovecot trusts in a file's name: as stored, and with CRLF."""
    size = bare_line_feeds = 0

    def measured() -> Iterator[bytes]:
        nonlocal size, bare_line_feeds
        for piece in _with_whole_line_ends(pieces):
            size += len(piece)
            bare_line_feeds += piece.count(b"\n") - piece.count(b"\r\n")
            yield piece

    tmp.write(name, measured(), mtime_ns)
    return f",S={size},W={size + bare_line_feeds}"


def _with_lf(pieces: Iterable[bytes]) -> Iterator[bytes]:
    return (piece.replace(b"\r\n", b"\n") for piece in _with_whole_line_ends(pieces))


def _with_whole_line_ends(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for piece in pieces:
        text = held + piece
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held)
    yield held


def create_folder(mailbox: Directory, folder: str) -> None:
    """Make the folder if it is missing, and subscribe to it so that mail programs show it."""
    if is_new := folder != INBOX and not _is_made(mailbox, folder):
        mailbox.make_child(folder)
    with mailbox.child(folder) as top:
        missing = [part for part in ("tmp", "new", "cur") if not _is_made(top, part)]
        for part in missing:
            top.make_child(part)
        if is_new:
            with contextlib.suppress(FileExistsError):
                top.write("maildirfolder", [])
            # Dovecot holds the lock, or the list is not ours to read: the folder works without.
            with contextlib.suppress(OSError):
                _subscribe(mailbox, folder)
        if missing:
            os.fsync(top.fd)
            os.fsync(mailbox.fd)


def _is_made(parent: Directory, name: str) -> bool:
    """A crash may have left a directory that is still the daemon's alone."""
    if not (status := parent.status(name)):
        return False
    is_daemons = status.st_uid == os.geteuid() != parent.owner.st_uid
    return not is_daemons or bool(status.st_mode & stat.S_IWGRP)


def _subscribe(mailbox: Directory, folder: str) -> None:
    """Dovecot's way: write the new list as the lock file, then rename it into place."""
    listed = _SUBSCRIPTIONS_V2
    with contextlib.suppress(FileNotFoundError), mailbox.read("subscriptions") as file:
        listed = file.read(_LARGEST_SUBSCRIPTIONS)
    line = os.fsencode(folder.removeprefix("."))
    if listed.startswith(_SUBSCRIPTIONS_V2):
        line = line.replace(b".", b"\t")
    if line in listed.splitlines() or len(listed) == _LARGEST_SUBSCRIPTIONS:
        return
    mailbox.write("subscriptions.lock", (each + b"\n" for each in [*listed.splitlines(), line]))
    mailbox.move("subscriptions.lock", mailbox, "subscriptions")


def _unique_name() -> str:
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return f"{seconds}.M{microseconds}P{os.getpid()}R{secrets.token_hex(4)}.{host}"
