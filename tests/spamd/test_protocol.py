"""The spamd protocol on the wire. Debian's spamc has no zlib, so compression is tested here."""

import contextlib
import re
import socket
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.config import Config, Limits, Spamd
from filterd.errors import StoreError
from filterd.spamd.server import serve_spamd
from tests.smtp.rig import FrontEnd, ScriptedService, mail, unstamped
from tests.waiting import is_listening, wait_until

OK = b"SPAMD/1.1 0 EX_OK\r\n"
SPAM = mail("quarantine")
REPORT = b"action=quarantine probability=0.9820 id=" + b"f" * 32 + b"\n"
ELSEWHERE = ("192.0.2.0/24",)


class Server(FrontEnd):
    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def exchange(self, data):
        with self.connect() as client, client.makefile("rb") as stream:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return stream.read()

    def ask(self, method, raw=SPAM, *headers, version="1.5"):
        lines = [f"{method} SPAMC/{version}", f"Content-length: {len(raw)}", *headers, "", ""]
        return self.exchange("\r\n".join(lines).encode() + raw)


@pytest.fixture
def spamd(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(spamd=None, limits=None, **settings):
            spamd, limits = Spamd(**spamd or {}), Limits(**limits or {})
            config = Config(state_dir=tmp_path, spamd=spamd, limits=limits, **settings)
            server = Server(serve_spamd, ScriptedService(config))
            return stack.enter_context(contextlib.closing(server))

        yield start


@pytest.mark.parametrize(
    ("method", "version", "reply"),
    [
        ("CHECK", "1.5", b"Spam: True ; 6.8 / 5.0\r\n\r\n"),
        (
            "SYMBOLS",
            "1.5",
            b"Content-length: 18\r\nSpam: True ; 6.8 / 5.0\r\n\r\nFILTERD_QUARANTINE",
        ),
        ("SYMBOLS", "1.2", b"Spam: True ; 6.8 / 5.0\r\n\r\nFILTERD_QUARANTINE\r\n"),
        ("REPORT", "1.2", b"Spam: True ; 6.8 / 5.0\r\n\r\n" + REPORT),
        ("REPORT_IFSPAM", "1.5", b"Content-length: 73\r\nSpam: Yes ; 6.8 / 5.0\r\n\r\n" + REPORT),
    ],
)
def test_replies_have_spamds_layout(spamd, method, version, reply):
    server = spamd()
    assert server.ask(method, SPAM, "User: ann", version=version) == OK + reply
    assert server.service.recorded == [("quarantine", "spamd", ["ann"])]


def test_ping_and_skip_judge_nothing(spamd):
    server = spamd()
    assert server.exchange(b"PING SPAMC/1.2\r\n") == b"SPAMD/1.5 0 PONG\r\n"
    assert server.exchange(b"SKIP SPAMC/1.5\r\n\r\n") == b""
    assert server.service.recorded == []


def test_headers_without_content_length_as_haraka_asks(spamd):
    reply = spamd().exchange(b"HEADERS SPAMC/1.4\r\nUser: default\r\n\r\n" + mail("tag"))
    head, _, header = reply.partition(b"\r\n\r\n")
    assert head == OK + b"Content-length: %d\r\nSpam: False ; 3.8 / 5.0" % len(header)
    assert unstamped(header) == mail("tag", body=b"")


def test_a_large_compressed_message(spamd):
    raw = mail(body=b"A line.\r\n" * 300_000)
    reply = spamd().ask("PROCESS", zlib.compress(raw), "Compress: zlib")
    assert unstamped(reply.partition(b"\r\n\r\n")[2]) == raw


def test_shadow_mode_gives_nothing_to_act_on(spamd):
    server = spamd(shadow=True)
    assert server.ask("PROCESS").endswith(b"\r\nSpam: False ; 0.0 / 5.0\r\n\r\n" + SPAM)
    assert b"\naction=pass " in server.ask("REPORT")
    assert server.service.recorded[0][0] == "quarantine"


@pytest.mark.parametrize(
    ("headers", "done", "labels"),
    [
        (["Message-class: spam", "Set: local, remote"], b"DidSet: local\r\n", ["spam"]),
        (["Message-class: HAM", "Set: local", "Remove: remote"], b"DidSet: local\r\n", ["ham"]),
        (["Remove: local"], b"DidRemove: local\r\n", [None]),
        (["Message-class: spam", "Set: remote"], b"", []),
    ],
)
def test_tell(spamd, headers, done, labels):
    server = spamd()
    assert server.ask("TELL", SPAM, "User: Ann+x@Example.org", *headers) == OK + done + b"\r\n"
    assert server.service.corrections == [(SPAM, label, "ann@example.org") for label in labels]


def test_only_allowed_clients_ask_and_only_allowed_teachers_teach(spamd):
    server = spamd({"allowed_teachers": ELSEWHERE})
    assert server.ask("TELL", SPAM, "Remove: local").startswith(b"SPAMD/1.0 77 ")
    assert (server.ask("CHECK").startswith(OK), server.service.corrections) == (True, [])
    with spamd({"allowed_clients": ELSEWHERE}).connect() as client:
        assert client.recv(100).startswith(b"SPAMD/1.0 77 ")


@pytest.mark.parametrize(("error", "status"), [(StoreError("full"), b"75"), (KeyError(), b"70")])
def test_a_label_that_was_not_kept_is_not_acknowledged(spamd, error, status):
    def fail(*_):
        raise error

    server = spamd()
    server.service.correct = fail
    assert server.ask("TELL", SPAM, "Remove: local").startswith(b"SPAMD/1.0 " + status)


CHECK = b"CHECK SPAMC/1.5\r\n"
ZIPPED = CHECK + b"Compress: zlib\r\n\r\n"
BAD_REQUESTS = {
    "not spamd": (b"GET / HTTP/1.1\r\n\r\n", 76),
    "unknown method": (b"LEARN SPAMC/1.5\r\n\r\n", 76),
    "no blank line": (CHECK + b"User: ann", 76),
    "no colon": (CHECK + b"User ann\r\n\r\n", 76),
    "control character": (CHECK + b"User: a\x1bn\r\n\r\n", 76),
    "long header": (CHECK + b"User: " + b"x" * 500_000, 76),
    "many headers": (CHECK + b"A: b\r\n" * 1000, 76),
    "negative length": (CHECK + b"Content-length: -1\r\n\r\n", 76),
    "short message": (CHECK + b"Content-length: 99\r\n\r\nshort", 76),
    "unknown compression": (CHECK + b"Compress: lzma\r\n\r\n", 76),
    "no class": (b"TELL SPAMC/1.5\r\nSet: local\r\n\r\nA: b", 76),
    "set and remove": (b"TELL SPAMC/1.5\r\nSet: local\r\nRemove: local\r\n\r\nA: b", 76),
    "not zlib": (ZIPPED + b"plain", 65),
    "cut zlib": (ZIPPED + zlib.compress(SPAM)[:-5], 65),
    "unpacks too large": (ZIPPED + zlib.compress(bytes(5_000_000)), 65),
    "too large": (CHECK + b"\r\n" + bytes(5_000_000), 65),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_gets_the_protocols_error(spamd, name):
    request, status = BAD_REQUESTS[name]
    server = spamd(limits={"message_bytes": 1_000_000})
    assert re.fullmatch(rb"SPAMD/1\.0 %d EX_[ -~]+\r\n" % status, server.exchange(request))
    assert server.service.recorded == server.service.corrections == []


def test_idle_and_surplus_clients_are_turned_away(spamd):
    with spamd(limits={"idle_seconds": 0.05}).connect() as idle:
        assert idle.recv(100).startswith(b"SPAMD/1.0 79 ")
    server = spamd(limits={"connections": 1})
    with server.connect(), server.connect() as surplus:
        assert surplus.recv(100).startswith(b"SPAMD/1.0 75 ")


def test_a_drain_answers_the_request_in_hand(spamd):
    server = spamd()
    with server.connect() as client:
        client.sendall(CHECK + b"\r\n")
        server.ask("CHECK")  # so the first client has been accepted
        server.begin_drain()
        wait_until(lambda: not is_listening(server.port))
        client.shutdown(socket.SHUT_WR)
        assert client.recv(100).startswith(OK)
    wait_until(lambda: not server.is_running())


def test_any_request_gets_a_well_formed_reply(spamd):
    server = spamd()
    methods = st.sampled_from([b"PROCESS", b"HEADERS", b"TELL", b"REPORT", b"PING", b""])
    fragments = [b"\r\n", b"\r\n\r\n", b"\n", b"Content-length: ", b"7", b"\xc2\xb2", b"\xff"]
    fragments += [b"Compress: zlib", b"Remove: local", b"User: ", zlib.compress(SPAM)]

    @settings(max_examples=200)
    @given(methods, st.sampled_from([b"0", b"2", b"5"]), st.lists(st.sampled_from(fragments)))
    def check(method, minor, rest):
        reply = server.exchange(b"%b SPAMC/1.%b\r\n%b" % (method, minor, b"".join(rest)))
        assert re.match(rb"SPAMD/1\.\d (0|65|76) ", reply)
        if length := re.match(rb"[^\n]*\nContent-length: (\d+)", reply):
            assert len(reply.partition(b"\r\n\r\n")[2]) == int(length[1])

    check()


def test_a_reset_at_any_byte_does_no_harm(spamd, capsys):
    server = spamd()
    for method in (b"PROCESS", b"WRONG"):
        request = b"%b SPAMC/1.5\r\nContent-length: %d\r\n\r\n%b" % (method, len(SPAM), SPAM)
        for end in range(len(request) + 1):
            server.cut_off(request[:end])
    assert server.ask("CHECK").startswith(OK)
    assert "failed" not in capsys.readouterr().out
