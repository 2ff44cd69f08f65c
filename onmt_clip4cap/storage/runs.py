"""What both trainers mean by a run: how it starts, what identifies it, and whose files it has."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

from filelock import FileLock, Timeout

from onmt_clip4cap.errors import InputError, listed

logger = logging.getLogger(__name__)

#: All that decides a run's weights, under the names by which the user knows it.
Identity = Mapping[str, object]


class Start(Enum):
    """The three ways in which a run begins."""

    FRESH = "fresh"
    RESUMED = "resumed"  # from its own checkpoint, with the same data
    FROM_WEIGHTS = "from other weights"  # which stay the best until validation finds better


def check_same_run(found: Identity, wanted: Identity, place: object, remedy: str) -> None:
    """Refuse to write among the files of a run with another identity, naming what differs."""
    if differences := [
        f"{key} {found.get(key)}" for key in wanted if found.get(key) != wanted[key]
    ]:
        raise InputError(
            f"{place} holds a run with {listed(differences, 5)}; repeat those to resume it, "
            f"or {remedy}"
        )


@contextmanager
def claimed(lock_file: Path, place: object, waits: bool = False) -> Iterator[None]:
    """Keep other runs away from ``place`` for as long as the block lasts."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not waits:
            raise InputError(f"another run is training into {place}") from None
        logger.warning("Waiting for the run that is training into %s", place)
        held = lock.acquire()
    with held:
        yield
