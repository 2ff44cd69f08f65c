"""Running FFmpeg's libraries in worker processes, where a bad video cannot stop the others.

A worker serves one video after another, so no process is started for each. If it crashes, stalls
or runs out of memory, it is replaced and only that video is lost.
"""

import io
import os
import pickle
import selectors
import subprocess
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from onmt_clip4cap.errors import InputError

KEPT_MESSAGE_BYTES = 4096
PIPE_BYTES = 1 << 18  # room for a frame
WORKER_CODE = "from onmt_clip4cap.extractors.video.worker_process import serve; serve()"
PROGRESS: Any = ...  # what a function yields to say only that it has not stalled

Item = TypeVar("Item")


class VideoError(InputError):
    """One video cannot be used. Others may be fine."""


def refuse_undecodable(errors: Sequence[VideoError]) -> None:
    """End a job that needs every video, naming each bad one with its reason."""
    if errors:
        lines = "".join(f"\n  {error}" for error in errors)
        raise InputError(f"{len(errors)} of the videos cannot be used:{lines}")


class Worker:
    """A process that runs generator functions, and whose messages are kept."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            # With our own search path, the worker imports nothing from the current folder.
            [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {WORKER_CODE}"]
            + sys.path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pipesize=PIPE_BYTES,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        self.stop = weakref.finalize(self, _end, self._process)  # also called when Python exits
        self._output = _Output(self._process)
        self._replies = io.BufferedReader(self._output)

    @property
    def messages(self) -> str:
        """The last few distinct lines that were written to stderr during the last call."""
        lines = self._output.messages.decode(errors="replace").splitlines()
        # Leave out the "[h264 @ 0x55d0c8]" that starts most of them.
        texts = (line.rpartition("] ")[2] if line.startswith("[") else line for line in lines)
        return "; ".join(list(dict.fromkeys(filter(None, map(str.strip, texts))))[-4:])[-600:]

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(
        self, timeout_seconds: float, function: Callable[..., Iterator[Item]], *arguments: object
    ) -> Iterator[Item]:
        """Yield what ``function(*arguments)`` yields, waiting a limited time for each item."""
        assert self._process.stdin
        self._output.messages, self._output.timeout_seconds = b"", timeout_seconds
        try:
            pickle.dump((function, arguments), self._process.stdin)
            while (reply := pickle.load(self._replies)) is not None:
                if isinstance(reply, VideoError):
                    raise reply
                if reply is not PROGRESS:
                    yield reply
        except TimeoutError:
            raise VideoError(
                f"FFmpeg gave nothing for {timeout_seconds:g} seconds (see --timeout); "
                f"its last messages: {self.messages or 'none'}"
            ) from None
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise VideoError(f"FFmpeg crashed: {self.messages or 'it gave no reason'}") from None


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:  # closes the pipes and waits
        process.kill()


class _Output(io.RawIOBase):
    """A process's output. Reading it also drains the messages, so that they never block it."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout and process.stderr
        self.messages, self.timeout_seconds = b"", 0.0
        self._pipes = selectors.PollSelector()
        self._stdout = self._pipes.register(process.stdout, selectors.EVENT_READ)
        self._stderr = self._pipes.register(process.stderr, selectors.EVENT_READ)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = time.monotonic() + self.timeout_seconds
        while (seconds_left := deadline - time.monotonic()) > 0:
            ready = [pipe for pipe, _ in self._pipes.select(seconds_left)]
            if self._stderr in ready:
                text = os.read(self._stderr.fd, PIPE_BYTES)
                self.messages = (self.messages + text)[-KEPT_MESSAGE_BYTES:]
                if not text:
                    self._pipes.unregister(self._stderr.fd)
            if self._stdout in ready:
                return os.readv(self._stdout.fd, [buffer])
        raise TimeoutError


_idle: deque[Worker] = deque()


@contextmanager
def borrowed_worker() -> Iterator[Worker]:
    """Lend an idle worker or a new one. Its calls must be read to their end, or raise."""
    worker = _idle_worker() or Worker()
    try:
        yield worker
    except BaseException:
        worker.stop()
        raise
    _idle.append(worker)


def stop_idle_workers() -> None:
    """Give back the memory of the workers that wait for another video."""
    while worker := _idle_worker():
        worker.stop()


def _idle_worker() -> Worker | None:
    try:
        # One that a forked process has inherited is not its child, and counts as ended.
        while not (worker := _idle.pop()).is_running:
            worker.stop()
    except IndexError:
        return None
    return worker
