"""Who may connect to a listener, how many at once, and how they leave at shutdown.

A refusal is counted here; each front end words it in its own protocol, as a temporary failure.
"""

import asyncio
import functools
import socket
from collections.abc import Callable
from typing import Literal, Protocol

import structlog

from filterd.config import is_allowed
from filterd.metrics import count_problem

DRAIN_SECONDS = 30

Refusal = Literal["client not allowed", "too many connections", "shutting down"]

_is_allowed = functools.lru_cache(maxsize=1024)(is_allowed)
log = structlog.get_logger()


class Client(Protocol):
    def wind_down(self) -> None:
        """Finish the message in hand, if there is one, and then close."""

    def abort(self) -> None:
        """Close now, acknowledging nothing."""


def peer_is_in(transport: asyncio.BaseTransport, networks: tuple[str, ...]) -> bool:
    peer = transport.get_extra_info("peername")
    if isinstance(peer, tuple):
        return _is_allowed(peer[0], networks)
    # A Unix socket's file mode has decided already. None is a peer that has gone.
    return peer is not None


class Admission:
    def __init__(self, allowed_clients: tuple[str, ...], most_clients: int) -> None:
        self._allowed_clients = allowed_clients
        self._most_clients = most_clients
        self._clients: set[Client] = set()
        self._is_draining = False
        self._drained = asyncio.Event()

    def admit(self, client: Client, transport: asyncio.BaseTransport) -> Refusal | None:
        if not peer_is_in(transport, self._allowed_clients):
            if peer := transport.get_extra_info("peername"):  # else it has hung up already
                count_problem("refused_client")
                log.warning("client not in allowed_clients", peer=peer[0])
            return "client not allowed"
        if len(self._clients) >= self._most_clients:
            count_problem("over_limit")
            return "too many connections"
        if self._is_draining:
            return "shutting down"
        self._clients.add(client)
        return None

    def leave(self, client: Client) -> None:
        self._clients.discard(client)
        if self._is_draining and not self._clients:
            self._drained.set()

    async def serve(
        self,
        listener: socket.socket,
        new_client: Callable[[], asyncio.Protocol],
        stopping: asyncio.Event,
    ) -> None:
        """Accept until stopping is set, and return once every client has left."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(new_client, sock=listener, backlog=socket.SOMAXCONN)
        await stopping.wait()
        server.close()
        # Let in those that were just accepted. Refused, spamc would pass its mail on unscanned.
        await asyncio.sleep(0.02)
        self._is_draining = True
        if not self._clients:
            return
        for client in list(self._clients):
            client.wind_down()
        try:
            await asyncio.wait_for(self._drained.wait(), DRAIN_SECONDS)
        except TimeoutError:
            for client in list(self._clients):
                client.abort()
