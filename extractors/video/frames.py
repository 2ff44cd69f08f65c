"""Decoding the sampled frames of one video, at the size that a model takes."""

import logging
import math
import sys
import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, dropwhile, pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from onmt_clip4cap.extractors.sampling import (
    TIMESTAMP_SLACK_SECONDS,
    first_of_each_interval,
    interval_of,
    thin_evenly,
)
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Framing, Sampling
from onmt_clip4cap.extractors.video.packets import (
    DECODER_OPTIONS,
    INDEXED_CONTAINERS,
    MAX_REORDERING,
    opened,
    pixel_aspect_of,
    read_packets,
)
from onmt_clip4cap.extractors.video.pictures import Converter
from onmt_clip4cap.extractors.video.probing import Video, probe
from onmt_clip4cap.extractors.video.spans import WHOLE, Span
from onmt_clip4cap.extractors.video.workers import PROGRESS, VideoError, borrowed_worker
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_REPORTS = 10
STAND_IN_SECONDS = 0.5  # a frame can take the place of an undecodable one this much later

TimedFrame = tuple[float, np.ndarray]


@dataclass(frozen=True)
class Stretch:
    """Frames that are decoded in one go, by their times in seconds."""

    wanted: list[float]
    key_frame: float | None = None  # where to begin, if not at the start of the file
    seek_to: float = 0  # safely before that key frame


@dataclass(frozen=True)
class FrameReader:
    """Turns video files into ``(size, size, 3)`` RGB frames, as a player would show them."""

    sampling: Sampling
    framing: Framing
    timeout_seconds: float = DEFAULT_HARDWARE.timeout_seconds
    n_threads: int = 1  # for each video

    def frames(self, path: PathLike, span: Span = WHOLE) -> Iterator[np.ndarray]:
        """Yield the sampled frames in order, or raise :class:`VideoError` naming the file."""
        n_parts = (self.sampling.frames or 0) if span == WHOLE else 0
        try:
            yield from self._sample(probe(Path(path), self.timeout_seconds, n_parts), span)
        except VideoError as error:
            raise VideoError(f"{path}: {error}") from None

    def _sample(self, video: Video, span: Span) -> Iterable[np.ndarray]:
        kept = span.choose_frames(video, self.sampling)
        if span == WHOLE and not self.sampling.max_frames:
            return (frame for _, frame in self.scan(video, len(kept)))
        if video.has_exact_times and len(frames := self._pick(video, kept)) == len(kept):
            return frames
        if self.sampling.frames or span != WHOLE:
            elapsed = video.frame_seconds[kept] - video.frame_seconds[0]
            return (x for _, x in self._read_through(video, len(kept), _nearest, elapsed.tolist()))
        sampled = first_of_each_interval(video.frame_seconds, self.sampling.frames_per_second)
        frames, n_found = self._scan_and_thin(video, len(sampled))
        if n_found != len(sampled):  # some stored frames are never shown
            frames, _ = self._scan_and_thin(video, n_found)
        return frames

    def _pick(self, video: Video, indices: np.ndarray) -> list[np.ndarray]:
        """Return these frames of the video, or fewer if some cannot be decoded."""
        stretches = plan_stretches(video, indices)
        with borrowed_worker() as worker:
            return list(worker.call(self.timeout_seconds, _picked, self, video.url, stretches))

    def _scan_and_thin(self, video: Video, n_expected: int) -> tuple[list[np.ndarray], int]:
        kept = set(thin_evenly(n_expected, self.sampling.max_frames).tolist())
        frames, index = [], -1
        for index, (_, frame) in enumerate(self.scan(video, n_expected)):
            if index in kept:
                frames.append(frame)
        return frames, index + 1

    def scan(self, video: Video, n_expected: int) -> Iterator[TimedFrame]:
        """Decode the whole video, and yield each interval's first frame after its time."""
        return self._read_through(video, n_expected, _scanned)

    def _read_through(
        self,
        video: Video,
        n_expected: int,
        read: Callable[..., Iterator[TimedFrame]],
        *more: object,
    ) -> Iterator[TimedFrame]:
        n_found, reported = 0, time.monotonic()
        with borrowed_worker() as worker:
            for seconds, frame in worker.call(self.timeout_seconds, read, self, video.url, *more):
                n_found += 1
                yield seconds, frame
                if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                    reported = time.monotonic()
                    clocks = (timedelta(seconds=round(x)) for x in (seconds, video.length_seconds))
                    logger.info("%s: at %s of %s", Path(video.url).name, *clocks)
            messages = worker.messages
        n_spare = 1 if read is _scanned else 0  # the last interval may hold no frame that is shown
        if n_found == 0 or (messages and n_found < 0.9 * n_expected - n_spare):
            raise VideoError(
                f"it is damaged: {n_found} of its {n_expected} sampled frames could be decoded "
                f"({messages or 'FFmpeg gave no reason'})"
            )


def plan_stretches(video: Video, indices: np.ndarray) -> list[Stretch]:
    """Group the wanted frames, to jump ahead wherever the next one's key frame is far enough."""
    seconds = video.frame_seconds
    stretches: list[Stretch] = []
    reached = 0
    for index, key in zip(indices, video.key_frame_before[indices], strict=True):
        if key > reached + MAX_REORDERING:
            stretches.append(Stretch([], seconds[key], seconds[key - MAX_REORDERING]))
        elif not stretches:
            stretches.append(Stretch([]))
        stretches[-1].wanted.append(seconds[index])
        reached = index
    return stretches


# What follows runs in a worker.


def _scanned(reader: FrameReader, url: str) -> Iterator[TimedFrame]:
    with opened(url, av.logging.ERROR) as (container, stream):
        convert, last_interval = _start(reader, stream), -1.0
        for elapsed_seconds, frame in _timed(container, stream):
            interval = interval_of(elapsed_seconds, reader.sampling.frames_per_second)
            if interval > last_interval:
                last_interval = interval
                yield elapsed_seconds, convert(frame)
            yield PROGRESS


def _nearest(reader: FrameReader, url: str, wanted: list[float]) -> Iterator[TimedFrame]:
    """Yield, once each, the frames that start at these times after the first one."""
    with opened(url, av.logging.ERROR) as (container, stream):
        convert, n_passed = _start(reader, stream), 0
        frames = chain(_timed(container, stream), [(math.inf, None)])
        for (start, frame), (end, _) in pairwise(frames):
            n_before, n_passed = n_passed, bisect(wanted, end - TIMESTAMP_SLACK_SECONDS, n_passed)
            is_wanted = n_passed > n_before and wanted[n_before] < start + STAND_IN_SECONDS
            yield (start, convert(frame)) if frame and is_wanted else PROGRESS
            if n_passed == len(wanted):
                return


def _timed(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Decode every frame, and yield it after the seconds since the first."""
    first, now = None, 0
    for frame in _decoded(stream, read_packets(container, stream)):
        stamp = frame.dts if frame.pts is None else frame.pts
        now = now + frame.duration if stamp is None else stamp
        first = now if first is None else first
        yield (now - first) * float(stream.time_base or 0), frame


def _picked(reader: FrameReader, url: str, stretches: list[Stretch]) -> Iterator[np.ndarray]:
    with opened(url, av.logging.ERROR) as (container, stream):
        convert, tick_seconds = _start(reader, stream), float(stream.time_base or 0)
        packets = read_packets(container, stream)
        for stretch in stretches:
            key = None if stretch.key_frame is None else round(stretch.key_frame / tick_seconds)
            if key is not None and container.format.name.startswith(INDEXED_CONTAINERS):
                container.seek(round(stretch.seek_to / tick_seconds), stream=stream)
                packets = read_packets(container, stream)
            wanted = {round(seconds / tick_seconds) for seconds in stretch.wanted}
            for frame in _decoded(stream, _needed(stream, packets, key, set(wanted))):
                if frame.pts in wanted:
                    wanted.remove(frame.pts)
                    yield convert(frame)
                yield PROGRESS
            stream.codec_context.flush_buffers()


def _start(reader: FrameReader, stream: av.VideoStream) -> Converter:
    codec = stream.codec_context
    codec.options = dict(DECODER_OPTIONS)
    codec.thread_type, codec.thread_count = "AUTO", reader.n_threads
    codec.open()
    return Converter(reader.framing, pixel_aspect_of(stream))


def _needed(
    stream: av.VideoStream, packets: Iterator[av.Packet], key: int | None, awaited: set[int | None]
) -> Iterator[av.Packet]:
    """Go from the key frame to the last awaited time, skipping the frames that nothing needs."""
    codec = stream.codec_context
    # No H.264 frame depends on a "non-reference" one. In H.265 a higher temporal layer can.
    can_skip = codec.name == "h264"
    for packet in dropwhile(lambda packet: key not in (None, packet.pts), packets):
        is_awaited = packet.pts in awaited and not packet.is_discard
        codec.skip_frame = "NONREF" if can_skip and not is_awaited else "DEFAULT"
        yield packet
        if is_awaited:
            awaited.remove(packet.pts)
        if not awaited:
            return


def _decoded(stream: av.VideoStream, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
    """Yield all the frames of these packets, going on past damaged ones."""
    for packet in chain(packets, [None]):
        try:
            yield from stream.codec_context.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError as error:
            print(error.strerror, file=sys.stderr)
