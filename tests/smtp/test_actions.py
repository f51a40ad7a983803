"""What each verdict leads to, under each setting."""

import pytest

from filterd.errors import StoreError
from filterd.smtp import filtering
from tests.servers.next_hop import REFUSE
from tests.smtp.rig import mail, unstamped

BEFORE_QUEUE = {"before_queue": True}


@pytest.fixture(params=[False, True], ids=["in step", "pipelined"])
def pipelines(request):
    return request.param


def test_reject_needs_before_queue(proxy, hop):
    server = proxy(BEFORE_QUEUE, scenario="reject")
    client = server.connect()
    assert client.send(mail("reject")).startswith(b"550 5.7.1 ")
    assert (hop.messages, server.service.recorded[0][0]) == ([], "reject")
    assert client.send(mail(), b"next@x") == b"250 2.0.0 Kept as 1"
    assert hop.messages[0].recipients == ["next@x"]

    assert proxy(scenario="reject").connect().send(mail("reject")).startswith(b"250")
    assert b"X-Spam-Flag: YES" in hop.messages[1].raw


@pytest.mark.parametrize("action", ["quarantine", "reject"])
def test_shadow_mode_records_and_changes_nothing(proxy, hop, action):
    settings = {"shadow": True, "central_quarantine": True, "subject_prefix": "[SPAM]"}
    server = proxy(BEFORE_QUEUE, scenario="reject", **settings)
    raw = b"X-Spam-Flag: NO\r\n" + mail(action)
    assert server.connect().send(raw).startswith(b"250")
    assert (hop.messages[0].raw, server.service.held) == (raw, [])
    assert server.service.recorded[0][0] == action


def test_central_quarantine_holds_for_the_accepted_recipients_only(proxy, hop):
    hop.faults["rcpt"] = lambda line: REFUSE if b"gone" in line else None
    server = proxy(central_quarantine=True)
    client = server.connect()
    for line in (b"MAIL FROM:<>", b"RCPT TO:<gone@x>", b"RCPT TO:<b@x>", b"DATA"):
        client.ask(line)
    assert client.finish(mail("quarantine")).startswith(b"250")
    [(stamped, sender, recipients)] = server.service.held
    assert (unstamped(stamped), sender, recipients) == (mail("quarantine"), "", ["b@x"])
    assert client.send(mail("tag")) == b"250 2.0.0 Kept as 1"


def test_what_cannot_be_held_is_delivered_flagged(proxy, hop, monkeypatch):
    def broken(*_):
        raise StoreError("locked")

    server = proxy(central_quarantine=True)
    monkeypatch.setattr(filtering, "HOLD_LIMIT_BYTES", 1000)
    server.connect().send(mail("quarantine", b"x" * 1000 + b"\r\n"))
    server.service.hold = broken
    server.connect().send(mail("quarantine"))
    assert [b"X-Spam-Flag: YES" in message.raw for message in hop.messages] == [True, True]


@pytest.mark.parametrize(
    ("action", "shadow", "folder"),
    [("tag", False, "."), ("quarantine", False, ".Junk"), ("quarantine", True, ".")],
)
def test_delivery_to_a_maildir(proxy, tmp_path, action, shadow, folder):
    raw = mail(action, b".long line\r\n" * 30_000)
    client = proxy({"deliver": tmp_path}, shadow=shadow).connect()
    assert b"DSN" not in client.offers
    assert client.send(raw, b"a@x", b"b@x").startswith(b"250")
    [path] = tmp_path.glob("**/new/*")
    stored = path.read_bytes()
    assert path.parent == tmp_path / folder / "new"
    assert (stored if shadow else unstamped(stored)) == raw.replace(b"\r\n", b"\n")


def test_a_maildir_that_cannot_be_written_defers(proxy, tmp_path):
    (tmp_path / "file").touch()
    server = proxy({"deliver": tmp_path / "file"})
    assert server.connect().send(mail()).startswith(b"451 ")
    assert server.service.recorded == []
