"""Decoding the sampled frames of one video with ffmpeg, at the size that a model takes."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ffmpeg
import numpy as np
from ffmpeg.nodes import FilterableStream

from onmt_clip4cap.extractors.hdr import HDR_TRANSFERS, tone_map
from onmt_clip4cap.extractors.probing import INPUT_OPTIONS, STREAM, Video, probe
from onmt_clip4cap.extractors.programs import Program, VideoError
from onmt_clip4cap.extractors.sampling import (
    TIMESTAMP_SLACK_SECONDS,
    first_of_each_interval,
    thin_evenly,
)
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Sampling
from onmt_clip4cap.files import PathLike

SEEK_COST_FRAMES = 15  # opening the file once more takes about as long as decoding this many
# Each seek of one ffmpeg has a decoder of its own, so these bound its memory.
MAX_SEEKS_AT_ONCE = 20
MAX_PIXELS_AT_ONCE = 3 * 1920 * 1080


@dataclass(frozen=True)
class Framing:
    """How a picture of any shape becomes a model's square input."""

    size: int
    resize_to: int  # the side of the square that is then cropped to ``size``
    # The side that is made ``resize_to`` long: "shortest", "longest" (padded) or "squash" (both).
    resize_mode: str = "shortest"
    interpolation: str = "bicubic"


@dataclass(frozen=True)
class Decoder:
    """Turns video files into ``(size, size, 3)`` RGB frames, as a player would show them."""

    sampling: Sampling
    framing: Framing
    timeout_seconds: float = DEFAULT_HARDWARE.timeout_seconds
    n_threads: int = 1  # of each ffmpeg

    def frames(self, path: PathLike) -> Iterator[np.ndarray]:
        """Yield the sampled frames in order, or raise :class:`VideoError` naming the file."""
        try:
            yield from self._sample(probe(Path(path), self.timeout_seconds))
        except VideoError as error:
            raise VideoError(f"{path}: {error}") from None

    def _sample(self, video: Video) -> Iterator[np.ndarray]:
        sampled = first_of_each_interval(video.frame_seconds, self.sampling.frames_per_second)
        if not self.sampling.max_frames:
            return self._scan(video, len(sampled))
        kept = sampled[thin_evenly(len(sampled), self.sampling.max_frames)]
        if _is_seeking_faster(video, kept):
            frames = list(self._seek(video, kept))
            if len(frames) == len(kept):
                return iter(frames)
        frames, n_found = self._scan_and_thin(video, len(sampled))
        if n_found != len(sampled):  # some stored frames are never shown, or their times jump
            frames, _ = self._scan_and_thin(video, n_found)
        return iter(frames)

    def _scan_and_thin(self, video: Video, n_expected: int) -> tuple[list[np.ndarray], int]:
        kept = set(thin_evenly(n_expected, self.sampling.max_frames).tolist())
        frames, index = [], -1
        for index, frame in enumerate(self._scan(video, n_expected)):
            if index in kept:
                frames.append(frame)
        return frames, index + 1

    def _scan(self, video: Video, n_expected: int) -> Iterator[np.ndarray]:
        """Decode the whole video, and yield the first frame of each interval."""
        now, last = (
            f"floor(({time}-start_t+{TIMESTAMP_SLACK_SECONDS})*{self.sampling.frames_per_second})"
            for time in ("t", "prev_selected_t")
        )
        sampled = _open(video, self.n_threads).filter(
            "select", f"isnan(prev_selected_t)+gt({now},{last})"
        )
        n_found = 0
        with self._start(video, sampled) as program:
            for frame in self._read(video, program, limit=2 * len(video.frame_seconds)):
                n_found += 1
                yield frame
        if n_found == 0 or (program.messages and n_found < 0.9 * n_expected - 1):
            raise VideoError(
                f"it is damaged: {n_found} of its {n_expected} sampled frames could be decoded "
                f"({program.messages or 'ffmpeg gave no reason'})"
            )

    def _seek(self, video: Video, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield these frames of the video, decoding only from the key frame before each."""
        at_once = np.clip(MAX_PIXELS_AT_ONCE // video.n_pixels, 1, MAX_SEEKS_AT_ONCE)
        for start in range(0, len(indices), at_once):
            stills = [
                _still(video, index, self.n_threads) for index in indices[start : start + at_once]
            ]
            with self._start(video, ffmpeg.concat(*stills).setpts("N/TB")) as program:
                yield from self._read(video, program, limit=len(stills))

    def _start(self, video: Video, frames: FilterableStream) -> Program:
        # The option that stops ffmpeg from repeating frames got its present name in 5.1.
        pacing = "fps_mode" if video.libavformat >= (59, 27) else "vsync"
        pixel_format = "rgb48" if video.transfer in HDR_TRANSFERS else "rgb24"
        output = _to_rgb(frames, self.framing, pixel_format).output(
            "pipe:", format="rawvideo", pix_fmt=pixel_format, threads=1, **{pacing: "passthrough"}
        )
        command = ["ffmpeg", "-nostdin", "-v", "error", "-filter_complex_threads", "1"]
        return Program(output.compile(command), self.timeout_seconds)

    def _read(self, video: Video, program: Program, limit: int) -> Iterator[np.ndarray]:
        size, is_hdr = self.framing.size, video.transfer in HDR_TRANSFERS
        output = io.BufferedReader(program)
        for _ in range(limit + 1):
            frame = np.empty((size, size, 3), np.uint16 if is_hdr else np.uint8)
            if output.readinto(frame.data) < frame.nbytes:
                return
            yield tone_map(frame, video.transfer) if is_hdr else frame
        raise VideoError("ffmpeg gave more frames than the file holds")


def _is_seeking_faster(video: Video, wanted: np.ndarray) -> bool:
    cost = (wanted - video.key_frame_before[wanted] + SEEK_COST_FRAMES).sum()
    return video.has_exact_seeking and cost < len(video.frame_seconds)


def _open(video: Video, n_threads: int, **options: object) -> FilterableStream:
    return ffmpeg.input(video.url, **INPUT_OPTIONS, threads=n_threads, **options)[STREAM]


def _still(video: Video, index: int, n_threads: int) -> FilterableStream:
    """Open a video for its ``index``-th frame alone; if that is damaged, for no frame."""
    if index == 0:
        return _open(video, n_threads).trim(end_frame=1)
    # Aim between the frame and its key frame. Asked for a frame just before the next key frame,
    # MP4's reader can start from that one, and so miss it.
    aim = video.frame_seconds[(video.key_frame_before[index] + index) // 2]
    frames = _open(video, n_threads, seek_timestamp=1, ss=_just_before(aim))
    shown = map(_just_before, video.frame_seconds[index : index + 2] - aim)
    return frames.trim(**dict(zip(("start", "end"), shown, strict=False))).trim(end_frame=1)


def _just_before(seconds: float) -> str:
    """ffprobe rounds times to microseconds, and one rounded up would select the next frame."""
    return f"{seconds - 3e-6:.6f}"


def _to_rgb(frames: FilterableStream, framing: Framing, pixel_format: str) -> FilterableStream:
    """Convert, resize and crop in a still picture's order. ffmpeg has turned the frames upright."""
    side = framing.resize_to
    if framing.resize_mode == "squash":
        width = height = str(side)
    else:  # "dar" is the shape on a screen, which differs when pixels are not square
        pick = "max" if framing.resize_mode == "shortest" else "min"
        width, height = (f"{pick}({side},trunc({side}{op}dar+1e-6))" for op in "*/")
    flags = f"{framing.interpolation}+accurate_rnd+full_chroma_int+full_chroma_inp"
    # Resizing before the conversion to RGB is quicker, but smooths colours in a way that CLIP
    # notices: its features then have a cosine of only 0.97 to those of open_clip's own resizing.
    frames = frames.filter("scale").filter("format", pixel_format)
    frames = frames.filter("scale", w=width, h=height, flags=flags).filter("format", pixel_format)
    if framing.resize_mode == "longest":
        frames = frames.filter("pad", side, side, -1, -1)
    return frames.filter("crop", framing.size, framing.size)
