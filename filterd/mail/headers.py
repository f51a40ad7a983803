"""Picking the wanted fields out of a header, and decoding them.

One pass finds the first field of each wanted name, however long or broken the header is. Other
lines are skipped, so nothing here fails.
"""

import functools
import re
from itertools import islice

from fast_mail_parser import parse_email_tree

MAX_VALUE_BYTES = 2000
_FIELDS_PER_SEARCH = 64

# RFC 5322 2.2.3: a line that starts with white space continues the field.
FOLDED_VALUE = rb"([^\n]*+(?:\n[ \t][^\n]*+)*+)"
_BLANK_LINE = re.compile(rb"\n\r?\n")
_WORD = re.compile(rb"\S+")


def find_body(raw: bytes, start: int, end: int) -> int:
    """Where the body begins, given the position of the line feed before its header."""
    blank = _BLANK_LINE.search(raw, start, end)
    return blank.end() if blank else end


def find_fields(raw: bytes, start: int, end: int, names: frozenset[bytes]) -> dict[bytes, bytes]:
    """The first undecoded value of each lower-case name. Every field must follow a line feed."""
    fields: dict[bytes, bytes] = {}
    while names:
        found = list(islice(_field_pattern(names).finditer(raw, start, end), _FIELDS_PER_SEARCH))
        fields = {field[1].lower(): field[2] for field in reversed(found)} | fields
        if len(found) < _FIELDS_PER_SEARCH:
            break
        # A field repeated a million times must neither cost a million steps nor hide the rest.
        names, start = names.difference(fields), found[-1].end()
    return fields


@functools.lru_cache(maxsize=32)
def _field_pattern(names: frozenset[bytes]) -> re.Pattern[bytes]:
    # RFC 5322 4.5 allows white space before the colon.
    return re.compile(rb"\n(?i:(%b))[ \t]*+:%b" % (b"|".join(sorted(names)), FOLDED_VALUE))


def decode_value(value: bytes) -> str:
    """The value on one line, with its encoded words (RFC 2047) decoded."""
    if len(value) > MAX_VALUE_BYTES:
        words = (word[0] for word in islice(_WORD.finditer(value), MAX_VALUE_BYTES))
        value = b" ".join(words)[:MAX_VALUE_BYTES]
    value = b" ".join(value.split())
    if value.isascii() and b"=?" not in value:
        return value.decode()
    decoded = parse_email_tree(b"X: %b\n\n" % value, mode="metadata").headers["X"][0]
    return " ".join(decoded.split())
