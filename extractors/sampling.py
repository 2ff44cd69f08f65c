"""Choosing among a video's frames."""

import numpy as np


def thin_evenly(n_frames: int, max_frames: int) -> np.ndarray:
    """Return the indices of at most ``max_frames`` frames, first to last, as CLIP4Clip picks them.

    A ``max_frames`` of 0 keeps every frame.
    """
    if not 0 < max_frames < n_frames:
        return np.arange(n_frames)
    return np.linspace(0, n_frames - 1, max_frames).astype(np.int64)
