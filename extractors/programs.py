"""Reading the output of ffmpeg or ffprobe, without deadlock and without waiting for ever."""

import io
import os
import selectors
import shutil
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from onmt_clip4cap.errors import InputError

KEPT_MESSAGE_BYTES = 4096


class VideoError(InputError):
    """One video cannot be used. Others may be fine."""


def refuse_undecodable(errors: Sequence[VideoError]) -> None:
    """End a job that needs every video, naming each bad one with its reason."""
    if errors:
        lines = "".join(f"\n  {error}" for error in errors)
        raise InputError(f"{len(errors)} of the videos cannot be used:{lines}")


def require_ffmpeg() -> None:
    """Refuse to start work that would fail on every video."""
    for name in ("ffmpeg", "ffprobe"):
        if shutil.which(name) is None:
            raise InputError(
                f"{name} is not on the PATH; install it, for example with "
                "'apt install ffmpeg' or 'brew install ffmpeg'"
            )


class Program(io.RawIOBase):
    """A running program, as a file of its output. Closing it ends the program.

    Reading raises :class:`VideoError` if the program fails, or writes nothing for too long.
    """

    def __init__(self, command: Sequence[str], timeout_seconds: float) -> None:
        self._name = command[0]
        self._timeout_seconds = timeout_seconds
        self._messages = b""
        self._process: subprocess.Popen[Any] = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert self._process.stdout and self._process.stderr
        self._pipes = selectors.PollSelector()
        self._output = self._pipes.register(self._process.stdout, selectors.EVENT_READ)
        self._pipes.register(self._process.stderr, selectors.EVENT_READ)

    @property
    def messages(self) -> str:
        """The last few distinct lines that the program wrote to stderr."""
        lines = self._messages.decode(errors="replace").splitlines()
        # Leave out the "[h264 @ 0x55d0c8]" that starts most of them.
        texts = (line.rpartition("] ")[2] if line.startswith("[") else line for line in lines)
        return "; ".join(list(dict.fromkeys(filter(None, map(str.strip, texts))))[-4:])[-600:]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = time.monotonic() + self._timeout_seconds
        while self._pipes.get_map():
            ready = [pipe for pipe, _ in self._pipes.select(deadline - time.monotonic())]
            if self._output not in ready and time.monotonic() > deadline:
                raise self._stalled()
            for pipe in ready:
                if pipe is not self._output:
                    self._read_messages(pipe)
                elif n_bytes := os.readv(pipe.fd, [buffer]):
                    return n_bytes
                else:
                    self._pipes.unregister(pipe.fd)
        self._check_exit()
        return 0

    def close(self) -> None:
        if hasattr(self, "_process"):
            with self._process:  # closes the pipes and waits
                self._process.kill()
        super().close()

    def _read_messages(self, pipe: selectors.SelectorKey) -> None:
        if text := os.read(pipe.fd, 1 << 16):
            self._messages = (self._messages + text)[-KEPT_MESSAGE_BYTES:]
        else:
            self._pipes.unregister(pipe.fd)

    def _check_exit(self) -> None:
        try:
            status = self._process.wait(self._timeout_seconds)
        except subprocess.TimeoutExpired:
            raise self._stalled() from None
        if status:
            raise VideoError(f"{self._name} failed: {self.messages or f'exit status {status}'}")

    def _stalled(self) -> VideoError:
        return VideoError(
            f"{self._name} gave nothing for {self._timeout_seconds:g} seconds (see --timeout); "
            f"its last messages: {self.messages or 'none'}"
        )
