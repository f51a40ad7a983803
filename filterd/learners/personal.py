"""Each mailbox's own adjustment to the shared log-odds, from that mailbox's corrections.

A correction is remembered in 72 bytes: its label, its sender's hash and a sketch of its text.
A near copy of a corrected message follows that label. Mail that is akin to corrected mail, by
sender or by content, moves a third of the way with each of the latest corrections that agree.

The adjustment pulls toward fixed log-odds, where an offset would be relative. So it holds wherever
the shared model goes later, and does nothing while the shared model agrees.
"""

import bisect
import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays
from filterd.learners.vector import DIMENSIONS, TEXT_DIMENSIONS, Vector

CORRECTIONS_TO_CONVINCE = 3
CONVINCED_LOG_ODDS = 5.0  # past quarantine's default cost; one user's taste never rejects mail
ROWS_A_MAILBOX = 256
ROWS_A_SITE = 100_000

# Two sketches match in about the share of their bins that is their Jaccard similarity.
BINS = 64
NEAR_COPY_BINS, AKIN_BINS = 52, 32

# A row is the sender's hash with the label in its lowest bit, then the sketch. Oldest rows first.
Rows = NDArray[np.uint64]
_NO_ROWS: Rows = np.empty((0, 1 + BINS // 8), np.uint64)
_TEXT_STARTS = np.linspace(0, TEXT_DIMENSIONS, BINS + 1, dtype=np.int32)
_ALL_STARTS = np.linspace(0, DIMENSIONS, BINS + 1, dtype=np.int32)


def _hash(name: str) -> int:
    """An even number, which is 0 for no name."""
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=7).digest()
    return int.from_bytes(digest) << 1 if name else 0


def _sketch(vector: Vector) -> tuple[NDArray[np.uint8], bool]:
    """A one-permutation MinHash, and whether it is of the text alone.

    A short text such as "thanks" says too little, so there the headers are sketched with it.
    """
    if not len(vector.indices):
        return np.zeros(BINS, np.uint8), False
    firsts = vector.indices.searchsorted(_TEXT_STARTS)
    is_long = bool(firsts[-1] >= BINS)
    if not is_long:
        firsts = vector.indices.searchsorted(_ALL_STARTS)
    return vector.indices.take(firsts[:-1], mode="wrap").astype(np.uint8), is_long


def _row(vector: Vector, sender: str, is_spam: bool) -> Rows:
    return np.append(np.uint64(_hash(sender) | is_spam), _sketch(vector)[0].view(np.uint64))


class Preferences:
    """The scoring side. It works on its arrays in place and never changes them."""

    def __init__(self, arrays: Arrays) -> None:
        self._owners: NDArray[np.int64] = arrays["owners"]  # the mailboxes' hashes, ascending
        self._starts: NDArray[np.int64] = arrays["starts"]  # of each one's rows, then their end
        self._rows: Rows = arrays["rows"]

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"owners": self._owners, "starts": self._starts, "rows": self._rows}

    def rows_of(self, mailboxes: Sequence[str]) -> Rows:
        """The corrections of the first of these mailboxes that has made any."""
        for owner in map(_hash, mailboxes if len(self._owners) else ()):
            place = bisect.bisect_left(self._owners.data, owner)
            if place < len(self._owners) and self._owners[place] == owner:
                return self._rows[self._starts[place] : self._starts[place + 1]]
        return _NO_ROWS


def adjust(log_odds: float, rows: Rows, vector: Vector, sender: str) -> float:
    """The shared log-odds of a message, as the mailbox that made these corrections sees it."""
    sketch, is_long = _sketch(vector)
    matches = (rows[:, 1:].view(np.uint8) == sketch).view(np.uint8).sum(axis=1, dtype=np.uint8)
    is_akin = matches >= (AKIN_BINS if is_long else NEAR_COPY_BINS)
    if sender:
        is_akin |= rows[:, 0] >> 1 == _hash(sender) >> 1
    kin = is_akin.nonzero()[0][::-1]  # newest first
    if not len(kin):
        return log_odds
    nearest = kin[matches[kin].argmax()]
    if matches[nearest] >= NEAR_COPY_BINS:
        is_spam, agreeing = rows[nearest, 0] & 1, CORRECTIONS_TO_CONVINCE
    else:
        labels = (rows[kin[:CORRECTIONS_TO_CONVINCE], 0] & 1).tolist()
        is_spam = labels[0]
        agreeing = [*labels, not is_spam].index(not is_spam)
    side = 1 if is_spam else -1
    shortfall = max(0, CONVINCED_LOG_ODDS - side * log_odds)
    return log_odds + side * shortfall * agreeing / CORRECTIONS_TO_CONVINCE


class PersonalLearner:
    def __init__(self) -> None:
        self._rows: dict[int, Rows] = {}  # by the mailbox's hash
        self._total = 0
        self._preferences: Preferences | None = None

    def learn(self, mailbox: str, vector: Vector, sender: str, is_spam: bool) -> None:
        owner = _hash(mailbox)
        rows = np.vstack([self._rows.get(owner, _NO_ROWS), _row(vector, sender, is_spam)])
        self._set(owner, _less_one(rows) if len(rows) > ROWS_A_MAILBOX else rows)
        if self._total > ROWS_A_SITE:
            most = max(map(len, self._rows.values()))
            for owner in [owner for owner, rows in self._rows.items() if len(rows) == most]:
                self._set(owner, _less_one(self._rows[owner]))

    def forget(self, mailbox: str, vector: Vector, sender: str, is_spam: bool) -> None:
        rows = self._rows.get(_hash(mailbox), _NO_ROWS)
        matches = np.flatnonzero((rows == _row(vector, sender, is_spam)).all(axis=1))
        self._set(_hash(mailbox), np.delete(rows, matches[-1:], axis=0))

    def _set(self, owner: int, rows: Rows) -> None:
        self._total += len(rows) - len(self._rows.pop(owner, _NO_ROWS))
        if len(rows):
            self._rows[owner] = rows
        self._preferences = None

    def preferences(self) -> Preferences:
        if self._preferences is None:
            owners = sorted(self._rows)
            blocks = [_NO_ROWS, *(self._rows[owner] for owner in owners)]
            self._preferences = Preferences(
                {
                    "owners": np.array(owners, np.int64),
                    "starts": np.cumsum([len(rows) for rows in blocks], dtype=np.int64),
                    "rows": np.concatenate(blocks),
                }
            )
        return self._preferences

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return self.preferences().to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learner = cls()
        blocks = np.split(arrays["rows"], arrays["starts"][1:])[:-1]
        for owner, rows in zip(arrays["owners"].tolist(), blocks, strict=True):
            learner._set(owner, rows.copy())
        return learner


def _less_one(rows: Rows) -> Rows:
    """Drop an old row, if possible a one-off or a surplus one, so that a settled wish outlasts
    any amount of ordinary spam."""
    senders = (rows[:, 0] >> 1).tolist()
    counts = Counter(senders)
    older = range(len(rows) // 2)
    spare = (i for i in older if not 1 < counts[senders[i]] <= CORRECTIONS_TO_CONVINCE)
    return np.delete(rows, next(spare, 0), axis=0)
