"""Corrected messages, remembered so that they and their near-duplicates get the corrected verdict.

The weights take only a bounded step on one label, since the label may be wrong. A pin makes the
correction hold all the same, and touches no other mail. Likeness is estimated by one-permutation
MinHash, which a sorted vector of hashed features gives almost for nothing.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.vector import DIMENSIONS, TEXT_DIMENSIONS, Vector

CAPACITY = 4096
NEAR = 0.6  # the Jaccard similarity from which two texts are near-duplicates
SHORT_TEXT = 60  # features; "thanks" is too little to tell one sender's mail from another's

_BINS = 64
_SIGNATURE_STARTS = np.arange(0, DIMENSIONS, TEXT_DIMENSIONS // _BINS, dtype=np.int32)
_NONE_NEAR = (np.empty(0, np.intp), np.empty(0, np.bool_))


class Pin(NamedTuple):
    is_spam: bool
    is_exact: bool  # the corrected message itself, as far as its features show


class Pins(NamedTuple):
    keys: NDArray[np.int64]
    is_spam: NDArray[np.bool_]
    is_narrow: NDArray[np.bool_]  # doubted or disputed, so that it holds no near-duplicates
    signatures: NDArray[np.uint8]  # a column for each pin, oldest first

    @classmethod
    def empty(cls) -> Self:
        flags = np.empty(0, np.bool_)
        return cls(np.empty(0, np.int64), flags, flags, np.empty((2 * _BINS, 0), np.uint8))

    def add(self, key: int, vector: Vector, is_spam: bool, is_doubted: bool) -> "Pins":
        """A doubted correction holds near-duplicates only if it repeats an earlier one."""
        if not len(vector.indices):
            return self
        is_narrow = is_doubted and is_spam not in self.is_spam[self._near(vector)[0]]
        kept = slice(1 - CAPACITY, None)
        return Pins(
            np.append(self.keys[kept], key),
            np.append(self.is_spam[kept], is_spam),
            np.append(self.is_narrow[kept], is_narrow),
            np.hstack([self.signatures[:, kept], _signature(vector)[0]]),
        )

    def remove(self, key: int) -> "Pins":
        return self._without(self.keys == key)

    def dispute(self, vector: Vector, is_spam: bool) -> "Pins":
        """Let a new label win over the pins that contradict it."""
        near, is_exact = self._near(vector)
        is_contrary = self.is_spam[near] != is_spam
        if not is_contrary.any():
            return self
        is_narrow, is_replaced = self.is_narrow.copy(), np.zeros_like(self.is_narrow)
        is_narrow[near[is_contrary]] = is_replaced[near[is_contrary & is_exact]] = True
        return self._replace(is_narrow=is_narrow)._without(is_replaced)

    def find(self, vector: Vector) -> Pin | None:
        near, is_exact = self._near(vector)
        if not len(near):
            return None
        holding = near[is_exact] if is_exact.any() else near[~self.is_narrow[near]]
        return Pin(bool(self.is_spam[holding[-1]]), bool(is_exact.any())) if len(holding) else None

    def _near(self, vector: Vector) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """The pins on near-duplicates, and whether each matches in header and links too."""
        if not len(self.keys) or not len(vector.indices):
            return _NONE_NEAR
        signature, text_features = _signature(vector)
        bins = _BINS if text_features > SHORT_TEXT else len(signature)
        is_equal = self.signatures[:bins] == signature[:bins]
        matches = np.add.reduce(is_equal.view(np.uint8), axis=0, dtype=np.uint8)
        near = (matches > int(NEAR * bins)).nonzero()[0]
        if not len(near):
            return _NONE_NEAR
        return near, np.logical_and.reduce(self.signatures[:, near] == signature, axis=0)

    def _without(self, is_dropped: NDArray[np.bool_]) -> "Pins":
        if not is_dropped.any():
            return self
        return Pins(*(array.compress(~is_dropped, axis=-1) for array in self))


def _signature(vector: Vector) -> tuple[NDArray[np.uint8], int]:
    """A column with a byte of the first index in each bin, and the number of text features."""
    firsts = vector.indices.searchsorted(_SIGNATURE_STARTS)
    return vector.indices.take(firsts, mode="wrap").astype(np.uint8)[:, None], int(firsts[_BINS])
