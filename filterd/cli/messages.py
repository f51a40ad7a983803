"""The messages at the paths on a command line, read as the daemon reads them."""

from collections.abc import Iterable, Iterator
from itertools import islice

from filterd.cli.output import Skips, complain
from filterd.config import Config
from filterd.errors import FilterdError
from filterd.mail.message import Message, read_message
from filterd.sources import read_path

_READ_AHEAD = 100


def read_one(raw: bytes, config: Config) -> Message:
    return read_message(raw, config.trusted_hop, config.subject_prefix)


def read_messages(
    paths: Iterable[str], config: Config, skips: Skips
) -> Iterator[tuple[str, Message]]:
    """Read some ahead, since doing one job many times over keeps its code in the CPU's cache."""
    messages = _read_each(paths, config, skips)
    while batch := list(islice(messages, _READ_AHEAD)):
        yield from batch


def _read_each(paths: Iterable[str], config: Config, skips: Skips) -> Iterator[tuple[str, Message]]:
    for path in paths:
        name = None
        try:
            for name, raw in read_path(path, config.limits.message_bytes, skips):
                yield name, read_one(raw, config)
        except FilterdError as error:
            skips(str(error))
        else:
            if name is None:
                complain(f"{path} holds no messages")
