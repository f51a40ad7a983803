"""The maildir watcher: filters arriving mail, and learns from what users do with theirs.

It runs until it is told to stop. While its notes or the store cannot be used it waits and tries
again; mail stays where it was delivered. Damaged notes are set aside and begun anew.
"""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable

import structlog

from filterd.errors import FilterdError, StoreError, describe
from filterd.maildir import notes
from filterd.maildir.events import Events
from filterd.maildir.mailbox import RETRY_SECONDS, TURN_SECONDS, Place, Surroundings
from filterd.maildir.site import Site
from filterd.metrics import count_problem
from filterd.service import Service
from filterd.store.database import is_damage

log = structlog.get_logger()


def watch(
    service: Service,
    stopping: threading.Event,
    alive: Callable[[], None],
    started_ns: int | None = None,
) -> None:
    """At the first start, mail from before started_ns is left as it is."""
    started_ns = started_ns or time.time_ns()
    while not stopping.is_set():
        try:
            _watch(service, stopping, alive, started_ns)
        except (sqlite3.Error, OSError, FilterdError) as error:
            _report(error)
            if is_damage(error):
                with contextlib.suppress(OSError):
                    notes.set_aside(service.config.state_dir)
                    log.error("the watcher's notes were damaged, and are begun anew")
                    continue
            alive()
            stopping.wait(RETRY_SECONDS)


def _watch(
    service: Service, stopping: threading.Event, alive: Callable[[], None], started_ns: int
) -> None:
    with contextlib.ExitStack() as stack:
        noted = stack.enter_context(contextlib.closing(notes.Notes(service.config.state_dir)))
        events: Events[Place] | None = None
        with contextlib.suppress(OSError):
            events = Events()
            stack.callback(events.stop)
        site = Site(Surroundings(service, noted, events), alive, started_ns)
        sender = _Sender(service, noted)
        while not stopping.is_set():
            try:
                site.step(may_wait=not sender.send_some())
            except sqlite3.OperationalError as error:  # locked, or the disk is full
                _report(error)
                stopping.wait(RETRY_SECONDS)
            alive()


def _report(error: Exception) -> None:
    count_problem("store")
    reason = str(error) if isinstance(error, sqlite3.Error) else describe(error)
    log.warning("the watcher has to wait", error=reason)


class _Sender:
    """Passes noted corrections to the store. After a crash one may go twice, and counts once."""

    def __init__(self, service: Service, noted: notes.Notes) -> None:
        self._service = service
        self._notes = noted
        self._last_mailbox = ""
        self._next_try = 0.0

    def send_some(self) -> bool:
        """Returns whether there is more to send at once."""
        deadline = time.monotonic() + TURN_SECONDS
        while self._next_try <= time.monotonic() < deadline:
            if not (unsent := self._notes.next_unsent(after=self._last_mailbox)):
                return False
            number, self._last_mailbox, (message, label, is_implied) = unsent
            try:
                self._service.correct(message, label, self._last_mailbox, implied=is_implied)
            except StoreError as error:
                _report(error)
                self._next_try = time.monotonic() + RETRY_SECONDS
            else:
                self._notes.remove_unsent(number)
        return self._next_try <= time.monotonic()
