"""One line an event on standard error: readable on a terminal, JSON anywhere else.

A log that cannot be written never stops mail.
"""

import json
import logging
import os
import sys
import traceback
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from filterd.errors import describe
from filterd.text import printable


class _StandardError:
    def write_line(self, line: str) -> None:
        # A single write, so that the lines of several processes do not mix.
        with suppress(OSError):
            os.write(2, line.encode() + b"\n")

    debug = info = warning = error = critical = write_line


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        event = record.getMessage().partition("\n")[0]
        structlog.get_logger().error(event, library=record.name, exc_info=record.exc_info)


def _place_of_failure(_: object, __: str, event: EventDict) -> EventDict:
    """Where an exception came from, without its text, which may quote mail."""
    info = event.pop("exc_info", None)
    if info is True:
        info = sys.exc_info()
    if error := info[1] if isinstance(info, tuple) else info:
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        event.setdefault("error", describe(error))
        event["at"] = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames]
    return event


def _printable_event(_: object, __: str, event: EventDict) -> EventDict:
    event["event"] = printable(event["event"])
    return event


def configure_logging(for_people: bool) -> None:
    rendering: list[Processor] = [
        structlog.processors.TimeStamper("iso"),
        lambda _, __, event: json.dumps(event, default=str),
    ]
    if for_people:
        rendering = [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            _printable_event,
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), repr_native_str=True, sort_keys=False, pad_event_to=0
            ),
        ]
    structlog.configure(
        [structlog.processors.add_log_level, _place_of_failure, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.ERROR, handlers=[_LibraryLogs()], force=True)
