"""Write a small, self-contained copy of a checkpoint, to give to someone else."""

import argparse
import logging
from pathlib import Path

from onmt_clip4cap.cli.caption import add_feature_arguments

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file from onmt_train")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the copy to write")
    parser.add_argument("--fp32", action="store_true", help="do not round the weights to 16 bits")
    add_feature_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.export import export

    export(
        args.checkpoint, args.output, args.backbone, args.vtm, args.fps, args.max_frames, args.fp32
    )
    after, before = (Path(path).stat().st_size / 1e6 for path in (args.output, args.checkpoint))
    logger.info("%s: %.1f MB, from %.1f MB", args.output, after, before)
