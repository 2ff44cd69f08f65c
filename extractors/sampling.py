"""Choosing among a video's frames."""

from typing import Any

import numpy as np

from onmt_clip4cap.extractors.settings import Sampling

# Matroska rounds times to milliseconds, which can move a frame to just before its interval.
TIMESTAMP_SLACK_SECONDS = 0.0007


def choose_frames(frame_seconds: np.ndarray, end_seconds: float, sampling: Sampling) -> np.ndarray:
    """Return the indices to encode, of frames that start at these times and last until the end."""
    if sampling.frames:
        middles = middles_of(frame_seconds[0], end_seconds, sampling.frames)
        return np.unique(frame_seconds.searchsorted(middles + TIMESTAMP_SLACK_SECONDS) - 1)
    sampled = first_of_each_interval(frame_seconds, sampling.frames_per_second)
    return sampled[thin_evenly(len(sampled), sampling.max_frames)]


def middles_of(start: float, end: float, n_parts: int) -> np.ndarray:
    """Return the middle of each of ``n_parts`` equal parts."""
    return np.linspace(start, end, 2 * n_parts + 1)[1::2]


def thin_evenly(n_frames: int, max_frames: int) -> np.ndarray:
    """Return the indices of at most ``max_frames`` frames, first to last, as CLIP4Clip picks them.

    A ``max_frames`` of 0 keeps every frame.
    """
    if not 0 < max_frames < n_frames:
        return np.arange(n_frames)
    return np.linspace(0, n_frames - 1, max_frames).astype(np.int64)


def first_of_each_interval(frame_seconds: np.ndarray, frames_per_second: float) -> np.ndarray:
    """Return the index of the first frame in each interval of ``1 / frames_per_second`` seconds.

    Intervals count from the first frame. One in which no frame starts gives none, so no frame
    is repeated.
    """
    intervals = interval_of(frame_seconds - frame_seconds[0], frames_per_second)
    return np.unique(intervals, return_index=True)[1]


def thinned(frames: np.ndarray, max_frames: int) -> np.ndarray:
    """Return the frames that :func:`thin_evenly` picks, with no copy if that is all of them."""
    return frames[thin_evenly(len(frames), max_frames)] if 0 < max_frames < len(frames) else frames


def interval_of(elapsed_seconds: np.ndarray | float, frames_per_second: float) -> Any:
    """Return the number of the interval in which each time falls."""
    return np.floor((elapsed_seconds + TIMESTAMP_SLACK_SECONDS) * frames_per_second)


def sample_tsn(n_frames: int, n_splits: int, random: np.random.Generator) -> np.ndarray:
    """Return the index of one random frame in each of ``n_splits`` equal splits (section 2.1).

    A video with fewer frames than splits gives each frame once.
    """
    n_splits = min(n_splits, n_frames)
    edges = np.arange(n_splits + 1) * n_frames // n_splits
    return random.integers(edges[:-1], edges[1:])
