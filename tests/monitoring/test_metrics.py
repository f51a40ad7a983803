"""/metrics and /health of the real daemon."""

import contextlib
import json
import math
import os
import re
import signal
import smtplib
import sqlite3
import subprocess
import urllib.error

import pytest

from tests.faults.held_up import held_up
from tests.monitoring import history
from tests.needs import ROOT, need_program
from tests.servers.daemon import Daemon, sample, send
from tests.servers.next_hop import NextHop
from tests.waiting import wait_until

BELIEVED_HAM = 'filterd_window_messages{class="ham"}'


def change(daemon, statement):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "filterd.db", 60)) as database:
        database.executescript(statement)


def health(daemon):
    report = json.loads(daemon.get("/health"))
    return report["status"], " ".join(report["problems"])


def test_a_known_history_on_two_workers(tmp_path):
    with NextHop() as hop:
        port, config = history.proxy(hop, workers=2)
        daemon = Daemon(tmp_path, config).train()
        with daemon:
            before = daemon.metrics()
            assert health(daemon) == ("ok", "")
            history.send_mail(daemon, [port])
            history.correct(daemon)
            check_site_wide(daemon, before)
            for worker in daemon.pids("worker"):
                with held_up(worker):  # so that the other must take the message
                    send(port, sample("newsletter.eml"), ["one+more@example.org"])
            check_counts(daemon)
            assert daemon.metrics().keys() == before.keys()

        daemon.configure(f"false_positive_budget = 0.25\n{config}")
        with daemon:
            found = daemon.metrics()
            assert found["filterd_false_positives"] == 3
            assert found["filterd_false_positive_ratio"] == 3 / found[BELIEVED_HAM] > 0.25
            assert found['filterd_corrections_total{kind="false_positive"}'] == 3
            assert found['filterd_messages_total{action="pass"}'] == 0
            assert found["filterd_false_positive_budget"] == 0.25
            assert "false positives are over budget" in health(daemon)[1]
            check_format(daemon)

            eight_days = 8 * 86400
            change(
                daemon,
                f"UPDATE verdicts SET time = time - {eight_days};"
                f"UPDATE hours SET start = start - {eight_days};",
            )
            found = daemon.metrics()
            assert found["filterd_false_positive_ratio"] == found[BELIEVED_HAM] == 0
            assert found["filterd_false_positive_upper_bound"] == 1


def check_site_wide(daemon, before):
    found = daemon.metrics()
    assert found["filterd_false_positive_ratio"] == history.FALSE_POSITIVE_RATIO
    assert found["filterd_false_negative_ratio"] == history.FALSE_NEGATIVE_RATIO
    assert (found[BELIEVED_HAM], found['filterd_window_messages{class="spam"}']) == (8, 3)
    for kind, count in {"false_positive": 3, "false_negative": 1, "other": 0}.items():
        assert found[f'filterd_corrections_total{{kind="{kind}"}}'] == count
    # At the bound, 3 or fewer in 8 has a chance of 5%.
    bound = found["filterd_false_positive_upper_bound"]
    chance = sum(math.comb(8, k) * bound**k * (1 - bound) ** (8 - k) for k in range(4))
    assert chance == pytest.approx(0.05)
    flagged = [each for each in daemon.events("message") if each["action"] != "pass"]
    doubt = sum(1 - each["probability"] for each in flagged)
    assert found["filterd_expected_false_positives"] == pytest.approx(doubt, abs=1e-5)
    assert found["filterd_window_seconds"] == 7 * 86400
    assert found["filterd_store_up"] == found["filterd_model_ready"] == 1
    assert found["filterd_model_position"] == before["filterd_model_position"] + 4
    assert found["filterd_learning_lag_seconds"] == 0
    for name, mbox in (("spam", sample("spam.mbox")), ("ham", sample("ham.mbox"))):
        examples = f'filterd_model_examples{{class="{name}"}}'
        assert found[examples] > before[examples] == len(re.findall(rb"(?m)^From ", mbox))


def check_counts(daemon):
    wait_until(lambda: len(daemon.events("message")) == 13)
    found, actions = daemon.metrics(), [each["action"] for each in daemon.events("message")]
    for action in ("pass", "tag", "quarantine", "reject"):
        assert found[f'filterd_messages_total{{action="{action}"}}'] == actions.count(action)
    assert found["filterd_scoring_seconds_count"] == 13 and found["filterd_scoring_seconds_sum"] > 0
    assert not any(value for name, value in found.items() if re.search("problems|exempt", name))


def check_format(daemon):
    text = daemon.get("/metrics")
    subprocess.run([need_program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    documented = re.findall(r"(?m)^\| `(filterd_\w+)", (ROOT / "docs/monitoring.md").read_text())
    assert sorted(documented) == sorted(re.findall(r"# TYPE (\w+)", text))


def test_what_is_wrong_shows(tmp_path):
    with NextHop() as hop:
        port, config = history.proxy(hop)
        with Daemon(tmp_path, config + "[limits]\nmessage_bytes = 5000") as daemon:
            send(port, sample("offer.eml"))
            not_ready = 'filterd_exempt_messages_total{reason="not-ready"}'
            wait_until(lambda: daemon.metrics()[not_ready] == 1)
            assert daemon.metrics()["filterd_model_ready"] == 0
            assert health(daemon)[0] == "degraded" and "flags nothing yet" in health(daemon)[1]

            with pytest.raises(smtplib.SMTPException):
                send(port, sample("offer.eml") * 50)
            hop.stop()
            with pytest.raises(smtplib.SMTPException):
                send(port, sample("offer.eml"))
            for kind in ("over_limit", "relay"):
                assert daemon.metrics()[f'filterd_problems_total{{kind="{kind}"}}'] == 1
            assert "the next hop has failed" in health(daemon)[1]

            with held_up(daemon.pids("training")[0]):
                change(
                    daemon,
                    "INSERT INTO journal VALUES"
                    " (1, unixepoch() - 900, 'id', 'user', 'correction', 1, 'standing', NULL);"
                    "UPDATE counters SET value = 1 WHERE name = 'head';",
                )
                assert daemon.metrics()["filterd_learning_lag_seconds"] >= 900
                assert "learning has stalled" in health(daemon)[1]
            wait_until(lambda: daemon.metrics()["filterd_learning_lag_seconds"] == 0)

            # A worker that has only just started is not replaced at once.
            def is_down():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(daemon.pids("worker")[-1], signal.SIGKILL)
                try:
                    daemon.get("/health")
                except urllib.error.HTTPError as error:
                    return error.code == 503 and json.load(error)["status"] == "down"
                return False

            wait_until(is_down)
            with pytest.raises(urllib.error.HTTPError, match="404"):
                daemon.get("/")
