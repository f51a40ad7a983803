"""Time limits that are cheap to move, since a connection moves its own at every step."""

import asyncio
import math
from collections.abc import Callable

DRAIN_IDLE_SECONDS = 5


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


class IdleLimit(Deadline):
    """How long a client may keep us waiting. It is clear while the client waits for us."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, seconds: float, on_expiry: Callable[[], None]
    ) -> None:
        super().__init__(loop, on_expiry)
        self._seconds = seconds

    def start(self) -> None:
        self.set(self._seconds)

    def renew(self) -> None:
        """The client has shown life, so a slow transfer is not cut off."""
        if self.is_set:
            self.set(self._seconds)

    def shorten_for_drain(self) -> None:
        self._seconds = min(self._seconds, DRAIN_IDLE_SECONDS)
        self.renew()
