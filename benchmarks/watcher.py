"""The watcher on a large site: restart, idle cost, and the delay of a correction.

    python -m benchmarks.watcher [--mailboxes 10000] [--messages 100]

Builds the site in a temporary folder from hard links, and runs the real daemon on it.
Exits with 1 if a target is missed.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from filterd.maildir.delivery import deliver
from tests.servers.daemon import Daemon, sample
from tests.waiting import wait_until

FOLDERS = ("", ".Junk", ".Sent", ".Learn.Spam", ".Learn.Ham")
FOLDER_OF_MESSAGE = [""] * 16 + [".Sent"] * 3 + [".Junk"]  # by its number, in rotation
USERS_A_DOMAIN = 100
TRIALS = 20
PATIENCE_SECONDS = 900


def numbered(name, number):
    return sample(name) + f"\nNumber {number}\n".encode()


def build_site(folder, mailboxes, messages):
    roots = []
    for user in range(mailboxes):
        domain = folder / f"domain{user // USERS_A_DOMAIN}.example"
        if user % USERS_A_DOMAIN == 0:  # a file takes only so many links
            domain.mkdir(parents=True)
            for number in range(messages):
                (domain / f".{number}").write_bytes(numbered("meeting.eml", number))
        root = f"{domain}/user{user}/Maildir"
        os.makedirs(root)
        for name in FOLDERS:
            for part in ("", "cur", "new", "tmp")[not name :]:
                os.mkdir(f"{root}/{name}/{part}")
        for number in range(messages):
            name = FOLDER_OF_MESSAGE[number % len(FOLDER_OF_MESSAGE)]
            file = f"1700000000.M{number}P{user}.mail.example.org,S=400,W=410:2,S"
            os.link(f"{domain}/.{number}", f"{root}/{name}/cur/{file}")
        roots.append(Path(root))
    return roots


def seconds_until(condition, started):
    wait_until(condition, PATIENCE_SECONDS)
    return time.monotonic() - started


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def watcher_of(daemon):
    return psutil.Process(daemon.pids("watcher")[-1])


def correction_delay(daemon, root):
    """From a move into Junk until the label is in the journal."""
    file, labels = next(root.glob("cur/*")), len(daemon.events("label"))
    started = time.monotonic()
    file.rename(root / ".Junk" / "cur" / file.name)
    return seconds_until(lambda: len(daemon.events("label")) > labels, started)


def measure(daemon, roots, idle_seconds):
    """Yields each figure as (name, value, target)."""
    chance = random.Random(1)
    started = time.monotonic()
    with daemon:
        yield (
            "first start: all noted, s",
            seconds_until(lambda: daemon.events("watching"), started),
            None,
        )
        yield "first start: CPU, s", cpu_seconds(watcher_of(daemon)), None

    for number, root in enumerate(chance.sample(roots, TRIALS)):
        deliver(root, numbered("offer.eml", number))
    started = time.monotonic()
    with daemon:
        watcher = watcher_of(daemon)
        deliver(chance.choice(roots), numbered("offer.eml", TRIALS))
        yield (
            "restart: waiting and new mail filtered, s",
            seconds_until(lambda: len(daemon.events("message")) > TRIALS, started),
            5,
        )
        yield "restart: CPU until then, s", cpu_seconds(watcher), None
        yield (
            "restart: all caught up, s",
            seconds_until(lambda: len(daemon.events("watching")) > 1, started),
            None,
        )
        yield "restart: CPU until then, s", cpu_seconds(watcher), None

        processes = [psutil.Process(daemon.process.pid), *watcher.parent().children()]
        before = {process: cpu_seconds(process) for process in processes}
        time.sleep(idle_seconds)
        idle = {p: 100 * (cpu_seconds(p) - used) / idle_seconds for p, used in before.items()}
        yield "idle: watcher, % of a core", idle[watcher], 1
        yield "idle: whole daemon, % of a core", sum(idle.values()), 1

        delays = [correction_delay(daemon, root) for root in chance.sample(roots, TRIALS)]
        yield "correction: median, s", statistics.median(delays), None
        yield f"correction: worst of {TRIALS}, s", max(delays), 2
        yield "watcher's resident memory, MB", watcher.memory_info().rss / 1e6, None
        polled = daemon.metrics()['filterd_problems_total{kind="watch_limit"}']
        yield "mailboxes past the limit on watches", polled, None
    yield "notes on disk, MB", (daemon.state_dir / "watcher.sqlite").stat().st_size / 1e6, None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mailboxes", type=int, default=10_000, help=f"at least {TRIALS}")
    parser.add_argument("--messages", type=int, default=100, help="in each mailbox")
    parser.add_argument("--idle-seconds", type=float, default=30)
    args = parser.parse_args()
    is_missed = False
    with tempfile.TemporaryDirectory(prefix="filterd-site-") as temporary:
        folder = Path(temporary)
        roots = build_site(folder / "mail", args.mailboxes, args.messages)
        print(f"{len(roots):,} mailboxes, {len(roots) * args.messages:,} messages", flush=True)
        settings = f'[maildir]\npaths = ["{folder}/mail/*/*/Maildir"]\nfilter = true'
        daemon = Daemon(folder, settings).train()
        for name, value, target in measure(daemon, roots, args.idle_seconds):
            is_missed |= bool(target and value > target)
            print(f"{name:44}{value:9.2f}{f'   target {target}' if target else ''}", flush=True)
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
