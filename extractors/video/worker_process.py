"""The life of a worker process: take a call, send what it yields, and wait for the next."""

import os
import pickle
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import av

from onmt_clip4cap.extractors.video.workers import PROGRESS, VideoError

MAX_MEMORY_GB = 8
PROGRESS_SECONDS = 0.2


def serve() -> None:
    """Answer calls until the parent closes stdin, or dies."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is already set
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_GB << 30,) * 2)
    av.logging.restore_default_callback()
    # The pipe stays open to the very end, so that the parent also reads a last traceback.
    with os.fdopen(os.dup(1), "wb", closefd=False) as replies, suppress(EOFError):
        os.dup2(2, 1)  # whatever a library prints is a message, not a reply
        while True:
            for reply in _replies(*pickle.load(sys.stdin.buffer)):
                pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
                replies.flush()


def _replies(function: Callable[..., Iterator[object]], arguments: tuple) -> Iterator[object]:
    sent_at = time.monotonic()
    try:
        for item in function(*arguments):
            if item is not PROGRESS or time.monotonic() - sent_at > PROGRESS_SECONDS:
                yield item
                sent_at = time.monotonic()
    except VideoError as error:
        yield error
    except MemoryError:
        yield VideoError(f"it needs more than {MAX_MEMORY_GB} GB of memory, or is damaged")
    except av.FFmpegError as error:
        yield VideoError(f"FFmpeg failed: {error.strerror}")
    except Exception as error:
        yield VideoError(f"decoding failed with {type(error).__name__}: {error}")
    else:
        yield None
