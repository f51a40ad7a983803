"""What the measurements share: the mail, trained daemons, and ways to time and to report."""

import functools
import itertools
import os
import random
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.load import distinct, framed
from tests.servers.daemon import Daemon
from tests.waiting import free_port


def report(name, figure):
    print(f"  {name:<58}{figure}", flush=True)


def cpu_seconds(*processes):
    """Of the processes and all their children."""
    roots = [psutil.Process(process.pid) for process in processes]
    family = [each for root in roots for each in (root, *root.children(recursive=True))]
    return sum(sum(each.cpu_times()[:4]) for each in family)


def timed(command, stdin=None, cores="0"):
    """Seconds of one run of the whole command, and the peak megabytes of its largest process."""
    measured = ["taskset", "-c", cores, "/usr/bin/time", "-f", "%M", *map(str, command)]
    started = time.perf_counter()
    done = subprocess.run(measured, input=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - started
    assert done.returncode < 3, done.stderr  # bogofilter's 0, 1 and 2 are verdicts
    assert "bogofilter" in str(command[0]) or not done.returncode, done.stderr
    return seconds, int(done.stderr.split()[-1]) / 1024


def best_seconds(*commands, runs=3):
    """The quickest run of each (command, stdin), taken in turns so that noise hits all alike."""
    rounds = [[timed(*command)[0] for command in commands] for _ in range(runs)]
    return [min(column) for column in zip(*rounds, strict=True)]


class Workbench:
    def __init__(self, corpora, scratch, scale):
        self.corpora, self.scratch, self._scale = corpora, scratch, scale
        self._numbers = itertools.count()
        index = (corpora / "spamassassin" / "index").read_text().splitlines()
        rows = [(label, corpora / "spamassassin" / path) for label, path in map(str.split, index)]
        self.mail = {
            "spamassassin": [path.read_bytes() for _, path in rows],
            "modern-spam": [p.read_bytes() for p in sorted(corpora.glob("modern-spam/data/*"))],
            **{
                want: [p.read_bytes() for label, p in rows if label == want]
                for want in ("spam", "ham")
            },
        }
        self.mail["shuffled"] = random.Random(0).sample(self.mail["spamassassin"], len(rows))

    def count(self, full):
        return max(1, int(full * self._scale))

    def on_the_wire(self, name, count):
        return distinct([framed(raw) for raw in self.mail[name]], count)

    def folder(self, name, count):
        """That many distinct messages, made by repeating a corpus with a new last line."""
        folder = self.scratch / f"{name}-{count}"
        if not folder.exists():
            folder.mkdir()
            for number, raw in enumerate(distinct(self.mail[name], count)):
                (folder / f"{number:06}").write_bytes(raw)
            os.sync()
        return folder

    def labelled(self, count):
        """A spam and a ham folder, in the corpus's proportion."""
        spam_count = count * len(self.mail["spam"]) // len(self.mail["spamassassin"])
        return self.folder("spam", spam_count), self.folder("ham", count - spam_count)

    def new_folder(self):
        folder = self.scratch / f"site-{next(self._numbers)}"
        folder.mkdir()
        return folder

    @functools.cache  # noqa: B019
    def _backup(self, labels):
        site = Daemon(self.new_folder()).train(*self.labelled(labels))
        site.run("backup", site.folder / "backup")
        return site.folder / "backup"

    def site(self, labels=6000, next_hop=1, workers=1, settings=""):
        """A trained daemon, not yet started, that relays and watches one maildir."""
        folder, port = self.new_folder(), free_port()
        for part in ("cur", "new", "tmp"):
            (folder / "Maildir" / part).mkdir(parents=True)
        daemon = Daemon(
            folder,
            f'{settings}\n[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "127.0.0.1:{next_hop}"\n'
            f'workers = {workers}\n[maildir]\npaths = ["Maildir"]',
        )
        daemon.port = port
        daemon.run("restore", self._backup(labels))
        return daemon


def drop_in_learn_folder(maildir: Path, label, raw):
    folder, name = maildir / f".Learn.{label.title()}", str(time.time_ns())
    (folder / "tmp" / name).write_bytes(raw)
    (folder / "tmp" / name).rename(folder / "new" / name)
