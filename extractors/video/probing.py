"""What a video file holds, found without decoding it."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from onmt_clip4cap.extractors.video.packets import (
    INDEXED_CONTAINERS,
    MAX_PIXELS,
    opened,
    pixel_aspect_of,
    read_packets,
)
from onmt_clip4cap.extractors.video.skimming import plan_skimming, skim
from onmt_clip4cap.extractors.video.workers import VideoError, borrowed_worker

MAX_ASPECT_RATIO = 100
MAX_STORED_FRAMES = 20_000_000  # 92 hours at 60 frames a second
PACKETS_AT_ONCE = 1000
EXACTLY_TIMED_CONTAINERS = (*INDEXED_CONTAINERS, "mpegts", "flv")

_TOO_LARGE = f"its frames have more than {MAX_PIXELS:,} pixels"
_KNOWN_FAILURES = {
    "not on whitelist": "it is a playlist, a picture or another format that is not read as video",
    "moov atom not found": "it is cut off, or is not a video: the MP4 index is missing",
    "exceeds specified max pixel count": _TOO_LARGE,
    "Invalid data found": "it is not a video, or is damaged",
}
_SIGNS_OF_A_CUT = re.compile("partial file|ended prematurely|Packet corrupt|truncat", re.I)


@dataclass(frozen=True)
class Video:
    """A video file's first picture stream."""

    url: str  # the file's name, in a form that FFmpeg cannot take for an address
    frame_seconds: np.ndarray  # when each stored frame is shown, in order
    key_frame_before: np.ndarray  # the index of the last key frame at or before each
    has_exact_times: bool  # a packet carries the very time of its frame
    length_seconds: float  # from the start of the first frame to the end of the last
    delay_seconds: float  # how long the sound plays before the first frame


@dataclass(frozen=True)
class _Header:
    container: str
    tick_seconds: float
    stated_seconds: float
    delay_seconds: float


def probe(path: Path, timeout_seconds: float, n_parts: int = 0) -> Video:
    """List a video's frames, or raise :class:`VideoError` with the reason why it is unusable.

    Args:
        n_parts: only the frames at the ends and around the middles of so many parts are needed.
    """
    _check_file(path)
    url = f"file:{path.absolute()}"
    with borrowed_worker() as worker:
        try:
            header, *tables = worker.call(timeout_seconds, _list_packets, url, n_parts)
        except VideoError as error:
            said = f"{worker.messages} {error}"
            reasons = (why for sign, why in _KNOWN_FAILURES.items() if sign in said)
            raise VideoError(next(reasons, str(error))) from None
        may_be_cut = _SIGNS_OF_A_CUT.search(worker.messages)
    packets = _shown_packets(np.concatenate([np.empty((0, 5)), *tables]))
    if not len(packets):
        raise VideoError("it holds no frames")

    shown, decoded, lasts, is_key_frame = packets.T
    # AVI and MPEG program streams stamp only the decoding order.
    has_times = not np.isnan(shown).any()
    seconds = (shown if has_times else np.fmin(shown, decoded)) * header.tick_seconds
    found_seconds = np.ptp(seconds) + np.nan_to_num(lasts[-1]) * header.tick_seconds
    if may_be_cut and found_seconds < 0.95 * header.stated_seconds:
        raise VideoError(
            f"it is cut off: it holds {found_seconds:.1f} of its "
            f"{header.stated_seconds:.1f} seconds"
        )
    order = np.argsort(seconds)
    return Video(
        url,
        seconds[order],
        np.maximum.accumulate(np.arange(len(order)) * is_key_frame[order].astype(bool)),
        has_times and header.container.startswith(EXACTLY_TIMED_CONTAINERS),
        float(found_seconds),
        header.delay_seconds,
    )


def _check_file(path: Path) -> None:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise VideoError("there is no such file") from None
    except OSError as error:
        raise VideoError(error.strerror) from None
    if not stat.S_ISREG(status.st_mode):
        raise VideoError("it is not a regular file")
    if status.st_size == 0:
        raise VideoError("it is empty")


def _shown_packets(packets: np.ndarray) -> np.ndarray:
    """Leave out what comes before the first key frame, and what an edit list discards."""
    is_key_frame, is_discarded = packets[:, 3:].T.astype(bool)
    is_decodable = np.logical_or.accumulate(is_key_frame) | ~is_key_frame.any()
    return packets[is_decodable & ~is_discarded, :4]


# What follows runs in a worker.


def check_shape(width: int, height: int, pixel_aspect: Fraction) -> None:
    """Refuse frames that would take too much memory, as they are or once resized."""
    if width * height > MAX_PIXELS:
        raise VideoError(_TOO_LARGE)
    if width * height == 0:
        raise VideoError(f"its first frames cannot be decoded, or {_TOO_LARGE}")
    aspect_ratio = width * pixel_aspect / height
    if not 1 / MAX_ASPECT_RATIO <= aspect_ratio <= MAX_ASPECT_RATIO:
        raise VideoError(f"one side of its frames is over {MAX_ASPECT_RATIO} times the other")


def _list_packets(url: str, n_parts: int) -> Iterator:
    """Yield a header, and then tables with five numbers for each packet, NaN where unknown."""
    with opened(url, av.logging.WARNING) as (container, stream):
        check_shape(stream.width, stream.height, pixel_aspect_of(stream))
        tick_seconds = float(stream.time_base or 0)
        delay = (stream.start_time or 0) * tick_seconds - (container.start_time or 0) / av.time_base
        stated_seconds = _stated_seconds(container, stream)
        yield _Header(container.format.name, tick_seconds, stated_seconds, max(delay, 0))
        times = plan_skimming(url, stated_seconds, n_parts)
        packets = skim(container, stream, times) if times else read_packets(container, stream)
        rows = (
            (packet.pts, packet.dts, packet.duration, packet.is_keyframe, packet.is_discard)
            for packet in packets
        )
        n_packets = 0
        while table := list(islice(rows, PACKETS_AT_ONCE)):
            n_packets += len(table)
            if max(n_packets, len(stream.index_entries)) > MAX_STORED_FRAMES:
                raise VideoError(f"it has more than {MAX_STORED_FRAMES:,} frames; split it")
            yield np.array(table, float)


def _stated_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    # FFmpeg adjusts an AVI's duration to the file's size, but not its count of frames.
    ticks = stream.frames if container.format.name == "avi" else stream.duration
    return float((ticks or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base
