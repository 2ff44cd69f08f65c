"""Caption video files with a trained checkpoint: a sentence each, or subtitles."""

import argparse

from onmt_clip4cap.cli.extract import add_hardware_arguments, hardware_from
from onmt_clip4cap.errors import InputError, listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file from onmt_train or 'clip4cap export'")
    parser.add_argument("videos", nargs="+", metavar="VIDEO", help="videos, or folders to search")
    parser.add_argument(
        "--segment",
        type=_length,
        metavar="SECONDS|scenes",
        help="caption piece by piece, at this length or at scene changes, and merge repeats",
    )
    parser.add_argument(
        "--format",
        choices=("text", "json", "csv", "srt", "vtt"),
        help="default: what the name of the output ends in, or else text",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="in place of stdout; a folder for the subtitles of several videos",
    )
    parser.add_argument(
        "--consensus",
        type=int,
        default=0,
        metavar="N",
        help="choose among N sampled captions, in place of beam search",
    )
    add_feature_arguments(parser)
    add_hardware_arguments(parser)


def add_feature_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("features", "By default, as the checkpoint records them.")
    group.add_argument(
        "--backbone",
        metavar="NAME",
        help="the image model, if the checkpoint records none, or one that is not built in",
    )
    group.add_argument("--vtm", metavar="FILE", help="the tuned weights, if they have moved")
    group.add_argument("--fps", type=float, help="frames to take a second")
    group.add_argument("--max-frames", type=int, metavar="N", help="thin those evenly to at most N")


def _length(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.caption_files import CaptionJob

    hardware = hardware_from(args)
    models = [args.checkpoint, args.vtm]
    job = CaptionJob(args.videos, args.output, args.format, args.segment, models)

    from onmt_clip4cap.decoding.captioner import Captioner

    captioner = Captioner(
        args.checkpoint,
        args.backbone,
        args.vtm,
        args.fps,
        args.max_frames,
        hardware,
        args.consensus,
    )
    if failed := job.run(captioner):
        raise InputError(f"{len(failed)} could not be captioned: {listed(failed)}")
