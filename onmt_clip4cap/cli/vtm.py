"""Tune CLIP to match videos with captions, and measure its retrieval."""

import argparse
import json
from dataclasses import fields

from onmt_clip4cap.cli.options import (
    add_features,
    add_hardware,
    add_weights,
    options_of,
    settings_from,
)
from onmt_clip4cap.extractors.settings import Hardware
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
    for name, add_own_arguments, summary in (
        ("train", _add_train_arguments, "Fine-tune both of CLIP's towers, or resume doing so."),
        ("eval", _add_eval_arguments, "Print recalls and ranks of retrieval in both directions."),
    ):
        action = actions.add_parser(name, help=summary, description=summary)
        add = options_of(action)
        add("--videos DIR...", "folders of videos, or videos", required=True)
        add("--captions FILE", "a file that 'prepare' reads or writes", required=True)
        add("--list FILE", "take the video ids listed here, whatever their split")
        add("--allow-missing-videos", "leave out captions whose video is absent")
        add("--allow-tuned-videos", "measure even on videos that the weights may be tuned on")
        add_own_arguments(action)
        add_hardware(action)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("-o --output DIR", "the run's folder", required=True)
    add("--overwrite", "replace the files of another run in that folder")
    add("--val-captions FILE", "of the videos that choose the best epoch (default: the val split)")
    add("--val-list FILE", "their ids, out of --val-captions or else --captions")
    add_weights(options_of(parser, "weights"))
    for settings in (Recipe, Resources):
        add = options_of(parser, settings.__name__.lower())
        for field in fields(settings):
            spelling = f"--{field.name.replace('_', '-')} {field.name.upper()}"
            add(spelling, _HELP[field.name], field.default)


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    add, splits = options_of(parser), ("train", "val", "test")
    add(
        "--split train|val|test", "the part to take of captions with splits", "test", choices=splits
    )
    add("--json", "print one JSON object")
    add_features(options_of(parser, "features", f"By default, {RETRIEVAL_SAMPLING}."))


def run(args: argparse.Namespace) -> None:
    {"train": _train, "eval": _evaluate}[args.action](args)


def _train(args: argparse.Namespace) -> None:
    recipe, resources = settings_from(args, Recipe), settings_from(args, Resources)
    hardware = settings_from(args, Hardware)

    from onmt_clip4cap.extractors.vtm.captioned import read_training_videos

    files = args.videos, args.captions, args.list, args.val_captions, args.val_list
    videos, val_videos = read_training_videos(*files, args.allow_missing_videos)

    from onmt_clip4cap.compute.processes import Process
    from onmt_clip4cap.extractors.vtm.training import train

    inputs = videos, args.output, val_videos, args.backbone, args.vtm
    best = train(*inputs, recipe, resources, hardware, args.allow_tuned_videos, args.overwrite)
    if Process.from_environment().is_main:
        print(best)


def _evaluate(args: argparse.Namespace) -> None:
    sampling = RETRIEVAL_SAMPLING.overridden(args.fps, args.max_frames, args.frames)
    hardware = settings_from(args, Hardware)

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
