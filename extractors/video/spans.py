"""A part of a video, named by its times."""

import math
from dataclasses import dataclass

import numpy as np

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.sampling import TIMESTAMP_SLACK_SECONDS, choose_frames
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.extractors.video.probing import Video
from onmt_clip4cap.extractors.video.workers import VideoError


@dataclass(frozen=True)
class Span:
    """Two times on a player's clock. An end past the video's is the video's."""

    start_seconds: float = 0
    end_seconds: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.start_seconds < self.end_seconds:
            raise InputError(
                "the start must be 0 or more and the end must come after it, "
                f"not {self.start_seconds:g} and {self.end_seconds:g} seconds"
            )

    def choose_frames(self, video: Video, sampling: Sampling) -> np.ndarray:
        """Return the indices of the frames that a file of this part alone would give."""
        # Each frame's start, and last the video's end.
        edges = np.append(video.frame_seconds - video.frame_seconds[0], video.length_seconds)
        edges += video.delay_seconds
        if self.start_seconds and self.start_seconds >= edges[-1]:
            raise VideoError(
                f"it ends at {edges[-1]:.1f} seconds, before the start at {self.start_seconds:g}"
            )
        times = np.array([self.start_seconds, self.end_seconds]) - TIMESTAMP_SLACK_SECONDS
        first, last = edges[:-1].searchsorted(times)
        if first == last:  # one picture is shown throughout
            return np.array([max(first - 1, 0)])
        return first + choose_frames(edges[first:last], edges[last], sampling)


WHOLE = Span()
