"""Faults that the user can put right, and how commands report them."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the file or option, the cause and, if known, the remedy."""


def listed(names: Collection[object], limit: int = 10) -> str:
    """Spell out the first few names for a message: ``a, b and 3 more``."""
    shown = ", ".join(str(name) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


@contextmanager
def host_checks() -> Iterator[None]:
    """Run OpenNMT-py's checks of its options, which report bad input as failed assertions."""
    try:
        yield
    except (AssertionError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from error


@contextmanager
def reported_by(command: str) -> Iterator[None]:
    """End a command with one message, and no traceback, on bad input or Ctrl-C."""
    _leave_ascii_locale(command)
    try:
        yield
    except InputError as error:
        sys.exit(f"{command}: error: {error}")
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(141)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"{command}: error: {cause}")
    except UnicodeError as error:
        sys.exit(f"{command}: error: {error}; use UTF-8 for text and names, and set PYTHONUTF8=1")
    except KeyboardInterrupt:
        print(f"{command}: interrupted", file=sys.stderr)
        sys.exit(130)


def _leave_ascii_locale(command: str) -> None:
    """Start the command again in UTF-8, if Python could not otherwise name ``café.npy``."""
    is_whole_program = Path(sys.argv[0]).name == command.split()[0]
    if is_whole_program and sys.getfilesystemencoding() == "ascii":
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})
