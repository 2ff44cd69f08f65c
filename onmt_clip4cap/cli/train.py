"""Train a captioner on a folder of videos and a table of their captions."""

import argparse
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from onmt_clip4cap.cli.options import add_columns, add_hardware, options_of, settings_from
from onmt_clip4cap.corpora.columns import Columns
from onmt_clip4cap.decoding.subtitles import printable
from onmt_clip4cap.extractors.settings import Hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("videos VIDEOS", "a folder; only the videos that have captions are read")
    add("captions CAPTIONS", "a table with a video and a caption in each row")
    add("-o --output DIR", "the folder for model.pt, scores.json and report.html", required=True)
    weights = "the weights to start from (default: the starter, if it knows the captions' language)"
    add("--from starter|scratch|FILE", weights, dest="start")
    add("--backbone NAME", "the image model, as 'extract' names it (default: the starter's)")
    add("--seed N", "of training; the split does not depend on it", 1)
    add_columns(options_of(parser, "the table"))
    add_hardware(parser)


def _verdict(scores: Mapping[str, Any]) -> Iterator[str]:
    split = next((name for name in ("test", "val") if name in scores), None)
    if split is None:
        yield "There are too few videos to hold any out, so nothing was measured."
        return
    entry, n_videos = scores[split], scores["videos"][split]
    ciders = (f"{x} {100 * entry[x]['CIDEr']:.1f}" for x in ("start", "result") if x in entry)
    yield f"CIDEr on {n_videos} held-out videos: {', '.join(ciders)}."
    if figure := entry.get("CIDEr_gain") or entry.get("CIDEr"):
        value, low, high = (100 * figure[key] for key in ("value", "low", "high"))
        what = "gain" if "CIDEr_gain" in entry else "score"
        yield f"The {what} is {value:.1f}, with a 95% interval from {low:.1f} to {high:.1f}."
    else:
        yield "That is too few videos to measure by; read the captions instead."


def run(args: argparse.Namespace) -> None:
    hardware = settings_from(args, Hardware)
    columns = Columns(args.video_column, args.caption_column or (), args.split_column)

    from onmt_clip4cap.pipeline import train

    choices = args.start, args.backbone, columns, args.resplit, args.seed
    outcome = train(args.videos, args.captions, args.output, *choices, hardware)
    print(*_verdict(outcome.scores), sep="\n")
    for video, ours, theirs in outcome.examples:
        print(
            f"\n{printable(str(video))}\n  model: {printable(ours)}\n  yours: {printable(theirs)}"
        )
    command = ["clip4cap", "caption", str(outcome.model), str(outcome.examples[0][0])]
    command += ["--backbone", args.backbone] if args.backbone else []
    print(f"\n{Path(args.output, 'report.html')} has more. To caption a video:")
    print(f"  {printable(shlex.join(command))}")
