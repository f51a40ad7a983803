"""Replaying a labelled stream through the daemon's own classifier and learner.

Each message is judged, and only then may its label be learned. With full feedback every label
is. With corrections, after the first fifth only mistakes are, as when users report them.
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from filterd.classifier import judge
from filterd.config import Config
from filterd.learners.stream import Kind, Lesson
from filterd.mail.message import read_message
from filterd.model import Learner, Teaching
from filterd.policy import Policy
from filterd.verdict import Action

Feedback = Literal["full", "corrections"]

# How many messages later a judged one comes back as an "unreported" lesson. The daemon waits hours.
UNREPORTED_LAG = 20


class Outcome(NamedTuple):
    is_spam: bool  # the corpus's label, even where the learner was told a wrong one
    log_odds: float
    action: Action
    is_ready: bool  # a model that is not ready ranks mail but flags none


def replay(
    messages: Iterable[tuple[bool, bytes]],
    count: int,
    feedback: Feedback = "full",
    unreported: float = 0,
    delay: int = 0,
    wrong_labels: float = 0,
    seed: int = 0,
    config: Config | None = None,
) -> Iterator[Outcome]:
    """The outcome of each of `count` (is_spam, raw) messages, in order.

    `unreported` is the share of mistakes that nobody reports, and `delay` the number of messages
    that arrive before a label does. `wrong_labels` is the share of messages whose reader takes
    them for the other class, and so may report a right verdict or let a wrong one stand. The
    first fifth of a corrections run is the operator's training, which is never late or left out.
    """
    config = config or Config()
    policy, learner, chance = Policy(config), Learner(), random.Random(seed)
    labels: deque[tuple[int, Lesson]] = deque()  # each with the position at which it is due
    samples: deque[tuple[int, Lesson]] = deque()
    for position, (is_spam, raw) in enumerate(messages):
        message = read_message(raw, config.trusted_hop, config.subject_prefix)
        verdict, evidence = judge(message, learner.model(), policy, can_reject=True)
        assert evidence
        yield Outcome(is_spam, verdict.log_odds, verdict.action, verdict.exemption != "not-ready")

        sample = Lesson(
            f"{position}", evidence.vector, verdict.is_flagged, "unreported", evidence.margin
        )
        if not verdict.exemption:
            samples.append((position + UNREPORTED_LAG, sample))
        label = is_spam != (chance.random() < wrong_labels)
        is_overlooked = chance.random() < unreported
        is_mistake = label != verdict.is_flagged
        is_training = feedback == "corrections" and position < count // 5
        if is_training or (not is_overlooked if is_mistake else feedback == "full"):
            kind: Kind = "correction" if is_mistake and not verdict.exemption else "bulk"
            lesson = Lesson(sample.key, sample.vector, label, kind)
            labels.append((position + (0 if is_training else delay), lesson))
        for waiting in (labels, samples):
            while waiting and waiting[0][0] <= position:
                learner.learn(Teaching(waiting.popleft()[1]))
