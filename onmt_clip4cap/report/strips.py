"""A few frames of each video, side by side in one small picture."""

import base64
import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.extractors.settings import Framing, Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.read_ahead import decode_ahead
from onmt_clip4cap.extractors.video.workers import VideoError

logger = logging.getLogger(__name__)

N_FRAMES = 4
FRAME_SIDE = 160  # the longer one, in pixels
MAX_BYTES = 24_000_000  # of all strips together, as the page holds them
_GAP = 3
# Scales and WebP qualities, tried in turn until a strip fits its share of the bytes.
_STEPS = [(1, 75), (1, 45), (0.75, 40), (0.5, 40), (0.3, 30), (0.15, 20)]


@dataclass
class Strips:
    """Each video's picture as a data URL or else, in ``failed``, why it cannot be decoded."""

    pictures: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def make_strips(files: Mapping[str, Path], max_bytes: int = MAX_BYTES) -> Strips:
    """Picture these videos, more coarsely if that is what it takes to stay within ``max_bytes``."""
    strips = Strips()
    reader = FrameReader(Sampling(2, N_FRAMES), Framing(FRAME_SIDE, FRAME_SIDE, "longest"))
    decoded = zip(files, decode_ahead(files.values(), reader), strict=True)
    with logging_redirect_tqdm():
        for video, (_, frames) in tqdm(decoded, total=len(files), unit="video", disable=None):
            try:
                picture = _side_by_side(_without_padding(np.stack(list(frames))))
            except VideoError as error:
                logger.warning("%s", error)
                strips.failed[video] = str(error)
            else:
                if url := _data_url(picture, max_bytes // len(files)):
                    strips.pictures[video] = url
    if n_left_out := len(files) - len(strips.pictures) - len(strips.failed):
        logger.warning("The page has no room for the frames of %d videos", n_left_out)
    return strips


def _without_padding(frames: np.ndarray) -> np.ndarray:
    """Trim the black that made ``(n_frames, side, side, 3)`` square, down to 16:9 or 9:16."""
    is_lit = frames.max(axis=(0, 3)) > 0
    most = FRAME_SIDE * 7 // 32
    top, left = (
        min(int((lines | lines[::-1]).argmax()), most) for lines in (is_lit.any(1), is_lit.any(0))
    )
    if top >= left:
        return frames[:, top : FRAME_SIDE - top]
    return frames[:, :, left : FRAME_SIDE - left]


def _side_by_side(frames: np.ndarray) -> Image.Image:
    spaced = np.pad(frames, [(0, 0), (0, 0), (0, _GAP), (0, 0)], constant_values=128)
    return Image.fromarray(np.hstack(list(spaced))[:, :-_GAP])


def _data_url(picture: Image.Image, max_bytes: int) -> str | None:
    for scale, quality in _STEPS:
        stream = io.BytesIO()
        scaled = picture.resize((round(picture.width * scale), round(picture.height * scale)))
        scaled.save(stream, "webp", quality=quality, method=2)
        url = "data:image/webp;base64," + base64.b64encode(stream.getvalue()).decode()
        if len(url) <= max_bytes:
            return url
    return None
