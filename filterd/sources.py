"""The messages that a PATH on the command line stands for.

A PATH is a message file, an mbox, a maildir, a folder of any of those, or "-" for standard input.
Files may be compressed. A PATH that is missing or holds no mail raises FilterdError. A bad file
inside a folder never costs the other files: see read_path.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from filterd.errors import FilterdError
from filterd.maildir import content, names
from filterd.maildir.content import NotMailError, complaint

Messages = Iterator[tuple[str, bytes]]
OnSkip = Callable[[str], None]

# RFC 4155, appendix A. Asking for the time of day spares a paragraph that starts with "From ".
_SEPARATOR = re.compile(rb"From .{0,400}\d:\d\d")
_QUOTED_FROM = re.compile(rb"^>(>*From )", re.MULTILINE)
_BLANK = (b"\n", b"\r\n")


def read_path(path: str, limit: int, on_skip: OnSkip | None = None) -> Messages:
    """Each message as (shown name, its first `limit` bytes).

    on_skip is told of each bad file in a folder, and each bad message in an mbox. Without
    on_skip, they raise one FilterdError after all the good messages were given.
    """
    skipped: list[str] = []
    on_skip = on_skip or skipped.append
    try:
        if path == "-":
            yield from _read_stream(path, sys.stdin.buffer, limit, on_skip)
        elif os.path.isdir(path):
            yield from _read_files(_walk(path, on_skip), limit, on_skip)
        else:
            yield from _read_file(path, content.BLOCK, limit, on_skip)
    except (OSError, NotMailError) as error:
        raise FilterdError(complaint("standard input" if path == "-" else path, error)) from error
    if skipped:
        others = f" (and {len(skipped) - 1} more were skipped)" if len(skipped) > 1 else ""
        raise FilterdError(skipped[0] + others)


def _read_files(paths: Iterator[str], limit: int, on_skip: OnSkip) -> Messages:
    for path in paths:
        try:
            yield from _read_file(path, 0, limit, on_skip)  # only a pipe needs a buffer to fill it
        except (OSError, NotMailError) as error:
            on_skip(complaint(path, error))


def _walk(folder: str, on_skip: OnSkip) -> Iterator[str]:
    """The files under a folder, sorted, but for hidden ones and a maildir's own machinery."""
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing if not entry.name.startswith(".")}
    if sum(name in entries and entries[name].is_dir() for name in ("cur", "new", "tmp")) > 1:
        wanted = list(entries.keys() & {"cur", "new"})
    elif "INBOX" in entries:  # a whole account, as mbsync and offlineimap lay it out
        wanted = [name for name in entries if names.usual_role(name) not in ("junk", "trash")]
    else:
        wanted = list(entries)
    for name in sorted(wanted):
        entry = entries[name]
        try:
            if entry.is_file():
                yield entry.path
            elif entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, on_skip)
            else:
                on_skip(f"{entry.path} is not a plain file or folder")
        except OSError as error:
            on_skip(complaint(entry.path, error))


def _read_file(path: str, buffer_size: int, limit: int, on_skip: OnSkip) -> Messages:
    with open(path, "rb", buffering=buffer_size) as file:
        yield from _read_stream(path, file, limit, on_skip)


def _read_stream(name: str, file: IO[bytes], limit: int, on_skip: OnSkip) -> Messages:
    with content.decompressed(file) as (head, rest):
        start = head.removeprefix(content.BOM).lstrip(b"\r\n")
        if b"\n" not in start.rstrip() and b"\r" in start.rstrip():
            raise NotMailError("has CR alone as its line end; save it with LF or CRLF")
        if start.startswith(b"From ") and not content.HEADER_FIELD.match(start):
            yield from _read_mbox(name, content.rejoined(start, rest), limit, on_skip)
        else:
            yield name, content.checked(content.read_on(head, rest, limit))


def _read_mbox(name: str, file: IO[bytes], limit: int, on_skip: OnSkip) -> Messages:
    for number, (raw, is_last) in enumerate(_split_mbox(file, limit), start=1):
        if number == 1 and is_last:  # one message, saved with its From line
            yield name, content.checked(raw)
            return
        if raw.endswith((b"\n\n", b"\r\n\r\n")):  # the blank line belongs to the mbox
            raw = raw[:-1].removesuffix(b"\r")
        try:
            yield f"{name}:{number}", content.checked(_QUOTED_FROM.sub(rb"\1", raw))
        except NotMailError as error:
            on_skip(complaint(f"{name}:{number}", error))


def _split_mbox(file: IO[bytes], limit: int) -> Iterator[tuple[bytes, bool]]:
    """Each message as it is stored, and whether it is the last."""
    lines = iter(partial(file.readline, content.BLOCK), b"")
    previous = next(lines)
    message = bytearray()
    for line in lines:
        if previous in _BLANK and _SEPARATOR.match(line):
            yield bytes(message[:limit]), False
            message.clear()
        elif len(message) < limit:
            message += line
        previous = line
    yield bytes(message[:limit]), True
