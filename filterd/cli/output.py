"""What the commands show on a terminal."""

import sys
import time
from collections.abc import Iterable, Sequence
from typing import TypeVar

from filterd.text import printable

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """The items, with a bar on standard error once they take long and somebody is watching."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, description, total, leave=False, unit="", delay=0.5)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def complain(text: object) -> None:
    print(f"filterd: {printable(str(text))}", file=sys.stderr)


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


class Skips:
    """Reports each bad file that a command passes over, and makes its exit status 1."""

    status = 0

    def __call__(self, complaint: str) -> None:
        complain(complaint)
        self.status = 1
