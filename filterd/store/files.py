"""Files in the state folder: private to its owner, written whole or not at all."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

DATABASE_FILE = "filterd.db"
DAEMON_LOCK = "daemon.lock"


def give_to_folder_owner(path: Path) -> None:
    """A command run by root must not leave files that the daemon's user cannot open."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def create_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        give_to_folder_owner(path)


def create_file(path: Path) -> None:
    """Create the file if it is missing. One that exists is not opened, as closing a second
    descriptor would drop SQLite's locks on it."""
    create_folder(path.parent)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    give_to_folder_owner(path)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place, durably, once it has been written in full."""
    create_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        give_to_folder_owner(Path(draft))
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    with _opened(path.parent) as folder:
        os.fsync(folder)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Lock a file or folder, and tell whether that worked. The lock ends with its process."""
    create_file(path)
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_daemon_running(state_dir: Path) -> bool:
    if not (state_dir / DAEMON_LOCK).exists():
        return False
    with locked(state_dir / DAEMON_LOCK, wait=False) as is_free:
        return not is_free
