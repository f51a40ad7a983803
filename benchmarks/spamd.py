"""Messages a second through spamc: filterd with one worker, beside `spamd -L` with one child.

    python -m benchmarks.spamd CORPORA [--seconds N]

CORPORA holds the unpacked spamassassin stream. filterd is trained on its first half, and both
servers are sent the second. Starting spamc costs more than filterd's answer does, so each
server's own CPU time is shown too.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.load import running
from benchmarks.speed.workbench import cpu_seconds
from filterd.mail.stamp import header_length
from tests.needs import need_program
from tests.servers.daemon import Daemon
from tests.waiting import free_port, is_listening, wait_until

CLIENTS = 4


def spamc(port, raw):
    command = [need_program("spamc"), "-x", "-s", "9000000", "-d", "127.0.0.1", "-p", str(port)]
    marked = subprocess.run(command, input=raw, stdout=subprocess.PIPE, check=True).stdout
    assert b"X-Spam-Status: " in marked[: header_length(marked)]


def measure(name, port, process, messages, seconds):
    """Messages a second, and a second of the server's CPU time."""
    spamc(port, messages[0])  # warm up
    # A new last line on each, so that no two are alike.
    queue, lock = enumerate(itertools.cycle(messages)), threading.Lock()
    cpu_before, started = cpu_seconds(process), time.perf_counter()

    def client(_):
        count = 0
        while time.perf_counter() - started < seconds:
            with lock:
                number, raw = next(queue)
            spamc(port, raw + b"%d\n" % number)
            count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as clients:
        count = sum(clients.map(client, range(CLIENTS)))
    rates = count / (time.perf_counter() - started), count / (cpu_seconds(process) - cpu_before)
    print(f"{name:<10}{rates[0]:>12.1f}{rates[1]:>16.1f}", flush=True)
    return rates


def measure_filterd(training, messages, seconds):
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {label: Path(scratch, label) for label in ("spam", "ham")}
        for number, (label, path) in enumerate(training):
            folders[label].mkdir(exist_ok=True)
            (folders[label] / f"{number:05}").write_bytes(path.read_bytes())
        with Daemon(scratch, f'[spamd]\nlisten = "127.0.0.1:{port}"').train(**folders) as daemon:
            return measure("filterd", port, daemon.process, messages, seconds)


def measure_spamassassin(messages, seconds):
    port = free_port()
    command = [need_program("spamd"), "-L", "-x", "-m", "1", "-s", "stderr"]
    command += ["--listen", f"127.0.0.1:{port}"]
    command += ["-u", "nobody"] if os.geteuid() == 0 else []
    with running(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: is_listening(port))
        return measure("spamd -L", port, process, messages, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path, help="the folder that holds spamassassin/index")
    parser.add_argument("--seconds", type=float, default=10, help="of load on each server")
    args = parser.parse_args()
    stream = args.corpora / "spamassassin"
    index = map(str.split, (stream / "index").read_text().splitlines())
    rows = [(label, stream / path) for label, path in index]
    training, rest = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    # spamd gets through few of them, so they are taken from all over the stream.
    messages = [path.read_bytes() for start in range(31) for _, path in rest[start::31]]
    print(f"{'':<10}{'a second':>12}{'a CPU second':>16}")
    ours = measure_filterd(training, messages, args.seconds)
    theirs = measure_spamassassin(messages, args.seconds)
    print(f"{'ratio':<10}{ours[0] / theirs[0]:>12.1f}{ours[1] / theirs[1]:>16.1f}")


if __name__ == "__main__":
    main()
