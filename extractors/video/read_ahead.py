"""Decoding the next videos while the present one is being used."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from onmt_clip4cap.compute.threads import drawn_ahead, thread_pool
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.spans import WHOLE, Span

FRAMES_AHEAD = 64  # of each video, which is what keeps memory from growing with its length
MAX_AUTOMATIC_DECODERS = 32
MAX_THREADS_OF_A_DECODER = 8

Frames = Iterator[np.ndarray]


def decode_ahead(
    paths: Iterable[Path], reader: FrameReader, n_decoders: int = 0, span: Span = WHOLE
) -> Iterator[tuple[Path, Frames]]:
    """Yield each path with its frames, in order. A bad video's frames raise ``VideoError``."""
    n_cores = max(len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    n_decoders = n_decoders or min(n_cores, MAX_AUTOMATIC_DECODERS)
    paths = iter(paths)
    first = list(islice(paths, n_decoders))
    # With fewer videos than cores, the spare cores go to each video's decoder.
    n_threads = int(np.clip(n_cores // max(len(first), 1), 1, MAX_THREADS_OF_A_DECODER))
    reader = replace(reader, n_threads=n_threads)
    with thread_pool(n_decoders) as pool:

        def start(path: Path) -> tuple[Path, Frames]:
            frames = reader.frames(path, span)
            return path, _keep_ahead(pool, frames, pool.submit(_take, frames))

        yield from drawn_ahead(map(start, chain(first, paths)), 2 * n_decoders)


def _keep_ahead(pool: Executor, frames: Frames, pending: Future[list[np.ndarray]]) -> Frames:
    while len(ready := pending.result()) == FRAMES_AHEAD:
        pending = pool.submit(_take, frames)
        yield from ready
    yield from ready


def _take(frames: Frames) -> list[np.ndarray]:
    return list(islice(frames, FRAMES_AHEAD))
