"""Run jobs on several cores with joblib, in order and in bounded memory."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count, islice
from multiprocessing import Pipe
from typing import Any, TypeVar

from cbr.kernels.threads import count_threads

Job = TypeVar("Job")
Result = TypeVar("Result")

_PHYSICAL_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
)
MEMORY_BYTES = max(1 << 30, _PHYSICAL_BYTES // 8)  # for the events that a load holds at once
_MAX_WORKERS = 16  # more would wait for the single threads that split the input and store results
_WAVE_OPTIONS = {"return_as": "generator", "batch_size": 1, "pre_dispatch": "all"}


def count_workers(jobs: int | None) -> int:
    """Return how many workers to use: `jobs` if it is given, or else one for each core."""
    return jobs or min(count_threads(), _MAX_WORKERS)


def map_in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int | None = None,
    needs_process: Callable[[Job], bool] = lambda _: False,
) -> Generator[Result]:
    """Run `work` on each job in parallel, and yield the results in the order of the jobs.

    joblib would run ahead of a slow consumer without limit, so it gets the jobs in waves of one for
    each worker. Two waves are under way at a time, so that no worker waits for the slowest job of a
    wave. A wave runs in processes if all its jobs need one, and otherwise in threads.
    """
    jobs, workers = iter(jobs), count_workers(workers)
    wave = list(islice(jobs, workers))
    if len(wave) < 2:
        yield from map(work, wave)
        yield from map(work, jobs)
        return
    from joblib import Parallel, delayed

    slots, running = threading.Semaphore(workers), deque[Iterator[Result]]()

    def run_in_slot(job: Job) -> Result:
        with slots:
            return work(job)

    @cache
    def get_pool(in_processes: bool, parity: int) -> Any:
        backend = _get_process_options() if in_processes else {"backend": "threading"}
        return pools.enter_context(Parallel(workers, **backend, **_WAVE_OPTIONS))

    with ExitStack() as pools:
        try:
            for number in count():
                if wave:
                    in_processes = all(map(needs_process, wave))
                    task = delayed(work if in_processes else run_in_slot)
                    running.append(get_pool(in_processes, number % 2)([task(job) for job in wave]))
                if not running:
                    return
                if len(running) > 1 or not wave:
                    for result in running[0]:  # noqa: UP028 - closing it would kill the workers
                        yield result
                    running.popleft()
                wave = list(islice(jobs, workers))
        finally:
            for abandoned in running:
                with suppress(Exception):
                    deque(abandoned, 0)


def exit_with_parent(read_pipe: Callable[[], object]) -> None:
    """End this process as soon as its parent is gone.

    `read_pipe` waits on a pipe that only the parent holds open, and to which it never writes.
    """

    def watch() -> None:
        with suppress(EOFError, OSError):
            read_pipe()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_worker(read_pipe: Callable[[], object]) -> None:
    from joblib.externals.loky import process_executor

    exit_with_parent(read_pipe)
    # Where psutil is installed, a worker is restarted once a job takes 300 MB more than its first.
    process_executor._MAX_MEMORY_LEAK_SIZE = MEMORY_BYTES


def _get_process_options() -> dict[str, Any]:
    return {
        "backend": "loky",
        "initializer": _start_worker,
        "initargs": (_get_parent_pipe()[0].recv_bytes,),
        "idle_worker_timeout": 30,  # idle workers hold their memory, by default for five minutes
        "max_nbytes": None,  # joblib would pass large arrays through named files
    }


@cache
def _get_parent_pipe() -> tuple[Any, Any]:
    """Return the two ends of a pipe that stays open for as long as this process lives."""
    return Pipe(duplex=False)
