"""Measure filterd's speed beside its peers. Run it on an otherwise idle machine."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import commands, proxy
from benchmarks.speed.workbench import Workbench


def _own_program(module, *args):
    subprocess.run([sys.executable, "-m", module, *map(str, args)], check=True)


PARTS = {
    "score": commands.score,
    "train": commands.train,
    "startup": commands.startup,
    "proxy": proxy.throughput,
    "workers": proxy.workers,
    "delay": proxy.delay,
    "correction": proxy.correction,
    "memory": proxy.memory,
    "growth": commands.growth,
    "watcher": lambda bench: _own_program("benchmarks.watcher"),
    "spamd": lambda bench: _own_program("benchmarks.spamd", bench.corpora),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("corpora", type=Path, help="the folder with spamassassin and modern-spam")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="parts to run"
    )
    parser.add_argument("--scale", type=float, default=1, help="of the sizes, for a quick look")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="filterd-speed-") as scratch:
        bench = Workbench(args.corpora.absolute(), Path(scratch), args.scale)
        for name in args.only:
            print(name, flush=True)
            PARTS[name](bench)


main()
