"""What the benchmarks share: timing commands and functions, and printing the ratios."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import NamedTuple, TypeVar

T = TypeVar("T")

#: The environment in which OpenNMT-py's commands run without the plugin.
STOCK = {"ONMT_CLIP4CAP": "0", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}


class Finished(NamedTuple):
    seconds: float
    peak_gigabytes: float  # of the largest process
    stdout: str
    stderr: str


def run(*command: object, env: Mapping[str, str] | None = None, check: bool = True) -> Finished:
    """Time a command from start to exit. Those of this Python's environment are found first."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    words = [str(word) for word in command]
    # Linux starts a child's peak memory at its parent's, so this process should stay small.
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(
            words, stdout=stdout, stderr=stderr, env={**os.environ, "PATH": path, **(env or {})}
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        finished = Finished(seconds, usage.ru_maxrss * 1024 / 1e9, stdout.read(), stderr.read())
    if check and child.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{finished.stderr[-3000:]}")
    return finished


def timed(function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Give the median wall-clock seconds of a function, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


@dataclass(frozen=True)
class Row:
    """One piece of work, done by the baseline (if it has one) and by us."""

    work: str
    baseline_seconds: float | None
    our_seconds: float
    note: str = ""  # how the results compare, memory, throughput
    agrees: bool = True

    def __str__(self) -> str:
        baseline, ratio = "", ""
        if self.baseline_seconds is not None:
            baseline = f"{self.baseline_seconds:.3g} s"
            ratio = f"{self.baseline_seconds / self.our_seconds:.1f}x"
        note = self.note if self.agrees else f"DISAGREES: {self.note}"
        return f"{self.work:<52}{baseline:>10}{self.our_seconds:8.3g} s{ratio:>8}  {note}"


def print_rows(rows: Iterable[Row]) -> None:
    """Print each row once it is measured, and fail at the end if any results disagreed."""
    print(f"{'work':<52}{'baseline':>10}{'ours':>10}{'ratio':>8}", flush=True)
    disagreeing = []
    for row in rows:
        print(row, flush=True)
        if not row.agrees:
            disagreeing.append(row.work)
    if disagreeing:
        sys.exit(f"the results disagree with the baseline's: {'; '.join(disagreeing)}")
