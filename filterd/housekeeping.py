"""The slow work that no message and no correction waits for: rebuilds, samples and retention."""

import time

import structlog

from filterd import trainer
from filterd.config import Config
from filterd.store import builds, journal, retention
from filterd.store.database import Database
from filterd.store.verdicts import HOUR

log = structlog.get_logger()

REPORTING_SECONDS = 12 * HOUR  # how long users get to object before silence counts for anything
LONGEST_REPLAY = 200  # journal entries past the stored build
REBUILD_SHARE = 0.1  # of the time


class Housekeeper:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database
        self._next_rebuild = self._next_settling = self._next_pruning = 0.0

    def do_what_is_due(self) -> None:
        now = time.monotonic()
        if now > self._next_settling:
            journal.settle_samples(self._database, time.time() - REPORTING_SECONDS)
            self._next_settling = now + 60
        if now > self._next_pruning or any(self._model_work()):
            with self._database.rebuild_lock(wait=False) as is_held:
                if is_held:
                    self._do_locked_work(now)

    def _model_work(self) -> tuple[bool, bool]:
        """Whether to rebuild, and whether to bring the stored build forward."""
        progress = builds.progress(self._database)
        is_far_behind = progress.head - progress.position > LONGEST_REPLAY
        is_wanted = trainer.needs_rebuild(progress) or (is_far_behind and not progress.token)
        return is_wanted and time.monotonic() > self._next_rebuild, is_far_behind and not is_wanted

    def _do_locked_work(self, now: float) -> None:
        should_rebuild, should_bring_forward = self._model_work()
        if should_rebuild:
            trainer.rebuild(self._database)
            seconds = time.monotonic() - now
            self._next_rebuild = now + seconds / REBUILD_SHARE
            log.info("rebuilt the model", seconds=round(seconds, 1))
        elif should_bring_forward:
            trainer.Trainer(self._database, self._config.state_dir).bring_build_forward()
        if now > self._next_pruning:
            retention.prune(self._database, self._config.store, time.time())
            self._next_pruning = now + HOUR
