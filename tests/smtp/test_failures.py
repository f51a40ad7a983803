"""Whatever the next hop does, the client hears 250 only for a message that it kept, once."""

import socket

import pytest

from filterd.config import Address
from filterd.smtp.client import probe, send
from filterd.smtp.hop import HopError
from tests.servers.next_hop import DEFER, HANG_UP, REFUSE, SILENCE, STAGES, once
from tests.smtp.rig import mail
from tests.waiting import wait_until

BEFORE_KEEPING = STAGES[:-1]


@pytest.fixture(params=[False, True], ids=["in step", "pipelined"])
def pipelines(request):
    return request.param


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data", "end"])
@pytest.mark.parametrize("refusal", [DEFER, b"554-5.7.1 Two\r\n554 5.7.1 lines \xff", b"421 Bye"])
def test_a_refusal_is_passed_on_as_it_is(proxy, hop, stage, refusal):
    server = proxy()
    hop.faults[stage] = refusal
    assert server.connect().send(mail()) == refusal
    assert hop.messages == server.service.recorded == []


@pytest.mark.parametrize("stage", BEFORE_KEEPING)
@pytest.mark.parametrize("fault", [HANG_UP, b"HTTP/1.1 400 What", b"334 Odd", b"2" * 70_000])
def test_any_other_failure_is_temporary_and_the_session_recovers(proxy, hop, stage, fault):
    hop.faults[stage] = fault
    client = proxy().connect()
    assert client.send(mail()).startswith(b"451 ")
    hop.faults.clear()
    client.ask(b"RSET")
    assert client.send(mail()) == b"250 2.0.0 Kept as 1"


@pytest.mark.parametrize("stage", BEFORE_KEEPING)
def test_silence_is_a_temporary_failure(proxy, hop, stage):
    hop.faults[stage] = SILENCE
    assert proxy(limits={"relay_seconds": 0.05}).connect().send(mail()).startswith(b"451 ")


def test_a_refusal_to_talk_at_all_does_not_bounce_the_message(proxy, hop):
    hop.faults["connect"] = b"554 No service here"
    assert proxy().connect().send(mail()).startswith(b"451 ")


def test_250_in_answer_to_data_is_not_taken_for_acceptance(proxy, hop):
    hop.faults["data"] = b"250 Ok"
    assert proxy().connect().send(mail()).startswith(b"451 ")


def test_a_spare_250_is_not_taken_for_the_next_answer(proxy, hop):
    hop.faults.update(data=b"354 Go ahead\r\n250 Too soon")
    assert proxy().connect().send(mail()).startswith(b"451 ")


def test_a_hang_up_after_the_final_dot_is_never_retried_by_the_proxy(proxy, hop):
    client = proxy().connect()
    client.send(mail())
    hop.faults["accepted"] = once(HANG_UP)
    assert client.send(mail()).startswith(b"451 ")
    assert len(hop.messages) == 2


def test_a_next_hop_that_was_down_at_ehlo_causes_no_bounce(proxy, hop):
    hop.stop()
    client = proxy().connect()
    assert b"SMTPUTF8" in client.offers
    assert client.send(mail()).startswith(b"451 ")
    hop.faults["mail"] = lambda line: b"555 Unknown" if b"SMTPUTF8" in line else None
    hop.start()
    assert client.ask(b"MAIL FROM:<a@x> SMTPUTF8").startswith(b"451 ")
    assert client.send(mail()).startswith(b"250")


def test_clients_share_one_connection(proxy, hop):
    server = proxy()
    assert all(server.connect().send(mail()).startswith(b"250") for _ in range(5))
    assert hop.connections == 1


@pytest.mark.parametrize("fault", [HANG_UP, b"421 Too old", b"550 Too many messages"])
def test_a_stale_connection_costs_no_mail(proxy, hop, fault):
    client = proxy().connect()
    client.send(mail())
    hop.faults["mail"] = once(fault)
    assert client.send(mail()) == b"250 2.0.0 Kept as 2"


def test_the_envelope_is_repeated_if_the_next_hop_left_during_a_slow_transfer(proxy, hop):
    client = proxy().connect()
    client.ask(b"XFORWARD ADDR=192.0.2.1")
    client.begin(b"a@x", b"b@x")
    hop.drop_connections(b"421 Timeout\r\n")
    assert client.finish(mail()) == b"250 2.0.0 Kept as 1"
    assert hop.messages[0].recipients == ["a@x", "b@x"]
    assert hop.messages[0].xforwards == [b"XFORWARD ADDR=192.0.2.1"]

    client.begin(b"a@x", b"b@x")
    hop.faults["rcpt"] = lambda line: REFUSE if b"b@x" in line else None
    hop.drop_connections()
    assert client.finish(mail()).startswith(b"451 ")
    assert len(hop.messages) == 1


def test_a_client_that_leaves_mid_message_sends_nothing(proxy, hop):
    server = proxy()
    client = server.connect()
    client.begin()
    client.socket.sendall(mail(body=b"x" * 500_000))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.reply() == b""
    assert server.connect().send(mail()) == b"250 2.0.0 Kept as 1"


def test_a_bug_is_a_temporary_failure(proxy):
    server = proxy()
    server.service.judge = lambda *_: 1 / 0
    client = server.connect()
    assert client.send(mail()).startswith(b"451 ")
    del server.service.judge
    assert client.send(mail()).startswith(b"250")


def test_a_relay_that_leads_back_to_filterd_is_caught(proxy, hop):
    hop.stop()
    server = proxy(listener=socket.create_server(("127.0.0.1", hop.port)))
    assert server.connect().send(mail()).startswith(b"451 ")
    with pytest.raises(HopError, match="filterd itself"):
        probe(Address.parse(hop.address), 30)


def test_probe_names_the_extensions_or_the_cause(hop):
    address = Address.parse(hop.address)
    assert "DSN" in probe(address, 30)
    hop.stop()
    with pytest.raises(HopError, match=f"next hop {address}: Connection refused"):
        probe(address, 30)


def test_send_gives_each_recipient_its_answer(hop):
    hop.faults["rcpt"] = lambda line: REFUSE if b"gone" in line else None
    raw = mail(body=".gün\r\n".encode())
    answers = send(Address.parse(hop.address), "", ["gone@x", "gül@x"], raw, 30)
    assert {to: str(reply) for to, reply in answers.items()} == {
        "gone@x": REFUSE.decode(),
        "gül@x": "250 2.0.0 Kept as 1",
    }
    [message] = wait_until(lambda: hop.messages)
    assert (message.mail, message.raw) == (b"MAIL FROM:<> BODY=8BITMIME SMTPUTF8", raw)
    hop.faults["end"] = DEFER
    assert send(Address.parse(hop.address), "a@x", ["b@x"], raw, 30)["b@x"].code == 451
