"""The one pool of threads in a process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@cache
def threads() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`."""
    if limit := os.environ.get("NUMBA_NUM_THREADS"):
        return max(1, int(limit))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a kernel that releases the interpreter lock.

    The caller takes the first item, and any that no thread has begun. So calls may nest, and a
    busy pool holds nobody up. Unlike Numba's own pool, this is safe for several callers at once.
    """
    items = list(items)
    others = [submit(partial(work, item)) for item in items[1:]]
    results = [work(item) for item in items[:1]]
    taken = {i: work(items[i + 1]) for i in reversed(range(len(others))) if others[i].cancel()}
    return results + [taken[i] if i in taken else one.result() for i, one in enumerate(others)]


def begun(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Threads begin on all items now. The caller does any that it gets to first."""
    jobs = [partial(work, item) for item in items]
    futures = [submit(job) for job in jobs]
    return (job() if one.cancel() else one.result() for job, one in zip(jobs, futures, strict=True))


def together(*works: Callable[[], Any]) -> list[Any]:
    """The result of each, from as many threads as are free."""
    return in_threads(lambda work: work(), works)


def submit(work: Callable[[], R]) -> Future[R]:
    return _pool(os.getpid()).submit(work)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads(), "cbr")
