"""Opening a video file and reading its stored frames. This runs in a worker."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
from av.container import Flags, InputContainer
from av.stream import Discard, Disposition

from onmt_clip4cap.extractors.video.workers import VideoError

MAX_PIXELS = 8192 * 8192
MAX_REORDERING = 16  # H.264 and H.265 store a frame at most this far from where it is shown
INDEXED_CONTAINERS = ("mov", "matroska")
MAX_GAP_SECONDS = 10  # in a broadcast stream, a longer one is a join of two recordings

# Only formats that hold their own frames: playlists and scripts would open other files.
CONTAINERS = (
    "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,gif,apng,mxf,nut,rm,dv,ivf,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,obu"
)
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}
ONLY_ITSELF = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
OPTIONS = {**ONLY_ITSELF, **DECODER_OPTIONS}
# Before version 19, PyAV must be told to accept tags that are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


@contextmanager
def opened(url: str, log_level: int) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Give the file, and its first video stream that is not a cover picture."""
    av.logging.set_libav_level(log_level)
    with av.open(url, options=OPTIONS, **_ANY_TAGS) as container:
        # PyAV has missing times guessed, which misplaces reordered frames.
        container.flags &= ~Flags.gen_pts.value
        streams = container.streams.video
        stream = next((s for s in streams if not s.disposition & Disposition.attached_pic), None)
        if stream is None:
            raise VideoError("it has no video stream")
        if stream.codec_context is None:
            raise VideoError("FFmpeg has no decoder for its frames")
        for other in container.streams:
            other.discard = Discard.default if other is stream else Discard.all
        yield container, stream


def pixel_aspect_of(stream: av.VideoStream) -> Fraction:
    """Return a pixel's width over its height."""
    return Fraction(str(stream.sample_aspect_ratio or 1))


def read_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Yield the packets up to the first unreadable one, each with a time, as ffmpeg does."""
    assert stream.time_base
    jumps = av.format.Flags.ts_discont.value
    may_jump = container.format.flags & jumps  # type: ignore[operator, unused-ignore]
    max_gap = int(MAX_GAP_SECONDS / stream.time_base)
    usual_duration = max(round(1 / (stream.guessed_rate or 25) / stream.time_base), 1)
    shift, last, duration = 0, None, 0
    try:
        for packet in container.demux(stream):
            if not packet.size and packet.dts is None:
                return  # the end; past it, PyAV crashes if a stream has appeared on the way
            if not packet.size:
                continue
            if packet.pts is None and packet.dts is None:  # a raw stream
                packet.dts = (last or 0) + duration - shift
            if (dts := packet.dts) is not None:
                if may_jump and last is not None and not 0 <= dts + shift - last <= max_gap:
                    shift = last + duration - dts
                last, duration = dts + shift, packet.duration or usual_duration
                packet.dts = last
            if shift and packet.pts is not None:
                packet.pts += shift
            yield packet
    except av.FFmpegError as error:
        print(f"Packet corrupt: {error.strerror}", file=sys.stderr)
