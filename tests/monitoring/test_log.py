"""The daemon's log: in a file, on a terminal, and where it cannot be written."""

import contextlib
import json
import os
import pty
import re
import smtplib
import subprocess

from tests.monitoring import history
from tests.servers.daemon import FILTERD, Daemon, send
from tests.servers.next_hop import NextHop
from tests.waiting import is_listening, wait_until

PRIVATE = b"From: a@example.net\r\nSubject: secretsubject\r\n\r\nsecretbody\r\n"
HOSTILE = ['"a\\",\\"action\\":\\"reject"@example.org', "\x9b2J\u2028\u202e%s{0}@example.org"]


def send_hostile(port):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="client.example") as client:
        client.ehlo()
        client.mail("a@example.net", ["SMTPUTF8"])
        for address in HOSTILE:
            assert client.docmd(f"RCPT TO:<{address}>")[0] == 250
        assert client.data(PRIVATE)[0] == 250


@contextlib.contextmanager
def serving(folder, stderr):
    with NextHop() as hop:
        port, config = history.proxy(hop)
        daemon = Daemon(folder, config)
        command = [FILTERD, "serve", "--config", daemon.config]
        daemon.process = subprocess.Popen(command, stderr=stderr)
        try:
            wait_until(lambda: is_listening(port))
            yield port
        finally:
            assert daemon.stop() == 0


def test_one_json_line_a_message(tmp_path):
    with NextHop() as hop:
        port, config = history.proxy(hop, workers=2)
        with Daemon(tmp_path, config) as daemon:
            for _ in range(5):
                send(port, PRIVATE)
            send_hostile(port)
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    messages = [line for line in lines if line["event"] == "message"]
    assert sorted(each["to"] for each in messages) == [HOSTILE, *[["user@example.org"]] * 5]
    for each in messages:
        assert each.keys() >= {"timestamp", "level", "probability"}
        assert (each["action"], each["source"], each["note"]) == ("pass", "smtp", "not-ready")
        assert f"X-Filterd-Id: {each['id']}".encode() in hop.messages[0].raw
    assert daemon.log.isascii() and "secret" not in daemon.log


def test_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    with serving(tmp_path, terminal) as port:
        os.close(terminal)
        send_hostile(port)
    output = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while block := file.read(4096):
            output += block
    lines = re.sub(r"\x1b\[\d+m", "", output.decode()).split("\r\n")
    assert all(line.isprintable() for line in lines) and b"secret" not in output
    [line] = [line for line in lines if " message " in line]
    assert re.match(r"\d\d:\d\d:\d\d \[info *\] message +id='?[0-9a-f]{32}'? action='?pass", line)
    assert r"\x9b2J\u2028\u202e%s{0}@example.org" in line


def test_a_log_that_cannot_be_written_stops_no_mail(tmp_path):
    with open("/dev/full", "wb") as full, serving(tmp_path, full) as port:
        for _ in range(2):
            assert send(port, PRIVATE) == {}
