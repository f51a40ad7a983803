"""The whole job on real mail: train, filter, take a correction, and show it in the metrics."""

import os
from itertools import islice

import pytest

from filterd.mail.stamp import stamped_action
from tests.servers.daemon import Daemon, sample, send
from tests.servers.next_hop import NextHop
from tests.waiting import free_port, wait_until

TRAINED_ON, SENT = 1500, 1000
FALSE_POSITIVES = 'filterd_corrections_total{kind="false_positive"}'


@pytest.fixture(scope="module")
def stream(corpus):
    folder = corpus("spamassassin")
    rows = [line.split() for line in (folder / "index").read_text().splitlines()]
    return [(label == "spam", folder / path) for label, path in rows]


def with_crlf(raw):
    return raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def body_of(raw):
    return with_crlf(raw).partition(b"\r\n\r\n")[2].removesuffix(b"\r\n")


def trained_daemon(folder, stream, settings):
    (folder / "Maildir").mkdir()
    for part in ("cur", "new", "tmp"):
        (folder / "Maildir" / part).mkdir()
    spam, ham = ([p for is_spam, p in stream[:TRAINED_ON] if is_spam == want] for want in (1, 0))
    daemon = Daemon(folder, f'[maildir]\npaths = ["Maildir"]\n{settings}')
    daemon.run("train", "--spam", *spam, "--ham", *ham)
    return daemon


def arrive(folder, name, raw):
    (folder / "tmp" / name).write_bytes(raw)
    os.rename(folder / "tmp" / name, folder / "new" / name)


def check_the_job(daemon, stream, pass_through):
    """pass_through(messages) gives each one as it came out of the filter."""
    labels, paths = zip(*islice(stream, TRAINED_ON, TRAINED_ON + SENT), strict=True)
    sent = [path.read_bytes() for path in paths]
    filtered = pass_through(sent)
    assert list(map(body_of, filtered)) == list(map(body_of, sent))
    flagged = [stamped_action(raw) != "pass" for raw in filtered]
    assert sum(map(bool.__eq__, flagged, labels)) >= 0.95 * SENT

    wanted = flagged.index(True)
    learn_ham = daemon.folder / "Maildir" / ".Learn.Ham"
    wait_until((learn_ham / "new").is_dir)
    arrive(learn_ham, "wanted", filtered[wanted])
    metrics = wait_until(lambda: (now := daemon.metrics())[FALSE_POSITIVES] and now)
    assert metrics[FALSE_POSITIVES] == 1
    assert metrics['filterd_messages_total{action="pass"}'] == flagged.count(False)
    ratio = 1 / (flagged.count(False) + 1)  # once the last group of verdicts is committed
    wait_until(lambda: daemon.metrics()["filterd_false_positive_ratio"] == ratio)

    wait_until(lambda: daemon.metrics()["filterd_learning_lag_seconds"] == 0)
    near_duplicate = sent[wanted] + b"\nOne more line.\n"
    again = pass_through([sent[wanted], near_duplicate])
    assert list(map(stamped_action, again)) == ["pass", "pass"]


def test_through_the_proxy(tmp_path, stream):
    def pass_through(messages):
        for raw in messages:
            send(port, raw)
        return [received.raw for received in hop.messages[-len(messages) :]]

    port = free_port()
    with NextHop() as hop:
        settings = f'[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "{hop.address}"'
        with trained_daemon(tmp_path, stream, settings) as daemon:
            check_the_job(daemon, stream, pass_through)
    assert len(hop.messages) == len(daemon.events("message")) == SENT + 2


def test_through_the_watcher(tmp_path, stream):
    def pass_through(messages):
        first = len(daemon.events("message"))
        for number, raw in enumerate(messages, first):
            arrive(maildir, f"{number:06}.mail", raw)
        wait_until(lambda: len(daemon.events("message")) == first + len(messages), 120)
        files = [*maildir.glob("new/*"), *maildir.glob(".Junk/new/*")]
        return [path.read_bytes() for path in sorted(files, key=lambda path: path.name)[first:]]

    maildir = tmp_path / "Maildir"
    with trained_daemon(tmp_path, stream, "filter = true") as daemon:
        wait_until((maildir / ".Learn.Ham").is_dir)
        check_the_job(daemon, stream, pass_through)


def test_train_score_and_the_daemon_see_one_model(tmp_path):
    port, newsletter = free_port(), sample("newsletter.eml")
    with Daemon(tmp_path, f'[smtp]\nlisten = "127.0.0.1:{port}"\ndeliver = "Maildir"') as daemon:
        for teach in (
            lambda: None,
            daemon.train,
            lambda: daemon.run("train", "--ham", "-", stdin=newsletter),
        ):
            teach()
            send(port, newsletter)
            logged, scored = daemon.events("message")[-1], daemon.score(newsletter)
            assert logged["id"] == scored["id"]
            assert logged["probability"] == pytest.approx(scored["probability"], abs=1e-6)
        verdicts = [
            (event["action"] != "pass", event.get("note")) for event in daemon.events("message")
        ]
    assert verdicts == [(False, "not-ready"), (True, None), (False, None)]
