"""Turning a decoded frame into a model's square RGB input."""

import struct
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from av.filter import Graph

from onmt_clip4cap.extractors.settings import Framing
from onmt_clip4cap.extractors.video.hdr import HDR_TRANSFERS, tone_map
from onmt_clip4cap.extractors.video.probing import check_shape

# ITU-T H.273's numbers of the colour matrices that FFmpeg's scaler knows. It takes 2, which says
# nothing, for BT.601.
KNOWN_MATRICES, UNSPECIFIED = (1, 4, 5, 6, 7, 9), 2
SQUARE = Fraction(1)

Filter = tuple[str, str]  # a name and its arguments


class Converter:
    """Shows one stream's frames as a player would, and frames them for a model."""

    def __init__(self, framing: Framing, pixel_aspect: Fraction = SQUARE) -> None:
        self._framing, self._pixel_aspect = framing, pixel_aspect
        self._source, self._graph = "", Graph()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """Return ``(size, size, 3)`` RGB bytes."""
        if frame.colorspace not in KNOWN_MATRICES and not frame.format.is_rgb:
            frame.colorspace = UNSPECIFIED
        transfer = frame.color_trc
        is_hdr = transfer in HDR_TRANSFERS
        # The scaler converts neither of these, yet refuses values that it does not know.
        frame.color_primaries = frame.color_trc = UNSPECIFIED
        self._fit_graph(frame, "rgb48le" if is_hdr else "rgb24")
        self._graph.vpush(frame)
        picture = np.ascontiguousarray(self._graph.vpull().to_ndarray())
        return tone_map(picture, transfer) if is_hdr else picture

    def _fit_graph(self, frame: av.VideoFrame, pixel_format: str) -> None:
        """Build the filters anew whenever the kind of frame changes."""
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":pixel_aspect={self._pixel_aspect}"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if source + pixel_format == self._source:
            return
        check_shape(frame.width, frame.height, self._pixel_aspect)
        filters = [("buffer", source), *_upright(frame), *_framed(self._framing, pixel_format)]
        self._source, self._graph = source + pixel_format, Graph()
        self._graph.threads = 1
        nodes = [self._graph.add(name, arguments) for name, arguments in filters]
        self._graph.link_nodes(*nodes, self._graph.add("buffersink")).configure()


def _upright(frame: av.VideoFrame) -> Iterator[Filter]:
    """Follow the display matrix, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return
    # A point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        yield "transpose", "cclock_flip"  # exchanges x and y
        a, d = c, b
    if a < 0:
        yield "hflip", ""
    if d < 0:
        yield "vflip", ""


def _framed(framing: Framing, pixel_format: str) -> Iterator[Filter]:
    """Convert, resize and crop in a still picture's order."""
    side = framing.resize_to
    if framing.resize_mode == "squash":
        width = height = str(side)
    else:  # "dar" is the shape on a screen, which differs when pixels are not square
        pick = "max" if framing.resize_mode == "shortest" else "min"
        width, height = (f"{pick}({side},trunc({side}{op}dar+1e-6))" for op in "*/")
    flags = f"{framing.interpolation}+accurate_rnd+full_chroma_int+full_chroma_inp"
    # Resizing before the conversion to RGB is quicker, but smooths colours in a way that CLIP
    # notices: its features then have a cosine of only 0.97 to those of open_clip's own resizing.
    yield from [("scale", "flags=bicubic"), ("format", pixel_format)]
    yield from [("scale", f"w={width}:h={height}:flags={flags}"), ("format", pixel_format)]
    if framing.resize_mode == "longest":
        yield "pad", f"{side}:{side}:-1:-1"
    yield "crop", f"{framing.size}:{framing.size}"
