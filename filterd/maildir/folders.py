"""Reading a mailbox's folders: which there are, their message files, and their marks.

Failures raise OSError. A missing cur or new directory is an empty one.
"""

import contextlib
import enum
import os
import string
from typing import IO, Literal

from filterd.maildir.directory import Directory
from filterd.maildir.names import INBOX, split_file_name

Label = Literal["spam", "ham"]

PARTS = ("new", "cur")  # the way that a message travels, so one on the move is not missed

_LARGEST_KEYWORD_FILE = 2**16
_LARGEST_UID_LIST = 2**24


class Marks(enum.IntFlag):
    """The flags and keywords that mean something to filterd. The notes store these values."""

    SEEN = 1
    ANSWERED = 2
    DELETED = 4
    DRAFT = 8
    JUNK = 16
    NOT_JUNK = 32


_MARKS = {
    "S": Marks.SEEN,
    "R": Marks.ANSWERED,
    "T": Marks.DELETED,
    "D": Marks.DRAFT,
    # RFC 9051 section 2.3.2, and then the older spellings of Thunderbird and Apple Mail.
    "$junk": Marks.JUNK,
    "$notjunk": Marks.NOT_JUNK,
    "junk": Marks.JUNK,
    "nonjunk": Marks.NOT_JUNK,
    "notjunk": Marks.NOT_JUNK,
}


def list_folders(mailbox: Directory) -> list[str]:
    with os.scandir(mailbox.fd) as entries:
        folders = [e.name for e in entries if is_folder(e.name) and e.is_dir(follow_symlinks=False)]
    return [INBOX, *sorted(folders)]


def is_folder(name: str) -> bool:
    # Dovecot renames a folder to "..DOVECOT-TRASHED" while it deletes it.
    return name.startswith(".") and not name.startswith("..")


def list_files(folder: Directory) -> dict[str, str]:
    """Each message file as "new/NAME" or "cur/NAME", by the part of its name that never changes."""
    files: dict[str, str] = {}
    # A listing can miss a file that is renamed meanwhile, but hardly three times running.
    for _ in range(3):
        before = change_times(folder)
        for part in PARTS:
            with contextlib.suppress(FileNotFoundError), folder.child(part) as directory:
                listed = (name for name in os.listdir(directory.fd) if name[0] != ".")
                files.update((name.partition(":")[0], f"{part}/{name}") for name in listed)
        if change_times(folder) == before:
            break
    return files


def change_times(folder: Directory) -> list[int]:
    return [status.st_ctime_ns if status else 0 for status in map(folder.status, PARTS)]


def open_file(folder: Directory, file: str) -> IO[bytes]:
    part, _, name = file.partition("/")
    with folder.child(part) as directory:
        return directory.read(name)


def file_status(folder: Directory, file: str) -> os.stat_result:
    part, _, name = file.partition("/")
    with folder.child(part) as directory:
        return os.stat(name, dir_fd=directory.fd, follow_symlinks=False)


def read_keywords(folder: Directory) -> dict[str, str]:
    """The keyword that each lower-case flag stands for. Dovecot numbers them in each folder."""
    try:
        with folder.read("dovecot-keywords") as file:
            lines = file.read(_LARGEST_KEYWORD_FILE).decode("latin-1").splitlines()
    except (FileNotFoundError, PermissionError):
        return {}
    letters = {str(number): letter for number, letter in enumerate(string.ascii_lowercase)}
    entries = (line.lower().partition(" ") for line in lines)
    return {letters[number]: keyword for number, _, keyword in entries if number in letters}


def marks_of(file: str, keywords: dict[str, str]) -> Marks:
    marks = Marks(0)
    for flag in split_file_name(file)[1]:
        marks |= _MARKS.get(keywords.get(flag, flag), 0)
    return marks


def was_indexed(folder: Directory, base: str) -> bool:
    """Whether Dovecot has had this file here. It lists expunged ones until it rewrites the list."""
    try:
        with folder.read("dovecot-uidlist") as file:
            return b":" + os.fsencode(base) in file.read(_LARGEST_UID_LIST)
    except (FileNotFoundError, PermissionError):
        return False
