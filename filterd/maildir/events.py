"""What inotify says of the watched directories, in order, through one instance for the site.

watchdog's Observer takes a thread for each scheduled folder and watches by path. A site has a
hundred thousand directories, any of which a user may swap for a symlink, so this builds on the
layer below it. A directory that cannot be watched raises OSError; lost events are reported.
"""

import ctypes
import os
import queue
import time
from collections.abc import Iterator
from typing import Generic, Literal, NamedTuple, TypeVar

from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import InotifyEvent, InotifyFD, inotify_add_watch

from filterd.maildir.directory import Directory

Kind = Literal["came", "writing", "written", "renamed", "deleted", "layout"]
Place = TypeVar("Place")

_MOST_WAITING = 100_000
_MOST_AT_ONCE = 5_000

_ENTRIES = In.IN_CREATE | In.IN_DELETE | In.IN_MOVE | In.IN_MOVE_SELF
_WRITES = In.IN_MODIFY | In.IN_CLOSE_WRITE
_KINDS: dict[int, Kind] = {
    In.IN_CREATE: "came",
    In.IN_MOVED_TO: "came",
    In.IN_MODIFY: "writing",
    In.IN_CLOSE_WRITE: "written",
    In.IN_MOVED_FROM: "renamed",
    In.IN_DELETE: "deleted",
}


class Event(NamedTuple):
    kind: Kind  # "layout": a directory came or went
    name: str
    time_ns: int


class Events(InotifyFD, Generic[Place]):
    def __init__(self) -> None:
        super().__init__()
        self._places: dict[int, Place] = {}
        self._waiting: queue.SimpleQueue[tuple[InotifyEvent, int]] = queue.SimpleQueue()
        self._were_lost = False
        self.start()

    def watch(self, directory: Directory, place: Place, holds_mail: bool) -> None:
        mask = _ENTRIES | In.IN_EXCL_UNLINK | (_WRITES if holds_mail else 0)
        descriptor = inotify_add_watch(self._inotify_fd, b"/proc/self/fd/%d" % directory.fd, mask)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._places[descriptor] = place

    def handle_event(self, event: InotifyEvent) -> None:
        """Called on watchdog's thread."""
        if event.is_queue_overflow or self._waiting.qsize() > _MOST_WAITING:
            self._were_lost = True
        elif event.is_directory or not event.name.startswith(b"dovecot"):
            self._waiting.put((event, time.time_ns()))

    def take(self, seconds: float) -> Iterator[tuple[Place, Event]]:
        """The events so far, waiting up to that long for a first one."""
        for count in range(_MOST_AT_ONCE):
            try:
                event, time_ns = self._waiting.get(block=count == 0, timeout=seconds)
            except queue.Empty:
                return
            if (place := self._places.get(event.wd)) is not None:
                yield (
                    place,
                    Event(_KINDS.get(event.mask, "layout"), os.fsdecode(event.name), time_ns),
                )
            if event.is_ignored:
                self._places.pop(event.wd, None)

    def take_loss(self) -> bool:
        """Whether events were lost since the last call."""
        if were_lost := self._were_lost:
            self._were_lost = False
        return were_lost
