"""Faults of processes, the next hop and the scorer. Each function inflicts one kind on a running
Site, and checks what must hold meanwhile; the Site's audit then accounts for the rest."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults.ledger import is_unscored, mark_of
from tests.faults.traffic import until
from tests.servers.next_hop import DEFER, HANG_UP, REFUSE, SILENCE, STAGES, slow
from tests.waiting import is_listening

ROLES = ("worker", "watcher", "training", "housekeeping", "monitor")

_RELAY_SECONDS = 0.3
_UNSCORED = 'filterd_exempt_messages_total{reason="unscored"}'


def kill_daemon(site, times):
    """Every process at once, or the supervisor alone, whose children must follow it."""
    for _ in range(times):
        if site.rng.random() < 0.7:  # else it strikes during the recovery from the last
            site.flow()
        site.pause()
        site.kill_daemon(with_children=site.rng.random() < 0.5)
        site.daemon.start()


def kill_processes(site, times):
    """One of each role, and then mostly those that handle mail."""
    deaths = len(site.daemon.events("a process died"))
    for role in [*ROLES, *site.rng.choices(ROLES, (5, 4, 2, 1, 1), k=times - len(ROLES))]:
        site.flow(labels=0)
        site.pause()
        site.kill([site.rng.choice(until(lambda role=role: site.processes(role)))])
    until(lambda: len(site.daemon.events("a process died")) == deaths + times)
    until(lambda: len(site.processes()) == len(ROLES) + 1)  # there are two workers
    assert site.daemon.metrics()['filterd_problems_total{kind="process_died"}'] >= times


def fail_next_hop(site, times):
    """Needs the relay route. Each fault strikes that many times at each stage."""
    hop, ledger = site.hop, site.ledger
    site.reconfigure(limits=f"relay_seconds = {_RELAY_SECONDS}")
    began = time.monotonic()
    for stage in STAGES:
        # Once it has kept a message, a next hop can only be late or gone.
        replies = [] if stage == "accepted" else [DEFER, REFUSE]
        for fault in (*replies, HANG_UP, SILENCE, slow(_RELAY_SECONDS / 3)):
            _strike(site, stage, [fault] * times)
            site.faults += times
    hop.faults.clear()
    site.reconfigure()
    site.traffic.stop()
    # On a busy machine, a reply that was not meant to be late may be.
    for mark in {mark_of(message.wire) for message in hop.messages}:
        attempt = ledger.attempts[mark]
        if attempt.outcome == "deferred" and attempt.ended > max(
            began, attempt.began + _RELAY_SECONDS
        ):
            ledger.lost_replies[mark] = 1

    failures = 'filterd_problems_total{kind="relay"}'
    before = site.daemon.metrics()[failures]
    hop.stop()
    site.traffic.start()
    until(lambda: site.daemon.metrics()[failures] > before + 3 * times)
    hop.start()
    site.faults += 1


def _strike(site, stage, faults):
    def next_fault(line):
        try:
            fault = faults.pop()
        except IndexError:
            return None
        if callable(fault):
            return fault(line)
        if stage == "accepted":
            site.ledger.lost_replies[mark_of(line)] = 1
        return fault

    # After a deferred recipient, filterd opens a new connection where it would have reused one.
    site.hop.faults = {"rcpt": DEFER} if stage in ("connect", "ehlo") else {}
    site.hop.faults[stage] = next_fault
    until(lambda: not faults)


def break_scorer(site, times):
    """Each such message comes by SMTP, and to the watched mailbox."""
    daemon, traffic = site.daemon, site.traffic
    site.ledger.is_scoring_broken = True
    site.reconfigure(limits="scoring_seconds = 0.3", workers=1)
    with site.ledger.processes_dying(), ThreadPoolExecutor(1) as sender:
        # A worker that hangs must not outlive its supervisor, and keep the port from the next.
        sending = sender.submit(traffic.send, site.rng, "fault: hang in C")
        until(lambda: "hanging in C" in daemon.log)
        site.kill_daemon(with_children=False)
        arrival = traffic.deliver(site.rng, "fault: hang in C")
        daemon.start()
        assert all(is_unscored(site.copy_of(serial)) for serial in (sending.result(), arrival))
    site.faults += 2
    for fault in ["raise", "hang in Python", "crash"] * times + ["hang in C"] * (times - 1):
        subject, is_deadly = f"fault: {fault}", fault in ("crash", "hang in C")
        with site.ledger.processes_dying() if is_deadly else contextlib.nullcontext():
            serials = traffic.deliver(site.rng, subject), traffic.send(site.rng, subject)
            assert all(is_unscored(site.copy_of(serial)) for serial in serials)
        site.faults += 2
    until(lambda: daemon.metrics()[_UNSCORED] >= 8 * times)
    site.reconfigure()
    site.wait_for_scoring()
    assert "café" not in site.daemon.log and "caf\\u" not in site.daemon.log


def terminate(site, times):
    """Needs the relay route. A message that waits on the next hop at SIGTERM gets its 250."""
    for _ in range(times):
        site.flow()
        held = []

        def hold_until_it_stops_listening(wire, held=held):
            held.append(mark_of(wire))
            until(lambda: not is_listening(site.smtp_port))

        site.hop.faults["end"] = hold_until_it_stops_listening
        until(lambda held=held: held)
        assert site.daemon.stop() == 0
        del site.hop.faults["end"]
        site.daemon.start()
        assert all(site.ledger.attempts[mark].outcome == "accepted" for mark in held)
        site.faults += 1


def reload(site, times):
    daemon = site.daemon
    deaths = daemon.events("a process died")

    for _ in range(times):
        site.pause()
        site.reconfigure(top='scenario = "tag"')
        for wrong in ('scenario = "bounce"', "scenario = "):
            workers = site.processes("worker")
            refusals = len(daemon.events("the old config stays"))
            site.configure(wrong)
            daemon.reload()
            until(lambda before=refusals: len(daemon.events("the old config stays")) > before)
            site.faults += 1
            assert all(site.wait_for_scoring() == "tag" for _ in range(3))
            assert site.processes("worker") == workers
        site.reconfigure(top="[costs]\nquarantine = 1")
        assert site.wait_for_scoring() == "quarantine"
        site.faults += 2
    site.reconfigure()
    assert daemon.events("a process died") == deaths
