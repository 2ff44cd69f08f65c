"""Telling a frame that shows nothing: darkness, one flat colour, or noise."""

import numpy as np
from PIL import Image

FLAT_SIDE, FLAT_LEVELS = 56, 6  # at this size, a flat picture's values span no more than this
BLACK_LEVEL = 16  # a covered lens gives blotches up to this
NOISE_SIDE = 16
# Noise this coarse has blocks that say nothing of their neighbours, and none that stands out.
NOISE_CORRELATION, NOISE_DEVIATIONS = 0.3, 4.5
FAINTEST_LEVELS = 1  # of 255; compression leaves ripples this deep


def shows_something(frame: np.ndarray) -> bool:
    """Judge ``(size, size, 3)`` RGB bytes."""
    picture = Image.fromarray(frame)
    fine = np.asarray(picture.resize((FLAT_SIDE, FLAT_SIDE), Image.Resampling.BOX))
    if np.ptp(fine, axis=(0, 1)).max() <= FLAT_LEVELS or fine.max() <= BLACK_LEVEL:
        return False
    return not all(_is_noise(band.convert("F")) for band in picture.split())


def _is_noise(band: Image.Image) -> bool:
    blocks = np.asarray(band.resize((NOISE_SIDE, NOISE_SIDE), Image.Resampling.BOX))
    blocks = blocks - blocks.mean()
    likeness = max((x[1:] * x[:-1]).mean() for x in (blocks, blocks.T))
    has_shapes = likeness > NOISE_CORRELATION * blocks.var() + FAINTEST_LEVELS**2
    return (
        not has_shapes and np.abs(blocks).max() <= NOISE_DEVIATIONS * blocks.std() + FAINTEST_LEVELS
    )
