"""What a video file holds, found without decoding it."""

import io
import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onmt_clip4cap.extractors.programs import Program, VideoError

MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 100
MAX_STORED_FRAMES = 20_000_000  # 92 hours at 60 frames a second

# Only formats that hold their own frames: playlists and scripts would open other files.
CONTAINERS = (
    "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,gif,apng,mxf,nut,rm,dv,ivf,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,obu"
)
INPUT_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": CONTAINERS,
    "max_pixels": MAX_PIXELS,
}
STREAM = "V:0"  # the first video stream that is not a cover picture

_ENTRIES = (
    "packet=pts_time,dts_time,duration_time,flags"
    ":stream=width,height,sample_aspect_ratio,color_transfer,duration,nb_frames,time_base"
    ":format=format_name,duration:library_version=name,major,minor"
)
_KNOWN_FAILURES = {
    "not on whitelist": "it is a playlist, a picture or another format that is not read as video",
    "moov atom not found": "it is cut off, or is not a video: the MP4 index is missing",
    "exceeds specified max pixel count": f"its frames have more than {MAX_PIXELS:,} pixels",
    "Invalid data found": "it is not a video, or is damaged",
}
_SIGNS_OF_A_CUT = re.compile("partial file|ended prematurely|Packet corrupt|truncat", re.I)

Fields = dict[str, str]


@dataclass(frozen=True)
class Video:
    """A video file's first picture stream."""

    url: str  # the file's name, in a form that ffmpeg cannot take for an option or an address
    frame_seconds: np.ndarray  # when each stored frame is shown, in order
    key_frame_before: np.ndarray  # the index of the last key frame at or before each
    n_pixels: int
    transfer: str  # ffmpeg's name for its brightness curve
    has_exact_seeking: bool
    libavformat: tuple[int, int]  # the version of the ffmpeg that read it


def probe(path: Path, timeout_seconds: float) -> Video:
    """List a video's frames, or raise :class:`VideoError` with the reason why it is unusable."""
    _check_file(path)
    url = f"file:{path.absolute()}"
    options = [part for name, value in INPUT_OPTIONS.items() for part in (f"-{name}", str(value))]
    command = ["ffprobe", "-v", "warning", *options, "-select_streams", STREAM]
    command += ["-show_entries", _ENTRIES, "-of", "compact", url]
    with Program(command, timeout_seconds) as ffprobe:
        try:
            sections, packets = _parse(io.BufferedReader(ffprobe))
        except VideoError as error:
            reasons = (why for sign, why in _KNOWN_FAILURES.items() if sign in ffprobe.messages)
            raise VideoError(next(reasons, str(error))) from None
    if "stream" not in sections:
        raise VideoError("it has no video stream")
    packets = _shown_packets(packets)
    if not len(packets):
        raise VideoError("it holds no frames")
    stream, container = sections["stream"], sections["format"]
    _check_size(stream)

    shown, decoded, lasts, is_key_frame = packets.T
    # AVI and MPEG program streams stamp only the decoding order, and raw streams nothing.
    stamps = (shown, decoded, np.nancumsum(lasts))
    seconds = next(times for times in stamps if not np.isnan(times).any())
    if _SIGNS_OF_A_CUT.search(ffprobe.messages):
        _check_length(np.ptp(seconds) + np.nan_to_num(lasts[-1]), stream, container)
    order = np.argsort(seconds)
    has_index = container["format_name"].startswith(("mov", "matroska"))
    return Video(
        url,
        seconds[order],
        np.maximum.accumulate(np.arange(len(order)) * is_key_frame[order].astype(bool)),
        n_pixels=int(stream["width"]) * int(stream["height"]),
        transfer=stream.get("color_transfer", "unknown"),
        has_exact_seeking=has_index and seconds is shown,
        libavformat=(int(sections["libavformat"]["major"]), int(sections["libavformat"]["minor"])),
    )


def _parse(lines: Iterable[bytes]) -> tuple[dict[str, Fields], np.ndarray]:
    """Read ffprobe's ``section|key=value|...`` lines, keeping five numbers of each packet."""
    sections: dict[str, Fields] = {}
    packets = array("d")
    for line in lines:
        section, *pairs = line.decode(errors="replace").strip().split("|")
        fields = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
        if section != "packet":
            sections.setdefault(fields.get("name", section), fields)
            continue
        packets.extend(_number(fields[key]) for key in ("pts_time", "dts_time", "duration_time"))
        packets.extend(flag in fields["flags"] for flag in "KD")
        if len(packets) > 5 * MAX_STORED_FRAMES:
            raise VideoError(f"it has more than {MAX_STORED_FRAMES:,} frames; split it")
    return sections, np.asarray(packets).reshape(-1, 5)


def _shown_packets(packets: np.ndarray) -> np.ndarray:
    """Leave out what comes before the first key frame, and what an edit list discards."""
    is_key_frame, is_discarded = packets[:, 3:].T.astype(bool)
    is_decodable = np.logical_or.accumulate(is_key_frame) | ~is_key_frame.any()
    return packets[is_decodable & ~is_discarded, :4]


def _number(text: str) -> float:
    """Read ``1.5``, ``4:3`` or ``1/25``; what ffprobe does not know is NaN."""
    if text == "N/A":
        return math.nan
    numerator, _, denominator = text.replace(":", "/").partition("/")
    return float(numerator) / (float(denominator or 1) or math.nan)


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise VideoError("it is not a regular file" if path.exists() else "there is no such file")
    if path.stat().st_size == 0:
        raise VideoError("it is empty")


def _check_size(stream: Fields) -> None:
    width, height = int(stream["width"]), int(stream["height"])
    if not 0 < width * height <= MAX_PIXELS:
        raise VideoError(
            f"its first frames cannot be decoded, or have more than {MAX_PIXELS:,} pixels"
        )
    pixel_ratio = np.nan_to_num(_number(stream["sample_aspect_ratio"])) or 1
    if not 1 / MAX_ASPECT_RATIO <= width * pixel_ratio / height <= MAX_ASPECT_RATIO:
        raise VideoError(f"one side of its frames is over {MAX_ASPECT_RATIO} times the other")


def _check_length(found_seconds: float, stream: Fields, container: Fields) -> None:
    stated = [_number(stream["duration"]), _number(container["duration"])]
    if container["format_name"] == "avi":  # whose duration ffprobe adjusts to the file's size
        stated.insert(0, _number(stream["nb_frames"]) * _number(stream["time_base"]))
    stated_seconds = next((seconds for seconds in stated if seconds > 0), 0)
    if found_seconds < 0.95 * stated_seconds:
        raise VideoError(
            f"it is cut off: it holds {found_seconds:.1f} of its {stated_seconds:.1f} seconds"
        )
