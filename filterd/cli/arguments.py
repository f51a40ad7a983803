"""What the commands' parsers share."""

import argparse
import time
from datetime import datetime
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

PATH_HELP = "A PATH is a message file, a folder of them, a maildir or an mbox; - is standard input."


def add_command(
    commands: Commands, name: str, summary: str, more: str = ""
) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}. {more}"
    return commands.add_parser(name, help=summary, description=description)


def moment(text: str) -> float:
    """A local date or time in ISO 8601, or an age such as 90m, 12h or 3d, as a timestamp."""
    seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400}.get(text[-1:])
    try:
        if seconds and text[:-1].isdecimal():
            return time.time() - int(text[:-1]) * seconds
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        expected = "a time like 2027-01-31T09:30, or an age like 12h or 3d"
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None


def add_recipients(parser: argparse.ArgumentParser) -> None:
    meaning = "judge for this recipient, with their settings and corrections (repeats)"
    parser.add_argument("--to", action="append", default=[], metavar="ADDRESS", help=meaning)
