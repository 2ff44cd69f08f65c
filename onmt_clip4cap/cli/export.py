"""Write a small, self-contained copy of a checkpoint, to give to someone else."""

import argparse
import logging
from pathlib import Path

from onmt_clip4cap.cli.options import add_features, options_of

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("checkpoint CHECKPOINT", "a file from onmt_train")
    add("-o --output FILE", "the copy to write", required=True)
    add("--fp32", "do not round the weights to 16 bits")
    add("--sentences", "caption in English sentences as the starter does, and not blank video")
    add_features(options_of(parser, "features", "By default, as the checkpoint records them."))


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.export import export
    from onmt_clip4cap.decoding.style import Style

    features = args.backbone, args.vtm, args.fps, args.max_frames
    style = Style() if args.sentences else None
    export(args.checkpoint, args.output, *features, args.fp32, args.frames, style)
    after, before = (Path(path).stat().st_size / 1e6 for path in (args.output, args.checkpoint))
    logger.info("%s: %.1f MB, from %.1f MB", args.output, after, before)
