"""The operator's commands beside a running daemon."""

import re
import socket

import pytest

from filterd.mail.stamp import stamped_action
from tests.servers.daemon import SAMPLES, sample, send
from tests.servers.next_hop import REFUSE, NextHop
from tests.waiting import free_port, wait_until

NEWSLETTER = sample("newsletter.eml")
EAGER = "[costs]\nquarantine = 1\n"


@pytest.fixture
def hop():
    with NextHop() as running:
        yield running


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def proxy(hop, port):
    return f'[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "{hop.address}"\n'


def held_ids(filterd):
    return re.findall(r"^[0-9a-f]{12}", filterd("quarantine", "list").out, re.MULTILINE)


def test_central_quarantine(trained, site, hop, port, proxy):
    site.configure(f"central_quarantine = true\n{EAGER}{proxy}")
    with site:
        send(port, NEWSLETTER, ["ann@example.org", "bob@example.org"], "shop@example.com")
        send(port, sample("offer.eml").replace(b"Subject: ", b"Subject: \x1b[2J"))
        assert hop.messages == []
        assert "\x1b" not in trained("quarantine", "list").out
        newsletter, offer = held_ids(trained)
        assert (
            trained("quarantine", "show", newsletter)
            .out.replace("\r", "")
            .endswith(NEWSLETTER.decode())
        )

        logged = site.events("message")[0]["id"]
        assert trained("quarantine", "show", logged) == trained("quarantine", "show", newsletter)
        assert "toward spam" in wait_until(lambda: trained("explain", newsletter).out)
        assert "bob@" in trained("quarantine", "list", "--to", "Example.org").out
        assert "bob@" not in trained("quarantine", "list", "--to", "cy@example.org").out

        hop.faults["rcpt"] = lambda line: REFUSE if b"bob" in line else None
        assert (
            "stays held for bob@example.org: 550"
            in trained("quarantine", "release", newsletter).err
        )
        hop.faults.clear()
        assert trained("quarantine", "release", newsletter).status == 0
        envelopes = [(each.sender, *each.recipients) for each in hop.messages]
        assert envelopes == [("shop@example.com", f"{name}@example.org") for name in ("ann", "bob")]
        send(port, NEWSLETTER)
        assert [stamped_action(each.raw) for each in hop.messages] == ["pass"] * 3
        assert not any(b"X-Spam-Flag" in each.raw for each in hop.messages)
        wait_until(lambda: site.metrics()["filterd_false_positive_ratio"] == 0.5)

        trained("quarantine", "purge", "--before", "1d")
        assert held_ids(trained) == [offer]
        trained("quarantine", "purge", offer)
        assert held_ids(trained) == []


def test_released_mail_is_not_caught_by_the_watcher(trained, site, port):
    site.configure(
        f'central_quarantine = true\n{EAGER}[smtp]\nlisten = "127.0.0.1:{port}"\n'
        'deliver = "Maildir"\n[maildir]\npaths = ["Maildir"]\nfilter = true'
    )
    inbox = site.folder / "Maildir" / "new"
    with site:
        send(port, NEWSLETTER)
        trained("quarantine", "release", *held_ids(trained))
        (inbox.parent / "tmp" / "later").write_bytes(sample("meeting.eml"))
        (inbox.parent / "tmp" / "later").rename(inbox / "9999999999.later")
        wait_until(lambda: any(each["source"] == "maildir" for each in site.events("message")))
    assert [stamped_action(path.read_bytes()) for path in inbox.iterdir()] == ["pass", "pass"]


def test_shadow_mode_changes_nothing_and_gives_the_rates(trained, site, hop, port, proxy):
    site.configure(f"shadow = true\ncentral_quarantine = true\n{EAGER}{proxy}")
    sent = [sample(f"{name}.eml") for name in ("newsletter", "offer", "meeting")]
    with site:
        for raw in sent:
            send(port, raw)
        assert [each.raw.replace(b"\r", b"") for each in hop.messages] == sent
        wait_until(lambda: "1 passed, 2 flagged" in trained("status").out)
        trained("train", "--ham", SAMPLES / "newsletter.eml")
        assert re.search(r"false positives +1 of 2 ham", trained("status").out)


def test_explain_status_and_restore_while_running(trained, site, hop, port, proxy):
    site.configure(proxy)
    with site:
        send(port, NEWSLETTER)
        send(port, sample("meeting.eml"))
        flagged, passed = (event["id"] for event in site.events("message"))
        assert "text is not kept" in wait_until(lambda: trained("explain", passed).out)
        assert re.match(
            r"On .* is above the .*toward spam", trained("explain", flagged).out, re.DOTALL
        )
        assert re.search(r"daemon +running.*problems +none", trained("status").out, re.DOTALL)

        trained("backup", site.folder / "backup")
        trained("train", "--ham", SAMPLES / "newsletter.eml")
        send(port, NEWSLETTER)
        trained("restore", site.folder / "backup")
        send(port, NEWSLETTER)
        assert [stamped_action(each.raw) == "pass" for each in hop.messages] == [0, 1, 1, 0]

        hop.stop()
        with pytest.raises(OSError, match=r"\(4\d\d"):
            send(port, NEWSLETTER)
        assert "next hop has failed" in trained("status").out


def test_check_passes_a_sound_site_and_names_each_fault(filterd, site, hop, port, proxy):
    site.configure(proxy)
    assert filterd("check").status == 0
    site.configure(f'{proxy}[maildir]\npaths = ["missing/*"]')
    hop.stop()
    with socket.create_server(("127.0.0.1", port)):
        status, out, _ = filterd("check")
    failed = re.findall(r"^FAIL +([\w.]+)", out, re.MULTILINE)
    assert (status, failed) == (1, ["smtp.listen", "smtp.relay", "maildir.paths"])
