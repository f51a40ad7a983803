"""One client's SMTP session: the commands, in their order and within the limits.

Addresses and their parameters reach the outlet as the client wrote them, and the client gets the
outlet's own reply to each. When the outlet fails, the reply is 451.
"""

import asyncio
from collections.abc import Awaitable

import structlog

from filterd.intake.admission import Admission
from filterd.intake.spool import Spool
from filterd.metrics import count_problem
from filterd.service import Service
from filterd.smtp.connection import Connection
from filterd.smtp.filtering import Outlet, filter_message
from filterd.smtp.hop import HOSTNAME, RELAY_BANNER, HopError
from filterd.smtp.relay import PASSED_ON, Relay
from filterd.smtp.wire import Path, Reply, is_one_line, parse_path, rest_of_envelope

_MOST_XFORWARDS = 20  # Postfix sends two
_TOO_LARGE = Reply.of("552 5.3.4 Message too large")
_SHUTTING_DOWN = b"421 4.3.2 Shutting down, try again later"

log = structlog.get_logger()


class Session(Connection):
    verbs = ("EHLO", "HELO", "XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "VRFY", "QUIT")

    def __init__(self, service: Service, admission: Admission, outlet: Outlet) -> None:
        self._service, self._config = service, service.config
        banner = RELAY_BANNER if isinstance(outlet, Relay) else "ESMTP filterd"
        super().__init__(banner, self._config.limits)
        self._admission = admission
        self._outlet = outlet
        self._is_winding_down = False
        self._has_begun_mail = False
        self._is_greeted = False
        self._offers_xforward = False
        self._forwarded: list[str] = []
        self._sender: Path | None = None
        self._recipients: list[str] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if refusal := self._admission.admit(self, transport):
            self.hang_up(f"421 4.3.2 {HOSTNAME} Not available: {refusal}".encode())

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._admission.leave(self)

    def wind_down(self) -> None:
        """A client that has only just connected may still send one message."""
        self._is_winding_down = True
        self._idle.shorten_for_drain()
        if self._has_begun_mail and self._sender is None and self._idle.is_set:
            self.hang_up(_SHUTTING_DOWN)

    def _set_rset_state(self) -> None:
        self._outlet.reset()
        self._sender, self._forwarded, self._recipients = None, [], []

    async def smtp_HELO(self, hostname: str) -> None:
        if not hostname:
            return await self.push("501 5.5.4 Syntax: HELO hostname")
        self._set_rset_state()
        self._is_greeted = True
        return await self.push(f"250 {HOSTNAME}")

    async def smtp_EHLO(self, hostname: str) -> None:
        if not hostname:
            return await self.push("501 5.5.4 Syntax: EHLO hostname")
        self._set_rset_state()
        extensions = await self._outlet.extensions()
        self._is_greeted, self._offers_xforward = True, "XFORWARD" in extensions
        size = self._config.limits.message_bytes
        size = min(size, _number(extensions.get("SIZE", "")) or size)  # RFC 1870: 0 is no limit
        offers = [f"{name} {extensions[name]}".strip() for name in PASSED_ON if name in extensions]
        lines = "\r\n250-".join([HOSTNAME, *offers, f"SIZE {size}"])
        return await self.push(f"250-{lines}\r\n250 PIPELINING")

    async def smtp_XFORWARD(self, attributes: str | None) -> None:
        """https://www.postfix.org/XFORWARD_README.html"""
        is_full = len(self._forwarded) >= _MOST_XFORWARDS
        if not self._offers_xforward:
            reply = "502 5.5.1 XFORWARD is not offered"
        elif self._sender is not None:
            reply = "503 5.5.1 A transaction is in progress"
        elif is_full or not attributes or not is_one_line(attributes):
            reply = "501 5.5.4 Syntax: XFORWARD attribute=value..."
        else:
            self._forwarded.append(attributes)
            reply = "250 2.0.0 Ok"
        await self.push(reply, may_wait=True)

    async def smtp_VRFY(self, address: str) -> None:
        await self.push("252 2.0.0 Cannot verify; try RCPT")  # RFC 5321 section 3.5.3

    async def smtp_MAIL(self, argument: str | None) -> None:
        sender = parse_path("FROM", argument)
        if self._is_winding_down and self._has_begun_mail:
            reply = Reply(421, _SHUTTING_DOWN)
        elif not self._is_greeted:
            reply = Reply.of("503 5.5.1 Send EHLO first")
        elif self._sender is not None:
            reply = Reply.of("503 5.5.1 Nested MAIL command")
        elif sender is None:
            reply = Reply.of("501 5.5.4 Syntax: MAIL FROM:<address>")
        elif _number(sender.parameters.get("SIZE", "")) > self._config.limits.message_bytes:
            count_problem("over_limit")
            reply = _TOO_LARGE
        else:
            self._has_begun_mail = True
            ahead = rest_of_envelope(self._reader.pending)
            reply = await self._ask(self._outlet.set_sender(sender, self._forwarded, ahead))
            if reply.is_positive:
                self._sender = sender
            else:
                self._set_rset_state()
        await self._answer(reply, may_wait=True)

    async def smtp_RCPT(self, argument: str | None) -> None:
        recipient = parse_path("TO", argument)
        if self._sender is None:
            reply = Reply.of("503 5.5.1 Send MAIL first")
        elif recipient is None or not recipient.address:
            reply = Reply.of("501 5.5.4 Syntax: RCPT TO:<address>")
        elif len(self._recipients) >= self._config.limits.recipients:
            count_problem("over_limit")
            reply = Reply.of("452 4.5.3 Too many recipients")  # RFC 5321 section 4.5.3.1.10
        else:
            reply = await self._ask(self._outlet.add_recipient(recipient))
            if reply.is_positive:
                self._recipients.append(recipient.address)
        await self._answer(reply, may_wait=True)

    async def smtp_DATA(self, argument: str | None) -> None:
        if self._sender is None or not self._recipients:
            return await self.push("503 5.5.1 No valid recipients")
        if argument:
            return await self.push("501 5.5.4 Syntax: DATA")
        await self.push(b"354 End data with <CR><LF>.<CR><LF>")
        config, sender = self._config, self._sender.address
        with Spool(config.state_dir, config.limits.message_bytes) as spool:
            await self.receive_data(spool)
            if spool.is_too_large:
                reply = _TOO_LARGE
            elif spool.has_failed:
                reply = Reply.of("452 4.3.1 Insufficient storage, try again later")
            else:
                reply = await self._ask(
                    filter_message(self._service, spool, sender, self._recipients, self._outlet)
                )
        self._set_rset_state()
        return await self._answer(reply)

    async def _ask(self, step: Awaitable[Reply]) -> Reply:
        try:
            return await step
        except (HopError, OSError) as error:
            count_problem("relay")
            log.error("cannot pass mail on", error=str(error))
            if isinstance(error, HopError):
                return Reply.of("451 4.4.1 The next hop is not available, try again later")
            return Reply.of("451 4.3.0 Cannot store the message, try again later")

    async def _answer(self, reply: Reply, may_wait: bool = False) -> None:
        if reply.code == 421:  # RFC 5321 section 3.8
            self.hang_up(reply.lines)
        else:
            await self.push(reply.lines, may_wait)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
