"""The daemon through SMTP: receiving, scoring, recording and relaying real mail."""

import base64
import multiprocessing
import os
import statistics
import time
from contextlib import contextmanager

import numpy as np
import psutil

from benchmarks.load import flood, framed, pace, smtp_sink
from benchmarks.speed.rspamd import post_all, share_classified, trained_rspamd
from benchmarks.speed.workbench import cpu_seconds, drop_in_learn_folder, report
from filterd.mail.message import read_message
from filterd.store.snapshot import fingerprint
from tests.servers.daemon import send
from tests.waiting import wait_until

_MB = 2**20


def _counted(daemon):
    return sum(
        count for name, count in daemon.metrics().items() if "_messages_total{action" in name
    )


def _flood_rates(bench, daemon, name, count, per_connection=100):
    """Messages a second, and a CPU second of all the daemon's processes."""
    flood(daemon.port, bench.on_the_wire(name, 500))
    messages, counted = bench.on_the_wire(name, count), _counted(daemon)
    before = cpu_seconds(daemon.process)
    seconds = flood(daemon.port, messages, per_connection)
    time.sleep(0.5)  # for the last verdict records
    used = cpu_seconds(daemon.process) - before
    assert _counted(daemon) == counted + count
    assert not daemon.metrics()['filterd_exempt_messages_total{reason="unscored"}']
    return count / seconds, count / used


def throughput(bench):
    count = bench.count(12_000)
    with (
        smtp_sink() as (next_hop, _),
        bench.site(next_hop=next_hop) as daemon,
        trained_rspamd(bench.new_folder(), bench.mail["spam"], bench.mail["ham"]) as (port, peer),
    ):
        for name in ("spamassassin", "modern-spam"):
            post_all(port, b"/checkv2", bench.on_the_wire(name, 200))
            before = cpu_seconds(*peer)
            _, replies = post_all(port, b"/checkv2", bench.on_the_wire(name, count // 2))
            theirs = len(replies) / (cpu_seconds(*peer) - before)
            assert share_classified(replies) > 0.5
            for per_connection in (100, 1):
                rate, ours = _flood_rates(bench, daemon, name, count, per_connection)
                sink = count / flood(next_hop, bench.on_the_wire(name, count), per_connection)
                report(
                    f"proxy, {name}, {per_connection} a connection",
                    f"{ours / theirs:.2f} times rspamd ({ours:,.0f} against {theirs:,.0f} a CPU"
                    f" second); {rate:,.0f} a second, {rate / sink:.0%} of smtp-sink's",
                )


def workers(bench):
    count, figures = bench.count(30_000), {}
    for number in (1, 2):
        with smtp_sink() as (next_hop, sink), bench.site(6000, next_hop, number) as daemon:
            before = time.process_time()
            rate, _ = _flood_rates(bench, daemon, "spamassassin", count)
            load_cores = (time.process_time() - before + cpu_seconds(sink)) * rate / count
            maps = [psutil.Process(pid).memory_maps() for pid in daemon.pids("worker")]
            models = [each for one in maps for each in one if each.path.endswith("model.npy")]
            figures[number] = rate, load_cores, sum(each.pss for each in models) / _MB
    (one, _, alone), (two, load_cores, together) = figures.values()
    # Two workers get only the cores that the generator and the sink leave them.
    cores = min(2, os.cpu_count() - load_cores)
    report("two workers", f"{two / one:.2f} times one ({two:,.0f} against {one:,.0f} a second)")
    report(
        f"  allowing for the load's own {load_cores:.2f} cores",
        f"{two / one * 2 / cores:.2f} times one",
    )
    report("  the model's memory in one worker, and in both", f"{alone:.1f} MB, {together:.1f} MB")


@contextmanager
def _meanwhile(pause, job):
    """Call job(round) again and again, in another process so that it cannot delay the clients."""

    def repeat():
        for number in range(10**6):
            job(number)
            time.sleep(pause)

    process = multiprocessing.get_context("fork").Process(target=repeat)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def _correct_some(bench, daemon, number):
    label = ("spam", "ham")[number % 2]
    raw = bench.mail[label][number * 7 % len(bench.mail[label])] + b"%d\n" % number
    drop_in_learn_folder(daemon.folder / "Maildir", label, raw)


def delay(bench):
    attachment = base64.encodebytes(os.urandom(25 * _MB * 3 // 4))
    large = framed(b"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n" + attachment)
    with smtp_sink() as (next_hop, _), bench.site(bench.count(100_000), next_hop) as daemon:
        rate = _flood_rates(bench, daemon, "spamassassin", 6000)[0] / 2

        def measure(name, mail="shuffled"):
            messages = bench.on_the_wire(mail, int(rate * 12))
            added = (
                np.percentile(pace(daemon.port, messages, rate), [50, 99, 100]) - direct
            ) * 1000
            report(name, "median {:.1f} ms, p99 {:.1f} ms, worst {:.0f} ms".format(*added))

        direct = statistics.median(pace(next_hop, bench.on_the_wire("spamassassin", 2000), rate))
        measure(f"added delay at half of top load, {rate:,.0f} a second")
        measure("  in the corpus's order, with its run of large HTML mail", "spamassassin")
        with _meanwhile(2, lambda _: flood(daemon.port, iter([large]))):
            measure("  with a 25 MB message every 2 s")
        maildir, reversed_label = daemon.folder / "Maildir", bench.mail["ham"][0] + b"reversed\n"
        for number, label in enumerate(("spam", "ham"), 1):  # a reversal brings on a rebuild
            drop_in_learn_folder(maildir, label, reversed_label)
            wait_until(lambda number=number: len(daemon.events("label")) == number)
        with _meanwhile(1, lambda number: _correct_some(bench, daemon, number)):
            time.sleep(1.5)
            measure("  with a correction a second and a rebuild")
        if daemon.events("rebuilt the model"):
            report("  (the rebuild ended before that run did)", "")


def correction(bench):
    for labels in (1000, bench.count(100_000)):
        with smtp_sink() as (next_hop, _), bench.site(labels, next_hop) as daemon:
            wait_until((daemon.folder / "Maildir" / ".Learn.Spam" / "new").is_dir)
            time.sleep(3)
            seconds = [_seconds_to_correct(daemon, raw) for raw in bench.mail["ham"][::400]]
        figure = f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
        report(f"learn folder to new verdict, {labels:,} labels", figure)


def _seconds_to_correct(daemon, ham):
    """A confident mistake, as the model has learned that message's twins as ham."""
    started, published = time.perf_counter(), fingerprint(daemon.state_dir)
    drop_in_learn_folder(daemon.folder / "Maildir", "spam", ham)
    wait_until(lambda: fingerprint(daemon.state_dir) != published)
    send(daemon.port, ham)
    seconds = time.perf_counter() - started
    logged = daemon.events("message")[-1]
    assert (logged["id"], logged["action"] != "pass") == (read_message(ham).id, True)
    return seconds


def memory(bench):
    step, sizes = bench.count(100_000), []
    with (
        smtp_sink() as (next_hop, _),
        bench.site(next_hop=next_hop) as daemon,
    ):
        wait_until((daemon.folder / "Maildir" / ".Learn.Spam" / "new").is_dir)
        with _meanwhile(2, lambda number: _correct_some(bench, daemon, number)):
            for _ in range(10):
                flood(daemon.port, bench.on_the_wire("spamassassin", step))
                (worker,) = daemon.pids("worker")
                sizes.append(psutil.Process(worker).memory_info().rss / _MB)
        supervisor = psutil.Process(daemon.process.pid)
        whole = sum(each.memory_full_info().pss for each in (supervisor, *supervisor.children()))
    report(
        f"a worker's resident MB after each {step:,} messages", " ".join(f"{s:.0f}" for s in sizes)
    )
    report("  the whole daemon, shared pages counted once", f"{whole / _MB:.0f} MB")
