"""Which of a message's words, links and headers moved its score, and how far."""

from typing import NamedTuple

import numpy as np

from filterd.learners.scorer import Scorer
from filterd.learners.vector import DIMENSIONS
from filterd.mail.features import describe_features, ends_of, extract_features
from filterd.mail.message import Message


class Weight(NamedTuple):
    place: str
    text: str
    weight: float  # its share of the margin; above 0 is toward spam


class Explanation(NamedTuple):
    log_odds: float  # by the shared weights, before any correction holds the message
    is_by_one_end: bool  # one end of the text outweighed the whole, and the weights are its own
    weights: list[Weight]


def weigh(message: Message, scorer: Scorer) -> Explanation:
    vector, ends = extract_features(message), list(ends_of(message))
    margin = scorer.unpinned_margin(vector, map(extract_features, ends))
    if is_by_one_end := margin > scorer.unpinned_margin(vector):
        message = max(ends, key=lambda end: scorer.unpinned_margin(extract_features(end)))
        vector = extract_features(message)
    shares = np.bincount(vector.indices, scorer.contributions(vector), DIMENSIONS)
    weights = [
        Weight(place, text, float(shares[indices].sum()))
        for place, text, indices in describe_features(message)
    ]
    return Explanation(scorer.log_odds(margin), is_by_one_end, weights)
