"""A cap on memory while a pickle is read: a few bytes of one can ask for any amount."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SPARE_BYTES = 2**29
BYTES_PER_FILE_BYTE = 50  # short strings and dicts take many times their pickled size

_USAGE = Path("/proc/self/statm")


@contextmanager
def memory_cap(file_bytes: int) -> Iterator[None]:
    """Make allocations fail, on Linux, once they pass what a file of this size can need.

    The cap holds for the whole process, so the block should do nothing but read.
    """
    if not _USAGE.exists():
        yield
        return
    in_use = int(_USAGE.read_text().split()[5]) * resource.getpagesize()
    cap = in_use + SPARE_BYTES + BYTES_PER_FILE_BYTE * file_bytes
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    lowest = min(limit for limit in (cap, *limits) if limit != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_DATA, (lowest, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
