"""Run `cbr evaluate`: time each backend on generated orders or on a log, and compare them."""

from __future__ import annotations

import json
import logging
import os
import pickle
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, log10
from pathlib import Path
from typing import Any, cast

from cbr.cases.cases import Cases
from cbr.data.columns import to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.files import temporary_folder
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.markup.chart import Axis, draw_chart, join_charts
from cbr.data.reading.read import read_log
from cbr.data.samples import retail
from cbr.db.snapshot import open_snapshot
from cbr.kernels.backends import Backend, BackendError, get_gpu_name, has_cuda, require_backend
from cbr.kernels.compiling import list_cached_kernels
from cbr.kernels.threads import count_threads
from cbr.retain.history import SqliteHistory
from cbr.retrieve.cache import Cache
from cbr.service import bases
from cbr.service.samples import generate
from cbr.sla.clock import now_us

from .accuracy import cut_short, measure_accuracy, sample_finished
from .timed_run import Job

SIZES = (20, 1000, 10_000, 100_000, 1_000_000)
FILES = 16
MAX_QUERIES = 10_000
MAX_RUNNING = 2_000_000
ONE_THREAD = "one-thread"  # the search of `cpu`, which skips tiles, on a single thread
_ONE_CORE = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}  # otherwise a load might build its index on the GPU
_DIGESTS = "verdicts", "running_verdicts"
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class Evaluation:
    """The timed runs. `break_even` gives the size from which each backend stays ahead of serial."""

    runs: list[dict[str, Any]]
    break_even: dict[str, dict[str, int | None]]
    queries: int
    machine: str
    accuracy: list[dict[str, Any]]

    def to_svg(self) -> str:
        titles = {
            "total_s": "Files to verdicts",
            "retrieve_s": f"Retrieval, {self.queries:,} queries",
        }
        x, charts = _make_log_axis("cases", [run["cases"] for run in self.runs]), []
        for stage, title in titles.items():
            lines: dict[str, list[tuple[float, float]]] = {}
            for run in self.runs:
                lines.setdefault(run["backend"], []).append((run["cases"], run[stage]))
            y = _make_log_axis("seconds", [run[stage] for run in self.runs])
            charts.append(draw_chart(title, x, y, lines))
        return join_charts(charts)


def evaluate(
    sizes: Sequence[int] = SIZES,
    queries: int = 1000,
    backend: Backend = "auto",
    spark: str | None = None,
    logs: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    running: int | None = None,
) -> Iterator[Evaluation]:
    """Yield the results so far after each run, on `logs` or else on orders of these sizes.

    Serial always runs. So does the named backend, or with `auto` each one that is available.
    The runs on one core forecast no more of the `running` cases than there are `queries`.
    """
    require_backend(backend)
    if not sizes or min(sizes) < 1:
        raise InputError("each of ", Option("sizes"), " must be at least 1")
    if not 1 <= queries <= MAX_QUERIES:
        raise InputError(Option("queries"), f" must be from 1 to {MAX_QUERIES:,}")
    if running is not None and not 1 <= running <= MAX_RUNNING:
        raise InputError(Option("running"), f" must be from 1 to {MAX_RUNNING:,}")
    if "-" in logs:
        raise InputError("each run reads the log again, so name a file, not standard input")
    names: list[str] = ["serial", "cpu" if backend == "auto" else backend]
    names += ["cuda"] if backend == "auto" and has_cuda() else []
    names = list(dict.fromkeys([*names, *["spark"] * bool(spark)]))
    names += [ONE_THREAD] if backend != "serial" else []
    machine = f"{platform.machine()}, {count_threads()} cores"
    machine += f", {get_gpu_name()}" if "cuda" in names else ""
    result = Evaluation([], {}, queries, machine, [])
    for size in [0] if logs else sorted(set(sizes)):
        with temporary_folder() as folder:
            if logs:
                job, size = _prepare_log(
                    folder, logs, dict(options or {}), queries, running or queries
                )
            else:
                job = _prepare_orders(folder, size, queries, running or queries)
            _log.info("%s cases", f"{size:,}")
            runs: list[dict[str, Any]] = []
            earlier, result = result.runs, replace(result, queries=len(job.queries))
            for name in names:
                before = list_cached_kernels()
                run = _run(_prepare_run(name, job, spark), name, size)
                if list_cached_kernels() != before:
                    _log.info("  repeating that run, since it spent time on compiling")
                    run = _run(_prepare_run(name, job, spark), name, size)
                runs.append(run)
                so_far = earlier + _add_speedups(runs)
                yield (result := replace(result, runs=so_far, break_even=_break_evens(so_far)))
            rows = [{"cases": size, **row} for row in _accuracy(job, not logs)]
            yield (result := replace(result, accuracy=result.accuracy + rows))


def _prepare_orders(folder: Path, size: int, queries: int, running: int) -> Job:
    generate(folder / "history", size, files=min(size, FILES))
    query_log = read_log(generate(folder / "queries.csv", queries, seed=1), quiet=True)
    rules = {"end": retail.END, "label": retail.LABEL}
    open_log = EventLog.concat(list(retail.generate_orders(0, running, seed=2)))
    job = Job(
        [str(folder / "history")], rules, query_log, open_log, str(folder / "base.db"), "auto"
    )
    return job._replace(running_at=to_datetime(retail.NOW_S * SECOND))


def _prepare_log(
    folder: Path, logs: Sequence[str], options: dict[str, Any], queries: int, running: int
) -> tuple[Job, int]:
    base = folder / "base.db"
    counts = bases.load(base, logs, options)
    with open_snapshot(base) as snapshot:
        history = SqliteHistory(snapshot, Cache(None))
        query_log = sample_finished(history, queries)
        open_log = cut_short(Cases.at(sample_finished(history, running), history.rules, now_us()))
    if len(query_log) < 2 <= queries or not len(query_log):
        raise InputError("the log has too few finished cases to leave one out: see ", Option("end"))
    return Job(logs, options, query_log, open_log, str(base), "auto"), counts.cases


def _prepare_run(name: str, job: Job, spark: str | None) -> Job:
    """Return the job for one backend, and delete the base of the run before."""
    if name == "spark":
        return job._replace(spark=spark)
    if name in ("serial", ONE_THREAD):
        job = job._replace(running=job.running.slice(0, min(len(job.queries), len(job.running))))
    Cache(Path(job.base)).clear()
    Path(job.base).unlink(missing_ok=True)
    return job._replace(backend=cast(Backend, "cpu" if name == ONE_THREAD else name))


def _accuracy(job: Job, unseen: bool) -> list[dict[str, Any]]:
    with open_snapshot(base := Path(job.base)) as snapshot:
        return measure_accuracy(SqliteHistory(snapshot, Cache(base)), job.queries, unseen)


def _add_speedups(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add the speed-ups over serial and over one thread to the runs of one size."""
    serial, compared = runs[0], []
    alone = next((run for run in runs if run["backend"] == ONE_THREAD), None)
    for run in map(dict, runs):
        run["matches_serial"] = [run.pop(key) for key in _DIGESTS] == [
            serial[key] for key in _DIGESTS
        ]
        for ratio, stage in (("speedup", "total_s"), ("retrieve_speedup", "retrieve_s")):
            run[ratio] = serial[stage] / run[stage]
            run[f"parallel_{ratio}"] = alone and alone[stage] / run[stage]
        compared.append(run)
    return compared


def _run(job: Job, name: str, size: int) -> dict[str, Any]:
    """Run a job in a child process, and return its figures."""
    cores = _ONE_CORE if name in ("serial", ONE_THREAD) else {}
    job_file = Path(job.base).with_name("job.pickle")
    job_file.write_bytes(pickle.dumps(job))
    read_end, write_end = os.pipe()  # the run ends if this process dies and so closes the pipe
    with open(read_end, "rb") as stdin, open(write_end, "wb"):
        child = subprocess.run(
            [sys.executable, "-m", f"{__package__}.timed_run", job_file],
            stdin=stdin,
            env={**os.environ, **cores, **({} if name in ("cuda", "spark") else _NO_GPU)},
            capture_output=True,
        )
    if child.returncode:
        errors = child.stderr.decode(errors="replace").strip().splitlines()
        cause = (errors or ["it was killed, perhaps for lack of memory"])[-1]
        raise BackendError(f"{name} failed at {size:,} cases: {cause}")
    run = json.loads(child.stdout.splitlines()[-1])
    stages = {stage: run.pop(stage) for stage in ("load_s", "index_s")}
    first_s = sum(stages.values()) + run["one"]["cold"]["total_s"]
    stages |= {stage: run["batch"]["warm"][stage] for stage in ("retrieve_s", "vote_s")}
    totals = {"total_s": first_s + run["batch"]["cold"]["total_s"], "first_verdict_s": first_s}
    _log.info("  %s on %s cases: %.2f s", name, f"{size:,}", totals["total_s"])
    return {"cases": size, "backend": name, **stages, **totals, **run}


def _break_evens(runs: list[dict[str, Any]]) -> dict[str, dict[str, int | None]]:
    ratios = {"total": "speedup", "retrieve": "retrieve_speedup"}
    return {
        name: {what: _break_even(runs, name, ratio) for what, ratio in ratios.items()}
        for name in dict.fromkeys(run["backend"] for run in runs)
        if name != "serial"
    }


def _break_even(runs: list[dict[str, Any]], backend: str, ratio: str) -> int | None:
    its_runs = [run for run in runs if run["backend"] == backend]
    behind = max((run["cases"] for run in its_runs if run[ratio] <= 1), default=0)
    return min((run["cases"] for run in its_runs if run["cases"] > behind), default=None)


def _make_log_axis(title: str, values: list[float]) -> Axis:
    """Return a logarithmic axis that covers the values, with a tick at each power of ten."""
    low, high = floor(log10(min(values))), ceil(log10(max(values)))
    names = {3: "1k", 4: "10k", 5: "100k", 6: "1M", 7: "10M", 8: "100M"}
    powers = range(low, max(high, low + 1) + 1)
    return Axis(title, {10.0**p: names.get(p, f"{10.0**p:g}") for p in powers}, log=True)
