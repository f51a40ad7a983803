"""`filterd eval`, through the real entry point."""

import json
import random
import sys

import numpy as np
import pytest
from selectolax.lexbor import LexborHTMLParser

from filterd.cli.main import main
from filterd.evaluation.measures import one_minus_roca
from tests.needs import ROOT

SAMPLES = ("--spam", ROOT / "samples/spam.mbox", "--ham", ROOT / "samples/ham.mbox")
HOSTILE = "<script>alert(1)</script> $source \x1b[2J"


@pytest.fixture
def evaluate(monkeypatch, capsys):
    monkeypatch.delenv("FILTERD_CONFIG", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["filterd", "eval", *map(str, arguments)])
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def rows_of(result):
    status, output, errors = result
    assert status == 0, errors
    return [json.loads(line) for line in output.splitlines()]


def message(number, is_spam):
    own = "cash prize free offer win click" if is_spam else "agenda draft lunch patch room notes"
    words = random.Random(number).choices(f"{own} {own} the and for you".split(), k=12)
    return f"Subject: {words[0]}\n\n{' '.join(words)} n{number}\n"


@pytest.fixture
def index(tmp_path):
    """A third of 150 messages are spam. The last ham reads like spam, and has a hostile subject."""
    texts = [message(number, number % 3 == 0) for number in range(149)]
    texts.append(message(149, True).replace("Subject:", f"From: {HOSTILE}\nSubject:"))
    for number, text in enumerate(texts):
        (tmp_path / f"{number}").write_text(text)
    lines = (f"{'ham' if number % 3 else 'spam'} {number}\n" for number in range(150))
    (tmp_path / "index").write_text("".join(lines))
    return tmp_path / "index"


@pytest.mark.parametrize(("feedback", "skipped"), [("full", 0), ("corrections", 30)])
def test_the_figures_follow_from_the_scores_file(evaluate, index, tmp_path, feedback, skipped):
    scores = tmp_path / "scores"
    [figures] = rows_of(
        evaluate("stream", index, "--feedback", feedback, "--scores", scores, "--json")
    )
    labels, log_odds = np.loadtxt(scores, str)[skipped:].T
    is_spam, log_odds = labels == "spam", log_odds.astype(float)
    assert figures["spam"] + figures["ham"] == len(labels) == 150 - skipped
    assert figures["one_minus_roca_percent"] == one_minus_roca(is_spam, log_odds) < 5
    for scenario, cost in zip(figures["scenarios"], (1, 9, 999), strict=True):
        flagged = log_odds > np.log(cost)
        flagged[: figures["not_ready"]] = False
        assert scenario["cost"] == cost * sum(flagged & ~is_spam) + sum(is_spam & ~flagged)


def test_labels_that_never_come_in_time_teach_nothing(evaluate, index):
    [figures] = rows_of(evaluate("stream", index, "--delay", 150, "--json"))
    assert figures["not_ready"] == 150


def test_wrong_labels_reach_the_learner_but_not_the_measures(evaluate, index):
    [figures] = rows_of(evaluate("stream", index, "--wrong-labels", "100%", "--json"))
    assert figures["spam"] == 50
    assert figures["one_minus_roca_percent"] > 80


def test_the_report_stands_alone_and_keeps_mail_as_text(evaluate, index, tmp_path):
    assert evaluate("stream", index, "--report", tmp_path / "page.html")[0] == 0
    page = LexborHTMLParser((tmp_path / "page.html").read_text())
    assert len(page.css("svg")) == 3
    assert not page.css("script, link, [src], [href]")
    assert "<script>alert(1)</script> $source \\x1b[2J" in page.css_first(".mistakes").text()


def test_an_operators_own_mailboxes_are_replayed(evaluate, tmp_path):
    status, output, _ = evaluate("stream", *SAMPLES, "--report", tmp_path / "page.html")
    assert status == 0
    assert "15 spam, 15 ham" in output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["stream"], "either an INDEX, or both"),
        (["stream", *SAMPLES[:2]], "either an INDEX, or both"),
        (["stream", "no such index"], "no such index: No such file"),
        (["stream", *SAMPLES, "--wrong-labels", "3"], "not between 0 and 1"),
        (["stream", *SAMPLES, "--delay", "-1"], "negative"),
        (["stream", *SAMPLES, "--report", ROOT / "samples"], "cannot write"),
        (["lingspam", ROOT / "samples"], "is not Ling-Spam"),
        (["pa-amu", *SAMPLES, "--method", "svn"], "choose from liblinear"),
        (["pa-amu", *SAMPLES, "--rounds", "0"], "at least 1"),
        (["pa-amu", *SAMPLES[:3], *SAMPLES[1:2] * 9, "--spam", *SAMPLES[1:2] * 9], "the same"),
        (["pa-amu", *SAMPLES[:3], ROOT / "samples/meeting.eml"], "at least 5"),
    ],
)
def test_bad_input_gets_one_line(evaluate, arguments, complaint):
    status, output, errors = evaluate(*arguments)
    assert status != 0
    assert not output
    [line] = errors.splitlines()
    assert complaint in line


def test_the_five_fold_protocol_tests_each_message_once(evaluate, index):
    rows = rows_of(evaluate("pa-amu", index, "--rounds", 20, "--rounds", 5, "--json"))
    assert {"pa-i", "pa-amu", "no-averaging", "ham-margin-1"} < {row["method"] for row in rows}
    for row in rows:
        mistakes = row["false_positives"] + row["false_negatives"]
        assert row["accuracy"] == pytest.approx(1 - mistakes / 150)
        assert 1 <= mistakes < 15  # the ham that reads like spam is one


@pytest.fixture
def little_lingspam(tmp_path):
    for number in range(60):
        is_spam = number < 20
        part = tmp_path / f"lemm_stop/part{number % 10 + 1}"
        part.mkdir(parents=True, exist_ok=True)
        (part / f"{'spmsg' * is_spam}{number}.txt").write_text(message(number, is_spam))
    return tmp_path


def test_without_scikit_learn_the_other_methods_run(evaluate, little_lingspam, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    result = evaluate("lingspam", little_lingspam / "lemm_stop", "--json")
    assert "leaving out svm and svm-sweep: install scikit-learn" in result[2]
    missed = {r["method"]: r["false_negatives"] for r in rows_of(result) if r["lambda"] == 1}
    assert len(missed) == 6
    assert missed["naive-bayes"] == 0
    assert evaluate("lingspam", little_lingspam, "--method", "svm")[0] == 1


def test_lingspam_gives_the_papers_figures_for_memory_based_learning(evaluate, corpus):
    rows = rows_of(evaluate("lingspam", corpus("lingspam"), "--method=weighted-mbl-k8", "--json"))
    assert [row["lambda"] for row in rows] == [1, 9, 999]
    assert [row["tcr"] for row in rows] == pytest.approx([4.86, 2.00, 0.38], rel=0.05)
