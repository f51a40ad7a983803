"""Seeded fuzzing of the SMTP parsing that filterd does itself."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.smtp.wire import command, frame, parse_path
from tests.smtp.rig import mail, unstamped


def joined(*fragments, most=20):
    return st.lists(st.sampled_from(fragments), max_size=most).map(fragments[0][:0].join)


@settings(max_examples=200)
@given(st.lists(joined(b"\r\n", b"\n", b"\r", b".", b"x", b"y" * 4096, most=6), max_size=5))
def test_nothing_but_the_last_dot_can_end_a_message(pieces):
    wire = b"".join(frame(pieces))
    assert wire == b"".join(frame([b"".join(pieces)]))
    lone_dots = [dot.start() for dot in re.finditer(rb"(?<![^\r\n])\.(?![^\r\n])", wire)]
    assert lone_dots == [len(wire) - 3]
    assert (b"\r\n" + wire).endswith(b"\r\n.\r\n")


@settings(max_examples=200)
@given(joined("<", ">", '"', "\\", " ", "a", "@", "=", "\r", "\0", "ß", "\udcff", " SIZE=1"))
def test_an_accepted_path_is_passed_on_as_one_unchanged_line(text):
    if path := parse_path("FROM", "from:" + text):
        line = command("MAIL", path.argument)
        assert line.decode(errors="surrogateescape") == f"MAIL from:{text}\r\n"
        assert len(line.splitlines()) == 1
        assert parse_path("FROM", path.without("SIZE")).address == path.address


def test_any_stream_of_commands_leaves_the_session_in_step(proxy, hop):
    server = proxy()
    lines = st.one_of(
        st.sampled_from([b"MAIL FROM:<a@x>", b"RCPT TO:<b@x>", b"RSET", b"EHLO x", b"HELO x"]),
        st.builds(
            bytes.__add__,
            st.sampled_from([b"MAIL FROM:", b"RCPT TO:", b"XFORWARD ", b"VRFY ", b"DATA x"]),
            joined(b"<", b">", b'"', b" ", b"a", b"\xff", b"\r", b"SIZE=", b"9" * 30, b"\xc2\xb2"),
        ),
    )

    @settings(max_examples=80)
    @given(st.lists(lines, max_size=8))
    def check(commands):
        client = server.connect()
        client.socket.sendall(b"".join(line + b"\r\n" for line in [*commands, b"RSET"]))
        replies = [client.reply() for _ in range(len(commands) + 1)]
        assert all(re.match(rb"[25]\d\d[ -]", reply) for reply in replies), replies
        assert client.send(mail(), b"only@x").startswith(b"250")
        assert [message.recipients for message in hop.messages] == [["only@x"]]
        hop.messages.clear()
        client.close()

    check()


def test_a_reset_at_any_byte_passes_on_the_whole_message_or_nothing(proxy, hop, capsys):
    server = proxy()
    session = b"EHLO x\r\nMAIL FROM:<a@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n%b.\r\nQUIT\r\n" % mail()
    for end in range(len(session) + 1):
        server.cut_off(session[:end])
    assert server.connect().send(mail()).startswith(b"250")
    assert {unstamped(message.raw) for message in hop.messages} == {mail()}
    assert "failed" not in capsys.readouterr().out
