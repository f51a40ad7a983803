"""`filterd eval stream`: replay labelled mail, and show the mistakes that filterd would make."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from filterd.cli.arguments import PATH_HELP, Commands, add_command
from filterd.cli.eval_shared import add_corpus_arguments, count, open_corpus, print_json, share
from filterd.cli.output import print_table, progress
from filterd.config import Config
from filterd.errors import FilterdError


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "stream",
        "replay labelled mail in order, judging each message before its label is learned",
        f"The costs and the false-positive budget are the config's. {PATH_HELP}",
    )
    add_corpus_arguments(parser)
    feedback = parser.add_argument_group("feedback")
    feedback.add_argument(
        "--feedback",
        choices=("full", "corrections"),
        default="full",
        help="full (the default) learns every label; corrections learns only mistakes after the "
        "first fifth, and measures only that part",
    )
    for option, kind, meaning in (
        ("--unreported", share, "the share of mistakes that nobody reports"),
        ("--delay", count, "how many messages arrive before a label does"),
        ("--wrong-labels", share, "the share of labels that are wrong"),
        ("--seed", count, "picks the unreported and the wrong ones"),
    ):
        feedback.add_argument(
            option, type=kind, default=0, metavar=kind.__name__.upper(), help=f"{meaning} (0)"
        )
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print the figures as one JSON line")
    output.add_argument(
        "--scores", type=Path, metavar="FILE", help="write 'LABEL LOG-ODDS' for every message"
    )
    output.add_argument(
        "--report", type=Path, metavar="FILE", help="write an HTML page of charts and mistakes"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, config: Config) -> None:
    from filterd.evaluation.report import render_report
    from filterd.evaluation.stream import replay
    from filterd.evaluation.summary import SCENARIO_COLUMNS, Summary

    with open_corpus(args, config) as entries:
        start = len(entries) // 5 if args.feedback == "corrections" else 0
        if len({entry.is_spam for entry in entries[start:]}) < 2:
            raise FilterdError("the measured part, after the first fifth, needs spam and ham")
        for path in filter(None, (args.scores, args.report)):
            _write(path, "", "a")  # fail now, not after the replay
        replayed = replay(
            ((entry.is_spam, entry.read()) for entry in entries),
            len(entries),
            feedback=args.feedback,
            unreported=args.unreported,
            delay=args.delay,
            wrong_labels=args.wrong_labels,
            seed=args.seed,
            config=replace(config, scenario="reject"),  # so that one run shows every scenario
        )
        outcomes = list(progress(replayed, "replaying", len(entries)))
        summary = Summary(outcomes[start:], config.costs)
        if args.scores:
            lines = (f"{'spam' if o.is_spam else 'ham'} {float(o.log_odds)}\n" for o in outcomes)
            _write(args.scores, "".join(lines))
        if args.report:
            source = str(args.index or ", ".join(args.spam + args.ham))
            _write(args.report, render_report(source, _conditions(args), summary, entries[start:]))
    if args.json:
        options = ("feedback", "unreported", "delay", "wrong_labels", "seed")
        print_json([{option: getattr(args, option) for option in options} | summary.as_json()])
        return
    print(_conditions(args), end="\n\n")
    for name, figure, note in summary.headlines():
        print(f"{name:<12}{figure:>9}  {note}")
    print()
    print_table(SCENARIO_COLUMNS, [scenario.cells() for scenario in summary.scenarios])


def _conditions(args: argparse.Namespace) -> str:
    sentences = [
        "Each message was judged, then its label was learned."
        if args.feedback == "full"
        else "The first fifth trained the model. The rest is measured, with only mistakes labelled."
    ]
    if args.unreported:
        sentences.append(f"{100 * args.unreported:g}% of mistakes went unreported.")
    if args.delay:
        sentences.append(f"Labels came {args.delay:,} messages late.")
    if args.wrong_labels:
        sentences.append(f"{100 * args.wrong_labels:g}% of labels were wrong.")
    return " ".join(sentences)


def _write(path: Path, text: str, mode: str = "w") -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise FilterdError(f"cannot write {path}: {error.strerror}") from error
