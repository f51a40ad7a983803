"""filterd score"""

import json
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import PATH_HELP, Commands, add_command, add_recipients
from filterd.cli.output import Skips, complain, progress
from filterd.text import printable

if TYPE_CHECKING:
    from filterd.config import Config


def add_parser(commands: Commands) -> None:
    more = f"Nothing is recorded or changed. {PATH_HELP}"
    parser = add_command(commands, "score", "show what the filter would do with messages", more)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="the messages")
    parser.add_argument("--json", action="store_true", help="one JSON line a message")
    add_recipients(parser)
    parser.set_defaults(run=run)


def run(args: Namespace, config: "Config") -> int:
    from filterd.classifier import judge
    from filterd.cli.learning import current_model
    from filterd.cli.messages import read_messages
    from filterd.policy import Policy
    from filterd.published import not_ready_note

    model, policy, skips = current_model(config), Policy(config), Skips()
    if not model.shared.is_ready:
        complain(not_ready_note(model.shared))
    messages = read_messages(args.paths, config, skips)
    if not sys.stdout.isatty():
        messages = iter(progress(messages, "scoring"))
    heading = "action      probability  path\n"
    for path, message in messages:
        verdict = judge(message, model, policy, args.to, config.can_reject).verdict
        if args.json:
            sys.stdout.write(
                f'{{"path": {json.dumps(path)}, "probability": {verdict.probability}, '
                f'"action": "{verdict.action}", "id": "{verdict.id}"}}\n'
            )
        else:
            print(f"{heading}{verdict.action:<12}{verdict.probability:<13.6f}{printable(path)}")
            heading = ""
    return skips.status
