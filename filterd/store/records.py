"""What is handed to the store, and how messages, vectors and models are packed for it."""

import io
import threading
from typing import Any, Literal

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from filterd.learners.vector import Vector
from filterd.mail.message import Message
from filterd.verdict import Action, Exemption

LabelKind = Literal["bulk", "correction", "implied"]
OPERATOR = ""  # the mailbox of a label that no single user gave

_FASTEST = 1


class _Codecs(threading.local):
    """Setting one up costs as much as using it on a message, and threads cannot share them."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(_FASTEST).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Codecs()


class Label(msgspec.Struct):
    message_id: str
    time: float
    mailbox: str
    kind: LabelKind
    is_spam: bool | None  # None takes the label back
    text: bytes


class Sample(msgspec.Struct):
    margin: float
    features: int
    vector: bytes


class VerdictRecord(msgspec.Struct):
    message_id: str
    time: float
    action: Action
    log_odds: float
    threshold: float
    exemption: Exemption | None
    text: bytes | None = None
    sample: Sample | None = None


def pack_message(message: Message) -> bytes:
    return _zstd.compress(msgspec.msgpack.encode(message))


def unpack_message(content: bytes) -> Message:
    return msgspec.msgpack.decode(_zstd.decompress(content), type=Message)


def pack_vector(vector: Vector) -> bytes:
    content = vector.indices.astype("<i4").tobytes() + vector.values.astype("<f4").tobytes()
    return _zstd.compress(content)


def unpack_vector(content: bytes) -> Vector:
    indices, values = np.frombuffer(_zstd.decompress(content), "<i4").reshape(2, -1)
    return Vector(indices, values.view("<f4"))


def pack_arrays(arrays: dict[str, NDArray[Any]]) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return _zstd.compress(file.getbuffer())


def unpack_arrays(content: bytes) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(_zstd.decompress(content))) as archive:
        return dict(archive)
