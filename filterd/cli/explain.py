"""filterd explain"""

import os
import re
from argparse import Namespace
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command, add_recipients
from filterd.cli.output import Skips, local_time, print_table
from filterd.errors import FilterdError
from filterd.text import printable
from filterd.verdict import Action, probability_of

if TYPE_CHECKING:
    from filterd.config import Config
    from filterd.mail.message import Message
    from filterd.model import Model

_SHOWN = 10
_EXEMPTIONS = {
    "unscored": "it could not be scored",
    "not-ready": "the model has seen too few examples to flag anything",
    "always-pass": "its sender is always passed",
}


def add_parser(commands: Commands) -> None:
    more = "The id is in the log, in the X-Filterd-Id header, or in `filterd quarantine list`."
    parser = add_command(commands, "explain", "show why a message got its verdict", more)
    parser.add_argument("message", metavar="PATH|ID", help="a message file, - or a logged id")
    add_recipients(parser)
    parser.set_defaults(run=run)


def run(args: Namespace, config: "Config") -> int:
    from filterd.cli.learning import current_model
    from filterd.cli.messages import read_messages

    model, skips = current_model(config), Skips()
    if re.fullmatch("[0-9a-f]{32}|[0-9a-f]{12}", args.message) and not os.path.exists(args.message):
        if message := _show_record(args.message, config):
            _show_reasons(message, model, config, args.to)
        return 0
    for path, message in read_messages([args.message], config, skips):
        print(f"{printable(path)} (id {message.id})")
        _show_reasons(message, model, config, args.to)
    return skips.status


def _sentence(action: Action, log_odds: float, threshold: float, exemption: str | None) -> str:
    if exemption:
        return f"{action}, since {_EXEMPTIONS[exemption]}"
    side = "not above the lowest" if action == "pass" else f"above the {action}"
    return (
        f"{action}, since its spam probability of {probability_of(log_odds):.6f}"
        f" is {side} threshold of {probability_of(threshold):.6g}"
    )


def _show_record(message_id: str, config: "Config") -> "Message | None":
    from filterd.cli.learning import opened_database
    from filterd.store import held, reading, records, verdicts

    with opened_database(config) as database:
        if len(message_id) < 32:  # as `quarantine list` shows it
            message_id = held.load(database, message_id)[0].message_id
        record = verdicts.latest(database, message_id)
        labels = reading.labels_of(database, message_id)
        text = reading.text_of(database, message_id)
    if not (record or text):
        days = config.store.verdict_days
        raise FilterdError(f"no message with the id {message_id} in the last {days} days")
    if record:
        sentence = _sentence(record.action, record.log_odds, record.threshold, record.exemption)
        print(f"On {local_time(record.time)}: {sentence}.")
    for label in labels:
        given = f"{'spam' if label.is_spam else 'ham'} by {label.mailbox or 'the operator'}"
        print(f"On {local_time(label.time)}: labelled {printable(given)}.")
    if not text:
        print("Its text is not kept (see store.keep_text). Give its file to see what weighed most.")
    return records.unpack_message(text) if text else None


def _show_reasons(
    message: "Message", model: "Model", config: "Config", recipients: list[str]
) -> None:
    from filterd.classifier import judge
    from filterd.explanation import weigh
    from filterd.policy import Policy

    verdict = judge(message, model, Policy(config), recipients, config.can_reject).verdict
    print(
        f"Now: {_sentence(verdict.action, verdict.log_odds, verdict.threshold, verdict.exemption)}."
    )
    if verdict.exemption == "not-ready":
        return
    shared_log_odds, is_by_one_end, weights = weigh(message, model.shared)
    if is_by_one_end:
        print("One end of its text is more like spam than the whole, so that end was judged.")
    if adjustment := round(verdict.log_odds - shared_log_odds, 1):
        print(f"Corrections of this or similar mail move its log-odds by {adjustment:+}.")
    for side, sign in (("spam", 1), ("ham", -1)):
        heaviest = sorted(weights, key=lambda each: -sign * each.weight)[:_SHOWN]
        print()
        print_table(
            (f"toward {side}", "where", "what"),
            [(f"{w.weight:+.4f}", w.place, w.text[:100]) for w in heaviest if sign * w.weight > 0],
        )
