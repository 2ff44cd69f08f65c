"""A progress bar that also suits a log file."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


def progress_bar(*args: Any, **options: Any) -> tqdm:
    """Take ``tqdm``'s arguments. Into a file, the bar is written seldom, and not for quick work."""
    if not sys.stderr.isatty():
        options |= dict.fromkeys(["delay", "mininterval", "maxinterval"], SECONDS_BETWEEN_LINES)
    return tqdm(*args, **options)
