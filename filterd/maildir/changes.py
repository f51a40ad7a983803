"""The files of one mailbox that have come, gone or changed, and wait to be looked at.

Changes come from inotify's events or from a listing, and are given out in the order in which they
happened. They are kept in memory only: a listing finds them again.
"""

import dataclasses
import time
from collections.abc import Iterator

from filterd.maildir.events import Event
from filterd.maildir.names import split_file_name

# Time for the other half of a rename or a MOVE to be heard of.
SETTLE_NS = 50 * 10**6
_WRITER_PATIENCE_NS = 60 * 10**9


@dataclasses.dataclass(slots=True)
class Change:
    folder: str
    base: str
    file: str  # "new/NAME" or "cur/NAME", as last heard of
    time_ns: int  # when it was first heard of
    gone_ns: int | None = None
    due_ns: int = 0
    was_named: bool = False  # it came, or got a new name, since the notes were written
    is_listed: bool = False  # found by a listing, so its way here is not known
    is_old: bool = False  # it was there before the watcher was, and so says nothing
    came_to_new: bool = False
    was_written: bool = False  # in place, perhaps over an earlier file of that name
    waiting_since_ns: int = 0

    @property
    def place(self) -> str:
        return place_of(self.file, self.base)

    def wait(self, patience: float) -> None:
        """Raise NotYet, until this change has waited for that many seconds in all."""
        now = time.time_ns()
        self.waiting_since_ns = self.waiting_since_ns or now
        if now < self.waiting_since_ns + patience * 10**9:
            raise NotYet(0.25)


class NotYet(Exception):
    """The change must be looked at again after some seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def place_of(file: str, base: str) -> str:
    """A file's path without the base of its name. Both "new/" and "cur/" are four long."""
    return file[:4] + file[4 + len(base) :]


def file_at(place: str, base: str) -> str:
    return place[:4] + base + place[4:]


class Changes:
    __slots__ = ("_waiting",)

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], Change] = {}

    def hear(self, folder: str, part: str, event: Event) -> None:
        base, file = split_file_name(event.name)[0], f"{part}/{event.name}"
        settled_ns = event.time_ns + SETTLE_NS
        change = self._waiting.get((folder, base))
        if change is None:
            change = self._waiting[folder, base] = Change(folder, base, file, event.time_ns)
            change.due_ns = settled_ns
        if event.kind in ("renamed", "deleted"):
            if change.file == file:  # else it was linked under its next name already
                change.gone_ns = event.time_ns
                change.due_ns = settled_ns if event.kind == "renamed" else change.time_ns
            return
        if change.gone_ns:
            change.due_ns = change.time_ns + SETTLE_NS
        change.file, change.gone_ns, change.was_named = file, None, True
        change.came_to_new |= part == "new"
        # A maildir's files should come whole from tmp, but `cp` writes them in place.
        if event.kind == "writing":
            change.was_written = True
            change.due_ns = event.time_ns + _WRITER_PATIENCE_NS
        elif event.kind == "written":
            change.due_ns = settled_ns

    def add_listed(self, change: Change) -> None:
        heard = self._waiting.setdefault((change.folder, change.base), change)
        heard.gone_ns, heard.file = change.gone_ns, change.file

    def due(self) -> Iterator[Change]:
        """Departures go first, so that an arrival can be traced to where it came from."""
        now = time.time_ns()
        due = [change for change in self._waiting.values() if change.due_ns <= now]
        yield from (change for change in due if change.gone_ns)
        yield from (change for change in due if not change.gone_ns)

    def next_due_ns(self) -> int | None:
        return min((change.due_ns for change in self._waiting.values()), default=None)

    def remove(self, change: Change) -> None:
        del self._waiting[change.folder, change.base]
        if not self._waiting:
            self.clear()

    def clear(self) -> None:
        self._waiting = {}  # a dict keeps its largest size
