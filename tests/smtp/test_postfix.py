"""The real daemon between the two halves of a real Postfix, with the snippets in conf/postfix/."""

import re
import smtplib

import pytest

from filterd.mail.message import read_message
from tests.servers.daemon import Daemon, sample, send
from tests.servers.dovecot import Dovecot
from tests.servers.next_hop import NextHop
from tests.servers.postfix import Postfix
from tests.waiting import wait_until

SIZE_LIMIT = 200_000
# Their headers hold a line that is no field. Before the queue, Postfix mends that after filterd.
REPAIRED_BY_POSTFIX = ("raw_email_incorrect_header.eml", "example13.eml")
SPAM, HAM = sample("offer.eml"), sample("meeting.eml")


class Site:
    def __init__(self, snippet, postfix, daemon, hop):
        self.snippet, self.postfix, self.daemon, self.hop = snippet, postfix, daemon, hop

    def client(self):
        return smtplib.SMTP("127.0.0.1", self.postfix.port, "sender.example", timeout=60)

    def arrival(self, recipient):
        def find():
            return [message for message in self.hop.messages if recipient in message.recipients]

        try:
            [message] = wait_until(find)
        except AssertionError:
            pytest.fail(self.postfix.log[-3000:])
        return message


@pytest.fixture(scope="module", params=["after-queue", "before-queue"])
def site(request, tmp_path_factory):
    rules = f"message_size_limit = {SIZE_LIMIT}\nsmtp_send_xforward_command = yes\n"
    with (
        NextHop() as hop,
        Postfix(request.param, f"smtp:[127.0.0.1]:{hop.port}", rules) as postfix,
    ):
        config = 'scenario = "reject"\ncosts = {reject = 10}\n' + postfix.filterd_config
        if request.param == "before-queue":
            config += "before_queue = true"
        with Daemon(tmp_path_factory.mktemp("daemon"), config).train() as daemon:
            yield Site(request.param, postfix, daemon, hop)


def body_of(raw):
    return raw.partition(b"\r\n\r\n")[2]


def test_the_envelope_and_body_come_through_whole(site):
    body = b".\r\n..dots\r\n" + b"long" * 5000 + b"\r\n" + "Günaydın\r\n".encode()
    raw = b"Subject: whole\r\nX-Filterd-Action: forged\r\n\r\n" + body
    with site.client() as client:
        options = ["SMTPUTF8", "BODY=8BITMIME", "RET=HDRS", "ENVID=Mixed+2Bcase"]
        client.sendmail("", ["gül@example.org"], raw, options, ["NOTIFY=DELAY", "ORCPT=rfc822;O@x"])
    message = site.arrival("gül@example.org")
    assert message.sender == ""
    assert set(options) <= set(message.mail.decode().split())
    assert {b"NOTIFY=DELAY", b"ORCPT=rfc822;O@x"} <= set(message.rcpts[0].split())
    assert b"HELO=sender.example" in b" ".join(message.xforwards)
    assert body_of(message.raw) == body
    assert re.findall(rb"X-Filterd-Action: (\w+)", message.raw) in ([b"pass"], [b"tag"])


def test_spam_is_rejected_only_before_the_queue(site):
    if site.snippet == "before-queue":
        with pytest.raises(smtplib.SMTPDataError, match=r"550.*Rejected as spam"):
            send(site.postfix.port, SPAM, ["spam@example.org"])
    else:
        send(site.postfix.port, SPAM, ["spam@example.org"])
        assert b"\r\nX-Spam-Flag: YES\r\n" in site.arrival("spam@example.org").raw


@pytest.mark.parametrize("ending", [b"\n.\n", b"\n.\r\n", b"\r.\r", b"\r.\r\n", b"\n.\r\r\n"])
def test_no_body_starts_a_second_message_in_postfix(site, ending):
    recipient = f"{ending.hex()}@example.org"
    second = b"MAIL FROM:<a@x.example>\r\nRCPT TO:<second@example.org>\r\nDATA\r\n\r\nThe end.\r\n"
    with smtplib.SMTP("127.0.0.1", site.postfix.filter_port, "client.example") as client:
        client.ehlo()
        client.mail("ann@example.com")
        client.rcpt(recipient)
        client.docmd("DATA")
        client.send(HAM.replace(b"\n", b"\r\n") + b"One." + ending + second + b".\r\n")
        assert client.getreply()[0] == 250
    assert site.arrival(recipient).raw.endswith(second)


def test_the_mime_samples_keep_their_identity(site, corpus):
    paths = sorted(corpus("mime-samples").rglob("*.eml"))
    assert len(paths) == 75
    rejected = 0
    for number, path in enumerate(paths):
        try:
            send(site.postfix.port, path.read_bytes(), [f"sample{number}@example.org"])
        except smtplib.SMTPDataError as error:
            assert b"Rejected as spam" in error.smtp_error
            rejected += 1
            continue
        raw = site.arrival(f"sample{number}@example.org").raw
        if site.snippet == "after-queue" or path.name not in REPAIRED_BY_POSTFIX:
            assert f"X-Filterd-Id: {read_message(raw).id}".encode() in raw, path
    assert rejected < 20


def test_mail_waits_while_filterd_is_down_and_the_stamp_cannot_make_it_too_large(tmp_path):
    with (
        NextHop() as hop,
        Postfix(
            "after-queue", f"smtp:[127.0.0.1]:{hop.port}", f"message_size_limit = {SIZE_LIMIT}"
        ) as postfix,
    ):
        for short_by in range(0, 3000, 100):
            raw = b"Subject: large\r\n\r\n" + b"x" * (SIZE_LIMIT - short_by) + b"\r\n"
            try:
                send(postfix.port, raw)
                break
            except smtplib.SMTPResponseException as error:
                assert error.smtp_code == 552
        wait_until(lambda: "status=deferred" in postfix.log)
        with Daemon(tmp_path, postfix.filterd_config):
            postfix.flush()
            [message] = wait_until(lambda: hop.messages)
    assert message.recipients == ["user@example.org"]
    assert body_of(message.raw) == body_of(raw)


def test_through_postfix_filterd_and_dovecot_the_stored_copy_has_the_logged_identity(tmp_path):
    undated = re.sub(rb"(?im)^(Date|Message-ID):.*\n", b"", SPAM)
    with (
        Dovecot() as dovecot,
        Postfix("after-queue", f"lmtp:inet:127.0.0.1:{dovecot.lmtp_port}") as postfix,
        Daemon(tmp_path, postfix.filterd_config).train() as daemon,
    ):
        maildir = dovecot.maildir("user@example.org")
        for raw, folder, action in ((undated, ".Junk", "quarantine"), (HAM, ".", "pass")):
            send(postfix.port, raw)
            [stored] = wait_until(lambda folder=folder: list((maildir / folder).glob("new/*")))
            logged = {"id": read_message(stored.read_bytes()).id, "action": action}.items()
            wait_until(lambda it=logged: any(it <= e.items() for e in daemon.events("message")))
