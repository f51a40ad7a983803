"""`filterd eval pa-amu`: the PA-AMU paper's experiment and its ablations, on any labelled mail."""

import argparse
from collections import defaultdict

from filterd.cli.arguments import PATH_HELP, Commands, add_command
from filterd.cli.eval_shared import (
    add_corpus_arguments,
    add_method_arguments,
    count,
    open_corpus,
    print_json,
    runnable_methods,
)
from filterd.cli.output import print_table, progress
from filterd.config import Config
from filterd.errors import FilterdError

COLUMNS = {
    "accuracy": "accuracy",
    "spam P": "spam_precision",
    "spam R": "spam_recall",
    "spam F1": "spam_f1",
    "ham P": "ham_precision",
    "ham R": "ham_recall",
    "ham F1": "ham_f1",
}


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "pa-amu",
        "compare batch PA-AMU with LIBLINEAR and PA-I, and show what each of its parts adds",
        "Five folds each train on three fifths, choose C and the rounds on one, and test on one. "
        f"The table gives each class's precision (P), recall (R) and F1. INDEX may also be the "
        f"Ling-Spam folder. {PATH_HELP}",
    )
    add_corpus_arguments(parser)
    add_method_arguments(parser)
    parser.add_argument(
        "--rounds",
        action="append",
        type=count,
        metavar="COUNT",
        help="a number of rounds to try in place of the paper's 10,000 to 500,000; may be repeated",
    )
    parser.add_argument(
        "--seed", type=count, default=0, metavar="COUNT", help="deals the five folds (0)"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, config: Config) -> None:
    import numpy as np

    from filterd.evaluation import five_fold
    from filterd.evaluation.words import bag_of_words, words_of

    if 0 in (args.rounds or ()):
        raise FilterdError("--rounds must be at least 1")
    names = runnable_methods(args.method, five_fold.METHODS)
    with open_corpus(args, config) as entries:
        is_spam = np.array([entry.is_spam for entry in entries])
        blocks = five_fold.deal_blocks(is_spam, args.seed)
        words = bag_of_words(words_of(entry.read()) for entry in progress(entries, "reading"))
    choices = defaultdict(list)
    for number in range(five_fold.FOLDS):
        fold = five_fold.Fold(words, is_spam, blocks, number)
        for name in progress(names, f"fold {number + 1} of {five_fold.FOLDS}"):
            choices[name].append(
                fold.choose(five_fold.METHODS[name], args.rounds or five_fold.ROUNDS)
            )
    rows = [five_fold.pooled_row(name, choices[name]) for name in names]
    if args.json:
        print_json(rows)
        return
    table = [
        (
            row["method"],
            *(f"{row[measure]:.4f}" for measure in COLUMNS.values()),
            row["false_positives"],
            row["false_negatives"],
        )
        for row in rows
    ]
    print_table(("method", *COLUMNS, "FP", "FN"), table)
