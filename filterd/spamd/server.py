"""The spamd server of one worker: one request a connection.

Every failure is answered with one of the protocol's error lines. The client holds the message
throughout, so none can be lost here.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from typing import cast

import structlog

from filterd.errors import describe
from filterd.intake.admission import Admission, peer_is_in
from filterd.intake.deadline import IdleLimit
from filterd.intake.spool import BLOCK_BYTES, Spool, give_way
from filterd.metrics import count_problem
from filterd.service import Service
from filterd.spamd import answers
from filterd.spamd.request import RequestError, Status, read_message_into, read_request

log = structlog.get_logger()


async def serve_spamd(listener: socket.socket, service: Service, stopping: asyncio.Event) -> None:
    """Serve until stopping is set, and return once the requests in hand are answered."""
    settings = service.config.spamd
    assert settings is not None
    admission = Admission(settings.allowed_clients, service.config.limits.connections)
    await admission.serve(
        listener, lambda: _Connection(service, admission, settings.allowed_teachers), stopping
    )


class _Connection(asyncio.StreamReaderProtocol):
    def __init__(self, service: Service, admission: Admission, teachers: tuple[str, ...]) -> None:
        self._service = service
        self._admission = admission
        self._teachers = teachers
        self._loop = loop = asyncio.get_running_loop()
        self._reader = asyncio.StreamReader(BLOCK_BYTES, loop)
        self._idle = IdleLimit(loop, service.config.limits.idle_seconds, self._time_out)
        self._has_answered = False
        super().__init__(self._reader, loop=loop)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._writer = asyncio.StreamWriter(
            cast(asyncio.Transport, transport), self, self._reader, self._loop
        )
        self._idle.start()
        self._serving = self._loop.create_task(self._serve())
        if refusal := self._admission.admit(self, transport):
            status = Status.EX_NOPERM if refusal == "client not allowed" else Status.EX_TEMPFAIL
            self._writer.write(RequestError(refusal.capitalize(), status).reply)
            self._writer.close()
            self._serving.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._has_answered:
            self._idle.renew()
        self._reader.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._idle.close()
        self._serving.cancel()
        self._admission.leave(self)
        del self._serving, self._writer  # cycles, which would wait for the garbage collector

    def wind_down(self) -> None:
        self._idle.shorten_for_drain()

    def abort(self) -> None:
        self._writer.transport.abort()

    def _time_out(self) -> None:
        if self._has_answered:
            self.abort()
        else:
            self._reader.set_exception(RequestError("Idle for too long", Status.EX_TIMEOUT))

    async def _serve(self) -> None:
        config = self._service.config
        with (
            contextlib.closing(self._writer),
            contextlib.suppress(ConnectionError),
            Spool(config.state_dir, config.limits.message_bytes) as spool,
        ):
            try:
                reply = await self._answer(spool)
            except RequestError as error:
                await self._refuse(error)
            except ConnectionError:
                raise
            except Exception as error:
                log.error("spamd request failed", error=describe(error))
                await self._refuse(RequestError("Internal error", Status.EX_SOFTWARE))
            else:
                await self._send(reply, take_turns=spool.is_large)

    async def _answer(self, spool: Spool) -> Iterable[bytes]:
        request = await read_request(self._reader)
        if request.method in ("PING", "SKIP"):
            return [answers.PONG] if request.method == "PING" else []
        if request.method == "TELL" and not peer_is_in(self._writer.transport, self._teachers):
            count_problem("refused_client")
            log.warning("not in allowed_teachers", peer=self._writer.get_extra_info("peername"))
            raise RequestError("This client may not teach", Status.EX_NOPERM)
        await read_message_into(spool, self._reader, request)
        self._idle.clear()
        if request.method == "TELL":
            return await answers.tell(self._service, request, spool)
        return await answers.scan(self._service, request, spool)

    async def _send(self, reply: Iterable[bytes], take_turns: bool = False) -> None:
        self._has_answered = True
        for piece in reply:
            self._idle.start()
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(piece)
            if take_turns:
                await self._writer.drain()
                await give_way()

    async def _refuse(self, error: RequestError) -> None:
        await self._send([error.reply])
        if not self._writer.is_closing():
            self._writer.write_eof()
        # Closing with input unread would reset the connection, and the client lose the reply.
        with contextlib.suppress(RequestError):
            while await self._reader.read(BLOCK_BYTES):
                pass
