"""What is handed to the store, and how messages, vectors and models are packed for it."""

import io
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
    return zstandard.compress(msgspec.msgpack.encode(message), _FASTEST)


def unpack_message(content: bytes) -> Message:
    return msgspec.msgpack.decode(zstandard.decompress(content), type=Message)


def pack_vector(vector: Vector) -> bytes:
    content = vector.indices.astype("<i4").tobytes() + vector.values.astype("<f4").tobytes()
    return zstandard.compress(content, _FASTEST)


def unpack_vector(content: bytes) -> Vector:
    indices, values = np.frombuffer(zstandard.decompress(content), "<i4").reshape(2, -1)
    return Vector(indices, values.view("<f4"))


def pack_arrays(arrays: dict[str, NDArray[Any]]) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return zstandard.compress(file.getbuffer(), _FASTEST)


def unpack_arrays(content: bytes) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(zstandard.decompress(content))) as archive:
        return dict(archive)
