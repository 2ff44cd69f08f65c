"""Combine several systems' captions by the paper's metric vote."""

import argparse
from dataclasses import fields

from onmt_clip4cap.cli.score import add_metrics_option
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.names import METRIC_KEYS, VOTING_METRICS
from onmt_clip4cap.selection.weak_models import Shortlist


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses", nargs="+", help="COCO result files or text files; ties go to the earliest"
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="a COCO result file if the name ends in .json, else a caption a line",
    )
    parser.add_argument(
        "--videos",
        metavar="LIST",
        help="the videos that the lines of text inputs and output follow",
    )
    add_metrics_option(parser, VOTING_METRICS)
    parser.add_argument(
        "--explain",
        action="append",
        default=[],
        metavar="VIDEO",
        help="print this video's candidates and their scores; may be repeated",
    )
    weak = parser.add_argument_group("dropping weak models")
    weak.add_argument(
        "--val-scores",
        nargs="+",
        metavar="FILE",
        help="each model's validation scores from 'score --json', in the order of the hypotheses",
    )
    weak.add_argument(
        "--rank-by",
        choices=list(METRIC_KEYS),
        help=f"the validation score that counts (default: {Shortlist.rank_by})",
    )
    weak.add_argument(
        "--min-ratio",
        type=float,
        metavar="R",
        help=f"drop models under R times the best score (default: {Shortlist.min_ratio})",
    )
    weak.add_argument("--keep", type=int, metavar="N", help="keep at most the N best models")


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.corpora.hypotheses import WRITTEN_FORMATS
    from onmt_clip4cap.selection.vote_files import drop_weak_models, vote_files
    from onmt_clip4cap.storage.outputs import check_output

    rule = {
        f.name: value for f in fields(Shortlist) if (value := getattr(args, f.name)) is not None
    }
    hypotheses = args.hypotheses
    if args.val_scores:
        check_output(args.output, [*hypotheses, *args.val_scores], WRITTEN_FORMATS)
        hypotheses = drop_weak_models(hypotheses, args.val_scores, Shortlist(**rule))
    elif rule:
        raise InputError("--rank-by, --min-ratio and --keep need --val-scores")
    print(vote_files(hypotheses, args.output, args.videos, args.metrics, args.explain), end="")
