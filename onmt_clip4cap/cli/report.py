"""Write one HTML page that compares systems, overall and video by video."""

import argparse
from pathlib import Path

from onmt_clip4cap.cli.score import add_metrics_option
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.metrics.names import SCORING_METRICS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses",
        nargs="+",
        help="COCO result files, or text files whose lines follow --videos; "
        "the first is the baseline",
    )
    parser.add_argument("--refs", required=True, metavar="FILE", help="an annotation file")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the page to write")
    parser.add_argument("--videos", metavar="LIST", help="the videos to score, one a line")
    parser.add_argument(
        "--video-dir", metavar="DIR", help="a folder of video files, to show frames of each"
    )
    parser.add_argument(
        "--names", nargs="+", metavar="NAME", help="the systems' names (default: their files')"
    )
    parser.add_argument(
        "--partial", action="store_true", help="take result files that hold part of a split"
    )
    add_metrics_option(parser, SCORING_METRICS)
    parser.set_defaults(metrics=None)  # which leaves out what a single video cannot have


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.report.page import write_report

    videos, video_dir = args.videos, args.video_dir
    if videos and not video_dir and Path(videos).is_dir():  # as 'vtm eval' takes --videos
        videos, video_dir = None, videos
    failed = write_report(
        *(args.hypotheses, args.refs, args.output),
        *(videos, video_dir, args.names, args.metrics, args.partial),
    )
    if failed:
        raise InputError(
            f"{args.output} was written without the frames of {len(failed)}: {listed(failed)}"
        )
