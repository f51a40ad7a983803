"""aiosmtpd's command loop, with its set-up, timer and errors made fit for a mail path.

An unexpected failure is answered with 451, never 5xx. This leans on the private side of aiosmtpd
1.4, which pyproject.toml therefore pins.
"""

import asyncio
import logging
from collections import defaultdict
from typing import Any, ClassVar

import aiosmtpd.smtp
import structlog

from filterd.config import Limits
from filterd.errors import describe
from filterd.intake.deadline import IdleLimit
from filterd.intake.spool import BLOCK_BYTES, Spool, give_way
from filterd.smtp.hop import HOSTNAME
from filterd.smtp.wire import END_OF_DATA

COMMAND_BYTES = 4096  # RFC 5321's 512, and room for every extension's parameters

# aiosmtpd would log clients' lines as they are, and prepares each for that even with logging off.
logging.getLogger("mail.log").disabled = True
aiosmtpd.smtp.sanitized_log = lambda *_: None
log = structlog.get_logger()


class _Reader(asyncio.StreamReader):
    _buffer: bytearray

    def unread(self, data: bytes) -> None:
        self._buffer[:0] = data

    @property
    def pending(self) -> bytearray:
        return self._buffer


class Connection(aiosmtpd.smtp.SMTP):
    verbs: ClassVar[tuple[str, ...]]
    _reader: _Reader

    # What SMTP.__init__ would set. It is not called: inspecting the class for hooks on every
    # connection costs more than relaying a message does.
    hostname = HOSTNAME
    command_size_limit = COMMAND_BYTES
    enable_SMTPUTF8 = True
    require_starttls = False
    transport: Any = None
    _original_transport = None
    _proxy_timeout = None
    _tls_handshake_okay = True
    _auth_required = False
    _enforce_call_limit = False
    _handle_hooks: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]

    def __init__(self, banner: str, limits: Limits) -> None:
        self.loop = loop = asyncio.get_running_loop()
        reader = _Reader(BLOCK_BYTES, loop)
        asyncio.StreamReaderProtocol.__init__(self, reader, self._cb_client_connected, loop)
        self.__ident__ = banner
        self.command_size_limits = defaultdict(lambda: COMMAND_BYTES)
        self._smtp_methods = {verb: getattr(self, "smtp_" + verb) for verb in self.verbs}
        self._idle = IdleLimit(loop, limits.idle_seconds, self._time_out)
        self._unsent = b""

    def _set_rset_state(self) -> None:
        """End the transaction, finished or not. aiosmtpd calls this for RSET."""
        raise NotImplementedError

    async def _handle_client(self) -> None:
        try:
            await super()._handle_client()
        except ConnectionError:
            pass  # the client has gone, and still holds whatever it was sending
        finally:
            self._set_rset_state()

    async def push(self, status: str | bytes, may_wait: bool = False) -> None:
        """Reply. With may_wait, it shares a write with the next reply (RFC 2920 section 3.2)."""
        if self.transport is None or self.transport.is_closing():
            raise asyncio.CancelledError
        self._unsent += (status.encode() if isinstance(status, str) else status) + b"\r\n"
        if may_wait and len(self._unsent) < BLOCK_BYTES and b"\n" in self._reader.pending:
            return
        self.transport.write(self._unsent)
        self._unsent = b""
        self._idle.start()
        if self.transport.get_write_buffer_size() > BLOCK_BYTES:
            await self._writer.drain()

    async def handle_exception(self, error: Exception) -> str:
        log.error("SMTP session failed", error=describe(error))
        self._set_rset_state()
        return "451 4.3.0 Internal error, try again later"

    async def receive_data(self, spool: Spool) -> None:
        """Read a message in blocks, with lines of any length. Only CRLF.CRLF ends it."""
        reader = self._reader
        # Each block opens with the last two bytes of the one before, to show where lines start.
        reader.unread(b"\r\n")
        while True:
            try:
                block = await reader.readuntil(END_OF_DATA)
            except asyncio.LimitOverrunError as overrun:
                block = await reader.readexactly(overrun.consumed)
                reader.unread(block[-2:])
                spool.add(block.replace(b"\r\n.", b"\r\n")[2:])
                if spool.is_large:
                    await give_way()
            else:
                spool.add(block.replace(b"\r\n.", b"\r\n")[2:-2])
                self._idle.clear()
                return

    def hang_up(self, farewell: bytes) -> None:
        if self.transport is not None and not self.transport.is_closing():
            self.transport.write(self._unsent + farewell + b"\r\n")
            self.transport.close()
            self._idle.start()  # close() waits for a client that does not read
        if self._handler_coroutine:
            self._handler_coroutine.cancel()

    def abort(self) -> None:
        if self.transport is not None:
            self.transport.abort()

    def _time_out(self) -> None:
        if self.transport.is_closing():
            self.abort()
        else:
            self.hang_up(b"421 4.4.2 Idle for too long")

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd calls this as a command begins. The client is not idle while it waits for us."""
        self._idle.clear()

    def data_received(self, data: bytes) -> None:
        self._idle.renew()
        self._reader.feed_data(data)

    def eof_received(self) -> bool:
        super().eof_received()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        asyncio.StreamReaderProtocol.connection_lost(self, error)
        if self._handler_coroutine:
            self._handler_coroutine.cancel()
        self._idle.close()
        # With these cycles broken, the connection is freed now and not by the garbage collector.
        self.transport = self._handler_coroutine = self._client_connected_cb = None
        self._smtp_methods = {}
