"""Stamping and filing a message that has arrived in the inbox, while Dovecot works there too.

A message file never changes, so a stamped copy is put beside the original, which is then removed.
There is no moment without the message. A crash between the two steps leaves both, and the
replacement's name shows which original it belongs to. Failures raise OSError, and
FileNotFoundError means that somebody else got to the original first; it is then as it was.
"""

import contextlib
import errno
import os
import secrets

from filterd.maildir import folders
from filterd.maildir.delivery import create_folder, write_message
from filterd.maildir.directory import Directory
from filterd.maildir.names import split_file_name

_MARKER = ".filterd-"


def is_replacement(base: str) -> bool:
    return _MARKER in base


def stem_of(base: str) -> str:
    """The start of a name that an original and its replacement share."""
    return base.partition(",")[0].partition(_MARKER)[0]


def related_bases(base: str) -> tuple[str, str]:
    """The range in which a file's original and replacements sort."""
    return stem_of(base), f"{stem_of(base)}{_MARKER}~"


def move(mailbox: Directory, file: str, folder: str) -> None:
    part, _, name = file.partition("/")
    create_folder(mailbox, folder)
    with mailbox.child(part) as source, mailbox.child(folder) as top, top.child(part) as target:
        source.move(name, target, name)


def replace(
    mailbox: Directory, file: str, as_read: os.stat_result, stamped: bytes, folder: str
) -> str:
    """Put `stamped` in a folder, with the flags and received date of the file that it replaces."""
    part, _, name = file.partition("/")
    base = split_file_name(name)[0]
    draft = stem_of(base) + _MARKER
    create_folder(mailbox, folder)
    with (
        mailbox.child(part) as source,
        mailbox.child("tmp") as tmp,
        mailbox.child(folder) as top,
        top.child(part) as target,
    ):
        tmp.remove(draft)
        sizes = write_message(tmp, draft, [stamped], as_read.st_mtime_ns)
        new_name = draft + secrets.token_hex(2) + sizes + name.removeprefix(base)
        try:
            _check_untouched(source, name, as_read)
            tmp.move(draft, target, new_name)
            _check_untouched(source, name, as_read)
            os.unlink(name, dir_fd=source.fd)
        except OSError:
            tmp.remove(draft)
            remove(top, f"{part}/{new_name}")
            raise
    return f"{part}/{new_name}"


def remove(folder: Directory, file: str) -> bool:
    """Remove one of two files of the same message, whatever Dovecot has renamed it to."""
    base = split_file_name(file.partition("/")[2])[0]
    for _ in range(5):
        part, _, name = file.partition("/")
        with contextlib.suppress(FileNotFoundError), folder.child(part) as directory:
            os.unlink(name, dir_fd=directory.fd)
            return True
        if not (file := folders.list_files(folder).get(base, "")):
            break
    return False


def _check_untouched(source: Directory, name: str, as_read: os.stat_result) -> None:
    """A further link is the first half of a user's MOVE."""
    now = os.stat(name, dir_fd=source.fd, follow_symlinks=False)
    if now.st_nlink > as_read.st_nlink or (now.st_ino, now.st_size, now.st_mtime_ns) != (
        as_read.st_ino,
        as_read.st_size,
        as_read.st_mtime_ns,
    ):
        raise FileNotFoundError(errno.ENOENT, "it changed while it was judged")
