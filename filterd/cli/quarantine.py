"""filterd quarantine"""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command, moment
from filterd.cli.output import complain, local_time, print_table
from filterd.errors import FilterdError
from filterd.text import printable
from filterd.verdict import probability_of

if TYPE_CHECKING:
    from filterd.config import Config

_ID_HELP = "from `quarantine list`, or from the log"


def add_parser(commands: Commands) -> None:
    more = "Mail is held only where central_quarantine is set, and stays until you act on it."
    parser = add_command(commands, "quarantine", "list, show, release or purge held mail", more)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    listing = add_command(actions, "list", "show what is held, oldest first")
    listing.add_argument(
        "--to", type=str.lower, metavar="NAME", help="only for this address or domain"
    )
    listing.set_defaults(run=run_list)

    more = "On a terminal, control characters are escaped; elsewhere the bytes are exact."
    show = add_command(actions, "show", "print a held message", more)
    show.add_argument("id", metavar="ID", help=_ID_HELP)
    show.set_defaults(run=run_show)

    release = add_command(
        actions, "release", "send held mail to its recipients, and learn it as ham"
    )
    release.add_argument("ids", nargs="+", metavar="ID", help=_ID_HELP)
    release.set_defaults(run=run_release)

    purge = add_command(actions, "purge", "delete held mail for good")
    purge.add_argument("ids", nargs="*", metavar="ID", help=_ID_HELP)
    meaning = "all that was held before this local time (2027-01-31) or age (30d)"
    purge.add_argument("--before", type=moment, metavar="WHEN", help=meaning)
    purge.set_defaults(run=run_purge)


def run_list(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import held

    with opened_database(config) as database:
        messages = held.listing(database)
    rows = [
        (
            each.id,
            local_time(each.time),
            f"{probability_of(each.log_odds):.4f}",
            ",".join(each.summary.recipients)[:60],
            each.summary.author[:40],
            each.summary.subject[:60],
        )
        for each in messages
        if not args.to or any(_is_for(args.to, to.lower()) for to in each.summary.recipients)
    ]
    print_table(("id", "held since", "probability", "to", "from", "subject"), rows)


def _is_for(name: str, recipient: str) -> bool:
    return name.removeprefix("@") in (recipient, recipient.rpartition("@")[2])


def run_show(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import held

    with opened_database(config) as database:
        _, content = held.load(database, held.ids_of(held.listing(database), [args.id])[0])
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(content)
        return
    for line in content.splitlines():
        print(printable(line.decode(errors="replace").expandtabs()))


def run_release(args: Namespace, config: "Config") -> int:
    from filterd.cli.learning import opened_database, publish
    from filterd.release import learn_as_ham, send_on
    from filterd.store import held

    status = 0
    with opened_database(config) as database:
        ids = held.ids_of(held.listing(database), args.ids)
        for held_id in ids:
            learn_as_ham(database, config, held_id)
        publish(config, database)  # first, so that nothing downstream catches it again
        for held_id in ids:
            for recipient, refusal in send_on(database, config, held_id).items():
                if refusal:
                    complain(f"{held_id} stays held for {recipient}: {refusal}")
                    status = 1
                else:
                    print(f"Released {held_id} to {printable(recipient)}.")
    return status


def run_purge(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import held

    if bool(args.ids) == (args.before is not None):
        raise FilterdError("say what to purge: either IDs, or --before WHEN")
    with opened_database(config) as database:
        messages = held.listing(database)
        if args.ids:
            ids = held.ids_of(messages, args.ids)
        else:
            ids = [each.id for each in messages if each.time < args.before]
        held.purge(database, ids)
    print(f"Purged {len(ids)} of {len(messages)} held messages.")
