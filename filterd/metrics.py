"""The daemon's own counts, in memory that all its processes share.

Each process adds to its own row, so none waits for another, and a full disk cannot stop them.
The rows outlive their processes. The supervisor also reads signs of life from them.
"""

import mmap
import time
from bisect import bisect_left
from typing import Literal, get_args

from filterd.verdict import ACTIONS, Exemption, Verdict

Problem = Literal[
    "relay",
    "store",
    "records_dropped",
    "process_died",
    "refused_client",
    "over_limit",
    "unreadable_file",
    "watch_limit",
    "events_lost",
]
PROBLEMS: tuple[Problem, ...] = get_args(Problem)
EXEMPTIONS: tuple[Exemption, ...] = get_args(Exemption)
LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
ROWS = 1024

_NAMES = (
    *ACTIONS,
    *EXEMPTIONS,
    *PROBLEMS,
    *(f"last {name}" for name in (*PROBLEMS, *EXEMPTIONS)),
    *(f"latency {bucket}" for bucket in range(len(LATENCY_BOUNDS) + 1)),
    "latency sum",
    "heartbeat",
    "serving",  # 1 while a worker or the watcher has the row
    "scoring",  # a checksum of the message in hand, so a crash can be laid at its door
)
_COLUMN = {name: column for column, name in enumerate(_NAMES)}
_cells = memoryview(mmap.mmap(-1, ROWS * len(_NAMES) * 8)).cast("d")
_own = _cells[: len(_NAMES)]


def use_row(row: int) -> None:
    global _own
    _own = _cells[row * len(_NAMES) : (row + 1) * len(_NAMES)]


def put(name: str, value: float) -> None:
    _own[_COLUMN[name]] = value


def by_row(name: str) -> "memoryview[float]":
    return _cells[_COLUMN[name] :: len(_NAMES)]


def total(name: str) -> float:
    return sum(by_row(name))


def seconds_since(name: Problem | Exemption) -> float:
    return time.time() - max(by_row(f"last {name}"))


def beat() -> None:
    put("heartbeat", time.monotonic())


def count_problem(kind: Problem | Exemption, times: int = 1) -> None:
    _own[_COLUMN[kind]] += times
    put(f"last {kind}", time.time())


def count_verdict(verdict: Verdict) -> None:
    _own[_COLUMN[verdict.action]] += 1
    if verdict.exemption:
        count_problem(verdict.exemption)


def count_latency(seconds: float) -> None:
    _own[_COLUMN["latency 0"] + bisect_left(LATENCY_BOUNDS, seconds)] += 1
    _own[_COLUMN["latency sum"]] += seconds
    beat()  # a run of slow messages can keep the event loop from its own beat
