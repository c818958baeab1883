"""One timed run of the whole cycle, in a process of its own, so that it starts cold and its peak
memory is its own. It takes a `Job` as JSON, and prints its figures as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from cbr.api.base import CaseBase
from cbr.api.request import ClassifyOptions, scene_of
from cbr.cycle import Forecast
from cbr.data.reading.read import read_log
from cbr.data.samples import retail
from cbr.db.snapshot import reading
from cbr.kernels.backends import Backend
from cbr.retain.store import SqliteStore
from cbr.retrieve.cache import Cache
from cbr.retrieve.source import CaseStore
from cbr.reuse.table import tabulate

RULES: dict[str, Any] = {"end": retail.END, "label": retail.LABEL}


class Job(NamedTuple):
    history: str
    queries: str
    base: str
    backend: Backend
    spark: str | None = None


def run(job: Job) -> dict[str, Any]:
    if job.spark:
        from cbr.api.spark import SparkHistory

        start_s, history = _timed(lambda: SparkHistory(job.history, spark=job.spark, **RULES))
        with history:
            load_s, _ = _timed(history._store.default_deadline_us)
            figures = _ask(history._store, job._replace(backend="auto"))
            memory = sum(map(_peak_mb, ["self", *_children()]))
        return figures | {"load_s": start_s + load_s, "peak_memory_mb": memory}
    base = CaseBase(job.base)
    load_s, _ = _timed(lambda: base.load(job.history, **RULES))
    with reading(base.path) as snapshot:
        figures = _ask(SqliteStore(snapshot, Cache(base.path)), job)
    return figures | {"load_s": load_s, "peak_memory_mb": _peak_mb("self")}


def _ask(store: CaseStore, job: Job) -> dict[str, Any]:
    scene = scene_of(
        store, read_log([job.queries]), ClassifyOptions(measure="igsl", backend=job.backend)
    )
    figures: dict[str, Any] = {"index_s": _timed(lambda: scene.history.prepare("igsl"))[0]}
    batch = scene.inquiries()[0]
    one = scene.about(batch.cases.log.ids[0].as_py(), False).inquiries()[0]
    for name, forecast in (("one", one), ("batch", batch)):
        cold, *warm = (_lap(replace(forecast)) for _ in range(4))
        medians = {stage: median(lap[stage] for lap in warm) for stage in cold}
        figures[name] = {"cold": cold, "warm": medians}
    found = (tabulate(batch).to_pylist(), batch.precedents.distance.tolist())
    return figures | {
        "accuracy": float((batch.outcome.delay == batch.cases.label).mean()),
        "verdicts": hashlib.sha256(repr(found).encode()).hexdigest(),
    }


def _lap(forecast: Forecast) -> dict[str, float]:
    retrieve_s, _ = _timed(lambda: forecast.precedents)
    vote_s, _ = _timed(lambda: tabulate(forecast))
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
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak / (2**20 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    print(json.dumps(run(Job(**json.loads(sys.argv[1])))))
