"""Commands in processes that can be killed, forked from one that has done the slow imports."""

import multiprocessing
import os
import resource
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["onmt.bin.train", "onmt_clip4cap.training.launching", "open_clip", "pandas", "matplotlib"]
)


class Job:
    def __init__(self, command, log="job.log", max_file_bytes=resource.RLIM_INFINITY):
        self._log = Path(log).absolute()
        arguments = command.split(), dict(os.environ), self._log, max_file_bytes
        self._process = CONTEXT.Process(target=_run, args=arguments)
        self._process.start()

    def runs_after(self, seconds):
        self._process.join(seconds)
        return self._process.is_alive()

    def send(self, number):
        """Signal the job and its children, as a terminal or a scheduler does."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def wait(self):
        """Return the exit status and what the job printed."""
        if self.runs_after(1800):
            self.send(signal.SIGKILL)
            raise TimeoutError(self._log.read_text())
        return self._process.exitcode, self._log.read_text()


def _run(arguments, environment, log, max_file_bytes):
    os.setsid()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    program = arguments[0]
    if program.endswith(".sh"):
        os.execv(program, arguments)
    module = "onmt_clip4cap.cli.main" if program == "clip4cap" else f"onmt.bin.{program[5:]}"
    sys.argv = arguments
    main = import_module(module).main
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, resource.RLIM_INFINITY))
    try:
        main()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # what follows is multiprocessing's clean-up
    finally:  # so that the last message fits into the log
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
