"""From the journal to the published model.

The model is the newest build plus the later entries, learned one at a time. That is deterministic,
so each host, and `filterd train`, works it out for itself and they agree with no leader. Failures
raise StoreError or OSError and leave the last published model in place.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import structlog

from filterd.errors import StoreError, describe
from filterd.learners.stream import Lesson, interleaved
from filterd.mail.features import FEATURE_VERSION, extract_features
from filterd.model import Learner, Teaching, sender_of
from filterd.store import builds, reading, records, retention, snapshot
from filterd.store.database import Database
from filterd.store.files import locked
from filterd.store.snapshot import Snapshot, Version

log = structlog.get_logger()

Watch = Callable[[Iterable[Teaching], int], Iterable[Teaching]]
Map = Callable[[Callable[[Any], list[Teaching]], Iterable[Any]], Iterable[list[Teaching]]]


def _teaching(entry: reading.FullEntry, is_overruled: bool = False) -> Teaching | None:
    """None for an entry with nothing to learn from: a withdrawal, or one whose text is gone."""
    sender = ""
    try:
        if entry.is_spam is not None and entry.content:
            message = records.unpack_message(entry.content)
            vector = extract_features(message)
            sender = sender_of(message) if entry.mailbox else ""
        elif entry.features == FEATURE_VERSION:
            vector = records.unpack_vector(entry.vector)
        else:
            return None
    except Exception as error:  # one bad entry must not stop all learning for good
        log.error("cannot learn from a message", id=entry.message_id, error=describe(error))
        return None
    lesson = Lesson(entry.message_id, vector, entry.is_spam, entry.kind, entry.margin or 0.0)
    return Teaching(lesson, entry.mailbox, is_overruled, sender, entry.time)


def _fit_order(entries: Sequence[Any]) -> list[int]:
    """Bulk labels with their classes interleaved, then the others as they came."""
    bulk = [entry for entry in entries if entry.kind == "bulk"]
    spam = [entry.position for entry in bulk if entry.is_spam]
    ham = [entry.position for entry in bulk if not entry.is_spam]
    return interleaved(spam, ham) + [entry.position for entry in entries if entry.kind != "bulk"]


def needs_rebuild(progress: builds.Progress) -> bool:
    if progress.token and progress.features != FEATURE_VERSION:
        # During an upgrade, an older host must not undo a newer one's build.
        return progress.features < FEATURE_VERSION
    return progress.stale > progress.built_through


def _teachings(overruled: set[int], batch: list[reading.FullEntry]) -> list[Teaching]:
    return list(filter(None, [_teaching(entry, entry.position in overruled) for entry in batch]))


def rebuild(
    database: Database, watch: Watch = lambda teachings, _: teachings, map_batches: Map = map
) -> None:
    """Fit a new build on every label in force. The caller holds the rebuild lock."""
    head, entries = reading.in_force(database)
    overruled = {entry.position for entry in entries if entry.state == "overruled"}
    batches = reading.entries_at(database, _fit_order(entries))
    teachings = chain.from_iterable(map_batches(partial(_teachings, overruled), batches))
    learner = Learner.fit(watch(teachings, len(entries)), len(entries))
    shared = learner.model().shared
    content = records.pack_arrays(learner.to_arrays())
    builds.add(database, FEATURE_VERSION, (shared.spam_count, shared.ham_count), head, content)
    retention.drop_forgotten_texts(database)


class Trainer:
    def __init__(self, database: Database, state_dir: Path) -> None:
        self._database = database
        self._state_dir = state_dir
        self._learner: Learner | None = None
        self._version = Version(FEATURE_VERSION, build=0, position=0)
        self._published: object = None

    def catch_up(self) -> bool:
        """See that the journal's model stands published. False if it must wait for a rebuild."""
        progress = builds.progress(self._database)
        wanted = Version(FEATURE_VERSION, progress.token, progress.head)
        if self._published == (wanted, snapshot.fingerprint(self._state_dir)):
            return True
        # Read under the lock, so that no process publishes an older model over a newer one.
        with locked(self._state_dir / "model.lock"):
            if learner := self._advance():
                if not self._is_on_disk():
                    arrays = learner.model().to_arrays()
                    snapshot.publish(self._state_dir, Snapshot(self._version, arrays))
                self._published = (self._version, snapshot.fingerprint(self._state_dir))
        return learner is not None

    def bring_build_forward(self) -> None:
        """Store the present state, so that a restart has few entries to replay."""
        if learner := self._advance():
            content = records.pack_arrays(learner.to_arrays())
            version = self._version
            builds.bring_forward(self._database, version.build, version.position, content)

    def _is_on_disk(self) -> bool:
        try:
            if snapshot.load(self._state_dir, FEATURE_VERSION, False).version != self._version:
                return False
            snapshot.load(self._state_dir, FEATURE_VERSION)
        except (FileNotFoundError, snapshot.SnapshotError):
            return False
        return True

    def _advance(self) -> Learner | None:
        """The learner at the journal's head; None while it has to wait for a build."""
        progress = builds.progress(self._database)
        if progress.features > FEATURE_VERSION:
            raise StoreError("the model is a newer filterd's; upgrade, or `filterd model rebuild`")
        if progress.token and progress.features < FEATURE_VERSION:
            return None
        if self._learner is None or self._version.build != progress.token:
            self._start_from(progress)
        # Set aside meanwhile, so that a failure halfway leaves no learner with a wrong position.
        learner, self._learner = self._learner, None
        if learner is None:
            return None
        distrusted = learner.model().withheld.keys()
        for entry, replaced in reading.changes(
            self._database, self._version.position, progress.head
        ):
            is_taken_back = entry.is_spam is None or (
                replaced and replaced.mailbox == entry.mailbox
            )
            if replaced and (old := _teaching(replaced, is_overruled=not is_taken_back)):
                learner.forget(old)
            if new := _teaching(entry):
                learner.learn(new)
        if learner.model().withheld.keys() - distrusted:
            builds.request_rebuild(self._database)  # to remove all trace of that mailbox's labels
        position = max(progress.head, self._version.position)
        self._learner, self._version = learner, self._version._replace(position=position)
        return learner

    def _start_from(self, progress: builds.Progress) -> None:
        self._learner = None
        if not progress.token:
            self._learner, self._version = Learner(), Version(FEATURE_VERSION, 0, 0)
        elif build := builds.load(self._database, progress.token):
            try:
                self._learner = Learner.from_arrays(records.unpack_arrays(build.content))
            except Exception as error:  # the checksums of zstd and zip raise kinds of their own
                if not needs_rebuild(progress):
                    log.error("the stored model is damaged; rebuilding it", error=describe(error))
                    builds.request_rebuild(self._database)
            self._version = Version(FEATURE_VERSION, progress.token, build.position)
