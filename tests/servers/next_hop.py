"""A threaded SMTP sink on loopback that keeps what it accepts, and fails when told to.

    with NextHop() as hop:
        hop.faults["rcpt"] = DEFER            # until it is removed
        hop.faults["end"] = once(HANG_UP)
        hop.faults["mail"] = slow(2)
        hop.faults["rcpt"] = lambda line: REFUSE if b"nobody" in line else None
        hop.stop(); hop.start()               # down, and up again on the same port

A fault is a reply, HANG_UP, SILENCE, None for the usual, or a function from the client's line to
one of those. STAGES are in order: "body" is just after the 354, "end" is after the final dot, and
"accepted" is after the message has been kept but before the client is told so.
"""

import contextlib
import re
import socket
import threading
import time
from typing import NamedTuple

STAGES = ("connect", "ehlo", "mail", "rcpt", "data", "body", "end", "accepted")
DEFER = b"451 4.3.0 The sink defers"
REFUSE = b"550 5.7.1 The sink refuses"
HANG_UP = "hang up"
SILENCE = "silence"  # never answer

EXTENSIONS = (
    "PIPELINING",
    "SIZE 0",
    "8BITMIME",
    "SMTPUTF8",
    "DSN",
    "ENHANCEDSTATUSCODES",
    "XFORWARD NAME ADDR PROTO HELO SOURCE PORT IDENT",
)


def slow(seconds):
    return lambda line: time.sleep(seconds)


def once(fault):
    remaining = iter([fault])
    return lambda line: next(remaining, None)


class Received(NamedTuple):
    mail: bytes  # the whole MAIL command
    rcpts: list[bytes]  # the accepted RCPT commands
    xforwards: list[bytes]
    wire: bytes  # the message as it was sent, less the final dot

    @property
    def raw(self):
        return (b"\r\n" + self.wire).replace(b"\r\n.", b"\r\n")[2:]

    @property
    def sender(self):
        return _address(self.mail)

    @property
    def recipients(self):
        return [_address(line) for line in self.rcpts]


def _address(line):
    return re.search(rb": *<?(.*?)(?:>(?: |$)|$)", line)[1].decode()


class NextHop:
    def __init__(self, extensions=EXTENSIONS):
        self.extensions = extensions
        self.faults = {}
        self.messages = []
        self.connections = 0  # how many there have been
        self.port = 0
        self._open = set()
        self._listener = None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._acceptor.start()

    def stop(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        self.drop_connections()

    def drop_connections(self, farewell=b""):
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.sendall(farewell)
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections += 1
                self._open.add(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with connection, connection.makefile("rb", 2**16) as stream, contextlib.suppress(OSError):
            _Session(self, connection, stream).run()
        self._open.discard(connection)


class _Session:
    def __init__(self, hop, connection, stream):
        self.hop, self.connection, self.stream = hop, connection, stream
        self.reset()

    def reset(self):
        self.mail, self.rcpts, self.xforwards = None, [], []

    def say(self, reply):
        self.connection.sendall(reply + b"\r\n")

    def fails(self, stage, line=b""):
        fault = self.hop.faults.get(stage)
        fault = fault(line) if callable(fault) else fault
        if fault is SILENCE:
            self.stream.read()
        if fault is SILENCE or fault is HANG_UP:
            raise ConnectionAbortedError
        if fault:
            self.say(fault)
        return bool(fault)

    def run(self):
        if self.fails("connect"):
            return
        self.say(b"220 sink ESMTP")
        while line := self.stream.readline().rstrip(b"\r\n"):
            verb = line.split(b" ")[0].upper()
            if verb == b"QUIT":
                self.say(b"221 2.0.0 Bye")
                return
            if not self.fails(verb.decode("latin-1").lower(), line):
                self.obey(verb, line)

    def obey(self, verb, line):
        reply = b"250 2.0.0 Ok"
        if verb in (b"EHLO", b"HELO", b"RSET"):
            self.reset()
            if verb == b"EHLO":
                lines = ["sink", *self.hop.extensions]
                reply = "".join(f"250-{text}\r\n" for text in lines).encode() + b"250 HELP"
        elif verb == b"XFORWARD" and not self.mail:
            self.xforwards.append(line)
        elif verb == b"MAIL" and not self.mail:
            self.mail = line
        elif verb == b"RCPT" and self.mail:
            self.rcpts.append(line)
        elif verb == b"DATA" and self.rcpts:
            self.receive()
            self.reset()
            return
        elif verb != b"NOOP":
            reply = b"503 5.5.1 Bad command or sequence"
        self.say(reply)

    def receive(self):
        self.say(b"354 Go ahead")
        if self.fails("body"):
            raise ConnectionAbortedError
        message = Received(self.mail, self.rcpts, self.xforwards, self.read_data())
        if not self.fails("end", message.wire):
            self.hop.messages.append(message)
            if not self.fails("accepted", message.wire):
                self.say(b"250 2.0.0 Kept as %d" % len(self.hop.messages))

    def read_data(self):
        """Take nothing past the final dot: the next command may follow it at once."""
        wire = bytearray(b"\r\n")
        while block := self.stream.peek():
            taken = len(wire)
            wire += block
            if (end := wire.find(b"\r\n.\r\n", max(taken - 4, 0))) >= 0:
                self.stream.read(end + 5 - taken)
                return bytes(wire[2 : end + 2])
            self.stream.read(len(block))
        raise ConnectionAbortedError
