"""Cutting a video into segments, at a fixed length or where the scene changes, as it is decoded."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from onmt_clip4cap.compute.threads import drawn_ahead, thread_pool
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import choose_frames, first_of_each_interval, interval_of
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.probing import probe
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage import PathLike

SCENES = "scenes"
SHORTEST_LENGTH_SECONDS = 0.1
# A shorter scene, or remainder, stays with its neighbour: nobody could read its caption.
MIN_SECONDS = 1.0
MAX_SCENE_SECONDS = 30.0  # MSR-VTT's longest videos
MAX_FRAMES_HELD = 300  # of one segment
SCENE_FRAMES_PER_SECOND = 5.0
# A cut changes the picture by this much of its range, on top of so many times the usual change.
MIN_CHANGE, MOTION_MARGIN = 0.07, 1.5
N_USUAL_CHANGES = 5
THUMBNAIL = (8, 8)

Length: TypeAlias = float | Literal["scenes"]
TimedFrames: TypeAlias = Iterable[tuple[float, np.ndarray]]
# A frame's time, the frame, and the start of a new segment if the frame is its first.
MarkedFrames: TypeAlias = Iterator[tuple[float, np.ndarray, float | None]]


class Segment(NamedTuple):
    """A piece of a video, on a player's clock, with its ``(n_frames, size, size, 3)`` frames."""

    start_seconds: float
    end_seconds: float
    frames: np.ndarray


def check_length(length: Length) -> None:
    """Refuse what is neither a usable number of seconds nor ``"scenes"``."""
    if length != SCENES and (isinstance(length, str) or not length >= SHORTEST_LENGTH_SECONDS):
        raise InputError(
            f"--segment takes {SHORTEST_LENGTH_SECONDS} seconds or more, or {SCENES}; "
            f"not {length!r}"
        )


def decode_segments(path: PathLike, reader: FrameReader, length: Length) -> Iterator[Segment]:
    """Yield a video's segments, each sampled like a video of its own, decoding one ahead."""
    check_length(length)
    abandoned = Event()
    segments = _segments(Path(path), reader, length, abandoned)
    try:
        with thread_pool(1) as pool:
            pending = drawn_ahead((pool.submit(next, segments, None) for _ in count()), 1)
            yield from iter(lambda: next(pending).result(), None)
    except VideoError as error:
        raise VideoError(f"{path}: {error}") from None
    finally:
        abandoned.set()  # Ctrl-C need not wait for the end of a long segment


def _segments(
    path: Path, reader: FrameReader, length: Length, abandoned: Event
) -> Iterator[Segment]:
    video = probe(path, reader.timeout_seconds)
    rate = _scanning_rate(reader.sampling, length, video.length_seconds)
    scanner = replace(reader, sampling=Sampling(rate, max_frames=0), n_threads=0)  # all cores
    frames = scanner.scan(video, len(first_of_each_interval(video.frame_seconds, rate)))
    if isinstance(length, str):
        marked, shortest = mark_scenes(frames), MIN_SECONDS
    else:
        marked, shortest = _mark_lengths(frames, length, rate), min(MIN_SECONDS, length / 2)
    start = 0.0
    held: list[tuple[float, np.ndarray]] = []
    for seconds, frame, cut in marked:
        if abandoned.is_set():
            return
        if cut is not None and cut <= video.length_seconds - shortest:
            yield _segment(start, cut, held, reader.sampling, rate, video.delay_seconds)
            start, held = cut, []
        held.append((seconds, frame))
    end = max(video.length_seconds, held[-1][0] + SHORTEST_LENGTH_SECONDS / 10)
    yield _segment(start, end, held, reader.sampling, rate, video.delay_seconds)


def _scanning_rate(sampling: Sampling, length: Length, video_seconds: float) -> float:
    """Choose frames a second: enough for every segment, but few enough to hold a whole one."""
    if isinstance(length, str):
        least, longest = SCENE_FRAMES_PER_SECOND, MAX_SCENE_SECONDS
    else:
        least, longest = 1 / length, min(length, max(video_seconds, MIN_SECONDS))
    # Every other frame is then a part's middle.
    wanted = 2 * sampling.frames / longest if sampling.frames else sampling.frames_per_second
    return min(max(wanted, least), MAX_FRAMES_HELD / longest)


def _segment(
    start: float,
    end: float,
    held: TimedFrames,
    sampling: Sampling,
    rate: float,
    delay_seconds: float,
) -> Segment:
    times, frames = zip(*held, strict=True)
    seconds = np.array(times)
    if sampling.frames:  # a frame stands for the start of its interval, which it just follows
        seconds = interval_of(seconds, rate) / rate
    kept = choose_frames(seconds, end, sampling)
    return Segment(start + delay_seconds, end + delay_seconds, np.stack([frames[i] for i in kept]))


def _mark_lengths(frames: TimedFrames, length: float, rate: float) -> MarkedFrames:
    last = 0.0
    for seconds, frame in frames:
        number, cut = float(interval_of(seconds, 1 / length)), None
        if number > last:
            last, cut = number, number * length
            if seconds - cut > 1 / rate:  # a still picture lasted until now
                cut = seconds
        yield seconds, frame, cut


def mark_scenes(frames: TimedFrames) -> MarkedFrames:
    """Cut where a frame differs from the last by much more than the frames before it did."""
    start, before = 0.0, None
    changes: deque[float] = deque(maxlen=N_USUAL_CHANGES)
    for seconds, frame in frames:
        thumbnail = np.asarray(Image.fromarray(frame).resize(THUMBNAIL, Image.Resampling.BOX)) / 255
        is_cut = False
        if before is not None:
            change = float(np.abs(thumbnail - before).mean())
            usual = float(np.median(changes)) if changes else 0
            is_cut = change > MIN_CHANGE + MOTION_MARGIN * usual
            changes.append(change)
        before, elapsed = thumbnail, round(seconds - start, 3)
        if elapsed >= (MIN_SECONDS if is_cut else MAX_SCENE_SECONDS):
            start = seconds
            yield seconds, frame, seconds
        else:
            yield seconds, frame, None
