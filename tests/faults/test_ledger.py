"""The audit finds each kind of breach, and allows SMTP's own window alone."""

import time

import pytest

from tests.faults.ledger import Attempt, Ledger, marked
from tests.servers.next_hop import REFUSE

SENT = marked(b"Subject: hello\r\n\r\nbody\r\n", 1, 1)
STAMP = b"X-Filterd-Action: pass\r\n"
COPY = STAMP + SENT


def audit(outcome, copies, reply=b""):
    ledger = Ledger()
    ledger.attempts[1, 1] = Attempt(SENT, outcome, reply)
    return " ".join(ledger.audit_mail(copies))


@pytest.mark.parametrize(
    ("outcome", "copies", "breach"),
    [
        ("accepted", [], "was lost"),
        ("accepted", [COPY, COPY], "came out 2 times"),
        ("deferred", [COPY], "came out 1 times"),
        ("accepted", [COPY[:-3]], "was changed"),
        ("accepted", [SENT], "has 0 stamps"),
        ("accepted", [STAMP + COPY], "has 2 stamps"),
        ("accepted", [b"X-Spam-Status: No, unscored\r\n" + COPY], "went unscored"),
        ("accepted", [COPY, b"half a mess"], "nobody sent"),
        ("refused", [], "not by the next hop"),
        ("unanswered", [], "no process was dying"),
    ],
)
def test_a_breach_is_found(outcome, copies, breach):
    assert breach in audit(outcome, copies)


def test_what_is_allowed():
    assert audit("accepted", [COPY]) == audit("deferred", []) == audit("refused", [], REFUSE) == ""
    ledger = Ledger()
    with ledger.processes_dying():
        now = time.monotonic()
    ledger.attempts[1, 1] = Attempt(SENT, "unanswered", began=now, ended=now)
    assert ledger.audit_mail([]) == ledger.audit_mail([COPY]) == []
    assert ledger.audit_mail([COPY, COPY])


def test_a_label_must_stand_once():
    ledger, right = Ledger(), ("a", True, "standing")
    ledger.labels["a"] = True
    assert not ledger.audit_labels([right])
    for wrong in (
        [],
        [("a", False, "standing")],
        [("a", True, "retired")],
        [("a", True, "retired"), right],
        [right, ("b", True, "standing")],
    ):
        assert ledger.audit_labels(wrong)
