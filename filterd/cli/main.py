"""The `filterd` command. A foreseen failure is one line on standard error, and exit status 1."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from filterd.cli.output import complain
from filterd.errors import FilterdError, describe

SERVICE_CONFIG = Path("/etc/filterd/filterd.toml")
_COMMANDS = (
    "serve",
    "train",
    "score",
    "explain",
    "status",
    "check",
    "quarantine",
    "model",
    "state",
    "eval",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see `{self.prog} --help`")
        raise SystemExit(2)


class _ShowVersion(argparse.Action):
    def __call__(self, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"filterd {version('filterd')}")
        raise SystemExit


def _with_subcommands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand in action.choices.values():
                yield from _with_subcommands(subcommand)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="filterd",
        description="A spam filter that runs beside a mail server and learns from corrections.",
        epilog="Start with `filterd train --spam PATH --ham PATH`, then `filterd serve`.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        importlib.import_module(f"filterd.cli.{name}").add_parser(commands)
    for each in _with_subcommands(parser):
        each.add_argument(
            "--config",
            type=Path,
            default=argparse.SUPPRESS,
            metavar="FILE",
            help=f"the settings (default: $FILTERD_CONFIG, {SERVICE_CONFIG}, or built-in ones)",
        )
    return parser


def _usual_config() -> Path | None:
    if named := os.environ.get("FILTERD_CONFIG"):
        return Path(named)
    # Or a command in a fresh shell would work on an empty store, and not on the service's.
    return SERVICE_CONFIG if os.access(SERVICE_CONFIG, os.R_OK) else None


def _interrupt(*_: object) -> NoReturn:
    """A second Ctrl-C ends the command at once. Raised amid the tidying up, it could hang it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def main() -> int:
    parser = build_parser()
    args = parser.parse_args(sys.argv[1:] or ["--help"])
    if "config" not in args:
        args.config = _usual_config()
    # Our vectors are too short for BLAS threads to pay, and the daemon forks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from filterd.config import load_config

    signal.signal(signal.SIGINT, _interrupt)
    try:
        status: int = args.run(args, load_config(args.config)) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FilterdError, OSError) as error:
        complain(describe(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return status
