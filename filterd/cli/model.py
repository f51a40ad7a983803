"""filterd model"""

import time
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command, moment
from filterd.cli.output import local_time, print_table
from filterd.errors import FilterdError

if TYPE_CHECKING:
    from filterd.config import Config
    from filterd.store.database import Database

_SHOWN = 20
_OPERATOR = "(operator)"
_WHEN = "WHEN is a local time like 2027-01-31T09:30, or an age like 90m, 12h or 3d."


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "model", "list, rebuild or roll back the model")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    listing = add_command(actions, "list", "show the rebuilds, and who gave the labels", _WHEN)
    listing.add_argument("--since", type=moment, default=0, metavar="WHEN", help="from then on")
    listing.set_defaults(run=run_list)
    add_command(actions, "rebuild", "fit the model anew from the journal").set_defaults(
        run=run_rebuild
    )
    more = f"Labels that they replaced hold again. {_WHEN}"
    rollback = add_command(actions, "rollback", "void the labels of a time span or a user", more)
    rollback.add_argument("--since", type=moment, metavar="WHEN", help="from then on")
    rollback.add_argument("--until", type=moment, metavar="WHEN", help="up to then")
    rollback.add_argument("--user", type=str.lower, help="a mailbox, as `model list` names it")
    rollback.add_argument("--dry-run", action="store_true", help="only count them")
    rollback.set_defaults(run=run_rollback)


def run_list(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import builds, reading

    with opened_database(config) as database:
        rebuilds = builds.recent(database, _SHOWN)
        teachers = reading.labels_by_mailbox(database, args.since, _SHOWN)
    print_table(
        ("build", "time", "spam", "ham", "journal position"),
        [
            (b.number, local_time(b.time), b.spam_count, b.ham_count, b.built_through)
            for b in rebuilds
        ],
    )
    print()
    print_table(
        ("labels by", "spam", "ham", "last"),
        [(name or _OPERATOR, spam, ham, local_time(last)) for name, spam, ham, last in teachers],
    )


def run_rebuild(args: Namespace, config: "Config") -> None:
    from filterd.cli import learning

    with learning.opened_database(config) as database:
        with database.rebuild_lock(wait=True):
            learning.rebuild(database, only_if_needed=False)
        _publish(config, database)


def run_rollback(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import journal
    from filterd.store.records import OPERATOR

    if args.since is None and not args.user:
        raise FilterdError("say what to roll back: --since WHEN, --user NAME, or both")
    mailbox = OPERATOR if args.user == _OPERATOR else args.user
    span = (args.since or 0, args.until or time.time(), mailbox)
    with opened_database(config) as database:
        count = journal.count_labels(database, *span)
        if not count:
            raise FilterdError("no label matches; `filterd model list` shows who gave labels")
        labels = f"{count} label{'s' * (count > 1)}"
        if args.dry_run:
            print(f"Would roll back {labels}.")
            return
        journal.roll_back(database, *span)
        print(f"Rolled back {labels}.")
        _publish(config, database)


def _publish(config: "Config", database: "Database") -> None:
    from filterd.cli.learning import publish

    model = publish(config, database).shared
    print(f"Rebuilt the model from {model.spam_count} spam and {model.ham_count} ham.")
