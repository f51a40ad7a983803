"""A time limit that is cheap to move, since a connection moves its own at every step."""

import asyncio
import math
from collections.abc import Callable


class Deadline:
    """Calls on_expiry once the time that was last set has passed, unless it was cleared."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_expiry: Callable[[], None]) -> None:
        self._loop = loop
        self._on_expiry: Callable[[], None] | None = on_expiry
        self._due = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_set(self) -> bool:
        return self._due != math.inf

    def set(self, seconds: float) -> None:
        self._due = self._loop.time() + seconds
        # A timer that fires too early starts the next one, so only a late one is replaced.
        if self._due < self._timer_due and self._on_expiry:
            self._start_timer()

    def clear(self) -> None:
        self._due = math.inf

    def close(self) -> None:
        self._on_expiry = None
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _start_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._due
        self._timer = self._loop.call_later(self._due - self._loop.time(), self._check)

    def _check(self) -> None:
        has_expired = self._due <= self._timer_due
        self._timer, self._timer_due = None, math.inf
        if has_expired and self._on_expiry:
            self.clear()
            self._on_expiry()
        elif self.is_set:
            self._start_timer()
