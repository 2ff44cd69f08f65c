"""Copying a video, without re-encoding it, with captions as a subtitle track."""

import os
import shutil
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import ffmpeg

from onmt_clip4cap.decoding.subtitles import Cue, srt_blocks, vtt_blocks
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.video.packets import ONLY_ITSELF
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage.writing import written_aside

TRIAL_SECONDS = 0.1


class _Container(NamedTuple):
    """FFmpeg's names."""

    muxer: str
    subtitles: str
    codec: str


_MP4 = _Container("mp4", "srt", "mov_text")
_CONTAINERS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": _MP4._replace(muxer="mov"),
    ".mkv": _Container("matroska", "srt", "copy"),
    ".webm": _Container("webm", "webvtt", "copy"),
}


def name_of_copy(video: Path) -> str:
    """Keep a video's name if its container can hold subtitles. Matroska takes nearly any other."""
    return video.name if video.suffix.lower() in _CONTAINERS else f"{video.stem}.mkv"


def check_copy(copy: Path, may_exist: bool = False) -> None:
    """Refuse a copy that cannot be made, or that would take another file's place."""
    if not shutil.which("ffmpeg"):
        raise InputError("--embed needs the ffmpeg program; install it, or write an .srt file")
    if copy.suffix.lower() not in _CONTAINERS:
        raise InputError(f"{copy}: --embed writes files that end in {', '.join(_CONTAINERS)}")
    if os.path.lexists(copy) and not may_exist:
        raise VideoError(f"{copy} exists, and --embed replaces no file; choose another -o")


def embed_captions(video: Path, cues: Iterable[Cue], copy: Path) -> None:
    """Write the copy, whole or not at all. The new track comes before the video's own subtitles."""
    check_copy(copy)
    cues = iter(cues)
    first = list(islice(cues, 1))
    container = _CONTAINERS[copy.suffix.lower()]
    try:
        # A container that cannot hold the video says so before the rest is captioned.
        with NamedTemporaryFile() as trial:
            _mux(video, first, container, trial.name, t=TRIAL_SECONDS)
        everything = [*first, *cues]
        with written_aside(copy) as stream:
            _mux(video, everything, container, stream.name)
    except ffmpeg.Error as error:
        cause = error.stderr.decode(errors="replace").strip().partition("\n")[0]
        advice = "" if container.muxer == "matroska" else "; an .mkv file holds more codecs"
        raise VideoError(f"{video} cannot be copied to {copy} ({cause}){advice}") from None


def _mux(video: Path, cues: list[Cue], container: _Container, output: str, **more: float) -> None:
    text = "".join((srt_blocks if container.subtitles == "srt" else vtt_blocks)(cues))
    source = ffmpeg.input(f"file:{video}", fflags="+genpts", **ONLY_ITSELF)  # AVI lacks times
    captions = ffmpeg.input("pipe:", format=container.subtitles)
    streams = source["v"], source["a?"], captions, source["s?"], source["t?"]
    options = {"format": container.muxer, "c": "copy", "c:s:0": container.codec, **more}
    command = ffmpeg.output(*streams, f"file:{output}", loglevel="error", **options)
    command.run(input=text.encode(), quiet=True, overwrite_output=True)
