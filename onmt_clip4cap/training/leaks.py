"""Telling the videos that trained a model by their features, since ids such as video1 recur."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from onmt_clip4cap.errors import listed


def video_digests(videos: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit number for each video's float32 features."""
    digests = b"".join(hashlib.sha256(video.data).digest()[:8] for video in videos)
    return np.frombuffer(digests, "<i8").copy()


def describe_leak(
    digests: np.ndarray, names: Sequence[object], trained_videos: np.ndarray, model: object
) -> str | None:
    """Say which of these videos trained the model, if any did."""
    seen = np.flatnonzero(np.isin(digests, trained_videos)).tolist()
    if not seen:
        return None
    which = f" ({listed([names[i] for i in seen], 3)})" if names else ""
    return (
        f"{len(seen)} of the {len(digests)} videos{which} have the features of videos that "
        f"{model} is trained on, so scores on them are inflated"
    )
