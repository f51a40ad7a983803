"""The one way by which corrections and verdicts reach the store.

What the database cannot take waits in the outbox. A correction is durable when its call returns.
Verdict records are committed in groups, so a crash loses those of the last fifth of a second.
"""

import math
import threading
import time
from collections import deque

import structlog

from filterd.classifier import Judgement
from filterd.config import Config
from filterd.errors import StoreError
from filterd.mail.features import FEATURE_VERSION
from filterd.mail.message import Message
from filterd.metrics import count_problem
from filterd.store import records
from filterd.store.database import Database
from filterd.store.outbox import Outbox, Parcel
from filterd.store.records import Label, LabelKind, Sample, VerdictRecord
from filterd.text import printable

log = structlog.get_logger()

GROUP_SECONDS = 0.2
RETRY_SECONDS = 2
MOST_WAITING_PARCELS = 20_000  # past it, verdict records are dropped; corrections never are
SECONDS_A_SAMPLE = 10
SAMPLE_BURST = 100


def make_label(message: Message, is_spam: bool | None, mailbox: str, kind: LabelKind) -> Label:
    text = b"" if is_spam is None else records.pack_message(message)
    return Label(message.id, time.time(), printable(mailbox.lower()), kind, is_spam, text)


class Recorder:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database
        self._outbox = Outbox(config.state_dir)
        self._group: deque[VerdictRecord] = deque()
        self._has_records = threading.Event()
        self._flushing = threading.Lock()
        self._next_sample = -math.inf
        self._away_until = 0.0
        threading.Thread(target=self._flush_forever, daemon=True).start()

    def record_correction(self, label: Label) -> None:
        self.flush()  # the verdict that it corrects goes first
        try:
            self._store(Parcel(labels=[label]))
        except OSError as error:
            raise StoreError(f"cannot keep a correction: {error.strerror}") from error

    def record_verdict(self, judgement: Judgement) -> None:
        verdict, evidence = judgement
        record = VerdictRecord(
            verdict.id,
            time.time(),
            verdict.action,
            verdict.log_odds,
            verdict.threshold,
            verdict.exemption,
        )
        if evidence:
            kept = self._config.store.keep_text
            if kept == "all" or (kept == "flagged" and verdict.is_flagged):
                record.text = records.pack_message(evidence.message)
            # In shadow mode users see no verdict, so their silence says nothing.
            if not (verdict.exemption or self._config.shadow) and self._is_time_to_sample():
                vector = records.pack_vector(evidence.vector)
                record.sample = Sample(evidence.margin, FEATURE_VERSION, vector)
        self._group.append(record)
        if not self._has_records.is_set():
            self._has_records.set()

    def flush(self) -> None:
        with self._flushing:
            self._has_records.clear()
            group = [self._group.popleft() for _ in range(len(self._group))]
            try:
                if group:
                    self._store(Parcel(verdicts=group))
            except OSError as error:
                count_problem("records_dropped", len(group))
                log.error("verdict records were dropped", count=len(group), error=error.strerror)

    def _is_time_to_sample(self) -> bool:
        """By the clock alone, which keeps the sample unbiased and its cost fixed."""
        now = time.monotonic()
        if now < self._next_sample:
            return False
        earliest = now - SAMPLE_BURST * SECONDS_A_SAMPLE
        self._next_sample = max(self._next_sample, earliest) + SECONDS_A_SAMPLE
        return True

    def _store(self, parcel: Parcel) -> None:
        if time.monotonic() > self._away_until:
            try:
                parcel.deliver(self._database)
                return
            except StoreError as error:
                self._away_until = time.monotonic() + RETRY_SECONDS
                count_problem("store")
                log.warning("the database is away; records wait on disk", error=str(error))
        if not parcel.labels and len(self._outbox.waiting()) > MOST_WAITING_PARCELS:
            raise OSError(0, "too many are waiting for the database")
        self._outbox.put(parcel)

    def _flush_forever(self) -> None:
        while self._has_records.wait():
            time.sleep(max(GROUP_SECONDS, self._away_until - time.monotonic()))
            self.flush()
