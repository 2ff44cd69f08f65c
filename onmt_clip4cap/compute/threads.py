"""Preparing the next pieces of work in threads, while the present one is used."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def thread_pool(n_threads: int) -> Iterator[Executor]:
    """Give threads whose unfinished work is abandoned, so that Ctrl-C need not wait for it."""
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def drawn_ahead(items: Iterable[Item], n_ahead: int) -> Iterator[Item]:
    """Yield each item only once ``n_ahead`` more have been drawn, which starts their work."""
    started: deque[Item] = deque()
    for item in items:
        started.append(item)
        if len(started) > n_ahead:
            yield started.popleft()
    while started:
        yield started.popleft()
