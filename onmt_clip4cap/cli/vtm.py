"""Tune CLIP to match videos with captions, and measure its retrieval."""

import argparse
import json
from dataclasses import fields
from typing import Any

from onmt_clip4cap.cli.extract import (
    add_hardware_arguments,
    add_sampling_arguments,
    add_weights_arguments,
    hardware_from,
)
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.extractors.vtm.settings import RETRIEVAL_SAMPLING, Recipe, Resources

_HELP = {
    "epochs": "passes over the pairs of video and caption",
    "batch_size": "pairs in a step, over all processes",
    "learning_rate": "at its peak, after the warm-up",
    "sampling": "tsn takes a random frame from each split, fixed takes evenly spaced frames",
    "frames": "frames of a video in a step, the paper's K",
    "fps": "frames to decode a second",
    "cached_frames": "thin those evenly to at most this many a video",
    "captions_per_video": "captions of each video in an epoch, drawn anew each time; 0 uses all",
    "frozen_blocks": "leave this many first blocks of each tower untrained",
    "seed": "of the order of pairs and the choice of frames",
    "micro_batch": "frames or captions whose activations are in memory at once",
    "cache": "folder for decoded frames, which runs can share (default: DIR/frames)",
    "cache_gb": "refuse to start if the decoded frames could take more disk than this",
    "save_minutes": "save the run this often, and after each epoch",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, add, summary in (
        ("train", _add_train_arguments, "Fine-tune both of CLIP's towers, or resume doing so."),
        ("eval", _add_eval_arguments, "Print recalls and ranks of retrieval in both directions."),
    ):
        action = actions.add_parser(name, help=summary, description=summary)
        _add_data_arguments(action)
        add_weights_arguments(action)
        add(action)
        add_hardware_arguments(action)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--videos", required=True, nargs="+", metavar="DIR", help="folders of videos, or videos"
    )
    parser.add_argument(
        "--captions", required=True, metavar="FILE", help="a file that 'prepare' reads or writes"
    )
    parser.add_argument(
        "--list", metavar="FILE", help="take the video ids listed here, whatever their split"
    )
    parser.add_argument(
        "--allow-missing-videos",
        action="store_true",
        help="leave out captions whose video is absent",
    )
    parser.add_argument(
        "--allow-tuned-videos",
        action="store_true",
        help="measure retrieval even on videos that the weights are, or may be, tuned on",
    )


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the run's folder")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the files of another run in that folder"
    )
    parser.add_argument(
        "--val-captions",
        metavar="FILE",
        help="captions of the videos that choose the best epoch (default: the val split of "
        "--captions)",
    )
    parser.add_argument(
        "--val-list", metavar="FILE", help="their ids, out of --val-captions or else --captions"
    )
    for settings in (Recipe, Resources):
        group = parser.add_argument_group(settings.__name__.lower())
        for field in fields(settings):
            has_default = field.default is not None
            group.add_argument(
                f"--{field.name.replace('_', '-')}",
                type=type(field.default) if has_default else str,
                default=field.default,
                help=_HELP[field.name] + (" (default: %(default)s)" if has_default else ""),
            )


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        default="test",
        help="the part to take from captions that have several splits (default: %(default)s)",
    )
    add_sampling_arguments(parser, RETRIEVAL_SAMPLING)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    {"train": _train, "eval": _evaluate}[args.action](args)


def _train(args: argparse.Namespace) -> None:
    recipe, resources = Recipe(**_chosen(Recipe, args)), Resources(**_chosen(Resources, args))
    hardware = hardware_from(args)

    from onmt_clip4cap.extractors.vtm.captioned import read_training_videos

    videos, val_videos = read_training_videos(
        args.videos,
        args.captions,
        args.list,
        args.val_captions,
        args.val_list,
        args.allow_missing_videos,
    )

    from onmt_clip4cap.extractors.vtm.training import train
    from onmt_clip4cap.processes import Process

    best = train(
        videos,
        args.output,
        val_videos,
        args.backbone,
        args.vtm,
        recipe,
        resources,
        hardware,
        args.allow_tuned_videos,
        args.overwrite,
    )
    if Process.from_environment().is_main:
        print(best)


def _chosen(settings: type, args: argparse.Namespace) -> dict[str, Any]:
    return {field.name: getattr(args, field.name) for field in fields(settings)}


def _evaluate(args: argparse.Namespace) -> None:
    sampling, hardware = Sampling(args.fps, args.max_frames), hardware_from(args)

    from onmt_clip4cap.extractors.vtm.captioned import read_captioned_videos

    videos = read_captioned_videos(
        args.videos, args.captions, args.list, args.allow_missing_videos, args.split
    )

    from onmt_clip4cap.extractors.vtm.evaluation import evaluate

    scores = evaluate(videos, args.backbone, args.vtm, sampling, hardware, args.allow_tuned_videos)
    if args.json:
        print(json.dumps(scores))
        return
    n_captions = sum(len(video.captions) for video in videos)
    print(f"{len(videos)} videos, {n_captions} captions; recalls in percent")
    print(" " * 13 + "".join(f"{name:>8}" for name in scores["text_to_video"]))
    for direction, values in scores.items():
        print(direction.replace("_", " ") + "".join(f"{value:8.1f}" for value in values.values()))
