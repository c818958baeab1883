"""One timed run of the whole cycle, which reads a pickled `Job` and prints its figures as JSON.

It has a process of its own, so that it starts cold and its peak memory can be measured.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from cbr.cases.cases import Cases
from cbr.cases.precedents import Precedents
from cbr.data.columns import combine_chunks, is_in, to_arrow
from cbr.data.log import EventLog
from cbr.data.parallel import exit_with_parent
from cbr.db.snapshot import open_snapshot
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import start_gpu_if_worthwhile
from cbr.measures.queries import EncodedQueries
from cbr.measures.registry import IGSL, MeasureChoice
from cbr.retain.history import SqliteHistory
from cbr.retrieve.cache import Cache
from cbr.retrieve.search import Index
from cbr.reuse.forecast import tabulate
from cbr.service import bases
from cbr.service.scoring import ForecastJob, ScoringOptions, choose_cases_of_one_sla
from cbr.service.spark import open_history
from cbr.sla.moments import LAST_EVENT
from cbr.stores.protocols import History

from .accuracy import share_right


class Job(NamedTuple):
    """The input of one timed run."""

    history: Sequence[str]
    options: dict[str, Any]  # how to read the history, and its rules
    queries: EventLog  # finished cases
    running: EventLog  # open ones, for the default measure
    base: str
    backend: Backend
    spark: str | None = None
    running_at: datetime | str = LAST_EVENT  # the default moment would vary with their number


def run(job: Job) -> dict[str, Any]:
    """Load the history, score the queries, and return the times and the peak memory."""
    if job.spark:
        start_s, history = _timed(lambda: open_history(job.history, job.options, job.spark))
        with closing(history):
            load_s, _ = _timed(history.default_deadline_us)
            figures = _time_queries(history, job._replace(backend="auto"))
            memory = sum(map(_peak_mb, ["self", *_list_children()]))
            figures |= _time_running(history, job._replace(backend="auto"))
        return figures | {"load_s": start_s + load_s, "peak_memory_mb": memory}
    base = Path(job.base)
    start_s, _ = _timed(lambda: start_gpu_if_worthwhile(job.backend, 0, 0))
    load_s, _ = _timed(lambda: bases.load(base, job.history, job.options))
    with open_snapshot(base) as snapshot:
        stored = SqliteHistory(snapshot, Cache(base))
        figures = _time_queries(stored, job) | {"peak_memory_mb": _peak_mb("self")}
        figures |= _time_running(stored, job)
    return figures | {"load_s": start_s + load_s}


def _time_queries(history: History, job: Job) -> dict[str, Any]:
    """Time the index, then one query and the batch: each first cold, and then warm."""
    options = ScoringOptions(measure=MeasureChoice(IGSL.name), backend=job.backend)
    batch = choose_cases_of_one_sla(history, job.queries, options)
    batch = batch._replace(cases=Cases.at(job.queries, history.rules, batch.at_us))
    index_s, (whole, *_) = _timed(batch.prepare_jobs)
    figures: dict[str, Any] = {"index_s": index_s}
    single = replace(whole, cases=whole.cases.slice(0, 1))
    for name, queries in (("one", single), ("batch", whole)):
        cold, *warm = (_time_forecast(queries) for _ in range(4))
        medians = {stage: median(lap[stage] for lap in warm) for stage in cold}
        figures[name] = {"cold": cold, "warm": medians}
    result = whole.run()
    verdicts = tabulate(result, {}).to_pylist(), result.precedents.on_host().distance.tolist()
    return figures | {
        "accuracy": share_right(result.outcome.delay, batch.cases, batch.deadline),
        "verdicts": _digest(verdicts),
    }


def _time_running(history: History, job: Job) -> dict[str, Any]:
    """Time the default forecast for the running cases. The first ones are compared with serial."""
    options = ScoringOptions(at=job.running_at, backend=job.backend)
    chosen = choose_cases_of_one_sla(history, job.running, options)
    train_s, _ = _timed(chosen.prepare_jobs)
    (cold_s, _), (warm_s, scored) = (_timed(lambda: chosen.score(inner=False)) for _ in range(2))
    compared = is_in(combine_chunks(scored.table["case"]), job.running.ids[: len(job.queries)])
    figures = {"cases": len(chosen.cases), "train_s": train_s, "cold_s": cold_s, "warm_s": warm_s}
    verdicts = scored.table.filter(to_arrow(compared)).to_pylist()
    return {"running": figures, "running_verdicts": _digest(verdicts)}


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


class _TimedIndex:
    """An `Index` that notes when its search has returned."""

    def __init__(self, index: Index) -> None:
        self._index, self.returned_s = index, 0.0

    def search(self, queries: EncodedQueries, backend: Backend) -> tuple[Precedents, str]:
        result = self._index.search(queries, backend)
        self.returned_s = time.perf_counter()
        return result

    def expect_queries(self, count: int, backend: Backend) -> int:
        return self._index.expect_queries(count, backend)


def _time_forecast(job: ForecastJob) -> dict[str, float]:
    index, start_s = _TimedIndex(job.index), time.perf_counter()
    tabulate(replace(job, index=index).run(), {})
    retrieve_s, vote_s = index.returned_s - start_s, time.perf_counter() - index.returned_s
    return {"retrieve_s": retrieve_s, "vote_s": vote_s, "total_s": retrieve_s + vote_s}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _list_children() -> Iterator[str]:
    """Yield the ids of this process's children, such as Spark's JVM."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # it has ended meanwhile
            if b"\nPPid:\t%d\n" % os.getpid() in status.read_bytes():
                yield status.parent.name


def _peak_mb(process: str) -> float:
    """Return a process's peak memory, or 0 if unknown.

    Linux's `getrusage` counts the parent's too.
    """
    try:
        status = Path(f"/proc/{process}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024
    except (OSError, IndexError):
        if process != "self" or sys.platform == "win32":
            return 0
        import resource  # Windows lacks it

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak / (2**20 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    exit_with_parent(lambda: os.read(sys.stdin.fileno(), 1))
    print(json.dumps(run(pickle.loads(Path(sys.argv[1]).read_bytes()))))
