"""A front end on a real socket, over a service whose verdicts the message itself chooses."""

import asyncio
import contextlib
import re
import socket
import struct
import threading
import time

import uvloop

from filterd.classifier import Judgement
from filterd.verdict import Verdict

LOG_ODDS = {"pass": -4.0, "tag": 1.0, "quarantine": 4.0, "reject": 9.0}
THRESHOLDS = {"tag": 0.0, "quarantine": 2.2, "reject": 6.9}


def verdict(action="pass"):
    return Verdict("f" * 32, action, LOG_ODDS[action], THRESHOLDS)


def mail(action="pass", body=b"Hello.\r\n"):
    return b"Subject: a test\r\nWanted: %b\r\n\r\n%b" % (action.encode(), body)


def unstamped(raw):
    stamp = re.match(rb"X-Spam-Status: .*?X-Filterd-Id: \w{32}\r?\n", raw, re.DOTALL)
    return raw[stamp.end() :]


class ScriptedService:
    def __init__(self, config):
        self.config = config
        self.recorded, self.held, self.corrections = [], [], []

    def read(self, raw):
        return raw

    def correct(self, message, label, mailbox):
        self.corrections.append((message, label, mailbox))

    def judge(self, raw, recipients=(), can_reject=False):
        wanted = re.search(rb"Wanted: (\w+)", raw)
        action = wanted[1].decode() if wanted else "pass"
        if action == "reject" and not can_reject:
            action = "quarantine"
        return Judgement(verdict(action), None)

    def record(self, judgement, source, recipients):
        self.recorded.append((judgement.verdict.action, source, list(recipients)))

    def hold(self, judgement, stamped, sender, recipients):
        self.held.append((stamped, sender, list(recipients)))


class FrontEnd:
    """serve(listener, service, stopping), on a thread of its own."""

    def __init__(self, serve, service, listener=None):
        listener = listener or socket.create_server(("127.0.0.1", 0))
        self.service = service
        self.port = listener.getsockname()[1]
        self.errors = []
        self._stopping = asyncio.Event()
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: self.errors.append(context))
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[serve(listener, service, self._stopping)]
        )
        self._thread.start()

    def begin_drain(self):
        self._loop.call_soon_threadsafe(self._stopping.set)

    def cut_off(self, data):
        """Send the bytes, and reset the connection without waiting for any answer."""
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(data)
            time.sleep(0.001)

    def is_running(self):
        return self._thread.is_alive()

    def close(self):
        self.begin_drain()
        self._thread.join()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()
        assert self.errors == []


class Client:
    """An SMTP client that sends exactly the bytes that it is given."""

    def __init__(self, port, pipelines=False):
        self.pipelines = pipelines
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.greeting = self.reply()

    def reply(self):
        lines = [self.stream.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.stream.readline())
        return b"".join(lines).removesuffix(b"\r\n")

    def ask(self, line):
        self.socket.sendall(line + b"\r\n")
        return self.reply()

    def begin(self, *recipients):
        """The first reply that is not a go-ahead, or the 354."""
        rcpts = [b"RCPT TO:<%b>" % to for to in recipients or [b"bob@example.org"]]
        lines = [b"MAIL FROM:<ann@example.com>", *rcpts, b"DATA"]
        replies = map(self.ask, lines)
        if self.pipelines:
            self.socket.sendall(b"\r\n".join(lines) + b"\r\n")
            replies = [self.reply() for _ in lines]
        return next(reply for reply in replies if not reply.startswith(b"250"))

    def finish(self, raw):
        return self.ask((b"\r\n" + raw).replace(b"\r\n.", b"\r\n..")[2:] + b".")

    def send(self, raw, *recipients):
        reply = self.begin(*recipients)
        return self.finish(raw) if reply.startswith(b"354") else reply

    def close(self):
        with contextlib.suppress(OSError):
            self.stream.close()
            self.socket.close()
