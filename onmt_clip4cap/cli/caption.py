"""Caption video files with the starter or with your own model: a sentence each, or subtitles."""

import argparse
from pathlib import Path

from onmt_clip4cap.cli.options import add_features, add_hardware, options_of, settings_from
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import Hardware
from onmt_clip4cap.starter import STARTER
from onmt_clip4cap.storage.outputs import format_named_by, is_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [CHECKPOINT] VIDEO... [OPTION...]"
    add = options_of(parser)
    add("first CHECKPOINT", "a file from onmt_train or 'clip4cap export' (default: the starter)")
    # An optional checkpoint of argparse's own would forbid options between it and the videos.
    add("videos VIDEO...", "videos, or folders to search").required = False
    pieces = "caption piece by piece, at this length or at scene changes, and merge repeats"
    add("--segment SECONDS|scenes", pieces, type=_length)
    formats = "text", "json", "csv", "srt", "vtt"
    add(
        f"--format {'|'.join(formats)}",
        "default: as the output's name ends, or text",
        choices=formats,
    )
    add("-o --output FILE", "in place of stdout; a folder for the subtitles of several videos")
    add("--embed", "write a copy of each video with the captions as a subtitle track, to -o")
    add("--candidates N", "give N different captions of each video, the chosen one first", 0)
    agreed = "choose among N sampled captions; 0 is beam search (default: as the checkpoint says)"
    add("--consensus N", agreed, type=int)
    add_features(options_of(parser, "features", "By default, as the checkpoint records them."))
    add_hardware(parser)


def _length(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _checkpoint_and_videos(names: list[str]) -> tuple[str | Path, list[str]]:
    """A first name that is missing counts as a checkpoint: the starter must not stand in for it."""
    first = Path(names[0])
    is_missing = not (first.exists() or format_named_by(first) == "video") and names[1:]
    if not (is_missing or is_checkpoint(first)):
        return STARTER, names
    if not names[1:]:
        raise InputError(f"{first} is a checkpoint; name the videos to caption after it")
    return names[0], names[1:]


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.caption_files import CaptionJob

    hardware = settings_from(args, Hardware)
    checkpoint, videos = _checkpoint_and_videos([args.first, *(args.videos or [])])
    output = args.output, args.format, args.segment
    job = CaptionJob(videos, *output, [checkpoint, args.vtm], args.embed, args.candidates)

    from onmt_clip4cap.decoding.captioner import Captioner

    features = args.backbone, args.vtm, args.fps, args.max_frames
    captioner = Captioner(checkpoint, *features, hardware, args.consensus, args.frames)
    if failed := job.run(captioner):
        raise InputError(f"{len(failed)} could not be captioned: {listed(failed)}")
