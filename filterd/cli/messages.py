"""The messages at the paths on a command line, read as the daemon reads them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TypeVar

from filterd.cli.cores import map_batches
from filterd.cli.output import Skips, complain
from filterd.config import Config
from filterd.errors import FilterdError
from filterd.mail.message import Message, read_message
from filterd.sources import read_path

Tag = TypeVar("Tag")  # what the caller knows of a message, such as its path or its label

# Doing one job many times over keeps its code in the CPU's cache.
_BATCH_MESSAGES, _BATCH_BYTES = 200, 4 << 20


def read_messages(
    paths: Iterable[str], config: Config, skips: Skips
) -> Iterator[tuple[str, Message]]:
    return parsed(raw_messages(paths, config, skips), config)


def raw_messages(paths: Iterable[str], config: Config, skips: Skips) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        name = None
        try:
            for name, raw in read_path(path, config.limits.message_bytes, skips):
                yield name, raw
        except FilterdError as error:
            skips(str(error))
        else:
            if name is None:
                complain(f"{path} holds no messages")


def parsed(mail: Iterable[tuple[Tag, bytes]], config: Config) -> Iterator[tuple[Tag, Message]]:
    job = partial(_parse_batch, config.trusted_hop, config.subject_prefix)
    return chain.from_iterable(map_batches(job, _batches(mail)))


def _parse_batch(
    trusted_hop: str, subject_prefix: str, batch: list[tuple[Tag, bytes]]
) -> list[tuple[Tag, Message]]:
    return [(tag, read_message(raw, trusted_hop, subject_prefix)) for tag, raw in batch]


def _batches(mail: Iterable[tuple[Tag, bytes]]) -> Iterator[list[tuple[Tag, bytes]]]:
    batch, size = [], 0
    for tag, raw in mail:
        batch.append((tag, raw))
        size += len(raw)
        if len(batch) == _BATCH_MESSAGES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
