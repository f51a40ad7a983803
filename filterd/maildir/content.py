"""From the bytes of a file to the message in it, in any form that Dovecot stores.

No more than `limit` bytes of a message are read or decompressed; it is judged on that part.
Content that is no mail raises NotMailError, whose text reads on from the file's name.
"""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator
from typing import IO, cast

BLOCK = 2**16
BOM = b"\xef\xbb\xbf"

# Dovecot's own framing of LZ4 blocks (src/lib-compression/iostream-lz4.h).
_LZ4_MAGIC = b"Dovecot-LZ4\x0d\x2a\x9b\xc5"
_LZ4_LARGEST_CHUNK = 2**21
_COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<lz4>" + re.escape(_LZ4_MAGIC) + rb")"
)
# RFC 5322 section 2.2, with the space before the colon that section 4.5 allows.
HEADER_FIELD = re.compile(rb"[A-Za-z0-9][\w.+$*/-]*[ \t]*:")
# A broken first line does not disqualify a message, if a field follows in the same paragraph.
_HEADER_BLOCK = re.compile(rb"(?:[^\0\r\n]+\r?\n){0,20}?" + HEADER_FIELD.pattern)


class NotMailError(ValueError):
    pass


def complaint(name: str, error: OSError | NotMailError) -> str:
    return f"{name}: {error.strerror}" if isinstance(error, OSError) else f"{name} {error}"


def digest_of(raw: bytes) -> bytes:
    """The same for each copy of one stored file."""
    return hashlib.sha256(raw).digest()[:16]


def read_stored(file: IO[bytes], limit: int) -> bytes:
    """The one message in a maildir file, with every byte that it came with."""
    with decompressed(file) as (head, rest):
        checked(head)
        return read_on(head, rest, limit)


@contextlib.contextmanager
def decompressed(file: IO[bytes]) -> Iterator[tuple[bytes, IO[bytes]]]:
    """The first block of the file's plain content, and a stream of the rest."""
    head = file.read(BLOCK)
    if not (found := _COMPRESSED.match(head)):
        yield head, file
        return
    try:
        plain = _decompressor(str(found.lastgroup), rejoined(head, file))
        yield plain.read(BLOCK), plain
    except NotMailError:
        raise
    except Exception as error:  # each of the five libraries has errors of its own
        raise NotMailError(f"is damaged {found.lastgroup} data") from error


def read_on(head: bytes, rest: IO[bytes], limit: int) -> bytes:
    if len(head) < BLOCK or limit <= BLOCK:
        return head[:limit]
    return head + rest.read(limit - BLOCK)


def rejoined(head: bytes, rest: IO[bytes]) -> IO[bytes]:
    """The whole of a stream whose head was read already. A pipe cannot seek back."""

    def blocks() -> Iterator[bytes]:
        yield head
        while block := rest.read(BLOCK):
            yield block

    return io.BufferedReader(_Blocks(blocks()), BLOCK)


def checked(raw: bytes) -> bytes:
    """The message without a leading byte-order mark, blank lines or mbox From line."""
    if HEADER_FIELD.match(raw):
        return raw
    raw = raw.removeprefix(BOM).lstrip(b"\r\n")
    if raw.startswith(b"From ") and not HEADER_FIELD.match(raw):
        raw = raw.partition(b"\n")[2]
    if not raw or raw.isspace():
        raise NotMailError("is empty")
    if raw.startswith(b"CRYPTED\x03\x07"):
        raise NotMailError("is encrypted by Dovecot's mail_crypt, and filterd has no key")
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise NotMailError("is UTF-16 text; save the message as it was received")
    if not _HEADER_BLOCK.match(raw, 0, BLOCK):
        raise NotMailError("is not a mail message: it does not start with headers")
    return raw


def _decompressor(kind: str, file: IO[bytes]) -> IO[bytes]:
    # Imported late, since most runs of `filterd score` meet no compressed file.
    import bz2
    import gzip
    import lzma

    import zstandard

    if kind == "gzip":
        return cast(IO[bytes], gzip.open(file))
    if kind == "bzip2":
        return bz2.open(file)
    if kind == "xz":
        return lzma.open(file)
    if kind == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return io.BufferedReader(_Blocks(_lz4_chunks(file)))


def _lz4_chunks(file: IO[bytes]) -> Iterator[bytes]:
    import lz4.block

    file.read(len(_LZ4_MAGIC))
    plain_size = min(int.from_bytes(file.read(4)), _LZ4_LARGEST_CHUNK)
    while prefix := file.read(4):
        chunk = file.read(min(int.from_bytes(prefix), _LZ4_LARGEST_CHUNK))
        yield lz4.block.decompress(chunk, uncompressed_size=plain_size)


class _Blocks(io.RawIOBase):
    """A stream of the bytes that an iterator yields."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._unread = self._unread or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count
