"""The short form of the fault harness; benchmarks/faults.py is the long one.

Each Site audits every message and label as its `with` block ends.
"""

import pytest

from tests.faults import scenarios, storage
from tests.faults.site import Site

SEED = 1


def test_a_failing_next_hop_and_signals(tmp_path, trained):
    with Site(tmp_path, trained, SEED) as site:
        scenarios.fail_next_hop(site, 1)
        scenarios.reload(site, 1)
        scenarios.terminate(site, 1)
    counts = site.counts()
    assert counts["refused"] and counts["duplicates"]

    # The same run must fail the audit once a message, a label or an excuse is taken from it.
    assert not site.audit()
    site.hop.messages.pop()
    site.query("DELETE FROM journal WHERE position = (SELECT max(position) FROM journal)")
    site.ledger.lost_replies.clear()
    breaches = " ".join(site.audit())
    assert all(kind in breaches for kind in ("was lost", "found []", "deferred, yet came out"))


def test_kills_and_broken_state(tmp_path, trained):
    with Site(tmp_path, trained, SEED) as site:
        scenarios.kill_daemon(site, 1)
        scenarios.kill_processes(site, 5)
        storage.lock_database(site, 1)
        storage.damage_database(site, 1)
        storage.damage_snapshot(site, 1)
        storage.damage_build(site, 1)


def test_kills_and_a_failing_scorer_with_local_delivery(tmp_path, trained):
    with Site(tmp_path, trained, SEED, "deliver") as site:
        scenarios.kill_processes(site, 5)
        scenarios.break_scorer(site, 1)


@pytest.mark.parametrize("route", ["relay", "deliver"])
def test_a_full_disk(tmp_path, trained, route):
    with storage.small_disk(tmp_path / "state"), Site(tmp_path, trained, SEED, route) as site:
        storage.fill_disk(site, 1)
