"""Run jobs on several cores, in order and in bounded memory."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from itertools import islice
from multiprocessing import Pipe
from typing import Any, Protocol, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_PAGES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
MEMORY_BYTES = max(1 << 30, _PAGES // 8)  # for the events that a load holds at once
# Each worker has two blocks in memory, and one thread reads the file for all of them.
_MOST_WORKERS = 16
_WAVES = {"return_as": "generator", "batch_size": 1, "pre_dispatch": "all"}
_PROCESSES = {
    "idle_worker_timeout": 30,  # idle workers hold their memory, by default for five minutes
    "max_nbytes": None,  # joblib would pass large arrays through named files
}


class Pool(Protocol):
    """The threads of a process."""

    def threads(self) -> int: ...

    def submit(self, work: Callable[[], Result]) -> Future[Result]: ...


_pool: Pool


def run_on(pool: Pool) -> None:
    """`cbr` names the kernels' pool here, so that jobs and kernels share one set of threads."""
    global _pool
    _pool = pool


def in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int | None = None,
    holds_gil: Callable[[Job], bool] = lambda _: False,
) -> Iterator[Result]:
    """`work` of each job: on threads, or in processes where a whole wave `holds_gil`.

    joblib runs ahead of a slow consumer without limit, so it gets the jobs in waves. Two are
    under way at a time, so that no worker waits for the slowest of a wave.
    """
    jobs = iter(jobs)
    wave = list(islice(jobs, 1 if workers == 1 else 2))
    if len(wave) < 2:
        yield from map(work, wave)
        yield from map(work, jobs)
        return
    from joblib import Parallel, delayed

    workers = workers or min(_pool.threads(), _MOST_WORKERS)
    wave += islice(jobs, max(0, workers - 2))
    running: deque[Iterator[Result]] = deque()
    turns = threading.Semaphore(workers)
    try:
        while wave or running:
            if wave:
                apart = len(wave) > 1 and all(map(holds_gil, wave))
                backend = _worker_options() if apart else {"backend": _backend()(turns)}
                run = Parallel(workers, **backend, **_WAVES)
                running.append(run([delayed(work)(job) for job in wave]))
            if len(running) > 1 or not wave:
                for result in running[0]:  # noqa: UP028 - closing it would kill the workers
                    yield result
                running.popleft()
            wave = list(islice(jobs, workers))
    finally:
        for unwanted in running:
            with suppress(Exception):
                deque(unwanted, 0)


def exit_with_parent(read_pipe: Callable[[], object]) -> None:
    """End this process as soon as its parent is gone.

    `read_pipe` waits on a pipe that only the parent holds open, and to which it never writes.
    """

    def watch() -> None:
        with suppress(EOFError, OSError):
            read_pipe()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _worker_options() -> dict[str, Any]:
    watching = {"initializer": exit_with_parent, "initargs": (_parent_pipe()[0].recv_bytes,)}
    return {"backend": "loky", **watching, **_PROCESSES}


@cache
def _parent_pipe() -> tuple[Any, Any]:
    """Return the two ends of a pipe that stays open for as long as this process lives."""
    return Pipe(duplex=False)


@cache
def _backend() -> type:
    """joblib's way to the pool. Its own threading backend would start threads for each wave."""
    from joblib import ParallelBackendBase

    class OnPool(ParallelBackendBase):
        supports_retrieve_callback = uses_threads = supports_sharedmem = True

        def __init__(self, turns: threading.Semaphore) -> None:
            super().__init__(nesting_level=0)
            self._turns = turns

        def effective_n_jobs(self, n_jobs: int) -> int:
            return n_jobs

        def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
            def in_turn() -> Any:
                with self._turns:
                    return func()

            future = _pool.submit(in_turn)
            future.add_done_callback(callback)
            return future

        def retrieve_result_callback(self, out: Future[Any]) -> Any:
            return out.result()

    return OnPool
