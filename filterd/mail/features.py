"""A message's hashed features: 4-grams of its text, its header fields and its links."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.learners.vector import INDEX_BITS, Vector
from filterd.mail.message import Message

FEATURE_VERSION = 1


class Source(NamedTuple):
    """A readable piece of a message, and the features that came from it."""

    field: str  # "text", "link", "attachment" or a header's name
    text: str
    indices: NDArray[np.int32]  # no index is in two sources


def _fields(message: Message) -> dict[str, str]:
    headers = " ".join(value for name, value in message.headers.items() if name != "date")
    return {"header": headers, "text": message.text[:3000], "link": " ".join(message.links)[:500]}


def _hashes(field: str, text: str) -> NDArray[np.int32]:
    data = f" {text.lower()}   ".encode()
    grams = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    return np.array((grams + len(field)) * np.uint32(0x9E3779B1) >> (32 - INDEX_BITS), np.int32)


def extract_features(message: Message) -> Vector:
    hashes = [_hashes(field, text) for field, text in _fields(message).items()]
    indices = np.unique(np.concatenate(hashes))
    return Vector(indices, np.full(len(indices), len(indices) ** -0.5, np.float32))


def describe_features(message: Message) -> list[Source]:
    """The vector's indices, shared out among the words, links and headers that made them."""
    sources, seen = [], np.empty(0, np.int32)
    for field, text in _fields(message).items():
        for word in dict.fromkeys(text.split()):
            indices = np.setdiff1d(_hashes(field, word)[:-2], seen)
            seen = np.concatenate([seen, indices])
            sources.append(Source(field, word, indices))
    return sources
