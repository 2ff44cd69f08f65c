"""What users can choose about matching. Light to import, so that ``--help`` is instant."""

import math
from dataclasses import dataclass

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.settings import Sampling

FRAME_CHOICES = ("tsn", "fixed")
RETRIEVAL_SAMPLING = Sampling(max_frames=12)  # CLIP4Clip's
N_MATCHES = 10  # that a search gives


def _require_at_least(settings: object, **minima: float) -> None:
    for name, minimum in minima.items():
        if not minimum <= (value := getattr(settings, name)) < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be {minimum} or more, not {value}")


@dataclass(frozen=True)
class Recipe:
    """The choices that decide the tuned weights. A run resumes only with the same ones."""

    epochs: int = 5
    batch_size: int = 512  # pairs of video and caption, over all processes
    learning_rate: float = 1e-6
    sampling: str = "tsn"
    frames: int = 3  # K, the frames of a video in a batch
    fps: float = Sampling.frames_per_second
    cached_frames: int = 30  # the most frames of a video that the K are chosen from
    captions_per_video: int = 0  # in one epoch, drawn anew each time; 0 uses all
    frozen_blocks: int = 0  # of each tower, from the input up
    seed: int = 42

    def __post_init__(self) -> None:
        _require_at_least(self, epochs=1, batch_size=2, frames=1, cached_frames=self.frames)
        _require_at_least(self, learning_rate=0, captions_per_video=0, frozen_blocks=0, seed=0)
        if self.sampling not in FRAME_CHOICES:
            raise InputError(f"--sampling must be tsn or fixed, not {self.sampling!r}")

    @property
    def cache_sampling(self) -> Sampling:
        return Sampling(self.fps, self.cached_frames)


@dataclass(frozen=True)
class Resources:
    """Limits on memory, disk and lost work. They change the weights only by rounding."""

    micro_batch: int = 128  # frames, or captions, whose activations are held at once
    cache: str | None = None  # the folder of decoded frames; by default inside the run's
    cache_gb: float = 50.0
    save_minutes: float = 10.0  # between saves within an epoch

    def __post_init__(self) -> None:
        _require_at_least(self, micro_batch=1, cache_gb=0, save_minutes=0)


DEFAULT_RECIPE = Recipe()
DEFAULT_RESOURCES = Resources()
