"""Find a training run's best checkpoint for each metric."""

import argparse
from typing import TYPE_CHECKING

from onmt_clip4cap.cli.score import add_metrics_option
from onmt_clip4cap.decoding.settings import Evaluation, Split
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import PRECISIONS
from onmt_clip4cap.metrics.names import SCORING_METRICS, printed_name

if TYPE_CHECKING:
    import pandas as pd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", nargs="+", metavar="CHECKPOINT", help="one run's ..._step_<n>.pt files")
    add("--videos", required=True, metavar="LIST", help="the validation videos, one a line")
    add("--features", required=True, metavar="DIR", help="the feature folder")
    add("--refs", required=True, metavar="FILE", help="an annotation file")
    add("-o", "--output", metavar="DIR", help="for tables and the plot (default: SAVE_MODEL_stops)")
    add(
        "--patience",
        type=int,
        default=0,
        metavar="N",
        help="stop looking after N worse checkpoints in a row (default: look at all)",
    )
    add_metrics_option(parser, SCORING_METRICS)
    parser.set_defaults(metrics=None)

    add = parser.add_argument_group("testing the chosen checkpoints").add_argument
    add("--test-videos", metavar="LIST", help="the test videos")
    add("--test-refs", metavar="FILE", help="their references (default: --refs)")

    add = parser.add_argument_group("captioning").add_argument
    default = " (default: %(default)s)"
    add("--beam-size", type=int, default=Evaluation.beam_size, metavar="N", help=f"beams{default}")
    add(
        "--max-length",
        type=int,
        default=Evaluation.max_length,
        metavar="N",
        help="tokens (default: 100, or as many as the longest training caption)",
    )
    add("--device", default=Evaluation.device, help=f"cpu, cuda, cuda:1...{default}")
    add(
        "--precision",
        choices=PRECISIONS,
        default=Evaluation.precision,
        help=f"auto uses 16 bits where the device has them{default}",
    )
    add(
        "--no-clean",
        action="store_true",
        help="take perplexity on references as written, for data from 'prepare --no-clean'",
    )
    add(
        "--allow-tuned-videos",
        action="store_true",
        help="accept videos that the captioner or its matching model was trained on",
    )


def run(args: argparse.Namespace) -> None:
    if args.test_refs and not args.test_videos:
        raise InputError("--test-refs needs --test-videos")
    validation = Split(args.videos, args.features, args.refs)
    test = args.test_videos and Split(args.test_videos, args.features, args.test_refs or args.refs)
    evaluation = Evaluation(
        args.metrics,
        args.beam_size,
        args.max_length,
        not args.no_clean,
        args.device,
        args.precision,
        args.allow_tuned_videos,
    )

    from onmt_clip4cap.decoding.run_stops import evaluate_run

    result = evaluate_run(
        args.checkpoints, validation, test, args.patience, evaluation, args.output
    )
    _print_table("Validation", result.scores, result.stops["step"])
    if result.test_scores is not None:
        _print_table("Test", result.test_scores, result.stops["step"])
    print(f"Metrics are ×100, as in papers. Tables, captions and a plot are in {result.folder}")


def _print_table(split: str, scores: "pd.DataFrame", steps: "pd.Series") -> None:
    from onmt_clip4cap.selection.stops import PERPLEXITY

    table = scores.loc[steps].apply(lambda x: x if x.name == PERPLEXITY else 100 * x).reset_index()
    table.index = [f"best {printed_name(name)}" for name in steps.index]
    print(f"{split} scores of the checkpoint with the best validation score:")
    print(table.rename(columns=printed_name).to_string(float_format="{:.2f}".format), end="\n\n")
