"""The form in which a model is stored: arrays by name, with each part's name as a prefix."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


def joined(**parts: Arrays) -> dict[str, NDArray[Any]]:
    return {f"{part}.{name}": each[name] for part, each in parts.items() for name in each}


def part_of(arrays: Arrays, part: str) -> Arrays:
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
