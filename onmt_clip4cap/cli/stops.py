"""Find a training run's best checkpoint for each metric."""

import argparse
from typing import TYPE_CHECKING

from onmt_clip4cap.cli.options import add_device, add_metrics, options_of, settings_from
from onmt_clip4cap.decoding.settings import Evaluation, Split
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import PRECISIONS
from onmt_clip4cap.metrics.names import printed_name

if TYPE_CHECKING:
    import pandas as pd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("checkpoints CHECKPOINT...", "one run's ..._step_<n>.pt files")
    add("--videos LIST", "the validation videos, one a line", required=True)
    add("--features DIR", "the feature folder", required=True)
    add("--refs FILE", "an annotation file", required=True)
    add("-o --output DIR", "for tables and the plot (default: SAVE_MODEL_stops)")
    add("--patience N", "stop looking after N worse checkpoints in a row; 0 looks at all", 0)
    add_metrics(add)
    add = options_of(parser, "testing the chosen checkpoints")
    add("--test-videos LIST", "the test videos")
    add("--test-refs FILE", "their references (default: --refs)")
    add = options_of(parser, "captioning")
    add("--beam-size N", "beams", Evaluation.beam_size)
    add("--max-length N", "tokens (default: 100, or the longest training caption's)", type=int)
    add_device(add, PRECISIONS)
    add("--no-clean", "take perplexity on references as written, as after 'prepare --no-clean'")
    add("--allow-tuned-videos", "accept videos that trained the captioner or its matching model")


def run(args: argparse.Namespace) -> None:
    if args.test_refs and not args.test_videos:
        raise InputError("--test-refs needs --test-videos")
    validation = Split(args.videos, args.features, args.refs)
    test = args.test_videos and Split(args.test_videos, args.features, args.test_refs or args.refs)
    args.cleans_references = not args.no_clean
    evaluation = settings_from(args, Evaluation)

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
