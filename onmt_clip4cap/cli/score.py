"""Score a system's captions against references."""

import argparse
import json
from pathlib import Path

from onmt_clip4cap.metrics.names import METRIC_KEYS, SCORING_METRICS, printed_name
from onmt_clip4cap.storage.writing import write_text

_SCALE = "x1, as in pycocoevalcap; papers print x100"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses", help="a COCO result file, or a text file whose lines follow --videos"
    )
    parser.add_argument("--refs", required=True, metavar="FILE", help="an annotation file")
    parser.add_argument("--videos", metavar="LIST", help="the videos to score, one a line")
    parser.add_argument(
        "--partial", action="store_true", help="score a result file that holds part of a split"
    )
    add_metrics_option(parser, SCORING_METRICS)
    parser.set_defaults(metrics=None)  # the default depends on the number of videos
    parser.add_argument(
        "--json", action="store_true", help="print JSON with pycocoevalcap's keys and scale"
    )
    parser.add_argument(
        "--per-video", metavar="FILE", help="also write each video's scores to this JSON file"
    )


def add_metrics_option(parser: argparse.ArgumentParser, default: tuple[str, ...]) -> None:
    parser.add_argument(
        "--metrics",
        default=",".join(default),
        metavar="NAMES",
        help=f"any of {','.join(METRIC_KEYS)}; meteor and spice need Java "
        f"(default: {','.join(default)})",
    )


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.metrics.score_files import score_file
    from onmt_clip4cap.storage.outputs import check_output

    if args.per_video:
        in_msvd_folder = Path(args.refs).rglob("*.txt")
        inputs = [args.hypotheses, args.videos, args.refs, *in_msvd_folder]
        check_output(args.per_video, inputs, ["json"])
    scores = score_file(args.hypotheses, args.refs, args.videos, args.metrics, args.partial)
    if args.per_video:
        write_text(args.per_video, json.dumps(scores.per_video, ensure_ascii=False) + "\n")
    if args.json:
        about = {"signature": scores.signature, "scale": _SCALE, "split": scores.split}
        print(json.dumps(scores.overall | about))
        return
    for key, value in scores.overall.items():
        print(f"{printed_name(key):<8}{100 * value:7.2f}")
    print(f"Scores are ×100, as in papers. Split: {scores.split}. {scores.signature}")
