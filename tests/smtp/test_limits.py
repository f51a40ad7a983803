import threading
import time

from filterd.intake import admission
from tests.servers.next_hop import SILENCE, slow
from tests.smtp.rig import mail
from tests.waiting import is_listening, wait_until

LARGE_BODY = b"A line.\r\n" * 100_000


def test_size(proxy, hop):
    client = proxy(limits={"message_bytes": 200_000}).connect()
    assert b"SIZE 200000" in client.offers
    assert client.ask(b"MAIL FROM:<a@x> SIZE=200001").startswith(b"552")
    assert client.send(b"x" * 199_999 + b"\r\n").startswith(b"552")
    assert client.send(b"x" * 199_998 + b"\r\n") == b"250 2.0.0 Kept as 1"


def test_a_large_message_is_deferred_if_it_cannot_be_spooled(proxy, tmp_path):
    client = proxy(state_dir=tmp_path / "gone").connect()
    assert client.send(mail(body=b"x" * 500_000 + b"\r\n")).startswith(b"452")
    assert client.send(mail()) == b"250 2.0.0 Kept as 1"


def test_recipients(proxy, hop):
    client = proxy(limits={"recipients": 2}).connect()
    assert client.begin(b"a@x", b"b@x", b"c@x").startswith(b"452")
    client.ask(b"DATA")
    client.finish(mail())
    assert hop.messages[0].recipients == ["a@x", "b@x"]


def test_connections(proxy):
    server = proxy(limits={"connections": 1})
    first = server.connect()
    assert server.connect().greeting.startswith(b"421")
    first.close()
    wait_until(lambda: server.connect().greeting.startswith(b"220"))


def test_a_client_that_is_not_allowed_cannot_relay(proxy, hop):
    client = proxy({"allowed_clients": ("192.0.2.0/24",)}).connect()
    assert b"not allowed" in client.greeting
    assert (client.reply(), hop.connections) == (b"", 0)


def test_an_idle_client_is_dropped(proxy):
    client = proxy(limits={"idle_seconds": 0.3}).connect()
    assert [client.reply()[:3], client.reply()] == [b"421", b""]


def test_neither_a_slow_transfer_nor_a_slow_next_hop_counts_as_idle(proxy, hop):
    hop.faults["end"] = slow(1.1)
    client = proxy(limits={"idle_seconds": 1}).connect()
    client.begin()
    for _ in range(22):
        client.socket.sendall(b"x")
        time.sleep(0.05)
    assert client.finish(b"\r\n").startswith(b"250")


def test_a_drain_finishes_the_messages_in_hand_and_takes_no_more(proxy, hop):
    server = proxy()
    between, sending, fresh = server.connect(), server.connect(), server.connect()
    between.send(mail())
    sending.begin()
    server.begin_drain()
    assert between.reply().startswith(b"421")
    assert not is_listening(server.port)
    assert sending.finish(mail()).startswith(b"250")
    assert fresh.send(mail()).startswith(b"250")
    assert [client.send(mail())[:3] for client in (sending, fresh)] == [b"421", b"421"]
    wait_until(lambda: not server.is_running())
    assert len(hop.messages) == 3


def test_a_drain_ends_in_time_and_acknowledges_nothing_unfinished(proxy, hop, monkeypatch):
    monkeypatch.setattr(admission, "DRAIN_SECONDS", 0.1)
    hop.faults["end"] = SILENCE
    server = proxy()
    client = server.connect()
    client.begin()
    server.begin_drain()
    client.socket.sendall(mail() + b".\r\n")
    assert client.reply() == b""
    wait_until(lambda: not server.is_running())


def test_a_large_message_that_is_slow_to_read_holds_up_no_other(proxy, hop):
    server = proxy()
    is_reading, may_finish = threading.Event(), threading.Event()
    server.service.read = lambda raw: is_reading.set() or (may_finish.wait(60) and raw)
    large = server.connect()
    large.begin()
    large.socket.sendall(mail(body=LARGE_BODY) + b".\r\n")
    assert is_reading.wait(60)
    assert server.connect().send(mail()) == b"250 2.0.0 Kept as 1"
    may_finish.set()
    assert large.reply() == b"250 2.0.0 Kept as 2"


def test_a_large_message_that_cannot_be_read_in_time_is_judged_on_its_beginning(proxy, hop):
    server = proxy(limits={"scoring_seconds": 0.01})
    may_finish = threading.Event()
    server.service.read = lambda raw: may_finish.wait(60)
    assert server.connect().send(mail("tag", LARGE_BODY)).startswith(b"250")
    may_finish.set()
    assert server.service.recorded[0][0] == "tag"
    assert hop.messages[0].raw.endswith(LARGE_BODY)
