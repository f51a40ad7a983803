"""Reading a mailbox's folders: which there are, their message files, and their junk keywords.

Failures raise OSError. A missing cur or new directory is an empty one.
"""

import contextlib
import os
import string
from typing import IO, Literal

from filterd.maildir.directory import Directory
from filterd.maildir.names import INBOX

Label = Literal["spam", "ham"]

PARTS = ("new", "cur")  # the way that a message travels, so one on the move is not missed

# $Junk and $NotJunk are in RFC 9051 section 2.3.2. Thunderbird writes Junk and NonJunk.
_KEYWORDS: dict[str, Label] = {"junk": "spam", "notjunk": "ham", "nonjunk": "ham"}
_LARGEST_KEYWORD_FILE = 2**16


def list_folders(mailbox: Directory) -> list[str]:
    with os.scandir(mailbox.fd) as entries:
        folders = [e.name for e in entries if is_folder(e.name) and e.is_dir(follow_symlinks=False)]
    return [INBOX, *sorted(folders)]


def is_folder(name: str) -> bool:
    # Dovecot renames a folder to "..DOVECOT-TRASHED" while it deletes it.
    return name.startswith(".") and not name.startswith("..")


def list_files(folder: Directory) -> list[str]:
    """Each message file, as "new/NAME" or "cur/NAME"."""
    files: list[str] = []
    for part in PARTS:
        with contextlib.suppress(FileNotFoundError), folder.child(part) as directory:
            files += (f"{part}/{name}" for name in os.listdir(directory.fd) if name[0] != ".")
    return files


def open_file(folder: Directory, file: str) -> IO[bytes]:
    part, _, name = file.partition("/")
    with folder.child(part) as directory:
        return directory.read(name)


def junk_letters(folder: Directory) -> dict[str, Label]:
    """The flag letters that stand for junk keywords here. Dovecot numbers them in each folder."""
    try:
        with folder.read("dovecot-keywords") as file:
            lines = file.read(_LARGEST_KEYWORD_FILE).decode("latin-1").splitlines()
    except (FileNotFoundError, PermissionError):
        return {}
    letters = {str(number): letter for number, letter in enumerate(string.ascii_lowercase)}
    entries = (line.lower().replace("$", "").partition(" ") for line in lines)
    return {
        letters[number]: _KEYWORDS[keyword]
        for number, _, keyword in entries
        if number in letters and keyword in _KEYWORDS
    }


def keyword_labels(flags: str, letters: dict[str, Label]) -> set[Label]:
    return {letters[flag] for flag in flags if flag in letters}
