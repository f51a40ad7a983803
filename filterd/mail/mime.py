"""Finding the leaf parts of a MIME message, and decoding those that are text.

The parts are found in one flat pass, so nesting costs nothing. A parser that builds the whole
tree would let a sender spend our memory, or fail the message, with one bad or repeated part. Here
a broken part gives what can be read of it, and nothing fails.
"""

import binascii
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fast_mail_parser import DecodeError, parse_email

from filterd.mail.headers import decode_value, find_fields

MAX_DELIMITERS = 2000  # lines that start with "--"; past them, only parts with text are sought
MAX_LATE_PARTS = 200
CONTENT_FIELDS = frozenset([b"content-type", b"content-transfer-encoding", b"content-disposition"])

_COMMENTS = rb"(?:\s++|\([^)]*+\))*+"  # RFC 2045 5.1 allows them around every token
_MEDIA_TYPE = re.compile(_COMMENTS + rb"([\w.+-]{1,40}/[\w.+-]{1,80})")
_ENCODING = re.compile(_COMMENTS + rb'"?(base64|quoted-printable)', re.IGNORECASE)
_CHARSET = re.compile(rb'=(?i:(?<=charset=)|(?<=\s=))\s*+"?([\w.:-]{1,40})')
_BOUNDARY = re.compile(rb'(?i:boundary)\s*+=\s*+(?:"([^"]{1,200})"|([^\s;"]{1,200}))')
_FILE_NAME = re.compile(rb'(?i:name)[*\d]{0,4}\s*+=\s*+(?:"([^"]{1,400})|([^\s;"]{1,400}))')
_DASHED_LINE = re.compile(rb"\n--([^\n]*+)")
_LATE_TEXT_PART = re.compile(
    rb"\n--[^\n]*+(?=(?:\n(?!--|(?i:content-type:\s*+(?!text/)))[^\r\n][^\n]*+){0,20}+"
    rb"\n\r?\n\s*+(?!--)(?:[^\n]|\n(?!--)){40})"
)
_NOT_BASE64 = bytes(set(range(256)) - set(b"+/") - {c for c in range(128) if chr(c).isalnum()})


class Part(NamedTuple):
    media_type: str
    fields: dict[bytes, bytes]
    body: memoryview
    is_alternative: bool = False

    @property
    def file_name(self) -> str:
        for field in (b"content-disposition", b"content-type"):
            if name := _FILE_NAME.search(self.fields.get(field, b"")):
                return decode_value(name[1] or name[2])
        return ""

    def text(self) -> str:
        """The body without its transfer encoding, in its declared charset or else UTF-8."""
        charset = _CHARSET.search(self.fields.get(b"content-type", b""))
        encoding = _ENCODING.match(self.fields.get(b"content-transfer-encoding", b""))
        label = charset[1] if charset else b"utf-8"
        try:
            return _decode(self.body, label, encoding[1] if encoding else b"8bit")
        except DecodeError:
            # RFC 2045 6.8: characters outside the base64 alphabet are to be ignored.
            digits = bytes(self.body).translate(None, _NOT_BASE64)
            return _decode(binascii.a2b_base64(digits + b"A" * (-len(digits) % 4)), label, b"8bit")


def _decode(body: bytes | memoryview, charset: bytes, encoding: bytes) -> str:
    header = b"Content-Type: text/plain; charset=%b\nContent-Transfer-Encoding: %b\n\n"
    return "".join(parse_email(header % (charset, encoding) + body).text_plain)


def media_type_of(fields: dict[bytes, bytes]) -> str:
    found = _MEDIA_TYPE.match(fields.get(b"content-type", b""))
    return found[1].decode().lower() if found else "text/plain"  # RFC 2045 5.2


def leaf_parts(raw: bytes, body: int, fields: dict[bytes, bytes]) -> Iterator[Part]:
    """The parts that hold content, in order, given the message's own fields and body offset."""
    containers: dict[bytes, str] = {}  # the media type that each boundary belongs to
    lines = _DASHED_LINE.finditer(raw, body - 1)
    if media_type_of(fields).startswith(("multipart/", "message/")):
        dashed = list(islice(lines, MAX_DELIMITERS + 1))
    else:
        dashed = []
    late = dashed.pop().start() if len(dashed) > MAX_DELIMITERS else len(raw)
    part = _open_part(raw, body, fields, containers)
    parent, is_divided = "", False
    for line in dashed:
        boundary = line[1].rstrip()
        closes = boundary not in containers
        if line.end() < part.start or (closes and boundary.removesuffix(b"--") not in containers):
            continue
        yield from _leaf(raw, part, line.start(), parent)
        is_divided = True
        if closes:
            part = _OpenPart("multipart/epilogue", {}, line.end())
        else:
            parent = containers[boundary]
            part = _open_part(raw, *_read_header(raw, line.end()), containers)
    if part.media_type.startswith("multipart/") and not (is_divided and not part.fields):
        # Its boundary never came, and mail readers then show the body as it is.
        part = part._replace(media_type="text/plain")
    yield from _leaf(raw, part, late, parent)
    for line in islice(_LATE_TEXT_PART.finditer(raw, late), MAX_LATE_PARTS):
        part = _open_part(raw, *_read_header(raw, line.end()), containers)
        end = raw.find(b"\n--", part.start)
        yield from _leaf(raw, part, end if end >= 0 else len(raw), "")


class _OpenPart(NamedTuple):
    media_type: str
    fields: dict[bytes, bytes]
    start: int


_HEADER_END = re.compile(rb"\n(?:\r?\n|(?=--))")
_MAX_ENCLOSED = 8


def _read_header(raw: bytes, start: int) -> tuple[int, dict[bytes, bytes]]:
    end = _HEADER_END.search(raw, start)
    body = end.end() if end else len(raw)
    return body, find_fields(raw, start, body, CONTENT_FIELDS)


def _open_part(
    raw: bytes, body: int, fields: dict[bytes, bytes], containers: dict[bytes, str]
) -> _OpenPart:
    """Step into enclosed messages, and note the boundary if the part is a container."""
    for _ in range(_MAX_ENCLOSED):
        if media_type_of(fields) != "message/rfc822":
            break
        body, fields = _read_header(raw, body - 1)
    media_type = media_type_of(fields)
    if media_type.startswith("multipart/") and (found := _BOUNDARY.search(fields[b"content-type"])):
        containers[(found[1] or found[2]).rstrip()] = media_type
    return _OpenPart(media_type, fields, body)


def _leaf(raw: bytes, part: _OpenPart, end: int, parent: str) -> Iterator[Part]:
    if end > part.start and not part.media_type.startswith("multipart/"):
        body = memoryview(raw)[part.start : end]
        yield Part(part.media_type, part.fields, body, parent == "multipart/alternative")
