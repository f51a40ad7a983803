"""Labels and verdict records that wait on this host's disk while the database is away."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import structlog

from filterd.store import journal, verdicts
from filterd.store.database import Database
from filterd.store.files import locked, replacing
from filterd.store.records import Label, VerdictRecord

log = structlog.get_logger()


class Parcel(msgspec.Struct):
    labels: Sequence[Label] = ()
    verdicts: Sequence[VerdictRecord] = ()

    def deliver(self, database: Database) -> None:
        if self.verdicts:
            verdicts.record(database, self.verdicts)
        if self.labels:
            journal.append(database, self.labels)


class Outbox:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "outbox"

    def waiting(self) -> list[Path]:
        """The parcels, oldest first."""
        return sorted(self._folder.glob("*.parcel"))

    def oldest_time(self) -> list[float]:
        """When the oldest parcel was put, if there is one."""
        return [int(path.name.partition("-")[0]) / 1e9 for path in self.waiting()[:1]]

    def put(self, parcel: Parcel) -> None:
        with replacing(self._folder / f"{time.time_ns()}-{os.getpid()}.parcel") as file:
            file.write(msgspec.msgpack.encode(parcel))

    def drain(self, database: Database) -> None:
        if not self.waiting():
            return
        with locked(self._folder):
            for path in self.waiting():
                try:
                    parcel = msgspec.msgpack.decode(path.read_bytes(), type=Parcel)
                except msgspec.DecodeError:
                    aside = path.rename(path.with_suffix(".damaged"))
                    log.error("a waiting record is damaged, and was set aside", file=str(aside))
                    continue
                # A crash may have come between its commit and its removal.
                if not (parcel.verdicts and verdicts.is_recorded(database, parcel.verdicts[0])):
                    parcel.deliver(database)
                path.unlink()
