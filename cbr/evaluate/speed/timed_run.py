"""One timed run of the whole cycle, in a process of its own, so that it starts cold and its peak
memory is its own. It reads a pickled `Job` from a file, and prints its figures as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from cbr.api.base import CaseBase
from cbr.api.request import ClassifyOptions
from cbr.api.running import RunningCases
from cbr.api.spark import SparkHistory
from cbr.data.log import EventLog
from cbr.data.parallel import exit_with_parent
from cbr.db.snapshot import reading
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import start_if_repaid
from cbr.measures.encode import EncodedQueries
from cbr.measures.registry import IGSL, Choice
from cbr.model.cases import Cases
from cbr.model.precedents import Precedents
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache
from cbr.retrieve.source import CaseStore, PrecedentSource
from cbr.reuse.table import tabulate

from .accuracy import share_right


class Job(NamedTuple):
    history: Sequence[str]
    options: dict[str, Any]  # how to read it, and its rules
    queries: EventLog  # finished cases
    base: str
    backend: Backend
    spark: str | None = None


def run(job: Job) -> dict[str, Any]:
    if job.spark:
        start_s, history = _timed(
            lambda: SparkHistory(*job.history, spark=job.spark, **job.options)
        )
        with history:
            load_s, _ = _timed(history._store.default_deadline_us)
            figures = _ask(history._store, job._replace(backend="auto"))
            memory = sum(map(_peak_mb, ["self", *_children()]))
        return figures | {"load_s": start_s + load_s, "peak_memory_mb": memory}
    base = CaseBase(job.base)
    start_s, _ = _timed(lambda: start_if_repaid(job.backend, 0, 0))  # so that the load may use it
    load_s, _ = _timed(lambda: base.load(*job.history, **job.options))
    with reading(base.path) as snapshot:
        figures = _ask(SqliteStore(snapshot, Cache(base.path)), job)
    return figures | {"load_s": start_s + load_s, "peak_memory_mb": _peak_mb("self")}


def _ask(store: CaseStore, job: Job) -> dict[str, Any]:
    options = ClassifyOptions(measure=Choice(IGSL.name), backend=job.backend)
    batch = RunningCases.of(store, job.queries, options)
    batch = batch._replace(cases=Cases.at(job.queries, store.rules, batch.at_us))
    index_s, _ = _timed(lambda: batch.source.expect(IGSL.name, 0, job.backend))
    figures: dict[str, Any] = {"index_s": index_s}
    one = batch.about(batch.cases.log.ids[0].as_py(), False)
    for name, running in (("one", one), ("batch", batch)):
        cold, *warm = (_lap(running) for _ in range(4))
        medians = {stage: median(lap[stage] for lap in warm) for stage in cold}
        figures[name] = {"cold": cold, "warm": medians}
    forecast = next(batch.forecasts())
    found = (tabulate(forecast, {}).to_pylist(), forecast.precedents.on_host().distance.tolist())
    return figures | {
        "accuracy": share_right(forecast.outcome.delay, batch.cases, batch.deadline),
        "verdicts": hashlib.sha256(repr(found).encode()).hexdigest(),
    }


class _Stopwatch:
    """A source of precedents that notes when it has answered."""

    def __init__(self, source: PrecedentSource) -> None:
        self._source, self.answered_s = source, 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def retrieve(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents:
        found = self._source.retrieve(measure, encoded, backend)
        self.answered_s = time.perf_counter()
        return found


def _lap(running: RunningCases) -> dict[str, float]:
    watch, start_s = _Stopwatch(running.source), time.perf_counter()
    tabulate(next(running._replace(source=watch).forecasts()), {})
    retrieve_s, vote_s = watch.answered_s - start_s, time.perf_counter() - watch.answered_s
    return {"retrieve_s": retrieve_s, "vote_s": vote_s, "total_s": retrieve_s + vote_s}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _children() -> Iterator[str]:
    """Spark's JVM, which runs as a child of this process."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # it has ended meanwhile
            if b"\nPPid:\t%d\n" % os.getpid() in status.read_bytes():
                yield status.parent.name


def _peak_mb(process: str) -> float:
    """On Linux `getrusage` would count the parent's peak too. 0 where nothing tells."""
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
