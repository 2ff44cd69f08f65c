"""Reading a long file only at its two ends and around its parts' middles. This runs in a worker."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import av
from av.container import InputContainer

from onmt_clip4cap.extractors.sampling import middles_of
from onmt_clip4cap.extractors.video.packets import (
    INDEXED_CONTAINERS,
    MAX_REORDERING,
    opened,
    read_packets,
)

MARGIN_SECONDS = 2
SHORTEST_PART_SECONDS = 30  # shorter ones are read through as quickly


def plan_skimming(url: str, stated_seconds: float, n_parts: int) -> list[int]:
    """Return the times to read around, in the stream's ticks; none if all must be read."""
    if not n_parts or stated_seconds < n_parts * SHORTEST_PART_SECONDS:
        return []
    with opened(url, av.logging.WARNING) as (container, stream), suppress(av.FFmpegError):
        if container.format.name.startswith(INDEXED_CONTAINERS) and stream.time_base:
            # The stated length can be the sound's, or that of a file that has been cut off.
            start = stream.start_time or 0
            container.seek(start + round(stated_seconds / stream.time_base), stream=stream)
            shown = [x.pts for x in read_packets(container, stream) if not x.is_discard]
            if shown and None not in shown:  # Matroska can hold AVI's untimed frames
                end = max(filter(None, shown), default=start)
                return [start, *middles_of(start, end, n_parts).astype(int).tolist(), end]
    return []


def skim(
    container: InputContainer, stream: av.VideoStream, times: list[int]
) -> Iterator[av.Packet]:
    """Yield, once each, the packets from two key frames before each time to a little after it."""
    assert stream.time_base
    margin = round(MARGIN_SECONDS / stream.time_base)
    seen = set()
    for time in times:
        if time != times[0]:
            container.seek(time, stream=stream)
            found = [packet.pts or 0 for packet in islice(read_packets(container, stream), 1)]
            container.seek(max(min([time, *found]) - margin, times[0]), stream=stream)
        n_later = 0
        for packet in read_packets(container, stream):
            if packet.pts not in seen:
                seen.add(packet.pts)
                yield packet
            n_later += (packet.pts or 0) > time + margin
            if n_later > MAX_REORDERING:
                break
