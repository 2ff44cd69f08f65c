"""Combine several systems' captions by the paper's metric vote."""

import argparse

from onmt_clip4cap.cli.options import add_metrics, options_of, settings_from
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.metrics.names import METRIC_KEYS, VOTING_METRICS
from onmt_clip4cap.selection.weak_models import Shortlist


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("hypotheses HYPOTHESES...", "COCO result files or text files; ties go to the earliest")
    add(
        "-o --output FILE", "COCO results if it ends in .json, else a caption a line", required=True
    )
    add("--videos LIST", "the videos that the lines of text inputs and output follow")
    add_metrics(add, VOTING_METRICS)
    add(
        "--explain VIDEO", "print its candidates and their scores; may be repeated", action="append"
    )
    add = options_of(parser, "dropping weak models")
    add("--val-scores FILE...", "each model's validation scores from 'score --json', in order")
    add(
        "--rank-by METRIC",
        f"the score that counts (default: {Shortlist.rank_by})",
        choices=[*METRIC_KEYS],
    )
    share = f"drop models under R times the best score (default: {Shortlist.min_ratio})"
    add("--min-ratio R", share, type=float)
    add("--keep N", "keep at most the N best models", type=int)


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.corpora.hypotheses import WRITTEN_FORMATS
    from onmt_clip4cap.selection.vote_files import drop_weak_models, vote_files
    from onmt_clip4cap.storage.outputs import check_output

    hypotheses = args.hypotheses
    if args.val_scores:
        check_output(args.output, [*hypotheses, *args.val_scores], WRITTEN_FORMATS)
        hypotheses = drop_weak_models(hypotheses, args.val_scores, settings_from(args, Shortlist))
    elif (args.rank_by, args.min_ratio, args.keep) != (None,) * 3:
        raise InputError("--rank-by, --min-ratio and --keep need --val-scores")
    metrics = VOTING_METRICS if args.metrics is None else args.metrics
    print(vote_files(hypotheses, args.output, args.videos, metrics, args.explain or ()), end="")
