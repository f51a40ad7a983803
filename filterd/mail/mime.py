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

from filterd.mail.charsets import usual_name
from filterd.mail.headers import MAX_VALUE_BYTES, Fields, both_ends, decode_values, find_fields

MAX_DELIMITERS = 2000  # lines that start with "--"; past them, only parts with text are sought
MAX_LATE_PARTS = 200
MAX_PART_HEADER_BYTES = 8000
MAX_ENCLOSED = 8  # messages directly inside one another; multiparts nest without limit
_SCAN_BYTES = 1 << 20  # at a time, so that other threads get their turn
CONTENT_FIELDS = frozenset([b"content-type", b"content-transfer-encoding", b"content-disposition"])

_COMMENTS = rb"(?:\s++|\([^)]*+\))*+"  # RFC 2045 5.1 allows them around every token
_MEDIA_TYPE = re.compile(_COMMENTS + rb"([\w.+-]{1,40}/[\w.+-]{1,80})")
_ENCODING = re.compile(_COMMENTS + rb'"?(base64|quoted-printable)', re.IGNORECASE)
_CHARSET = re.compile(rb'=(?i:(?<=charset=)|(?<=charset\s=))\s*+["\']?([\w.:-]{1,40})')
# The HTML standard's own declaration. Text in which it can be read is not UTF-16.
_META_CHARSET = re.compile(
    r"""(?ai)<meta[^<>]*?charset\s*+=\s*+["']?(?!utf|unicode)([\w-]{1,40})"""
)
_META_CHARACTERS = 2000
_BOUNDARY = re.compile(rb'[bB](?i:oundary)\s*+=\s*+(?:"([^"]{1,200})"|([^\s;"]{1,200}))')
_FILE_NAME = re.compile(rb'(?i:name)[*\d]{0,4}\s*+=\s*+(?:"([^"]{1,400})|([^\s;"]{1,400}))')
_DASHED_LINE = re.compile(rb"\n--([^\n]{0,300}+)")
_HEADER_END = re.compile(rb"\n(?:\r?\n|(?=--))")
# A delimiter, a header that names no other type than text, and 40 characters of body.
_LATE_TEXT_PART = re.compile(
    rb"\n--(?=[^\n]*+(?:\n(?!--|(?i:content-type:\s*+(?!text/)))[^\r\n][^\n]*+){0,20}+"
    rb"\n\r?\n\s*+(?!--)(?:[^\n]|\n(?!--)){40})[^\n]*+"
)
_BASE64_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(range(256)).translate(None, _BASE64_DIGITS)

Containers = dict[bytes, int]  # the open multiparts, outermost first: boundary and alternative


class Part(NamedTuple):
    media_type: str
    fields: Fields
    start: int  # of its body in the message
    end: int = 0
    alternative: int = 0  # where the multipart/alternative that holds it starts, if one does

    @property
    def is_attached(self) -> bool:
        return b"attachment" in self.fields.get(b"content-disposition", b"")[:40].lower()

    @property
    def file_name(self) -> str:
        for field in (b"content-disposition", b"content-type"):
            if name := _FILE_NAME.search(self.fields.get(field, b"")[:MAX_VALUE_BYTES]):
                return decode_values([name[1] or name[2]])[0]
        return ""

    def text(self, raw: bytes, limit: int) -> str:
        """The body, decoded; of one over the limit, the two ends. Undeclared text is UTF-8."""
        body = both_ends(raw, self.start, self.end, limit)
        if charset := _CHARSET.search(self.fields.get(b"content-type", b"")):
            return self._decoded(body, charset[1].decode())
        text = self._decoded(body, "utf-8")
        meta = self.media_type == "text/html" and _META_CHARSET.search(text, 0, _META_CHARACTERS)
        return self._decoded(body, meta[1]) if meta else text

    def _decoded(self, body: bytes, charset: str) -> str:
        encoding = _ENCODING.match(self.fields.get(b"content-transfer-encoding", b""))
        label = usual_name(charset).encode()
        try:
            return _decode(body, label, encoding[1] if encoding else b"8bit")
        except DecodeError:
            # RFC 2045 6.8: characters outside the base64 alphabet are to be ignored.
            digits = body.translate(None, _NOT_BASE64)
            return _decode(binascii.a2b_base64(digits + b"A" * (-len(digits) % 4)), label, b"8bit")


def _decode(body: bytes, charset: bytes, encoding: bytes) -> str:
    part = b"Content-Type: text/plain; charset=%b\nContent-Transfer-Encoding: %b\n\n%b"
    return "".join(parse_email(part % (charset, encoding, body)).text_plain)


def media_type_of(fields: Fields) -> str:
    found = _MEDIA_TYPE.match(fields.get(b"content-type", b""))
    return found[1].decode().lower() if found else "text/plain"  # RFC 2045 5.2


def leaf_parts(raw: bytes, whole: Part) -> list[Part]:
    """The parts of the whole message that hold content, in order."""
    if not whole.media_type.startswith(("multipart/", "message/")):
        return [whole]
    containers: Containers = {}
    lines = list(islice(_dashed_lines(raw, max(0, whole.start - 1)), MAX_DELIMITERS + 1))
    late = lines.pop().start() if len(lines) > MAX_DELIMITERS else len(raw)
    parts = []
    part: Part | None = _enter(raw, whole, containers)
    for line in lines:
        boundary = line[1].rstrip()
        opens = boundary in containers
        if not opens and (boundary := boundary.removesuffix(b"--")) not in containers:
            continue
        if part and not (opens and part.media_type.startswith("multipart/")):
            parts.append(_ended(part, line.start()))
        while next(reversed(containers)) != boundary:
            containers.popitem()  # RFC 2046 5.1.2: an outer delimiter ends what is inside it
        if opens:
            part = _enter(raw, _part_at(raw, line.end()), containers, containers[boundary])
        else:
            part = None  # RFC 2046 5.1.1: what follows a closing delimiter is not shown
            containers.popitem()
    if part:
        parts.append(_ended(part, late))
    for line in islice(_LATE_TEXT_PART.finditer(raw, late), MAX_LATE_PARTS):
        part = _part_at(raw, line.end())
        end = raw.find(b"\n--", part.start)
        parts.append(_ended(part, end if end >= 0 else len(raw)))
    # RFC 2046 5.1.1: the CR before a delimiter's line feed is not content.
    return [part for part in parts if part.end - raw.endswith(b"\r", 0, part.end) > part.start]


def _dashed_lines(raw: bytes, start: int) -> Iterator[re.Match[bytes]]:
    for block in range(start, len(raw), _SCAN_BYTES):
        for line in _DASHED_LINE.finditer(raw, block, block + _SCAN_BYTES + 400):
            if line.start() < block + _SCAN_BYTES:
                yield line


def _part_at(raw: bytes, start: int) -> Part:
    """The part whose header follows the line feed at or after this position."""
    end = _HEADER_END.search(raw, start)
    body = end.end() if end else len(raw)
    fields = find_fields(both_ends(raw, start, body, MAX_PART_HEADER_BYTES), CONTENT_FIELDS)
    return Part(media_type_of(fields), fields, body)


def _enter(raw: bytes, part: Part, containers: Containers, alternative: int = 0) -> Part:
    """Step into enclosed messages, and note the boundary if the part is a container."""
    for _ in range(MAX_ENCLOSED):
        if part.media_type == "message/rfc822":
            part = _part_at(raw, part.start - 1)
    if part.media_type.startswith("multipart/"):
        if part.media_type == "multipart/alternative":
            alternative = alternative or part.start
        named = _BOUNDARY.search(part.fields[b"content-type"])
        # Where the parameter is missing or written in pieces (RFC 2231 3), the body shows it.
        if found := named or _DASHED_LINE.search(raw, part.start - 1):
            containers[(found[1] or found[found.re.groups]).rstrip()] = alternative
    return Part(part.media_type, part.fields, part.start, alternative=alternative)


def _ended(part: Part, end: int) -> Part:
    """A container that ends with no part found in it is read as text, as mail readers show it."""
    is_container = part.media_type.startswith(("multipart/", "message/rfc822"))
    media_type = "text/plain" if is_container else part.media_type
    return Part(media_type, part.fields, part.start, end, part.alternative)
