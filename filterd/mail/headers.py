"""Finding a message's header, picking the wanted fields out of it, and decoding them.

One pass finds the first field of each wanted name, however long or broken the header is. Other
lines are skipped, so nothing here fails.
"""

import functools
import re
from collections.abc import Collection
from itertools import islice

from fast_mail_parser import parse_email_tree

from filterd.mail.charsets import usual_name

MAX_HEADER_BYTES = 2 << 20
MAX_VALUE_BYTES = 2000  # after runs of white space are shortened
_FIELDS_PER_SEARCH = 64

Fields = dict[bytes, bytes]  # undecoded values by lower-case name

# RFC 5322 2.2.3: a line that starts with white space continues the field.
FOLDED_VALUE = rb"([^\n]*+(?:\n[ \t][^\n]*+)*+)"
_BOM = b"\xef\xbb\xbf"
_BLANK_LINE = re.compile(rb"\n\r?\n")
_WELL_FORMED_FIELDS = re.compile(
    rb"(?:%b)?(?:From [^\n]*+\n)?(?:[!-9;-~]++[ \t]*+:%b(?:\n|\Z))*+" % (_BOM, FOLDED_VALUE)
)
_WORD = re.compile(rb"\S{1,%d}" % MAX_VALUE_BYTES)
_WORD_CHARSET = re.compile(r"=\?([\w-]{5,20})\?")


def both_ends(raw: bytes, start: int, end: int, limit: int) -> bytes:
    """The slice, less its middle if it is over the limit. Whole lines keep base64 in step."""
    if end - start <= limit:
        return raw[start:end]
    head, tail = raw[start : start + limit // 2], end - limit // 2
    return (
        head[: head.rfind(b"\n", -1000) + 1 or None]
        + raw[raw.find(b"\n", tail, tail + 1000) + 1 or tail : end]
    )


def split_header(raw: bytes, names: frozenset[bytes]) -> tuple[bytes, Fields, int]:
    """The header with a line feed before each field, the named fields, and the body's offset."""
    start = 0
    # A server gives a message with no proper header one of its own, so look past that too.
    for _ in range(2):
        blank = _BLANK_LINE.search(raw, start)
        end = blank.end() if blank else len(raw)
        header = b"\n" + both_ends(raw, start, end, MAX_HEADER_BYTES).replace(_BOM, b"")
        if fields := find_fields(header, names):
            return header, fields, end if blank else _end_of_fields(raw, start)
        after = _end_of_fields(raw, start)
        if raw[after:end].strip():
            return b"", {}, after
        start = end
    return b"", {}, start


def _end_of_fields(raw: bytes, start: int) -> int:
    fields = _WELL_FORMED_FIELDS.match(raw, start, start + MAX_HEADER_BYTES)
    return fields.end() if fields else start


def find_fields(header: bytes, names: frozenset[bytes]) -> Fields:
    """The first value of each lower-case name. Every field must follow a line feed."""
    fields: Fields = {}
    start = 0
    while names:
        found = list(islice(_field_pattern(names).finditer(header, start), _FIELDS_PER_SEARCH))
        fields = {field[1].lower(): field[2] for field in reversed(found)} | fields
        if len(found) < _FIELDS_PER_SEARCH:
            break
        # A field repeated a million times must neither cost a million steps nor hide the rest.
        names, start = names.difference(fields), found[-1].end()
    return fields


@functools.lru_cache(maxsize=32)
def _field_pattern(names: frozenset[bytes]) -> re.Pattern[bytes]:
    # Branches that start with a plain character or a class are dismissed fastest.
    branches = [b"[%b%b](?i:%b)" % (n[:1], n[:1].upper(), n[1:]) for n in sorted(names)]
    # RFC 5322 4.5 allows white space before the colon.
    return re.compile(rb"\n(%b)[ \t]*+:%b" % (b"|".join(branches), FOLDED_VALUE))


def decode_values(values: Collection[bytes]) -> list[str]:
    """Each value on one line, with its encoded words (RFC 2047) decoded."""
    joined = b"\0".join(values)  # one pass over them all costs far less than one over each
    if len(joined) > MAX_VALUE_BYTES or joined.count(0) >= len(values):
        joined = b"\0".join([_shortened(value).replace(b"\0", b"") for value in values])
    text = b" ".join(joined.split()).decode(errors="replace")  # RFC 6532: UTF-8
    decoded = [value.strip() for value in text.split("\0")][: len(values)]
    return [_decode_words(value) for value in decoded] if "=?" in text else decoded


def _shortened(value: bytes) -> bytes:
    if len(value) <= MAX_VALUE_BYTES:
        return value
    words = (word[0] for word in islice(_WORD.finditer(value), MAX_VALUE_BYTES))
    return b" ".join(words)[:MAX_VALUE_BYTES]


def _decode_words(value: str) -> str:
    if "=?" not in value:
        return value
    value = _WORD_CHARSET.sub(lambda found: f"=?{usual_name(found[1])}?", value)
    return " ".join(parse_email_tree(f"X: {value}\n\n", mode="metadata").headers["X"][0].split())
