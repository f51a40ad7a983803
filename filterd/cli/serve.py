"""filterd serve"""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command

if TYPE_CHECKING:
    from filterd.config import Config


def add_parser(commands: Commands) -> None:
    more = (
        "With no config it takes SMTP on 127.0.0.1:10025 and delivers to a maildir in its state"
        " folder. SIGTERM lets mail in hand finish; SIGHUP rereads the config."
    )
    add_command(commands, "serve", "run the daemon", more).set_defaults(run=run)


def run(args: Namespace, config: "Config") -> None:
    from filterd.daemon.supervisor import serve
    from filterd.logs import configure_logging

    configure_logging(for_people=sys.stderr.isatty())
    serve(config, args.config)
