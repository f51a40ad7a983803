"""Three daemons on one PostgreSQL, under load, each killed in turn and then the database too.

Accounts for every message and label, then measures what each costs the database.
"""

import argparse
import contextlib
import itertools
import re
import signal
import statistics
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import psycopg

from benchmarks.load import flood, smtp_sink
from benchmarks.speed.workbench import Workbench, cpu_seconds, drop_in_learn_folder, report
from filterd.mail.features import FEATURE_VERSION
from filterd.mail.message import read_message
from filterd.mail.stamp import stamped_action
from filterd.store import snapshot
from tests.servers.daemon import Daemon, send
from tests.servers.next_hop import NextHop
from tests.servers.postgresql import PostgreSQL
from tests.waiting import free_port, wait_until


class Host(Daemon):
    def __init__(self, folder, url, next_hop):
        self.port, self.maildir = free_port(), folder / "Maildir"
        for part in ("cur", "new", "tmp"):
            (self.maildir / part).mkdir(parents=True)
        smtp = f'[smtp]\nlisten = "127.0.0.1:{self.port}"\nrelay = "127.0.0.1:{next_hop}"'
        super().__init__(folder, f'{smtp}\n[maildir]\npaths = ["Maildir"]\n[store]\nurl = "{url}"')

    def version(self):
        with contextlib.suppress(FileNotFoundError):
            return snapshot.load(self.state_dir, FEATURE_VERSION, verify=False).version


class Site:
    def __init__(self, bench, server, next_hop):
        self.url = server.new_database()
        self.hosts = [Host(bench.new_folder(), self.url, next_hop) for _ in range(3)]
        self.hosts[0].train(*bench.labelled(6000))

    def __enter__(self):
        for host in self.hosts:
            host.start()
        wait_until(lambda: all(host.events("watching") for host in self.hosts))
        wait_until(self.agrees)
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.stop()

    def ask(self, query):
        with psycopg.connect(self.url) as connection:
            return connection.execute(query).fetchall()

    def agrees(self):
        """Whether every host has published all of the journal, and no rebuild is due."""
        ((head, stale, token, built_through),) = self.ask(
            "SELECT h.value, s.value, token, built_through FROM counters h, counters s, builds"
            " WHERE h.name = 'head' AND s.name = 'stale' ORDER BY number DESC LIMIT 1"
        )
        versions = {host.version() for host in self.hosts}
        return stale <= built_through and versions == {(FEATURE_VERSION, token, head)}


class Traffic:
    """Mail with an MTA's retries on the next host, and corrections on any host, dead or alive."""

    def __init__(self, bench, hosts):
        self._bench, self._hosts = bench, hosts
        self._numbers, self._is_over = itertools.count(), threading.Event()
        self.attempts, self.labels = Counter(), {}
        self._threads = [threading.Thread(target=job) for job in (*[self._mail] * 3, self._correct)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def _mail(self):
        mail = self._bench.mail["spamassassin"]
        while not self._is_over.wait(0.005):
            number = next(self._numbers)
            for turn in range(number, number + 100):
                self.attempts[number] += 1
                try:
                    send(
                        self._hosts[turn % 3].port, mail[number % len(mail)] + b"\n#%d#\n" % number
                    )
                    break
                except ConnectionRefusedError:
                    self.attempts[number] -= 1
                except OSError:
                    continue

    def _correct(self):
        for number in itertools.count():
            if self._is_over.wait(0.4):
                return
            label, maildir = ("spam", "ham")[number % 2], self._hosts[number % 3].maildir
            raw = self._bench.mail[label][number * 7 % 1800] + b"label %d\n" % number
            if number % 20 == 0:  # a reversal, so that some host is rebuilding when it is killed
                drop_in_learn_folder(maildir, "ham", raw)
                time.sleep(1.5)
            drop_in_learn_folder(maildir, label, raw)
            self.labels[read_message(raw).id] = label == "spam"


def survive(bench, server, rounds):
    with NextHop() as hop, Site(bench, server, hop.port) as site:
        with Traffic(bench, site.hosts) as traffic:
            for host in site.hosts * rounds:
                time.sleep(3)
                host.stop(signal.SIGKILL)
                time.sleep(2)
                host.start()
            server.stop()
            time.sleep(3)
            site.hosts[0].stop(signal.SIGKILL)
            site.hosts[0].start()
            time.sleep(3)
            server.start()
            time.sleep(3)

        standing = "SELECT message_id, is_spam FROM journal WHERE state = 'standing'"
        standing += " AND kind = 'correction'"
        wait_until(lambda: dict(site.ask(standing)) == traffic.labels, 60)
        wait_until(lambda: not any(list(h.state_dir.glob("outbox/*.parcel")) for h in site.hosts))
        wait_until(site.agrees, 300)
        models = {(host.state_dir / snapshot.FILE_NAME).read_bytes() for host in site.hosts}
        ((recorded,),) = site.ask("SELECT count(*) FROM verdicts")

    copies = Counter(int(re.findall(rb"#(\d+)#", each.raw)[-1]) for each in hop.messages)
    assert copies.keys() == traffic.attempts.keys(), "a message was lost"
    assert copies <= traffic.attempts, "a message was doubled though no attempt was cut short"
    assert all(stamped_action(each.raw) for each in hop.messages)
    assert len(models) == 1, "the hosts disagree"
    unscored = sum(b"score=" not in each.raw[:60] for each in hop.messages)
    report("daemons killed; database stops", f"{3 * rounds + 1}; 1")
    report(
        "messages sent and delivered; doubled; unscored",
        f"{len(copies):,}; {copies.total() - len(copies)}; {unscored}",
    )
    report("verdict records", f"{recorded:,} of {copies.total():,}")
    report("labels given and standing; distinct models", f"{len(traffic.labels)}; {len(models)}")


def costs(bench, server):
    postmaster = psutil.Process(int((server.data / "postmaster.pid").read_text().split()[0]))

    def usage(site):
        ((wal, size),) = site.ask(
            "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"
        )
        return cpu_seconds(postmaster), int(wal), size

    def cost(site, name, count, job):
        before = usage(site)
        job()
        time.sleep(1)
        cpu, wal, size = ((b - a) / count for a, b in zip(before, usage(site), strict=True))
        report(
            f"database cost of {name}",
            f"{cpu * 1000:.3f} ms of CPU, {wal:,.0f} B of WAL, {size:,.0f} B kept",
        )

    def correct(site, delays, number):
        before = site.hosts[0].version().position
        started = time.perf_counter()
        raw = bench.mail["spam"][number] + b"corrected\n"
        drop_in_learn_folder(site.hosts[number % 3].maildir, "spam", raw)
        wait_until(lambda: all(host.version().position > before for host in site.hosts))
        delays.append(time.perf_counter() - started)

    with smtp_sink() as (next_hop, _), Site(bench, server, next_hop) as site:
        port, delays, count = site.hosts[0].port, [], bench.count(30_000)
        cost(site, "a second with three idle daemons", 20, lambda: time.sleep(19))
        cost(
            site, "a message", count, lambda: flood(port, bench.on_the_wire("spamassassin", count))
        )
        cost(site, "a correction", 100, lambda: [correct(site, delays, n) for n in range(100)])
        cost(site, "a rebuild on 6,000 labels", 1, lambda: site.hosts[0].run("model", "rebuild"))
        cost(site, "a scrape of /metrics", 50, lambda: [site.hosts[0].metrics() for _ in range(50)])
    figure = f"median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s"
    report("learn folder on one host to the model on all", figure)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder with spamassassin")
    parser.add_argument("--rounds", type=int, default=4, help="how often each daemon is killed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, PostgreSQL(durable=True) as server:
        bench = Workbench(args.corpora.absolute(), Path(scratch), scale=1)
        survive(bench, server, args.rounds)
        costs(bench, server)


if __name__ == "__main__":
    main()
