"""The margins that the latest messages got before they were learned, and their believed labels.

Corrections alone are a biased sample: they are all mistakes. So this holds the mail that came in
bulk or was drawn regardless of its score. A drawn message counts as rightly judged until somebody
labels it otherwise, but it shapes the calibration only if it was checked, that is, if users were
seen to report mistakes at the time. Otherwise the curve would be fitted to its own verdicts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.learners.arrays import Arrays
from filterd.learners.calibration import Calibration, calibrate

CAPACITY = 32_768
_COLUMNS = {"keys": np.int64, "margins": np.float32, "is_spam": np.bool_, "is_checked": np.bool_}


class Summary(NamedTuple):
    calibration: Calibration
    ham_margins: NDArray[np.float32]  # ascending


class Sample:
    def __init__(self, arrays: Arrays | None = None) -> None:
        self._columns: Arrays = {name: np.zeros(CAPACITY, kind) for name, kind in _COLUMNS.items()}
        self._size = 0
        self._places: dict[int, int] = {}
        self._summary: Summary | None = None
        if arrays:
            self._fill(arrays)

    def _fill(self, arrays: Arrays) -> None:
        self._size, self._summary = len(arrays["keys"]), None
        for name, column in self._columns.items():
            column[: self._size] = arrays[name]
        self._places = {key: place for place, key in enumerate(arrays["keys"].tolist())}

    def to_arrays(self) -> Arrays:
        return {name: column[: self._size] for name, column in self._columns.items()}

    def add(self, key: int, margin: float, is_spam: bool, is_checked: bool) -> None:
        """A message counts once, with the margin that it got first."""
        if key in self._places:
            return
        if self._size == CAPACITY:
            # Unchecked mail goes first, so that a long silence cannot erase the evidence.
            kept = np.sort(np.argsort(self._columns["is_checked"], kind="stable")[CAPACITY // 4 :])
            self._fill({name: column[kept] for name, column in self._columns.items()})
        row = (key, margin, is_spam, is_checked)
        for column, value in zip(self._columns.values(), row, strict=True):
            column[self._size] = value
        self._places[key] = self._size
        self._size += 1
        if self._fitted_size() == self._size:
            self._summary = None

    def relabel(self, key: int, is_spam: bool) -> bool:
        """Whether the message is in the sample, and was believed to be of the other class."""
        place = self._places.get(key)
        if place is None or self._columns["is_spam"][place] == is_spam:
            return False
        self._columns["is_spam"][place], self._columns["is_checked"][place] = is_spam, True
        self._summary = None
        return True

    def unlabel(self, key: int) -> None:
        if (place := self._places.get(key)) is not None:
            self._columns["is_spam"][place] = self._columns["margins"][place] > 0
            self._columns["is_checked"][place], self._summary = False, None

    def _fitted_size(self) -> int:
        """Rounded down, so that the fit is redone only when the sample has grown by a few %."""
        return self._size - self._size % (1 << max(3, self._size.bit_length() - 6))

    def summary(self) -> Summary:
        if self._summary is None:
            size = self._fitted_size()
            _, margins, is_spam, is_checked = (each[:size] for each in self._columns.values())
            calibration = calibrate(margins[is_checked], is_spam[is_checked])
            self._summary = Summary(calibration, np.sort(margins[~is_spam]))
        return self._summary
