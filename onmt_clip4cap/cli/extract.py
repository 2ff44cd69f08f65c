"""Turn videos into frame features, one .npy file a video."""

import argparse
import logging

from onmt_clip4cap.cli.options import add_features, add_hardware, options_of, settings_from
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import (
    Hardware,
    Sampling,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("sources VIDEO_OR_FOLDER...", "videos, or folders to search")
    add("-o --output DIR", "the feature folder", required=True)
    add("--overwrite", "replace the features of other videos that have the same names")
    share = "do only share I of N, counted from 0, as one task of a job array; torchrun needs none"
    add("--shard I/N", share, type=_shard)
    defaults = f"By default, as the folder's earlier features were made, or else {Sampling()}."
    add_features(options_of(parser, "features", defaults))
    add_hardware(parser)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1, like 0/8")
    return int(index), int(count)


def run(args: argparse.Namespace) -> None:
    hardware = settings_from(args, Hardware)
    chosen = args.fps, args.max_frames, args.frames
    Sampling().overridden(*chosen)  # which refuses bad values at once

    from onmt_clip4cap.compute.processes import Process
    from onmt_clip4cap.extractors.extraction import extract, sampling_in, wait_for_other_processes

    sampling = sampling_in(args.output).overridden(*chosen)
    features = args.output, args.backbone, args.vtm, sampling
    share = Process(*args.shard) if args.shard else None
    done = extract(args.sources, *features, hardware, share, args.overwrite)
    counts = len(done.written), len(done.up_to_date)
    logger.info("%s: %d written, %d already up to date", args.output, *counts)
    wait_for_other_processes()
    if done.failed:
        raise InputError(f"{len(done.failed)} could not be extracted: {listed(done.failed)}")
