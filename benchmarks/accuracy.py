"""Remake the figures of docs/accuracy.md, as Markdown tables.

    python -m benchmarks.accuracy CORPORA PEER_SCORES [--cache FOLDER] [--only TABLE...]

CORPORA holds the unpacked streams. PEER_SCORES is the program that replays a stream through
another filter: `PEER_SCORES PEER INDEX --feedback KIND` prints a `LABEL SCORE` line a message.
"""

import argparse
import functools
import math
import random
import statistics
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from filterd.classifier import judge
from filterd.config import Config, Limits
from filterd.evaluation.corpora import read_index
from filterd.evaluation.disguises import DISGUISES, disguise
from filterd.evaluation.measures import Confusion, best_cost, bootstrap_interval, one_minus_roca
from filterd.evaluation.stream import replay
from filterd.learners.stream import Lesson, interleaved
from filterd.mail.features import extract_features
from filterd.mail.message import read_message
from filterd.model import Learner, Teaching
from filterd.policy import Policy

STREAMS = ("spamassassin", "enron1", "enron2", "enron3")
PEERS = ("bogofilter", "crm114", "rspamd")
FEEDBACKS = ("full", "corrections")
HARSH = (
    ("full feedback", "full", {}),
    ("3% wrong labels", "full", {"wrong_labels": 0.03}),
    ("corrections only", "corrections", {}),
    ("reports 100 messages late", "corrections", {"delay": 100}),
    ("half of mistakes unreported", "corrections", {"unreported": 0.5}),
    ("90% of mistakes unreported", "corrections", {"unreported": 0.9}),
)
BUDGET = 0.001
AFTER_TRAINING = 500  # messages judged by a bulk fit of the first half, with no further lesson
DISGUISED_SPAM = 200


class Bench:
    def __init__(self, corpora, peer_scores, cache, peers):
        self.corpora, self.peer_scores, self.cache, self.peers = corpora, peer_scores, cache, peers
        self.mail = functools.cache(self._mail)
        self.run = functools.cache(self.replayed)
        self.trained = functools.cache(self._trained)

    def _mail(self, stream):
        entries = read_index(self.corpora / stream, Limits().message_bytes)
        return [(entry.is_spam, entry.read()) for entry in entries]

    def replayed(self, stream, feedback, **harshness):
        """The measured outcomes, as arrays. The budget moves no flag, so it changes no lesson."""
        mail, config = self.mail(stream), Config(false_positive_budget=BUDGET)
        outcomes = list(replay(mail, len(mail), feedback, config=config, **harshness))
        return [np.array(column) for column in zip(*measured(outcomes, feedback), strict=True)]

    def _trained(self, stream):
        """The model that `filterd train` makes of a stream's first half, and the other half."""
        mail = self.mail(stream)
        first = mail[: len(mail) // 2]
        spam, ham = ([each for each in first if each[0] == label] for label in (True, False))
        teachings = (
            Teaching(Lesson(str(n), extract_features(read_message(raw)), label, "bulk"))
            for n, (label, raw) in enumerate(interleaved(spam, ham))
        )
        return Learner.fit(teachings, len(first)).model(), mail[len(first) :]

    def log_odds_after_training(self, stream, raws):
        model, policy = self.trained(stream)[0], Policy(Config())
        return np.array([judge(read_message(raw), model, policy).verdict.log_odds for raw in raws])

    def peer(self, peer, stream, feedback):
        saved = self.cache / f"{peer}-{stream}-{feedback}.txt"
        if not saved.exists():
            index = self.corpora / stream / "index"
            command = [self.peer_scores, peer, index, "--feedback", feedback]
            saved.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        rows = measured([line.split() for line in saved.read_text().splitlines()], feedback)
        return np.array([row[0] == "spam" for row in rows]), np.array([float(r[1]) for r in rows])


def measured(rows, feedback):
    return rows if feedback == "full" else rows[len(rows) // 5 :]


def with_interval(is_spam, scores):
    low, high = bootstrap_interval(one_minus_roca, is_spam, scores)
    return f"{one_minus_roca(is_spam, scores):.3f} ({low:.3f}–{high:.3f})"


def peers_table(bench):
    yield "feedback", "stream", "filterd", *bench.peers, "lead"
    for feedback in FEEDBACKS:
        leads = []
        for stream in STREAMS:
            ours = bench.run(stream, feedback)[:2]
            theirs = [bench.peer(peer, stream, feedback) for peer in bench.peers]
            leads.append(min(one_minus_roca(*each) for each in theirs) / one_minus_roca(*ours))
            figures = [with_interval(*each) for each in (ours, *theirs)]
            yield feedback, stream, *figures, f"{leads[-1]:.1f}×"
        mean = f"{statistics.geometric_mean(leads):.1f}×"
        yield feedback, "geometric mean", "", *[""] * len(bench.peers), mean


def opening_table(bench):
    yield "stream", "messages before ready", "ranked", "capped at 0", "left out"
    for stream in STREAMS:
        is_spam, scores, _, is_ready = bench.run(stream, "full")
        capped = np.where(is_ready, scores, np.minimum(scores, 0))
        views = ((is_spam, scores), (is_spam, capped), (is_spam[is_ready], scores[is_ready]))
        yield stream, (~is_ready).sum(), *(f"{one_minus_roca(*view):.3f}" for view in views)


def costs_table(bench):
    yield "feedback", "λ", "FP", "FN", "cost", "best in hindsight", "ratio", "by stream", "TCR"
    for feedback in (*FEEDBACKS, "after train"):
        parts = [judged_when_ready(bench, stream, feedback) for stream in STREAMS]
        pooled = [np.concatenate(column) for column in zip(*parts, strict=True)]
        for cost in (1, 9, 999):
            made = Confusion.of(pooled[0], pooled[1] > math.log(cost))
            each = ", ".join(f"{cost_ratio(*part, cost):.2f}" for part in parts)
            mistakes = (made.false_positives, made.false_negatives, made.cost(cost))
            best, ratio = f"{best_cost(*pooled, cost):.0f}", f"{cost_ratio(*pooled, cost):.2f}"
            yield feedback, cost, *mistakes, best, ratio, each, f"{made.total_cost_ratio(cost):.1f}"


def judged_when_ready(bench, stream, feedback):
    if feedback in FEEDBACKS:
        is_spam, scores, _, is_ready = bench.run(stream, feedback)
        return is_spam[is_ready], scores[is_ready]
    is_spam, raws = zip(*bench.trained(stream)[1][:AFTER_TRAINING], strict=True)
    return np.array(is_spam), bench.log_odds_after_training(stream, raws)


def cost_ratio(is_spam, scores, cost):
    made = Confusion.of(is_spam, scores > math.log(cost)).cost(cost)
    return max(1, made) / max(1, best_cost(is_spam, scores, cost))


def budget_table(bench):
    yield "feedback", "stream", "ham", "quarantined", "without a budget", "spam quarantined"
    for feedback in FEEDBACKS:
        for stream in STREAMS:
            is_spam, scores, actions, is_ready = bench.run(stream, feedback)
            held = Confusion.of(is_spam, np.isin(actions, ("quarantine", "reject")))
            free = Confusion.of(is_spam, is_ready & (scores > math.log(Config().costs.quarantine)))
            counts = (held.ham, held.false_positives, free.false_positives)
            yield feedback, stream, *counts, f"{held.recall:.0%}"


def disguises_table(bench):
    yield "disguise", "padding from", *STREAMS
    for name in DISGUISES:
        for is_own in (False, True) if name.startswith("padded") else (False,):
            source = ("the site's ham" if is_own else "other mail") * name.startswith("padded")
            yield name, source, *(caught(bench, stream, name, is_own) for stream in STREAMS)


def caught(bench, stream, name, is_own):
    other = "enron1" if stream == "spamassassin" else "spamassassin"
    text, chance = ham_text(bench, stream if is_own else other), random.Random(0)
    spam = [raw for is_spam, raw in bench.trained(stream)[1] if is_spam][:DISGUISED_SPAM]
    raws = [disguise(raw, name, text, chance) for raw in spam]
    return f"{(bench.log_odds_after_training(stream, raws) > 0).mean():.1%}"


@functools.cache
def ham_text(bench, stream):
    ham = [raw for is_spam, raw in bench.mail(stream) if not is_spam]
    return " ".join(read_message(raw).text for raw in ham[-500:])


def harsh_table(bench):
    yield "feedback", *STREAMS
    for name, feedback, harshness in HARSH:
        yield name, *(with_interval(*bench.run(s, feedback, **harshness)[:2]) for s in STREAMS)
    # The control for the last row: does uncorrected mail teach the model its own mistakes?
    with mock.patch("filterd.evaluation.stream.UNREPORTED_LAG", math.inf):
        runs = [bench.replayed(stream, feedback, **harshness) for stream in STREAMS]
    yield "the same, learning from reports alone", *(with_interval(*run[:2]) for run in runs)


def seeds_table(bench):
    yield "3% wrong labels, over none", *STREAMS
    for seed in range(5):
        noisy = [bench.run(stream, "full", wrong_labels=0.03, seed=seed) for stream in STREAMS]
        clean = [bench.run(stream, "full") for stream in STREAMS]
        pairs = zip(noisy, clean, strict=True)
        ratios = (one_minus_roca(*a[:2]) / one_minus_roca(*b[:2]) for a, b in pairs)
        yield f"seed {seed}", *(f"{ratio:.2f}×" for ratio in ratios)


TABLES = {
    "peers": peers_table,
    "opening": opening_table,
    "costs": costs_table,
    "budget": budget_table,
    "disguises": disguises_table,
    "harsh": harsh_table,
    "seeds": seeds_table,
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("peer_scores", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' scores")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = args.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        bench = Bench(args.corpora, args.peer_scores.resolve(), cache, args.peers)
        for name in args.only:
            print(f"\n{name}:\n")
            for number, row in enumerate(TABLES[name](bench)):
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
