"""filterd check"""

from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command
from filterd.text import printable

if TYPE_CHECKING:
    from filterd.config import Config


def add_parser(commands: Commands) -> None:
    summary = "try the config, the permissions and the next hop"
    more = "Run it as the daemon's user. It sends no mail, and exits with 1 if anything fails."
    add_command(commands, "check", summary, more).set_defaults(run=run)


def run(args: Namespace, config: "Config") -> int:
    from filterd.preflight import findings

    print(f"ok    config: {printable(str(args.config or 'the built-in defaults'))}")
    status = 0
    for grade, text in findings(config):
        print(f"{grade:<6}{printable(text)}")
        status |= grade == "FAIL"
    return status
