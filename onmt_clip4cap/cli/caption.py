"""Caption video files with a trained checkpoint: a sentence each, or subtitles."""

import argparse

from onmt_clip4cap.cli.options import add_features, add_hardware, options_of, settings_from
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import Hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options_of(parser)
    add("checkpoint CHECKPOINT", "a file from onmt_train or 'clip4cap export'")
    add("videos VIDEO...", "videos, or folders to search")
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
    add("--consensus N", "choose among N sampled captions, in place of beam search", 0)
    add_features(options_of(parser, "features", "By default, as the checkpoint records them."))
    add_hardware(parser)


def _length(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def run(args: argparse.Namespace) -> None:
    from onmt_clip4cap.decoding.caption_files import CaptionJob

    hardware = settings_from(args, Hardware)
    models = [args.checkpoint, args.vtm]
    job = CaptionJob(args.videos, args.output, args.format, args.segment, models, args.embed)

    from onmt_clip4cap.decoding.captioner import Captioner

    features = args.backbone, args.vtm, args.fps, args.max_frames
    captioner = Captioner(args.checkpoint, *features, hardware, args.consensus, args.frames)
    if failed := job.run(captioner):
        raise InputError(f"{len(failed)} could not be captioned: {listed(failed)}")
