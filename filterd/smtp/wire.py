"""SMTP's syntax, with no I/O: replies, envelope commands, and the dots that frame a message."""

import re
from collections.abc import Iterable, Iterator

import msgspec

DATA = b"DATA\r\n"
END_OF_DATA = b"\r\n.\r\n"
_SHORT_BLOCK = 4096  # such as the stamp: it shares a write with what follows

# Postfix also takes an address without brackets, so they are optional here.
_PATH = re.compile(
    r"""(?P<keyword>FROM|TO):\ *
    (?: <(?P<bracketed>(?:[^">]++|"(?:[^"\\]++|\\.)*+")*+)> | (?P<bare>[^<\ ][^\ ]*+) )
    (?P<parameters>(?:\ .*)?)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_REST_OF_ENVELOPE = re.compile(rb"(?:RCPT TO:[ -~]{1,1000}+\r\n){0,100}+(?:DATA\r\n)?", re.I)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

# A dot that opens a line (RFC 5321 section 4.5.2), or stands alone after a bare CR or LF, where
# a lenient server would take it for the end of the message.
_RISKY_DOT = re.compile(rb"\.(?<=[\r\n]\.)(?:(?<=\r\n\.)|(?=[\r\n]))")


class Reply(msgspec.Struct, frozen=True):
    code: int
    lines: bytes  # as on the wire, with their codes, less the last CRLF

    @classmethod
    def of(cls, line: str) -> "Reply":
        return cls(int(line[:3]), line.encode())

    @property
    def is_positive(self) -> bool:
        return self.code < 300

    def __str__(self) -> str:
        return _CONTROL.sub(" ", self.lines.decode(errors="replace").replace("\r\n", " "))


class Path(msgspec.Struct, frozen=True):
    """The argument of MAIL or RCPT (RFC 5321 section 4.1.2)."""

    address: str  # without its brackets, so "" for the null sender
    parameters: dict[str, str]  # by upper-case name
    argument: str  # all of it, as the client wrote it
    path_end: int  # where in the argument the parameters begin

    def without(self, name: str) -> str:
        """The argument, less one parameter."""
        parameters = re.sub(rf"(?i) {name}=[^ ]*", "", self.argument[self.path_end :])
        return self.argument[: self.path_end] + parameters


def parse_path(keyword: str, argument: str | None) -> Path | None:
    found = _PATH.fullmatch(argument) if argument and is_one_line(argument) else None
    if not found or found["keyword"].upper() != keyword:
        return None
    parameters = {}
    for parameter in found["parameters"].split():
        name, _, value = parameter.partition("=")
        parameters[name.upper()] = value
    address = found["bare"] or found["bracketed"]
    return Path(address, parameters, found[0], found.start("parameters"))


def is_one_line(argument: str) -> bool:
    """Whether the next hop cannot read a second command into it."""
    return not _CONTROL.search(argument)


def rest_of_envelope(unread: bytearray) -> list[bytes]:
    """The plain RCPT and DATA commands that a client has pipelined after MAIL."""
    found = _REST_OF_ENVELOPE.match(unread)
    lines = bytes(found[0]).splitlines(keepends=True) if found else []
    return [line[:4].upper() + line[4:] for line in lines]


def command(verb: str, argument: str) -> bytes:
    return f"{verb} {argument}\r\n".encode(errors="surrogateescape")


def frame(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The message as it follows DATA. The last block, and no other, ends it."""
    before, block = b"\r\n", b""
    for piece in pieces:
        if len(block) > _SHORT_BLOCK:
            # Whether a last dot stands alone depends on the byte after it, so it waits.
            ready = block.removesuffix(b".")
            yield _stuff(before, ready)
            before, block = ready[-2:], block[len(ready) :]
        block += piece
    if not (before + block[-2:]).endswith(b"\r\n"):
        block += b"\r\n"
    yield _stuff(before, block) + b".\r\n"


def _stuff(before: bytes, block: bytes) -> bytes:
    # The dots in `before` have been dealt with, so they must not match again.
    return _RISKY_DOT.sub(b"..", before.replace(b".", b"x") + block)[len(before) :]
