"""Turn videos into frame features, one .npy file a video."""

import argparse
import logging

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import (
    DEFAULT_BACKBONE,
    ENCODER_PRECISIONS,
    Hardware,
    Sampling,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="VIDEO_OR_FOLDER", help="videos, or folders to search"
    )
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the feature folder")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the features of other videos that have the same names",
    )
    add_weights_arguments(parser)
    add_sampling_arguments(parser, Sampling())
    add_hardware_arguments(parser)
    parser.add_argument(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="do only share I of N, counted from 0, as one task of a job array; "
        "torchrun needs no option",
    )


def add_weights_arguments(parser: argparse.ArgumentParser) -> None:
    weights = parser.add_argument_group("weights")
    weights.add_argument(
        "--backbone",
        metavar="NAME",
        help="ARCHITECTURE/WEIGHTS, hf-hub:REPOSITORY or local-dir:FOLDER of open_clip; "
        f"for extraction also timm/NAME (default: {DEFAULT_BACKBONE})",
    )
    weights.add_argument(
        "--vtm", metavar="FILE", help="weights from 'vtm train', or a CLIP4Clip meanP checkpoint"
    )


def add_sampling_arguments(parser: argparse.ArgumentParser, default: Sampling) -> None:
    parser.add_argument(
        "--fps",
        type=float,
        default=default.frames_per_second,
        help="frames to take a second (default: %(default)g)",
    )
    parser.add_argument(
        "--max-frames",
        type=int,
        default=default.max_frames,
        metavar="N",
        help="thin those evenly to at most N a video; 0 keeps all (default: %(default)s)",
    )


def add_hardware_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    group.add_argument(
        "--device", default=Hardware.device, help="cpu, cuda, cuda:1... (default: %(default)s)"
    )
    group.add_argument(
        "--precision",
        choices=ENCODER_PRECISIONS,
        default=Hardware.precision,
        help="auto uses 16 or 8 bits where the device has them (default: %(default)s)",
    )
    group.add_argument(
        "--decoders",
        type=int,
        default=Hardware.decoders,
        metavar="N",
        help="videos to decode at once (default: one a processor core)",
    )
    group.add_argument(
        "--timeout",
        type=float,
        default=Hardware.timeout_seconds,
        metavar="SECONDS",
        help="give up on a video when it gives no frame for this long (default: %(default)g)",
    )


def hardware_from(args: argparse.Namespace) -> Hardware:
    return Hardware(args.device, args.precision, args.decoders, args.timeout)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1, like 0/8")
    return int(index), int(count)


def run(args: argparse.Namespace) -> None:
    sampling, hardware = Sampling(args.fps, args.max_frames), hardware_from(args)

    from onmt_clip4cap.extractors.extraction import extract, wait_for_other_processes
    from onmt_clip4cap.processes import Process

    share = Process(*args.shard) if args.shard else None
    done = extract(
        args.sources,
        args.output,
        args.backbone,
        args.vtm,
        sampling,
        hardware,
        share,
        args.overwrite,
    )
    logger.info(
        "%s: %d written, %d already up to date",
        args.output,
        len(done.written),
        len(done.up_to_date),
    )
    wait_for_other_processes()
    if done.failed:
        raise InputError(f"{len(done.failed)} could not be extracted: {listed(done.failed)}")
