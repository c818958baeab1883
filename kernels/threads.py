"""The thread pool that all kernels in a process share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@cache
def count_threads() -> int:
    """Return `NUMBA_NUM_THREADS` if it is set, or else the cores that this process may use."""
    if limit := os.environ.get("NUMBA_NUM_THREADS"):
        return max(1, int(limit))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply a function that releases the GIL to all items in parallel, and return the results.

    The calling thread takes the first item, and any item that no other thread has started. So calls
    may be nested, and a busy pool blocks nobody. Unlike Numba's own pool, this is safe for several
    callers at once.
    """
    items = list(items)
    futures = [submit(partial(work, item)) for item in items[1:]]
    results = [work(item) for item in items[:1]]
    done_here = {
        i: work(items[i + 1]) for i in reversed(range(len(futures))) if futures[i].cancel()
    }
    return results + [
        done_here[i] if i in done_here else future.result() for i, future in enumerate(futures)
    ]


def start_in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Start work on all items in the background, and return an iterator over the results.

    If the iterator reaches an item that no thread has started, the caller does it itself.
    """
    jobs = [partial(work, item) for item in items]
    futures = [submit(job) for job in jobs]
    return (
        job() if task.cancel() else task.result() for job, task in zip(jobs, futures, strict=True)
    )


def run_together(*functions: Callable[[], Any]) -> list[Any]:
    """Call the functions in parallel, on as many threads as are free, and return their results."""
    return map_in_threads(lambda function: function(), functions)


def submit(work: Callable[[], R]) -> Future[R]:
    """Run a function in the pool, and return its future."""
    return _get_pool(os.getpid()).submit(work)


@cache
def _get_pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of a process. Each has its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(count_threads(), "cbr")
