"""Sharing a command's long work among the machine's cores, with the results in order.

Short work never pays for starting processes. They are spawned, since a fork would inherit the
store's connections and locks, and they end with the command even if it is killed.
"""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from filterd.errors import FilterdError

Batch = TypeVar("Batch")
Result = TypeVar("Result")

BATCHES_ALONE = 20
_MOST_PROCESSES = 3  # the command's own share of the work could not keep more of them busy


def map_batches(job: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    rest, cores = iter(batches), len(os.sched_getaffinity(0))
    yield from map(job, islice(rest, BATCHES_ALONE if cores > 1 else None))
    for first in rest:
        yield from _in_processes(job, chain([first], rest), min(cores, _MOST_PROCESSES))


def _in_processes(
    job: Callable[[Batch], Result], batches: Iterator[Batch], count: int
) -> Iterator[Result]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        with ProcessPoolExecutor(count, get_context("spawn"), _prepare_process) as pool:
            first = list(islice(batches, 2 * count))
            # The processes start now, and keep this mask: the command alone answers Ctrl-C.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                pending = deque(pool.submit(job, batch) for batch in first)
            finally:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            while pending:
                pending.extend(pool.submit(job, batch) for batch in islice(batches, 1))
                yield pending.popleft().result()
    except BrokenExecutor:
        raise FilterdError("a helper process was killed, perhaps for want of memory") from None


def _prepare_process() -> None:
    import threading
    from multiprocessing import parent_process

    from filterd.logs import configure_logging

    def end_with_command() -> None:
        if command := parent_process():
            command.join()
            os._exit(1)

    configure_logging(for_people=True)
    threading.Thread(target=end_with_command, daemon=True).start()
