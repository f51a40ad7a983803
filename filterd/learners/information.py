"""How much each binary feature tells about the class."""

import numpy as np
from scipy.special import rel_entr

from filterd.learners.batch import Flags, Floats, Matrix


def mutual_information(examples: Matrix, is_spam: Flags) -> Floats:
    """MI(X, C) in bits for each column, which is also its information gain H(C) − H(C|X)."""
    total = len(is_spam)
    overall = examples.sum(axis=0) / total
    information = np.zeros(examples.shape[1])
    for members in (is_spam, ~is_spam):
        size, present = members.sum(), examples[members].sum(axis=0)
        information += rel_entr(present / total, overall * size / total)
        information += rel_entr((size - present) / total, (1 - overall) * size / total)
    bits: Floats = information / np.log(2)
    return bits
