"""Reading one request in the protocol of SpamAssassin's spamd.

A request that cannot be served raises RequestError, which holds the protocol's own status.
"""

import asyncio
import re
import zlib
from enum import IntEnum
from typing import NamedTuple

from filterd.intake.spool import PIECE_BYTES, Spool, give_way

METHODS_WITH_MESSAGE = frozenset(
    ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS", "TELL")
)
_MOST_HEADERS = 64
_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/(\d{1,4})\.(\d{1,4})", re.ASCII)
_HEADER = re.compile(r"([!-9;-~]+):[ \t]*([^\x00-\x1f\x7f]{0,1000})")


class Status(IntEnum):
    """sysexits.h, as spamd uses it."""

    EX_DATAERR = 65
    EX_SOFTWARE = 70
    EX_TEMPFAIL = 75
    EX_PROTOCOL = 76
    EX_NOPERM = 77
    EX_TIMEOUT = 79


class RequestError(Exception):
    """The reason is shown to the client, so it never quotes the request."""

    def __init__(self, reason: str, status: Status = Status.EX_PROTOCOL) -> None:
        self.reply = f"SPAMD/1.0 {status.value} {status.name} {reason}\r\n".encode()


class Request(NamedTuple):
    method: str
    version: tuple[int, int]
    headers: dict[str, str]  # by lower-case name


async def read_request(reader: asyncio.StreamReader) -> Request:
    """Read up to the message, if there is one."""
    found = _REQUEST_LINE.fullmatch(await _read_line(reader))
    if not found or not (found[1] in METHODS_WITH_MESSAGE or found[1] in ("PING", "SKIP")):
        raise RequestError("Bad request line")
    request = Request(found[1], (int(found[2]), int(found[3])), {})
    # Headers came with version 1.1, and for PING and SKIP with 1.5.
    if request.version < ((1, 1) if request.method in METHODS_WITH_MESSAGE else (1, 5)):
        return request
    for _ in range(_MOST_HEADERS):
        if not (line := await _read_line(reader)):
            return request
        if not (header := _HEADER.fullmatch(line)):
            raise RequestError("Bad header line")
        request.headers[header[1].lower()] = header[2].strip()
    raise RequestError("Too many headers")


async def read_message_into(spool: Spool, reader: asyncio.StreamReader, request: Request) -> None:
    """Without a Content-length, the message ends where the client stops sending."""
    length = request.headers.get("content-length")
    if length is not None and not length.isdecimal():
        raise RequestError("Content-length is not a number")
    if request.headers.get("compress", "zlib").lower() != "zlib":
        raise RequestError("Only zlib compression is supported")
    inflater = zlib.decompressobj() if "compress" in request.headers else None
    left = None if length is None else int(length)
    while left != 0 and (block := await reader.read(min(left or PIECE_BYTES, PIECE_BYTES))):
        left = left and left - len(block)
        if inflater:
            await _inflate_into(spool, inflater, block)
        else:
            await _add(spool, block)
    if left:
        raise RequestError("The message is shorter than its Content-length")
    if inflater and not inflater.eof:
        raise RequestError("The compressed message is cut short", Status.EX_DATAERR)


async def _read_line(reader: asyncio.StreamReader) -> str:
    try:
        return (await reader.readuntil()).rstrip(b"\r\n").decode(errors="replace")
    except asyncio.IncompleteReadError:
        raise RequestError("The request ends in its headers") from None
    except asyncio.LimitOverrunError:
        raise RequestError("Header line too long") from None


async def _inflate_into(spool: Spool, inflater: "zlib._Decompress", block: bytes) -> None:
    """A piece at a time, since a small block can unpack to a thousand times its size."""
    try:
        while piece := inflater.decompress(block, PIECE_BYTES):
            await _add(spool, piece)
            block = inflater.unconsumed_tail
    except zlib.error:
        raise RequestError("The message is not zlib data", Status.EX_DATAERR) from None
    if inflater.unused_data:
        raise RequestError("Data follows the compressed message", Status.EX_DATAERR)


async def _add(spool: Spool, data: bytes) -> None:
    spool.add(data)
    if spool.is_too_large:
        raise RequestError("Message too large", Status.EX_DATAERR)
    if spool.has_failed:
        raise RequestError("Insufficient storage", Status.EX_TEMPFAIL)
    if spool.is_large:
        await give_way()
