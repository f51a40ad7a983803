"""The latest labelled messages of one class, from which PA-AMU picks its max-loss examples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filterd.learners.arrays import Arrays
from filterd.learners.vector import Vector

CAPACITY = 500
MAX_FEATURES = 2_000_000  # 16 MB, however long the messages are
CANDIDATES = 6
_GOLDEN_RATIO = 0.6180339887498949


@dataclass(slots=True)
class Example:
    key: int
    vector: Vector
    trust: float = 1  # how many times its features were counted
    moved: float = 0  # how far all the steps on it have moved its margin


class Memory:
    def __init__(self) -> None:
        self._examples: list[Example] = []
        self._features = 0

    def add(self, example: Example) -> None:
        self._examples.append(example)
        self._features += len(example.vector.indices)
        while len(self._examples) > CAPACITY or self._features > MAX_FEATURES:
            self._features -= len(self._examples.pop(0).vector.indices)

    def remove(self, key: int) -> Example | None:
        for place, example in enumerate(self._examples):
            if example.key == key:
                self._features -= len(example.vector.indices)
                return self._examples.pop(place)
        return None

    def candidates(self, draw: int) -> list[Example]:
        """A sample that favours recent mail. It depends on `draw` alone, so every host agrees."""
        if len(self._examples) <= CANDIDATES:
            return self._examples
        draws = range(draw * CANDIDATES, (draw + 1) * CANDIDATES)
        ages = [int((n * _GOLDEN_RATIO % 1) ** 2 * len(self._examples)) for n in draws]
        return [self._examples[-1 - age] for age in ages]

    def to_arrays(self) -> Arrays:
        vectors = [example.vector for example in self._examples]
        return {
            "keys": np.array([example.key for example in self._examples], np.int64),
            "trust": np.array([example.trust for example in self._examples], np.float64),
            "moved": np.array([example.moved for example in self._examples], np.float64),
            "ends": np.cumsum([len(vector.indices) for vector in vectors], dtype=np.int64),
            "indices": np.concatenate([np.empty(0, np.int32), *(v.indices for v in vectors)]),
            "values": np.concatenate([np.empty(0, np.float32), *(v.values for v in vectors)]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        memory, start = cls(), 0
        columns = (arrays[name].tolist() for name in ("keys", "trust", "moved", "ends"))
        for key, trust, moved, end in zip(*columns, strict=True):
            vector = Vector(arrays["indices"][start:end].copy(), arrays["values"][start:end].copy())
            memory.add(Example(key, vector, trust, moved))
            start = end
        return memory
