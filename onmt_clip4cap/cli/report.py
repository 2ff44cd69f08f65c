"""Write one HTML page that compares systems, overall and video by video."""

import argparse
from pathlib import Path

from onmt_clip4cap.cli.options import add_references, options_of
from onmt_clip4cap.errors import InputError, listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("hypotheses HYPOTHESES...", "files as for 'clip4cap score'; the first is the baseline")
    add("-o --output FILE", "the page to write", required=True)
    add_references(add)
    add("--video-dir DIR", "a folder of video files, to show frames of each")
    add("--names NAME...", "the systems' names (default: their files')")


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
