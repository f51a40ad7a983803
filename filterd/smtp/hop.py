"""One connection to the next hop.

A refusal is an ordinary Reply. Anything else that goes wrong (no connection, a hang-up, silence,
an answer that is not SMTP or comes out of turn) closes the connection and raises HopError.
"""

import asyncio
import os
import re
import socket
from collections import deque
from collections.abc import Iterable
from typing import cast

from filterd.config import Address
from filterd.errors import FilterdError
from filterd.intake.deadline import Deadline
from filterd.intake.spool import give_way
from filterd.smtp.wire import DATA, Reply, command, frame

HOSTNAME = socket.gethostname()
RELAY_BANNER = "ESMTP filterd relay"  # how a filterd that relays greets, and so is recognised

_REPLY = re.compile(rb"((?:\d{3}-[^\n]*+\n)*+([2-5]\d\d)(?: [^\n]*?)?)\r?\n")
_UNFINISHED_REPLY = re.compile(rb"(?:\d{3}-[^\n]*+\n)*+[^\n]*+")
_REPLY_LIMIT = 64 * 1024


class HopError(FilterdError):
    pass


class Hop(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        self.extensions: dict[str, str] = {}  # EHLO's keywords, with their parameters
        self.failure: str | None = None
        self._loop = asyncio.get_running_loop()
        self._deadline = Deadline(self._loop, self._time_out)
        self._unparsed = b""
        self._replies: deque[Reply] = deque()
        self._replies_owed = 1  # the greeting
        self._takes_commands = False  # true while neither a reply nor a message is under way
        self._is_congested = False
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def connect(cls, address: Address, timeout: float) -> "Hop":
        hop = cls(address, timeout)
        try:
            async with asyncio.timeout(timeout):
                await hop._loop.create_connection(lambda: hop, *address)
        except OSError as error:
            is_errno = error.errno and error.errno > 0
            cause = os.strerror(error.errno or 0) if is_errno else str(error) or "timed out"
            raise HopError(f"next hop {address}: {cause}") from error
        try:
            await hop._greet()
        except BaseException:
            hop.close()
            raise
        return hop

    async def _greet(self) -> None:
        greeting = await self.reply()
        if RELAY_BANNER.encode() in greeting.lines:
            raise self.fail("it is filterd itself, so mail would loop")
        if not greeting.is_positive:
            raise self.fail(f"it greeted with {greeting}")
        hello = await self.ask(command("EHLO", HOSTNAME))
        if hello.is_positive:
            for line in hello.lines.decode(errors="replace").split("\n")[1:]:
                keyword, _, parameters = line[4:].strip().upper().partition(" ")
                self.extensions[keyword] = parameters
        # RFC 5321 section 3.2: a server that does not know EHLO gets HELO.
        elif hello.code < 500 or not (await self.ask(command("HELO", HOSTNAME))).is_positive:
            raise self.fail(f"it answered EHLO with {hello}")

    def send(self, commands: list[bytes]) -> None:
        """Several at once need PIPELINING (RFC 2920). Each is owed a call of reply()."""
        self._replies_owed += len(commands)
        self._takes_commands = False
        self._write(b"".join(commands))

    async def reply(self, to: bytes = b"") -> Reply:
        while not self._replies:
            await self._change()
        reply = self._replies.popleft()
        if reply.code < 400 and (reply.code != 354 if to == DATA else reply.code >= 300):
            raise self.fail(f"it answered out of turn: {reply}")
        return reply

    async def ask(self, line: bytes) -> Reply:
        self.send([line])
        return await self.reply(line)

    async def send_message(self, pieces: Iterable[bytes]) -> Reply:
        """Send what follows a 354, a block at a time so that other sessions get their turn."""
        blocks = frame(pieces)
        block = next(blocks)
        for following in blocks:
            self._write(block)
            block = following
            await give_way()
            while self._is_congested:
                await self._change()
        return await self.ask(block)

    def close(self) -> None:
        """The next hop drops an unfinished message (RFC 5321 section 4.1.1.10)."""
        if self._takes_commands and not (self.failure or self._transport.is_closing()):
            self.failure = "closed"
            self._deadline.close()
            self._transport.write(b"QUIT\r\n")
            self._transport.close()
        self.fail("closed")

    def fail(self, cause: str) -> HopError:
        if not self.failure:
            self.failure = cause
            self._deadline.close()
            self._transport.abort()
            self._wake()
        return HopError(f"next hop {self.address}: {self.failure}")

    def _write(self, data: bytes) -> None:
        if self.failure or self._transport.is_closing():
            raise self.fail("it hung up")
        self._transport.write(data)

    def _change(self) -> asyncio.Future[None]:
        """Done when something has happened: a reply, room to write, or a failure."""
        if self.failure:
            raise self.fail(self.failure)
        self._waiter = self._loop.create_future()
        self._deadline.set(self.timeout)
        return self._waiter

    def _wake(self) -> None:
        self._deadline.clear()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _time_out(self) -> None:
        self.fail(f"no answer in {self.timeout:g} s")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        text, start = self._unparsed + data, 0
        while found := _REPLY.match(text, start):
            reply, start = Reply(int(found[2]), found[1]), found.end()
            if not self._replies_owed:
                # Left in the queue, it could pass for the acceptance of a later message.
                self.fail(f"it said, unasked: {reply}")
                return
            self._replies_owed -= 1
            self._takes_commands = not self._replies_owed and reply.code != 354
            self._replies.append(reply)
            self._wake()
        self._unparsed = rest = text[start:]
        if rest and (len(rest) > _REPLY_LIMIT or not _UNFINISHED_REPLY.fullmatch(rest)):
            self.fail("its answer is not SMTP")

    def connection_lost(self, error: Exception | None) -> None:
        self.fail("it hung up")

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        self._wake()
