"""What goes in at one side of the proxy comes out at the other."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.intake.spool import PIECE_BYTES
from tests.servers.next_hop import DEFER, REFUSE
from tests.smtp.rig import mail, unstamped


def test_a_message_is_stamped_relayed_and_recorded(proxy, hop):
    server = proxy()
    assert server.connect().send(mail("tag")) == b"250 2.0.0 Kept as 1"
    [received] = hop.messages
    assert b"\r\nX-Filterd-Action: tag\r\n" in received.raw
    assert unstamped(received.raw) == mail("tag")
    assert server.service.recorded == [("tag", "smtp", ["bob@example.org"])]


@pytest.mark.parametrize(
    ("sender", "recipient"),
    [
        (b"<>", b"<Postmaster>"),
        (b'<"a b>\\"c"@Example.COM>', b'<"bob"@example.org>'),
        (b"<=?utf-8?q?ann?=@example.com>", b"<@a.example:bob@[127.0.0.1]>"),
        (b"<ann@example.com> RET=hdrs ENVID=Qq+2b", b"<b@c> NOTIFY=never ORCPT=rfc822;Bob+2Bx@c"),
        (b" <ann@example.com> AUTH=<> BODY=8bitmime SIZE=12", b"bob@example.org"),
        ("<gül@örnek.example> SMTPUTF8".encode(), "<太郎@例.example>".encode()),
        (b"<caf\xe9@example.com>", b"<b@c> ORCPT=rfc822;" + b"x" * 900),
    ],
)
def test_addresses_and_parameters_pass_unchanged(proxy, hop, sender, recipient):
    client = proxy().connect()
    for line in (b"MAIL FROM:" + sender, b"RCPT TO:" + recipient):
        assert client.ask(line).startswith(b"250")
    client.ask(b"DATA")
    client.finish(mail())
    assert hop.messages[0].mail == b"MAIL FROM:" + sender
    assert hop.messages[0].rcpts == [b"RCPT TO:" + recipient]


@pytest.mark.parametrize("extensions", [["PIPELINING"], []])
def test_each_pipelined_recipient_gets_its_own_answer(proxy, hop, extensions):
    hop.extensions = extensions
    hop.faults["rcpt"] = lambda line: {b"no": REFUSE, b"la": DEFER}.get(line[9:11])
    server = proxy()
    client = server.connect()
    client.socket.sendall(
        b"MAIL FROM:<a@x>\r\nRCPT TO:<no@x>\r\nRCPT TO:<b@x>\r\nRCPT TO:\r\nRCPT TO:<later@x>\r\n"
        b"RCPT TO:<c@x>\r\nDATA\r\n"
    )
    replies = [client.reply() for _ in range(7)]
    assert [int(reply[:3]) for reply in replies] == [250, 550, 250, 501, 451, 250, 354]
    assert (replies[1], replies[4]) == (REFUSE, DEFER)
    client.socket.sendall(mail() + b".\r\nQUIT\r\n")
    assert [client.reply()[:3] for _ in range(3)] == [b"250", b"221", b""]
    assert [message.recipients for message in hop.messages] == [["b@x", "c@x"]]
    assert server.service.recorded == [("pass", "smtp", ["b@x", "c@x"])]


def test_a_pipelined_transaction_with_a_refused_sender_sends_nothing(proxy, hop):
    hop.faults["mail"] = lambda line: REFUSE if b"bad" in line else None
    client = proxy().connect()
    client.socket.sendall(b"MAIL FROM:<bad@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n")
    assert [client.reply()[:3] for _ in range(3)] == [b"550", b"503", b"503"]
    assert client.send(mail(), b"c@x").startswith(b"250")
    assert [message.recipients for message in hop.messages] == [["c@x"]]


def test_a_pipelined_recipient_that_filterd_refuses_gets_no_copy(proxy, hop):
    client = proxy(limits={"recipients": 1}).connect()
    client.socket.sendall(b"MAIL FROM:<a@x>\r\nrcpt TO:<b@x>\r\nRCPT TO:<c@x>\r\nDATA\r\n")
    assert [client.reply()[:3] for _ in range(4)] == [b"250", b"250", b"452", b"354"]
    assert client.finish(mail()) == b"250 2.0.0 Kept as 1"
    assert hop.messages[0].recipients == ["b@x"]


def test_a_transaction_goes_on_after_a_pipelined_data_was_refused(proxy, hop):
    hop.faults["rcpt"] = lambda line: REFUSE if b"no@" in line else None
    client = proxy().connect()
    client.socket.sendall(b"MAIL FROM:<a@x>\r\nRCPT TO:<no@x>\r\nDATA\r\nRCPT TO:<b@x>\r\nDATA\r\n")
    assert [client.reply()[:3] for _ in range(5)] == [b"250", b"550", b"503", b"250", b"354"]
    assert client.finish(mail()) == b"250 2.0.0 Kept as 1"
    assert hop.messages[0].recipients == ["b@x"]


def test_xforward_goes_with_its_own_message_only(proxy, hop):
    client = proxy().connect()
    lines = [b"XFORWARD NAME=mx.example ADDR=192.0.2.1", b"XFORWARD HELO=Mixed+20Case"]
    assert all(client.ask(line).startswith(b"250") for line in lines)
    client.send(mail())
    client.send(mail())
    assert [message.xforwards for message in hop.messages] == [lines, []]


def test_only_what_the_next_hop_can_honour_is_offered(proxy, hop):
    def offers():
        return {line[4:] for line in proxy().connect().offers.decode().split("\r\n")[1:]}

    assert offers() == {*hop.extensions, "SIZE 67108864"} - {"SIZE 0"}
    hop.extensions = ["SIZE 5000", "CHUNKING", "STARTTLS", "AUTH PLAIN", "XFORWARD ADDR"]
    assert offers() == {"SIZE 5000", "PIPELINING", "XFORWARD ADDR"}


def test_a_next_hop_without_ehlo_is_not_sent_size(proxy, hop):
    hop.faults["ehlo"] = b"502 What?"
    client = proxy().connect()
    assert client.ask(b"XFORWARD ADDR=192.0.2.1").startswith(b"502")
    for line in (b'MAIL FROM:<"a SIZE=1 "@x> size=30', b"RCPT TO:<b@x>", b"DATA"):
        client.ask(line)
    client.finish(mail())
    assert hop.messages[0].mail == b'MAIL FROM:<"a SIZE=1 "@x>'


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"x" * 300_000 + b"\r\n",
        b".\r\n..\r\n.x\r\n",
        b".\r\n" * PIECE_BYTES,
        bytes(range(256)) + b"\r\n",
        b"bare\nline\rends\n.here\r\r\n",
    ],
    ids=["empty", "long line", "dots", "many dots", "8-bit", "bare"],
)
def test_bodies_pass_unchanged(proxy, hop, body):
    assert proxy().connect().send(mail(body=body)).startswith(b"250")
    assert unstamped(hop.messages[0].raw) == mail(body=body)


def test_an_empty_message_is_relayed(proxy, hop):
    assert proxy().connect().send(b"").startswith(b"250")
    assert unstamped(hop.messages[0].raw) == b""


def test_any_lines_pass_unchanged_wherever_the_blocks_are_cut(proxy, hop):
    client = proxy(shadow=True).connect()

    @settings(max_examples=60)
    @given(
        st.sampled_from([0, 32 * 1024, PIECE_BYTES]),
        st.integers(0, 12),
        st.lists(st.sampled_from([b"\r\n", b".", b"x"]), max_size=12),
    )
    def check(boundary, short_by, parts):
        raw = b"y" * (boundary - short_by) + b"".join(parts) + b"\r\n"
        assert client.send(raw).startswith(b"250")
        assert hop.messages.pop().raw == raw

    check()


@pytest.mark.parametrize("argument", [b"<a@x>\rRSET", b"<a\0@x>", b"<a@x", b"<a@x>SIZE=1", b""])
def test_a_malformed_address_goes_no_further(proxy, argument):
    assert proxy().connect().ask(b"MAIL FROM:" + argument).startswith(b"501")


def test_commands_out_of_order_are_refused_and_rset_starts_afresh(proxy, hop):
    client = proxy().connect()
    script = [
        (b"RCPT TO:<b@x>", 503),
        (b"MAIL FROM:<a@x>", 250),
        (b"DATA", 503),
        (b"MAIL FROM:<a@x>", 503),
        (b"XFORWARD ADDR=192.0.2.1", 503),
        (b"RCPT TO:<dropped@x>", 250),
        (b"NOOP " + b"x" * 100_000, 500),
        (b"BDAT 5", 500),
        (b"VRFY bob@x", 252),
        (b"RSET", 250),
        (b"HELO again", 250),
    ]
    assert [(line, int(client.ask(line)[:3])) for line, _ in script] == script
    client.send(mail())
    assert hop.messages[0].recipients == ["bob@example.org"]
