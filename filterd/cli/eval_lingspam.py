"""`filterd eval lingspam`: the cost paper's comparison, with filterd's own learner added."""

import argparse
from pathlib import Path

from filterd.cli.arguments import Commands, add_command
from filterd.cli.eval_shared import add_method_arguments, print_json, runnable_methods
from filterd.cli.output import print_table, progress
from filterd.config import Config

COLUMNS = ("method", "features", "λ", "recall", "precision", "FP rate", "FN rate", "FP", "FN")


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "lingspam",
        "compare naive Bayes, memory-based learning, an SVM and PA-AMU by cost on Ling-Spam",
        "Each is tested on the corpus's ten folds, and shown beside the published total cost "
        "ratio (TCR). The pa-amu rows are the daemon's own features, learner and calibration.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="the Ling-Spam corpus, or its lemm_stop"
    )
    add_method_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, config: Config) -> None:
    from filterd.evaluation.corpora import read_lingspam
    from filterd.evaluation.lingspam import METHODS, Comparison
    from filterd.evaluation.summary import percent

    comparison = Comparison(read_lingspam(args.folder, config.limits.message_bytes))
    names = runnable_methods(args.method, {method.name: method.learner for method in METHODS})
    methods = [method for method in METHODS if method.name in names]
    rows = [row for method in progress(methods, "methods") for row in comparison.measure(method)]
    if args.json:
        print_json(rows)
        return
    shares = ("recall", "precision", "false_positive_rate", "false_negative_rate")
    table = [
        (
            row["method"],
            row["features"] or "all",
            row["lambda"],
            *(percent(row[name]) for name in shares),
            row["false_positives"],
            row["false_negatives"],
            f"{row['tcr']:.2f}",
            f"{row['paper_tcr']:.2f}" if row["paper_tcr"] else "-",
        )
        for row in rows
    ]
    print_table((*COLUMNS, "TCR", "paper's TCR"), table)
