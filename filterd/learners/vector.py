"""A message as the learners see it: a sparse vector of hashed features, of unit length."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

INDEX_BITS = 20
DIMENSIONS = 1 << INDEX_BITS
TEXT_DIMENSIONS = DIMENSIONS // 2  # the indices below this come from the subject and text alone


class Vector(NamedTuple):
    indices: NDArray[np.int32]  # ascending and distinct, each below DIMENSIONS
    values: NDArray[np.float32]
