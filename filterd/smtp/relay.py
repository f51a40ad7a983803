"""Passing a client's transaction to the next hop, step by step, over reused connections.

Each step returns the next hop's own reply, or raises HopError. A connection that has gone stale
is replaced, and the envelope repeated, only while none of the message has been sent: so mail is
neither lost nor doubled by the reuse.
"""

import asyncio
from collections.abc import Iterable

from filterd.config import Address
from filterd.intake.deadline import Deadline
from filterd.smtp.hop import Hop, HopError
from filterd.smtp.wire import DATA, Path, Reply, command
from filterd.verdict import Action

# An idle connection occupies one of the next hop's processes, so it is not kept for long.
KEEP_SECONDS = 2

# What is offered to a client only if the next hop offers it.
PASSED_ON = {
    "8BITMIME": "",
    "DSN": "",
    "ENHANCEDSTATUSCODES": "",
    "SMTPUTF8": "",
    "XFORWARD": "NAME ADDR PROTO HELO SOURCE PORT IDENT",
}


class Pool:
    """A worker's idle connections, each one greeted and between transactions."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._idle: list[tuple[float, Hop]] = []  # by the time they expire
        self._expiry = Deadline(self._loop, self._close_expired)

    async def connect(self) -> Hop:
        return await Hop.connect(self.address, self._timeout)

    def take(self) -> Hop | None:
        while self._idle:
            _, hop = self._idle.pop()
            if not hop.failure:
                return hop
        return None

    def keep(self, hop: Hop) -> None:
        self._idle.append((self._loop.time() + KEEP_SECONDS, hop))
        if not self._expiry.is_set:
            self._expiry.set(KEEP_SECONDS)

    def close(self) -> None:
        self._expiry.close()
        while self._idle:
            self._idle.pop()[1].close()

    def _close_expired(self) -> None:
        while self._idle and self._idle[0][0] <= self._loop.time():
            self._idle.pop(0)[1].close()
        if self._idle:
            self._expiry.set(KEEP_SECONDS / 2)


class Relay:
    """The outlet of one client's session."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._hop: Hop | None = None
        self._has_guessed = False  # whether the client was offered extensions on trust
        self._forwarded: list[str] = []
        self._envelope: list[Path] = []  # the accepted sender, then the accepted recipients
        self._sent_ahead: list[bytes] = []  # sent with MAIL, their replies not yet taken

    async def extensions(self) -> dict[str, str]:
        try:
            hop = self._pool.take() or await self._pool.connect()
        except HopError:
            # MAIL will be deferred. Offering less would make Postfix bounce the mail that needs
            # SMTPUTF8 before it got that far.
            self._has_guessed = True
            return PASSED_ON
        self._pool.keep(hop)
        self._has_guessed = False
        return hop.extensions

    async def set_sender(self, sender: Path, forwarded: list[str], ahead: list[bytes]) -> Reply:
        """ahead are the commands that the client is expected to give next."""
        self._forwarded = forwarded
        if hop := self._pool.take():
            self._hop = hop
            try:
                if (reply := await self._start(hop, sender, ahead)).is_positive:
                    return self._note(sender, reply)
            except HopError:
                pass
            # The refusal may be of this connection, for its age or its count of messages.
        return self._note(sender, await self._start(await self._reconnect(), sender, ahead))

    async def add_recipient(self, recipient: Path) -> Reply:
        _, reply = await self._ask(command("RCPT", recipient.argument))
        return self._note(recipient, reply)

    async def send(self, pieces: Iterable[bytes], action: Action) -> Reply:
        hop, reply = await self._ask(DATA)
        if reply.code == 354:
            reply = await hop.send_message(pieces)
            if reply.is_positive:
                self._hop = None
                self._pool.keep(hop)
        return reply

    def reset(self) -> None:
        # Closed, not reused: Postfix slows down a connection that has drawn errors.
        if self._hop:
            self._hop.close()
        self._hop = None
        self._envelope.clear()

    def _note(self, path: Path, reply: Reply) -> Reply:
        if reply.is_positive:
            self._envelope.append(path)
        elif self._has_guessed and path.parameters and reply.code >= 500:
            raise HopError(f"next hop {self._pool.address}: it may lack an extension: {reply}")
        return reply

    async def _reconnect(self) -> Hop:
        if self._hop:
            self._hop.close()
        self._hop = await self._pool.connect()
        return self._hop

    async def _start(self, hop: Hop, sender: Path, ahead: list[bytes]) -> Reply:
        argument = sender.argument if "SIZE" in hop.extensions else sender.without("SIZE")
        forwarded = self._forwarded if "XFORWARD" in hop.extensions else []
        commands = [command("XFORWARD", attributes) for attributes in forwarded]
        commands.append(command("MAIL", argument))
        can_pipeline = "PIPELINING" in hop.extensions
        self._sent_ahead = list(ahead) if can_pipeline else []
        if can_pipeline:
            hop.send(commands + ahead)
        for line in commands:
            reply = await (hop.reply() if can_pipeline else hop.ask(line))
        return reply  # MAIL's: as in Postfix, a refused XFORWARD does not stop the mail

    async def _ask(self, line: bytes) -> tuple[Hop, Reply]:
        hop, ahead = self._hop, self._sent_ahead
        # A slow client can outlast the connection. And a command that was sent ahead may since
        # have been refused by filterd itself, so that the next hop has the wrong envelope.
        if hop is None or hop.failure or (ahead and ahead[0] != line):
            hop = await self._repeat_envelope()
        if self._sent_ahead:
            del self._sent_ahead[0]
        else:
            hop.send([line])
        return hop, await hop.reply(line)

    async def _repeat_envelope(self) -> Hop:
        hop = await self._reconnect()
        sender, *recipients = self._envelope
        replies = [await self._start(hop, sender, [])]
        for recipient in recipients:
            replies.append(await hop.ask(command("RCPT", recipient.argument)))
        if refusal := next((reply for reply in replies if not reply.is_positive), None):
            raise hop.fail(f"it refused an address that it had accepted: {refusal}")
        return hop
