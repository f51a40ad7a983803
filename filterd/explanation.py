"""Which of a message's words, links and headers moved its score, and how far."""

from typing import NamedTuple

import numpy as np

from filterd.learners.scorer import Scorer
from filterd.learners.vector import DIMENSIONS
from filterd.mail.features import describe_features, extract_features
from filterd.mail.message import Message


class Weight(NamedTuple):
    place: str
    text: str
    weight: float  # its share of the margin; above 0 is toward spam


def weigh(message: Message, scorer: Scorer) -> tuple[float, list[Weight]]:
    """The shared model's log-odds, and what they are made of."""
    vector = extract_features(message)
    shares = np.bincount(vector.indices, scorer.contributions(vector), DIMENSIONS)
    weights = [
        Weight(place, text, float(shares[indices].sum()))
        for place, text, indices in describe_features(message)
    ]
    return scorer.log_odds(scorer.margin(vector)), weights
