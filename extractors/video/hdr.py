"""Fitting HDR colours (ITU-R BT.2100) into the ordinary ones that image models were trained on.

FFmpeg does this with its ``zscale`` filter, which PyAV's build lacks.
"""

import numpy as np

PQ, HLG = HDR_TRANSFERS = (16, 18)  # as ITU-T H.273 numbers them

REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS = 1000
KNEE = 0.75  # of the screen's white; brighter colours are compressed, darker ones are kept
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def tone_map(frame: np.ndarray, transfer: int) -> np.ndarray:
    """Turn a ``(height, width, 3)`` frame of 16-bit HDR RGB into 8-bit BT.709 RGB."""
    signal = frame / 65535
    nits = _pq_nits(signal) if transfer == PQ else _hlg_nits(signal)
    light = (nits / REFERENCE_WHITE_NITS @ BT2020_TO_BT709.T).clip(min=0)
    # Scaling the three channels alike keeps a highlight's hue.
    brightest = light.max(axis=-1, keepdims=True).clip(min=KNEE)
    excess = (brightest - KNEE) / (1 - KNEE)
    light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / brightest
    return np.rint(255 * light ** (1 / 2.4)).astype(np.uint8)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return HLG_PEAK_NITS * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2 * scene
