"""Run jobs on several cores, in order and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

# Each worker has two blocks in memory, and one thread reads the file for all of them.
_MOST_WORKERS = 16


def in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int | None = None,
    holds_gil: Callable[[Job], bool] = lambda _: False,
) -> Iterator[Result]:
    """`work` of each job: on threads, or in processes where a whole wave `holds_gil`.

    joblib runs ahead of a slow consumer without limit, so it gets the jobs in waves. While one
    wave runs, the results of the last are consumed and the jobs of the next are made.
    """
    jobs = iter(jobs)
    wave = list(islice(jobs, 1 if workers == 1 else 2))
    if len(wave) < 2:
        yield from map(work, wave)
        yield from map(work, jobs)
        return
    from joblib import Parallel, cpu_count, delayed

    workers = workers or min(cpu_count(), _MOST_WORKERS)
    wave += islice(jobs, max(0, workers - 2))
    results: list[Result] = []
    while wave:
        backend = "loky" if len(wave) > 1 and all(map(holds_gil, wave)) else "threading"
        pool = Parallel(workers, backend, return_as="generator", batch_size=1, pre_dispatch="all")
        running: Any = pool([delayed(work)(job) for job in wave])
        try:
            while results:
                yield results.pop(0)
            wave = list(islice(jobs, workers))
        finally:
            results = list(running)
    yield from results
