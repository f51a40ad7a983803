"""All the watched mailboxes: finding them, and deciding whose turn it is.

Mailboxes with events go first. Listings, which catch up after a stop or lost events, fill the time
between. Trouble with the notes raises sqlite3.Error, and the next step carries on from there.
"""

import errno
import glob
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import structlog

from filterd.config import Config
from filterd.errors import describe
from filterd.maildir.changes import SETTLE_NS
from filterd.maildir.directory import Directory
from filterd.maildir.mailbox import TURN_SECONDS, Mailbox, Surroundings
from filterd.maildir.notes import DAY_NS
from filterd.metrics import count_problem
from filterd.text import printable

log = structlog.get_logger()

_LONGEST_WAIT_SECONDS = 0.5
_SEARCH_SHARE = 0.002  # of a core, for finding new mailboxes
_POLL_SHARE = 0.05  # of a core, for mailboxes past the limit on watches
# Every mailbox is listed now and then, which keeps the catching up after a restart short.
_SWEEP_SECONDS = 3600


def watched_patterns(config: Config) -> dict[str, bool]:
    """Each pattern of mailboxes, and whether the mail that arrives there is filtered."""
    patterns = dict.fromkeys(config.maildir.paths, config.maildir.filter)
    if config.smtp and config.smtp.deliver:
        patterns.setdefault(glob.escape(str(config.smtp.deliver)), False)
    return patterns


class Site:
    def __init__(self, around: Surroundings, alive: Callable[[], None], started_ns: int) -> None:
        self._around = around
        self._alive = alive
        self._patterns = watched_patterns(around.service.config)
        self._since_ns = around.notes.watched_since(list(self._patterns), started_ns)
        self._mailboxes: dict[str, Mailbox] = {}
        self._by_directory: dict[tuple[int, int], str] = {}
        self._refused: set[str] = set()
        self._due: dict[Mailbox, int] = {}
        self._backlog: deque[Mailbox] = deque()
        self._polled: dict[Mailbox, None] = {}  # the longest unvisited first
        self._unswept: list[Mailbox] = []
        self._next_search = self._next_poll = 0.0
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        self._has_caught_up = self._has_polled = False
        around.notes.forget_gone_mailboxes()

    def step(self, may_wait: bool) -> None:
        self._search()
        self._listen(self._seconds_to_wait() if may_wait else 0)
        now = time.time_ns()
        for mailbox in [mailbox for mailbox, due_ns in self._due.items() if due_ns <= now]:
            self._give_turn(mailbox)
        self._catch_up()
        self._poll()
        self._sweep()

    def _seconds_to_wait(self) -> float:
        if self._backlog:
            return 0
        soonest = min(self._due.values(), default=2**63)
        return max(0, min((soonest - time.time_ns()) / 10**9, _LONGEST_WAIT_SECONDS))

    def _listen(self, seconds: float) -> None:
        if not (events := self._around.events):
            time.sleep(seconds)
            return
        for (mailbox, folder, part), event in events.take(seconds):
            if mailbox.hear(folder, part, event) and self._mailboxes.get(mailbox.path) is mailbox:
                due_ns = event.time_ns + SETTLE_NS
                self._due[mailbox] = min(due_ns, self._due.get(mailbox, due_ns))
        if events.take_loss():
            count_problem("events_lost")
            log.warning("inotify lost events, so every mailbox is listed again")
            for mailbox in self._mailboxes.values():
                mailbox.needs_listing = True
            self._backlog = deque(self._mailboxes.values())

    def _give_turn(self, mailbox: Mailbox) -> None:
        self._alive()
        self._due[mailbox] = time.time_ns()  # stays so if the turn fails
        if (due_ns := mailbox.take_turn()) is None:
            del self._due[mailbox]
        else:
            self._due[mailbox] = due_ns
        self._polled.pop(mailbox, None)
        if mailbox.is_polled:
            self._polled[mailbox] = None

    def _catch_up(self) -> None:
        deadline = time.monotonic() + TURN_SECONDS
        while self._backlog and time.monotonic() < deadline:
            if (mailbox := self._backlog.popleft()).needs_listing:
                self._give_turn(mailbox)
        if not (self._has_caught_up or self._backlog or any(m.is_catching_up for m in self._due)):
            self._has_caught_up = True
            log.info("watching", mailboxes=len(self._mailboxes))

    def _poll(self) -> None:
        if not self._polled or (started := time.monotonic()) < self._next_poll:
            return
        if not self._has_polled:
            self._has_polled = True
            log.warning(
                "some mailboxes cannot be watched and are polled; "
                "raise fs.inotify.max_user_watches and max_user_instances"
            )
        for mailbox in list(self._polled):
            self._list_again(mailbox)
            if time.monotonic() > started + TURN_SECONDS:
                break
        self._next_poll = started + TURN_SECONDS / _POLL_SHARE

    def _sweep(self) -> None:
        if self._mailboxes and time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS / len(self._mailboxes)
            self._unswept = self._unswept or list(self._mailboxes.values())
            self._list_again(self._unswept.pop())

    def _list_again(self, mailbox: Mailbox) -> None:
        mailbox.needs_listing = True
        self._give_turn(mailbox)

    def _search(self) -> None:
        """Find new mailboxes, and drop those that have gone."""
        if time.monotonic() < self._next_search:
            return
        started = time.thread_time()
        found: dict[str, str] = {}
        for pattern in self._patterns:
            paths = [os.path.normpath(path) for path in glob.iglob(pattern)]
            found = dict.fromkeys(paths, pattern) | found
            if not (paths or self._next_search):
                log.warning("no mailbox matches yet", pattern=pattern)
        cost = time.thread_time() - started
        for path in self._mailboxes.keys() - found.keys():
            self._drop(path)
        # Links go last, so that a mailbox with two paths is known by its own.
        new = sorted(found.keys() - self._mailboxes.keys(), key=_has_link)
        opened = [each for path in new if (each := self._open(path, found[path]))]
        # Mail that came while the watcher was stopped is in the inboxes that changed last.
        self._backlog += (mailbox for _, mailbox in sorted(opened, key=lambda each: -each[0]))
        cost = cost if opened else time.thread_time() - started
        self._next_search = time.monotonic() + max(_LONGEST_WAIT_SECONDS, cost / _SEARCH_SHARE)

    def _open(self, path: str, pattern: str) -> tuple[int, Mailbox] | None:
        self._alive()
        # A new user's first mail counts as new. The old mail of a user who moves here does not.
        since_ns = max(self._since_ns[pattern], time.time_ns() - DAY_NS)
        mailbox = Mailbox(self._around, path, self._patterns[pattern], since_ns)
        try:
            with Directory.open_root(Path(path)) as root:
                directory = (root.owner.st_dev, root.owner.st_ino)
                if _is_same(self._by_directory.get(directory), root):
                    return None
                changed_ns = mailbox.watch_inbox(root)
        except OSError as error:
            if error.errno != errno.ENOENT and path not in self._refused:
                self._refused.add(path)
                count_problem("unreadable_file")
                log.warning("cannot watch", path=printable(path), error=printable(describe(error)))
            return None
        self._mailboxes[path], self._by_directory[directory] = mailbox, path
        return changed_ns, mailbox

    def _drop(self, path: str) -> None:
        mailbox = self._mailboxes.pop(path)
        self._due.pop(mailbox, None)
        self._polled.pop(mailbox, None)
        self._unswept = [other for other in self._unswept if other is not mailbox]
        self._by_directory = {
            key: other for key, other in self._by_directory.items() if other != path
        }


def _has_link(path: str) -> bool:
    return os.path.realpath(path) != path


def _is_same(path: str | None, root: Directory) -> bool:
    try:
        return path is not None and os.path.samestat(os.stat(path), root.owner)
    except OSError:
        return False
