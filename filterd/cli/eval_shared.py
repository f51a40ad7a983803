"""What the evaluation's commands share: their corpus, their numbers and their JSON."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from filterd.cli.output import complain
from filterd.config import Config
from filterd.errors import FilterdError

if TYPE_CHECKING:
    from filterd.evaluation.corpora import Entry


def share(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1; 3% is 0.03")
    return value


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is negative")
    return int(text)


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "index",
        nargs="?",
        type=Path,
        metavar="INDEX",
        help="a file with one 'spam PATH' or 'ham PATH' line a message, in order of arrival",
    )
    for label in ("spam", "ham"):
        parser.add_argument(
            f"--{label}",
            action="extend",
            nargs="+",
            default=[],
            metavar="PATH",
            help=f"your own {label}, in place of an INDEX; may be repeated",
        )


def open_corpus(args: argparse.Namespace, config: Config) -> AbstractContextManager[list[Entry]]:
    from filterd.evaluation import corpora

    limit = config.limits.message_bytes
    if args.index and not (args.spam or args.ham):
        if corpora.find_lingspam(args.index):
            return nullcontext(list(chain(*corpora.read_lingspam(args.index, limit))))
        return nullcontext(corpora.read_index(args.index, limit))
    if args.spam and args.ham and not args.index:
        return corpora.read_folders(args.spam, args.ham, limit, complain)
    raise FilterdError("give either an INDEX, or both --spam and --ham")


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        action="append",
        metavar="NAME",
        help="run only the table's rows of this name; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line a row")


def runnable_methods(wanted: Sequence[str] | None, known: Mapping[str, object]) -> list[str]:
    """The names of the wanted learners, or of all, less those whose library is missing."""
    from filterd.learners import svm

    for name in wanted or ():
        if name not in known:
            raise FilterdError(f"there is no method {name!r}; choose from {', '.join(known)}")
    names = [name for name in known if name in (wanted or known)]
    if missing := [name for name in names if not svm.can_run(known[name])]:
        advice = f"{' and '.join(missing)}: install scikit-learn (filterd's 'baselines' extra)"
        if missing == names:
            raise FilterdError(f"cannot run {advice}")
        complain(f"leaving out {advice}")
    return [name for name in names if name not in missing]


def print_json(rows: Iterable[object]) -> None:
    """JSON has no infinity or NaN, so they come out as null."""
    for row in rows:
        print(msgspec.json.encode(row).decode())
