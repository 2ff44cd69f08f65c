"""A Java program that answers one line at a time, with bounded waits and nothing left running."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from onmt_clip4cap.errors import InputError

T = TypeVar("T")

START_SECONDS = 30.0
ANSWER_SECONDS = 180.0
REMEMBERED_ANSWERS = 2**16  # models often agree on a caption, and so ask the same question
_REMEDY = (
    "put a working Java 8 or later on PATH (on Debian: apt install default-jre-headless), "
    "or leave meteor and spice out of the metrics"
)
# Where the decimal mark is a comma, METEOR misreads its own numbers.
_FIXED_OPTIONS = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8"


class JavaProcess:
    """Run ``java`` with these arguments, for the metric that ``name`` gives in messages."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name = name
        java = shutil.which("java")
        if java is None:
            raise InputError(f"{name} needs Java, which was not found; {_REMEDY}")
        # This variable overrides both the command line and JAVA_TOOL_OPTIONS.
        options = f"{os.environ.get('_JAVA_OPTIONS', '')} {_FIXED_OPTIONS}"
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        self._process: subprocess.Popen[Any] = subprocess.Popen(
            [java, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            env=os.environ | {"_JAVA_OPTIONS": options},
            start_new_session=True,  # so that a wrapper script's children can be killed too
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def ask(
        self, request: str, parse: Callable[[str], T], n_lines: int = 1, extra_seconds: float = 0
    ) -> list[T]:
        """Send one line and parse each line of the answer."""
        with self._deadline(ANSWER_SECONDS + extra_seconds):
            self._requests.write(f"{request}\n".encode())
            self._requests.flush()
            return [parse(self._read_line()) for _ in range(n_lines)]

    def read_version(self) -> int:
        """Wait for ``java -version`` to end, and give the major version that it printed."""
        with self._deadline(START_SECONDS):
            self._process.wait()
            match = re.search(r'version "(?:1\.)?(\d+)', self._read_messages())
            if match is None:
                raise EOFError
            return int(match[1])

    def close(self) -> None:
        self._kill()
        for stream in (self._requests, self._answers, self._messages):
            with suppress(BrokenPipeError):
                stream.close()

    def _read_line(self) -> str:
        line = self._answers.readline().decode()
        if not line.endswith("\n"):
            raise EOFError
        return line.strip()

    def _read_messages(self) -> str:
        self._messages.seek(0)
        return self._messages.read().decode(errors="replace")

    @contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        """Kill Java when the time is up, which ends any read or write that waits for it."""
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            self._kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            yield
        except (EOFError, BrokenPipeError, ValueError) as error:
            if is_late.is_set():
                raise self._failure(f"gave no answer in {seconds:.0f} s") from None
            if isinstance(error, ValueError):
                raise self._failure(f"gave an unreadable answer ({error})") from None
            raise self._failure("stopped without an answer") from None
        except KeyboardInterrupt:
            self._kill()  # or the next question would get this one's answer
            raise
        finally:
            timer.cancel()

    def _failure(self, what: str) -> InputError:
        self._kill()
        lines = self._read_messages().splitlines()
        said = [line[:300] for line in lines if line and not line.startswith(("\t", "Picked up"))]
        quote = f" (its last messages: {' / '.join(said[-3:])})" if said else ""
        return InputError(f"Java {what} for {self.name}{quote}; {_REMEDY}")

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def java_version(name: str) -> int:
    """Check that Java works for the metric ``name``, and give its major version."""
    process = JavaProcess(name, ["-version"])
    try:
        return process.read_version()
    finally:
        process.close()


def pycocoevalcap_file(name: str) -> Path:
    """Find a jar or a folder that pycocoevalcap installs."""
    return Path(str(files("pycocoevalcap").joinpath(name)))
