"""The published model: one file that every scoring process on a host maps and shares.

It is derived from the database, so a damaged or outdated one raises SnapshotError and the trainer
writes it anew. The file is a single NumPy record, whose fields are the model's arrays.
"""

import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from filterd.errors import FilterdError
from filterd.store.files import replacing

FILE_NAME = "model.npy"


class SnapshotError(FilterdError):
    pass


class Version(NamedTuple):
    """Hosts whose versions are equal have the same model."""

    features: int
    build: int  # names the rebuild that the model started from
    position: int  # the last journal entry in it


class Snapshot(NamedTuple):
    version: Version
    arrays: dict[str, NDArray[Any]]


def _checksum(record: NDArray[Any]) -> int:
    return zlib.crc32(record.view(np.uint8)[record["checksum"].nbytes :].data)


def publish(state_dir: Path, snapshot: Snapshot) -> None:
    """The caller holds the model lock."""
    fields = {"checksum": np.array(0), "version": np.array(snapshot.version), **snapshot.arrays}
    layout = [(name, array.dtype, array.shape) for name, array in fields.items()]
    record = np.zeros(1, np.dtype(layout, align=True))
    for name, array in fields.items():
        record[name] = array
    record["checksum"] = _checksum(record)
    for abandoned in state_dir.glob(f".{FILE_NAME}.*"):
        abandoned.unlink()
    with replacing(state_dir / FILE_NAME) as file:
        np.save(file, record)


def load(state_dir: Path, features: int, verify: bool = True) -> Snapshot:
    """Map the snapshot. Raises FileNotFoundError where none has been published."""
    path = state_dir / FILE_NAME
    try:
        # Not np.load: it opens the path again to map it, and a newer file may be there by then.
        with path.open("rb") as file:
            npy.read_magic(file)
            shape, _, layout = npy.read_array_header_1_0(file)
            record = np.asarray(np.memmap(file, layout, "r", file.tell(), shape))
        arrays = {name: record[name][0, ...] for name in record.dtype.names or ()}
        checksum, version = arrays.pop("checksum"), Version(*arrays.pop("version").tolist())
    except OSError:
        raise
    except Exception as error:  # NumPy's header parser raises many kinds
        raise SnapshotError(f"{path} is damaged") from error
    if verify and checksum != _checksum(record):
        raise SnapshotError(f"{path} is damaged")
    if version.features != features:
        raise SnapshotError(f"{path} was made for another feature set")
    return Snapshot(version, arrays)


class Fingerprint(NamedTuple):
    inode: int
    size: int
    modified: int


def fingerprint(state_dir: Path) -> Fingerprint | None:
    """Changes whenever the file does; None where there is no file."""
    try:
        status = os.stat(f"{state_dir}/{FILE_NAME}")
    except FileNotFoundError:
        return None
    return Fingerprint(status.st_ino, status.st_size, status.st_mtime_ns)
