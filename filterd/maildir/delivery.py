"""Creating maildir folders and delivering into them.

A delivered message is on disk, whole, when deliver returns. Any failure raises OSError and
leaves no part of the message where a reader would find it.
"""

import contextlib
import os
import re
import secrets
import socket
import time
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


def deliver(root: Path, raw: bytes, folder: str = "") -> Path:
    """Store a message in the inbox, or in a folder named as in the config."""
    folder = directory_of(folder) if folder else INBOX
    stored = raw.replace(b"\r\n", b"\n")
    name = with_sizes(_unique_name(), stored)
    with Directory.open_root(root) as mailbox:
        create_folder(mailbox, folder)
        with mailbox.child(folder) as top, top.child("tmp") as tmp, top.child("new") as new:
            tmp.write(name, stored)
            try:
                tmp.move(name, new, name)
            except OSError:
                tmp.remove(name)
                raise
    return root / folder / "new" / name


def with_sizes(base: str, stored: bytes) -> str:
    """A file name with the sizes that Dovecot trusts: as stored, and with CRLF line ends."""
    on_the_wire = len(stored) + stored.count(b"\n") - stored.count(b"\r\n")
    return f"{re.sub(r',[SW]=[0-9]*', '', base)},S={len(stored)},W={on_the_wire}"


def create_folder(mailbox: Directory, folder: str) -> None:
    """Make the folder if it is missing, and subscribe to it so that mail programs show it."""
    if is_new := folder != INBOX and mailbox.status(folder) is None:
        mailbox.make_child(folder)
    with mailbox.child(folder) as top:
        missing = [part for part in ("tmp", "new", "cur") if not _is_made(top, part)]
        for part in missing:
            top.make_child(part)
        if is_new:
            with contextlib.suppress(FileExistsError):
                top.write("maildirfolder", b"")
            # Dovecot holds the lock, or the list is not ours to read: the folder works without.
            with contextlib.suppress(OSError):
                _subscribe(mailbox, folder)
        if missing:
            os.fsync(top.fd)
            os.fsync(mailbox.fd)


def _is_made(top: Directory, part: str) -> bool:
    status = top.status(part)
    return status is not None and status.st_uid == top.owner.st_uid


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
    mailbox.write("subscriptions.lock", b"\n".join([*listed.splitlines(), line, b""]))
    mailbox.move("subscriptions.lock", mailbox, "subscriptions")


def _unique_name() -> str:
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return f"{seconds}.M{microseconds}P{os.getpid()}R{secrets.token_hex(4)}.{host}"
