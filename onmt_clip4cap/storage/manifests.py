"""The record of how features were made, which passes into shards and checkpoints."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from onmt_clip4cap.errors import InputError, listed

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_FRAMES_PER_SECOND = 1000
MAX_PARTS = 1000
UNRECORDED = "unrecorded/*"  # among tuning videos, those that earlier weights did not name
_TWO_WAYS = "--frames takes the place of --fps and --max-frames; give one or the others"


@dataclass(frozen=True)
class Sampling:
    """Which frames of a video are encoded: by a rate and a limit, or else by ``frames``."""

    frames_per_second: float = 1.0
    max_frames: int = 20  # 0 keeps all
    frames: int | None = None  # take the middles of this many equal parts

    def __post_init__(self) -> None:
        if not 0 < self.frames_per_second <= MAX_FRAMES_PER_SECOND:
            raise InputError(
                f"--fps must be above 0 and at most {MAX_FRAMES_PER_SECOND}, "
                f"not {self.frames_per_second}"
            )
        if self.max_frames < 0:
            raise InputError(f"--max-frames must be 0 (keep all) or more, not {self.max_frames}")
        if self.frames is not None:
            if not 0 < self.frames <= MAX_PARTS:
                raise InputError(f"--frames must be from 1 to {MAX_PARTS}, not {self.frames}")
            if Sampling(self.frames_per_second, self.max_frames) != Sampling():
                raise InputError(_TWO_WAYS)

    def overridden(
        self, frames_per_second: float | None, max_frames: int | None, frames: int | None = None
    ) -> "Sampling":
        if frames_per_second is None and max_frames is None:
            return self if frames is None else Sampling(frames=frames)
        if frames is not None:
            raise InputError(_TWO_WAYS)
        rate = self.frames_per_second if frames_per_second is None else frames_per_second
        return Sampling(rate, self.max_frames if max_frames is None else max_frames)

    def to_dict(self) -> dict[str, float]:
        if self.frames:
            return {"frames": self.frames}
        return {"frames_per_second": self.frames_per_second, "max_frames": self.max_frames}

    @classmethod
    def from_dict(cls, content: object) -> "Sampling | None":
        match content:
            case {"frames": int(frames)}:
                return cls(frames=frames)
            case {"frames_per_second": int() | float() as rate, "max_frames": int(most)}:
                return cls(rate, most)
        return None

    def __str__(self) -> str:
        if self.frames:
            return f"the middles of {self.frames} equal parts"
        limit = f"at most {self.max_frames}" if self.max_frames else "all kept"
        return f"{self.frames_per_second:g} frames a second, {limit}"


@dataclass(frozen=True)
class BackboneId:
    """The identity of the image model that made some features."""

    backbone: str  # as ``clip4cap extract --backbone`` takes it
    digest: str  # of the weights themselves; this alone decides whether two are the same
    vtm: str | None = None  # the file name of tuned weights
    tuned_on: tuple[str, ...] | None = ()  # video ids; None if the tuned weights do not say

    def __str__(self) -> str:
        tuning = f" tuned as {self.vtm}" if self.vtm else ""
        return f"{self.backbone}{tuning} ({self.digest[:12]})"

    @property
    def tuning_videos(self) -> tuple[str, ...]:
        return (UNRECORDED,) if self.tuned_on is None else self.tuned_on

    def refuse_tuned_videos(self, video_ids: Iterable[str], override: str) -> None:
        """Refuse to evaluate on videos whose captions these weights have seen, or may have."""
        seen = sorted(set(self.tuning_videos).intersection(video_ids))
        if seen:
            raise InputError(
                f"{self} was tuned on {len(seen)} of these videos ({listed(seen)}), so scores "
                f"on them would be inflated; leave them out, or pass {override}"
            )
        if UNRECORDED in self.tuning_videos:
            raise InputError(
                f"{self} does not name all the videos that tuned it, and scores on those would be "
                f"inflated; if these are not among them, pass {override}"
            )


@dataclass(frozen=True)
class Manifest:
    """How a folder's features were made."""

    weights: BackboneId
    sampling: Sampling
    precisions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.weights} at {self.sampling}"

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)} | {
            "sampling": self.sampling.to_dict()
        }

    @classmethod
    def from_dict(cls, content: object, source: object = "the checkpoint's record") -> "Manifest":
        match content:
            case {
                "weights": {
                    "backbone": str(backbone),
                    "digest": str(digest),
                    "vtm": str() | None as vtm,
                    "tuned_on": [*_] | None as tuned_on,
                },
                "sampling": stored,
                "precisions": [*precisions],
            } if all(isinstance(text, str) for text in [*precisions, *(tuned_on or ())]) and (
                sampling := Sampling.from_dict(stored)
            ):
                weights = BackboneId(
                    backbone, digest, vtm, None if tuned_on is None else (*tuned_on,)
                )
                return cls(weights, sampling, tuple(precisions))
        raise InputError(f"{source} is not a feature manifest: an entry is missing or misshapen")


def check_same_origin(
    first: Manifest | None, first_source: object, second: Manifest | None, second_source: object
) -> None:
    """Refuse features from two image models, whose values mean different things."""
    if first is None or second is None:
        return
    if first.weights.digest != second.weights.digest:
        raise InputError(
            f"{first_source} has features of {first.weights}, but {second_source} has features "
            f"of {second.weights}; extract both with the same weights"
        )
    if first.sampling != second.sampling:
        logger.warning(
            "%s has %s, but %s has %s", first_source, first.sampling, second_source, second.sampling
        )
