"""Labelled mail to evaluate on: a TREC index, an operator's own folders, or Ling-Spam.

A corpus is a list of entries that read their message on demand, so it need not fit in memory.
One that is malformed, or lacks spam or ham, raises FilterdError before any work is done on it.
"""

import email.parser
import email.utils
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filterd.errors import FilterdError
from filterd.maildir import content
from filterd.sources import OnSkip, read_path

LINGSPAM_PARTS = [f"part{number}" for number in range(1, 11)]
_LONGEST_INDEX_LINE = 8192


class Entry(NamedTuple):
    name: str
    is_spam: bool
    read: Callable[[], bytes]


def read_index(index: Path, limit: int) -> list[Entry]:
    """The messages of an index of `spam|ham PATH` lines, or of the `index` in a folder."""
    if index.is_dir():
        index /= "index"
    entries = []
    try:
        with index.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = iter(partial(file.readline, _LONGEST_INDEX_LINE), "")
            for number, line in enumerate(map(str.strip, lines), start=1):
                if line and not line.startswith("#"):
                    entries.append(_index_entry(line, f"{index}:{number}", index.parent, limit))
    except OSError as error:
        raise FilterdError(f"{index}: {error.strerror}") from error
    return _with_both_classes(entries, str(index))


def _index_entry(line: str, place: str, folder: Path, limit: int) -> Entry:
    if "\0" in line:
        raise FilterdError(f"{place}: not UTF-8 text; save the index as UTF-8")
    label, *rest = line.split(maxsplit=1)
    if label.lower() not in ("spam", "ham") or not rest:
        raise FilterdError(f"{place}: expected 'spam PATH' or 'ham PATH', found {line[:40]!r}")
    # The second spelling is that of an index made on Windows.
    for name in (rest[0], rest[0].strip('"').replace("\\", "/")):
        if os.path.isfile(folder / name):
            return Entry(name, label.lower() == "spam", partial(_read_file, folder / name, limit))
    raise FilterdError(f"{place}: there is no file {folder / rest[0]}")


def _read_file(path: Path, limit: int) -> bytes:
    """Whatever the file holds: public corpora have empty and headerless messages, which count."""
    try:
        with path.open("rb") as file, content.decompressed(file) as (head, rest):
            return content.read_on(head, rest, limit)
    except (OSError, content.NotMailError) as error:
        raise FilterdError(content.complaint(str(path), error)) from error


@contextmanager
def read_folders(
    spam: Sequence[str], ham: Sequence[str], limit: int, on_skip: OnSkip
) -> Iterator[list[Entry]]:
    """The messages of these PATHs in order of arrival, readable until the context ends.

    An undated message follows the one before it in its class, and the classes are spread evenly
    among messages of one date.
    """
    # An mbox or a pipe cannot be read out of order, so the messages wait in a nameless file.
    with tempfile.TemporaryFile() as spool:
        placed: list[tuple[float, float, Entry]] = []
        for is_spam, paths in ((True, spam), (False, ham)):
            dated, date = [], -math.inf
            for name, raw in (found for path in paths for found in read_path(path, limit, on_skip)):
                date = _arrival(raw) or date
                read = partial(os.pread, spool.fileno(), len(raw), spool.tell())
                dated.append((date, Entry(name, is_spam, read)))
                spool.write(raw)
            placed += [(when, n / len(dated), entry) for n, (when, entry) in enumerate(dated)]
        spool.flush()
        placed.sort(key=lambda place: place[:2])
        yield _with_both_classes([entry for _, _, entry in placed], "the given mail")


def _arrival(raw: bytes) -> float | None:
    """The date of the newest Received line (RFC 5321 section 4.4), else the forgeable Date."""
    headers = email.parser.BytesHeaderParser().parsebytes(raw[: content.BLOCK])
    received = [str(line).rpartition(";")[2] for line in headers.get_all("received", [])]
    for text in (*received, str(headers.get("date", ""))):
        with suppress(ValueError, OverflowError):
            return email.utils.parsedate_to_datetime(text).timestamp()
    return None


def find_lingspam(folder: Path) -> Path | None:
    """The folder that holds Ling-Spam's parts: this one, or its lemm_stop."""
    return next((f for f in (folder / "lemm_stop", folder) if (f / "part1").is_dir()), None)


def read_lingspam(folder: Path, limit: int) -> list[list[Entry]]:
    """The corpus's own ten parts."""
    root = find_lingspam(folder)
    if root is None:
        raise FilterdError(f"{folder} is not Ling-Spam: it holds neither lemm_stop nor part1")
    parts = []
    for part in LINGSPAM_PARTS:
        entries = [
            Entry(path.name, path.name.startswith("spmsg"), partial(_read_file, path, limit))
            for path in sorted((root / part).glob("[!.]*.txt"))
        ]
        parts.append(_with_both_classes(entries, str(root / part)))
    return parts


def _with_both_classes(entries: list[Entry], source: str) -> list[Entry]:
    for label, is_spam in (("spam", True), ("ham", False)):
        if not any(entry.is_spam == is_spam for entry in entries):
            raise FilterdError(f"{source} has no {label}, and an evaluation needs spam and ham")
    return entries
