"""Run jobs on several cores, in order and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import cache
from itertools import islice
from typing import Any, Protocol, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

# Each worker has two blocks in memory, and one thread reads the file for all of them.
_MOST_WORKERS = 16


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

    joblib runs ahead of a slow consumer without limit, so it gets the jobs in waves. While one
    wave runs, the results of the last are consumed and the jobs of the next are made.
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
    results: list[Result] = []
    while wave:
        backend = "loky" if len(wave) > 1 and all(map(holds_gil, wave)) else _backend()()
        run = Parallel(workers, backend, return_as="generator", batch_size=1, pre_dispatch="all")
        running: Any = run([delayed(work)(job) for job in wave])
        try:
            while results:
                yield results.pop(0)
            wave = list(islice(jobs, workers))
        finally:
            results = list(running)
    yield from results


@cache
def _backend() -> type:
    """joblib's way to the pool. Its own threading backend would start threads for each wave."""
    from joblib import ParallelBackendBase

    class OnPool(ParallelBackendBase):
        supports_retrieve_callback = uses_threads = supports_sharedmem = True

        def effective_n_jobs(self, n_jobs: int) -> int:
            return n_jobs

        def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
            future = _pool.submit(func)
            future.add_done_callback(callback)
            return future

        def retrieve_result_callback(self, out: Future[Any]) -> Any:
            return out.result()

    return OnPool
