"""The long form of the fault harness. Run it as root: python -m benchmarks.faults

Prints the table in docs/reliability.md. A message or label that is not accounted for ends the run
with an AssertionError, and the daemon's log and state are then kept.
"""

import argparse
import contextlib
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults import scenarios, storage
from tests.faults.site import Site
from tests.servers.daemon import Daemon

# The row's name, the route, the scenario, and how many times it runs.
RUNS = [
    ("kill -9 of the daemon", "relay", scenarios.kill_daemon, 10),
    ("kill -9 of the daemon", "deliver", scenarios.kill_daemon, 10),
    ("kill -9 of the daemon", "postfix", scenarios.kill_daemon, 10),
    ("kill -9 of one process", "relay", scenarios.kill_processes, 70),
    ("kill -9 of one process", "deliver", scenarios.kill_processes, 50),
    ("kill -9 of one process", "postfix", scenarios.kill_processes, 50),
    ("Next hop fails", "relay", scenarios.fail_next_hop, 3),
    ("Full disk", "relay", storage.fill_disk, 5),
    ("Full disk", "deliver", storage.fill_disk, 5),
    ("Locked database", "relay", storage.lock_database, 2),
    ("Damaged database", "relay", storage.damage_database, 2),
    ("Damaged snapshot", "relay", storage.damage_snapshot, 3),
    ("Damaged stored build", "relay", storage.damage_build, 2),
    ("Scorer fails", "relay", scenarios.break_scorer, 2),
    ("SIGTERM", "relay", scenarios.terminate, 5),
    ("SIGHUP", "relay", scenarios.reload, 5),
]


def print_row(*cells):
    print("|", " | ".join(f"{c:,}" if isinstance(c, int) else c for c in cells), "|", flush=True)


def run(folder, trained, seed, route, scenario, times):
    is_small = scenario is storage.fill_disk
    with storage.small_disk(folder / "state") if is_small else contextlib.nullcontext():
        with Site(folder, trained, seed, route) as site:
            scenario(site, times)
        return site.counts()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("words", nargs="*", default=[""], help="run the rows with one of these")
    args = parser.parse_args()
    chosen = [row for row in RUNS if any(word in f"{row[0]} {row[1]}" for word in args.words)]
    if not chosen:
        parser.error("no row has any of those words")
    folder = Path(tempfile.mkdtemp(prefix="filterd-faults-"))
    print(f"Working in {folder}\n")
    trained = Daemon(folder / "trained").train().state_dir
    totals = Counter()
    for number, (name, route, scenario, times) in enumerate(chosen):
        counts = run(
            folder / str(number), trained, f"{args.seed} {name} {route}", route, scenario, times
        )
        if not number:
            print_row("Fault", "Route", *map(str.capitalize, counts))
            print_row("---", "---", *["--:"] * len(counts))
        print_row(name, route, *counts.values())
        totals.update(counts)
    print_row("All", "", *totals.values())
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
