"""Real and outsized mail through the real daemon."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from filterd.mail.message import read_message
from filterd.mail.stamp import stamped_action
from tests.servers.daemon import Daemon, sample
from tests.servers.next_hop import NextHop
from tests.smtp.rig import Client, unstamped
from tests.waiting import free_port

STAMP_FIELD = re.compile(rb"(?im)^X-Spam-(?:Status|Flag):.*\n(?:[ \t].*\n)*")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    port = free_port()
    with NextHop() as hop:
        config = f'[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "{hop.address}"'
        with Daemon(tmp_path_factory.mktemp("daemon"), config).train() as daemon:
            yield port, daemon, hop


def connect(port):
    client = Client(port, pipelines=True)
    client.ask(b"EHLO client.example")
    return contextlib.closing(client)


def with_crlf(raw):
    return (raw.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n").replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("name", "pattern", "count"),
    [
        ("spamassassin", "data/*", 6046),
        ("modern-spam", "data/*", 996),
        ("mime-samples", "*.eml", 75),
    ],
)
def test_every_message_is_scored_and_relayed_unchanged(site, corpus, name, pattern, count):
    port, _, hop = site
    paths = sorted(corpus(name).rglob(pattern))
    assert len(paths) == count
    with connect(port) as client:
        for path in paths:
            raw = with_crlf(path.read_bytes())
            assert client.send(raw).startswith(b"250"), path
            mbox_line = re.match(rb"(From \w.*\n)?", raw)[0]
            relayed = hop.messages.pop().raw.removeprefix(mbox_line)
            assert re.match(rb"X-Spam-Status: (Yes|No), score=", relayed), path
            header, blank, body = raw.removeprefix(mbox_line).partition(b"\r\n\r\n")
            assert unstamped(relayed) == STAMP_FIELD.sub(b"", header + blank) + body, path


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_large_messages_at_once_are_read_whole_but_one_at_a_time(site):
    port, daemon, hop = site
    header, _, text = sample("offer.eml").partition(b"\n\n")
    padding = b"--b\nContent-Type: image/png\n\n" + (b"A" * 76 + b"\n") * 200_000
    header = re.sub(rb"Content-Type: .*", b"Content-Type: multipart/mixed; boundary=b", header)
    raw = with_crlf(header + b"\n\n" + padding + b"--b\n\n" + text + b"--b--")
    [worker] = daemon.pids("worker")
    before = peak_megabytes(worker)

    def send(_):
        with connect(port) as client:
            return client.send(raw)[:3]

    with ThreadPoolExecutor(8) as clients:
        assert set(clients.map(send, range(8))) == {b"250"}
    assert peak_megabytes(worker) - before < 3 * len(raw) / 2**20
    for relayed in (hop.messages.pop().raw for _ in range(8)):
        assert (unstamped(relayed) == raw, stamped_action(relayed)) == (True, "quarantine")
    assert read_message(raw).id.encode() in relayed[:300]
