"""One incoming message: in memory while small, in an unnamed file once large.

Adding to it never raises, since the client must be heard to the end before it can be answered.
Past the size limit, or on a full disk, the rest is dropped and the spool says so.
"""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import structlog

from filterd.metrics import count_problem

BLOCK_BYTES = 32 * 1024  # a stream reader stops taking from its socket at twice this
PIECE_BYTES = 128 * 1024

log = structlog.get_logger()


async def give_way() -> None:
    """Between a large message's pieces. Yielding for one turn of the loop is not enough, since
    each of the small messages needs several turns."""
    await asyncio.sleep(0.001)


class Spool:
    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder  # not /tmp, which is often memory
        self._size_limit = size_limit
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.size = 0
        self.is_too_large = False
        self.has_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._discard()

    def add(self, data: bytes) -> None:
        if self.is_too_large or self.has_failed:
            return
        self.size += len(data)
        if self.size > self._size_limit:
            self.is_too_large = True
            count_problem("over_limit")
            self._discard()
        elif not self.is_large:
            self._memory += data
        else:
            try:
                self._write(data)
            except OSError as error:
                self.has_failed = True
                log.error("cannot spool", folder=str(self._folder), error=error.strerror)
                self._discard()

    @property
    def is_large(self) -> bool:
        return self.size > PIECE_BYTES

    def read(self, size: int, start: int = 0) -> bytes:
        if self._file is None:
            return bytes(self._memory[start : start + size])
        with self._lock:  # a thread that was given up on may still be reading
            self._file.seek(start)
            return self._file.read(size)

    def pieces(self) -> Iterator[bytes]:
        return (self.read(PIECE_BYTES, start) for start in range(0, self.size, PIECE_BYTES))

    def _write(self, data: bytes) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(self._memory)
            self._memory.clear()
        self._file.write(data)
        self._file.flush()

    def _discard(self) -> None:
        # The closed file stays in place: a thread that is still reading must fail, not get less.
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
