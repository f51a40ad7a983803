"""A lean SMTP load generator, and Postfix's smtp-sink as the next hop."""

import asyncio
import itertools
import os
import subprocess
import time
from contextlib import contextmanager

import uvloop

from tests.needs import need_program
from tests.waiting import free_port, is_listening, wait_until

CLIENTS = 8
_ENVELOPE = b"MAIL FROM:<sender@example.net>\r\nRCPT TO:<user@example.org>\r\nDATA\r\n"


def framed(raw):
    """The message as it follows DATA, less the final dot."""
    lines = raw.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    return (b"\n" + lines).replace(b"\n.", b"\n..")[1:].replace(b"\n", b"\r\n")


def distinct(messages, count):
    """That many messages, with a last line that makes each unlike any other."""
    salt = os.urandom(4).hex().encode()
    numbered = enumerate(itertools.islice(itertools.cycle(messages), count))
    return (message + b"%b%d\r\n" % (salt, number) for number, message in numbered)


class Client(asyncio.Protocol):
    """Pipelines the envelope, as Postfix does."""

    @classmethod
    async def connect(cls, port):
        client = cls()
        greeted = client._expect(1)
        await asyncio.get_running_loop().create_connection(lambda: client, "127.0.0.1", port)
        await greeted
        await client._ask(b"EHLO client.example\r\n", 1)
        return client

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        if not self._answer.done():
            self._answer.set_exception(ConnectionResetError("the server hung up"))

    def data_received(self, data):
        self._received += data
        if self._received.endswith(b"\r\n"):
            replies = [line for line in self._received.splitlines() if line[3:4] != b"-"]
            if len(replies) >= self._owed and not self._answer.done():
                self._answer.set_result(replies[-1])

    def _expect(self, count):
        self._received, self._owed = b"", count
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer

    def _ask(self, data, count):
        if self._transport.is_closing():
            raise ConnectionResetError("the server hung up")
        self._transport.write(data)
        return self._expect(count)

    async def send(self, message):
        if (reply := await self._ask(_ENVELOPE, 3)).startswith(b"354"):
            reply = await self._ask(message + b".\r\n", 1)
        if not reply.startswith(b"250"):
            raise ConnectionError(reply)

    async def quit(self):
        await self._ask(b"QUIT\r\n", 1)
        self._transport.close()


def run_clients(client):
    """Seconds taken by CLIENTS copies of the coroutine function at once."""

    async def all_clients():
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    started = time.perf_counter()
    uvloop.run(all_clients())
    return time.perf_counter() - started


def flood(port, messages, per_connection=100):
    """Send the messages as fast as they are taken. Returns the seconds that took."""

    async def client():
        for first in messages:
            connection = await Client.connect(port)
            for message in itertools.chain([first], itertools.islice(messages, per_connection - 1)):
                await connection.send(message)
            await connection.quit()

    return run_clients(client)


def pace(port, messages, rate):
    """Send at a fixed rate. Returns each message's seconds from when it was due until its 250."""
    delays, numbered, start = [], enumerate(messages), time.perf_counter() + 0.2

    async def client():
        connection = await Client.connect(port)
        for number, message in numbered:
            due = start + number / rate
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(early)
                due = time.perf_counter()  # the timer's own lateness is not the server's
            await connection.send(message)
            delays.append(time.perf_counter() - due)
        await connection.quit()

    run_clients(client)
    return delays


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def smtp_sink():
    """Its port and its process."""
    port = free_port()
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    with running([need_program("smtp-sink"), *user, f"127.0.0.1:{port}", "1024"]) as process:
        wait_until(lambda: is_listening(port))
        yield port, process
