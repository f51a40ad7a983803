"""filterd train"""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filterd.cli.arguments import PATH_HELP, Commands, add_command
from filterd.cli.output import Skips, complain, print_table, progress
from filterd.errors import FilterdError

if TYPE_CHECKING:
    from filterd.config import Config
    from filterd.mail.message import Message
    from filterd.store.database import Database


class Given(NamedTuple):
    is_spam: bool | None  # None is to forget the message
    is_by_folder: bool = False  # inferred from where it lies, so it yields to a correction


LabelledRaw = Iterator[tuple[Given, bytes]]
Labelled = Iterator[tuple[Given, "Message"]]

MOST_CORRECTIONS = 20  # more messages than this are training material, fitted as a whole
_LABELS_A_TRANSACTION = 2500  # each rewrites most pages of the indexes, and holds up other writers


def add_parser(commands: Commands) -> None:
    more = f"It works with or without a running daemon, and each option repeats. {PATH_HELP}"
    parser = add_command(commands, "train", "teach the filter which messages are spam", more)
    for option, meaning in (
        ("--spam", "messages that are spam"),
        ("--ham", "messages that are wanted"),
        ("--forget", "messages whose labels, influence and stored text are to go"),
        (
            "--mailbox",
            "a whole maildir: Junk is spam, and kept mail but Trash, Drafts, Sent is ham",
        ),
    ):
        parser.add_argument(
            option, action="extend", nargs="+", default=[], metavar="PATH", help=meaning
        )
    parser.set_defaults(run=run)


def run(args: Namespace, config: "Config") -> int:
    from filterd.cli import learning
    from filterd.cli.messages import parsed
    from filterd.published import not_ready_note
    from filterd.store import reading, retention
    from filterd.store.outbox import Outbox

    paths = [*args.mailbox, *args.spam, *args.ham, *args.forget]
    if not paths:
        raise FilterdError("nothing to train on: give --spam, --ham, --mailbox or --forget")
    for path in set(paths) - {"-"}:
        os.stat(path)  # a mistyped path stops the command before it has recorded anything
    skips = Skips()
    labelled = parsed(_labelled(args, config, skips), config)
    first = list(islice(labelled, MOST_CORRECTIONS + 1))
    with learning.opened_database(config) as database:
        Outbox(config.state_dir).drain(database)  # those labels were given before these
        # A few messages on top of a grown journal are corrections, each of which must take.
        is_bulk = len(first) > MOST_CORRECTIONS or not reading.has_labels(database, 10 * len(first))
        # Holding the lock keeps daemons from rebuilding on half of the material.
        with database.rebuild_lock(wait=True) if is_bulk else nullcontext():
            print(_record(database, chain(first, labelled), is_bulk))
            if is_bulk:
                learning.rebuild(database, only_if_needed=True)
        model = learning.publish(config, database).shared
        if args.forget:
            retention.drop_forgotten_texts(database)
    if model.is_ready:
        examples = f"{model.spam_count} spam and {model.ham_count} ham"
        print(f"The model in {config.state_dir} has learned {examples}.")
    else:
        complain(not_ready_note(model))
    return skips.status


def _labelled(args: Namespace, config: "Config", skips: Skips) -> LabelledRaw:
    from filterd.cli.messages import raw_messages

    for root in args.mailbox:
        yield from _from_mailbox(Path(root), config, skips)
    for paths, is_spam in ((args.spam, True), (args.ham, False), (args.forget, None)):
        yield from ((Given(is_spam), raw) for _, raw in raw_messages(paths, config, skips))


def _from_mailbox(root: Path, config: "Config", skips: Skips) -> LabelledRaw:
    from filterd.maildir.harvest import harvest

    rows = []
    for folder in harvest(root, config.maildir, config.limits.message_bytes, skips):
        taken = 0
        for _, raw in folder.messages:
            taken += 1
            yield Given(folder.label == "spam", is_by_folder=True), raw
        rows.append((root, folder.folder, folder.label or "skipped", f"{taken} of {folder.total}"))
    print_table(("mailbox", "folder", "taken as", "messages"), rows)


def _record(database: "Database", labelled: Labelled, is_bulk: bool) -> str:
    """Journal the labels, and say what came of it."""
    from filterd.recorder import make_label
    from filterd.store import journal, reading
    from filterd.store.records import OPERATOR, LabelKind

    kind: LabelKind = "bulk" if is_bulk else "correction"
    labels = (
        (make_label(message, is_spam, OPERATOR, kind), is_by_folder)
        for (is_spam, is_by_folder), message in progress(labelled, "reading")
    )
    given: Counter[bool | None] = Counter()
    spam_ids, both, new = set(), 0, 0
    while taken := list(islice(labels, _LABELS_A_TRANSACTION)):
        inferred = [label.message_id for label, is_by_folder in taken if is_by_folder]
        corrected = reading.corrected_among(database, inferred)
        batch = [
            label
            for label, is_by_folder in taken
            if not (is_by_folder and label.message_id in corrected)
        ]
        new += journal.append(database, batch)
        given.update(label.is_spam for label, _ in taken)
        spam_ids |= {label.message_id for label in batch if label.is_spam}
        both += sum(label.is_spam is False and label.message_id in spam_ids for label in batch)
    if both:
        complain(
            f"{both} of the messages were given both as spam and as ham; the later label holds"
        )
    names = {True: "spam", False: "ham", None: "to forget"}
    read = ", ".join(f"{count} {names[is_spam]}" for is_spam, count in given.items()) or "nothing"
    unchanged = given.total() - new
    return f"Read {read}" + (f"; {unchanged} of them changed nothing." if unchanged else ".")
