"""`evaluate`: the whole cycle on retail orders, on each backend, against the serial baseline."""

from __future__ import annotations

import json
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from pathlib import Path
from typing import Any

from cbr.api.samples import generate
from cbr.data.errors import InputError, Option
from cbr.evaluate.chart import Axis, chart, side_by_side
from cbr.kernels.backends import Backend, BackendError, gpu_name, has_cuda, require
from cbr.kernels.threads import threads

from .timed_run import Job

SIZES = (20, 1000, 10_000, 100_000, 1_000_000)
FILES = 16
MOST_QUERIES = 10_000
_ONE_CORE = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class Evaluation:
    """`break_even` gives the size from which on each backend stays ahead of serial, if it does."""

    runs: list[dict[str, Any]]
    break_even: dict[str, dict[str, int | None]]
    queries: int
    machine: str

    def to_svg(self) -> str:
        titles = {
            "total_s": "Files to verdicts",
            "retrieve_s": f"Retrieval, {self.queries:,} queries",
        }
        x, charts = _decades("cases", [run["cases"] for run in self.runs]), []
        for stage, title in titles.items():
            lines: dict[str, list[tuple[float, float]]] = {}
            for run in self.runs:
                lines.setdefault(run["backend"], []).append((run["cases"], run[stage]))
            charts.append(
                chart(title, x, _decades("seconds", [r[stage] for r in self.runs]), lines)
            )
        return side_by_side(charts)


def evaluate(
    sizes: Sequence[int] = SIZES,
    queries: int = 1000,
    backend: Backend = "auto",
    spark: str | None = None,
) -> Evaluation:
    """Serial always runs. Beside it runs the backend named, or for `auto` each that can."""
    require(backend)
    if not sizes or min(sizes) < 1 or not 1 <= queries <= MOST_QUERIES:
        raise InputError(
            "each of ",
            Option("sizes"),
            " is at least 1, and ",
            Option("queries"),
            f" from 1 to {MOST_QUERIES:,}",
        )
    others: list[Backend] = [backend] if backend != "auto" else ["cpu"]
    others += ["cuda"] if backend == "auto" and has_cuda() else []
    backends: list[Backend] = ["serial", *(other for other in others if other != "serial")]
    _log.info("compiling the kernels, so that no run pays for that")
    _at_size(300, 64, backends, None)
    runs = []
    for size in sorted(set(sizes)):
        _log.info("%s cases", f"{size:,}")
        runs += _at_size(size, queries, backends, spark)
    break_even = {
        name: {
            "total": _break_even(runs, name, "speedup"),
            "retrieve": _break_even(runs, name, "retrieve_speedup"),
        }
        for name in [*backends[1:], *(["spark"] if spark else [])]
    }
    machine = f"{platform.machine()}, {threads()} cores" + _gpu("cuda" in backends)
    return Evaluation(runs, break_even, queries, machine)


def _at_size(size: int, queries: int, backends: list[Backend], spark: str | None) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="cbr-evaluate-") as name:
        history, asked = Path(name, "history"), Path(name, "queries.csv")
        generate(history, size, files=min(size, FILES))
        generate(asked, queries, seed=1)
        job, runs = Job(str(history), str(asked), "", "auto"), []
        for backend in backends:
            with tempfile.TemporaryDirectory(dir=name) as folder:
                runs.append(_run(job._replace(base=f"{folder}/base.db", backend=backend), size))
        if spark:
            runs.append(_run(job._replace(spark=spark), size))
    serial = runs[0].copy()
    for run in runs:
        run["matches_serial"] = run.pop("verdicts") == serial["verdicts"]
        run["speedup"] = serial["total_s"] / run["total_s"]
        run["retrieve_speedup"] = serial["retrieve_s"] / run["retrieve_s"]
    return runs


def _run(job: Job, size: int) -> dict[str, Any]:
    name = "spark" if job.spark else job.backend
    ran = subprocess.run(
        [sys.executable, "-m", f"{__package__}.timed_run", json.dumps(job._asdict())],
        env=os.environ | (_ONE_CORE if name == "serial" else {}),
        capture_output=True,
        text=True,
    )
    if ran.returncode:
        cause = (ran.stderr.strip().splitlines() or ["it was killed; is memory short?"])[-1]
        raise BackendError(f"{name} failed at {size:,} cases: {cause}")
    run = json.loads(ran.stdout.splitlines()[-1])
    stages = {stage: run.pop(stage) for stage in ("load_s", "index_s")}
    first_s = sum(stages.values()) + run["one"]["cold"]["total_s"]
    stages |= {stage: run["batch"]["warm"][stage] for stage in ("retrieve_s", "vote_s")}
    totals = {"total_s": first_s + run["batch"]["cold"]["total_s"], "first_verdict_s": first_s}
    _log.info("  %s: %.2f s", name, totals["total_s"])
    return {"cases": size, "backend": name, **stages, **totals, **run}


def _break_even(runs: list[dict[str, Any]], backend: str, ratio: str) -> int | None:
    own = [run for run in runs if run["backend"] == backend]
    behind = max((run["cases"] for run in own if run[ratio] <= 1), default=0)
    return min((run["cases"] for run in own if run["cases"] > behind), default=None)


def _gpu(used: bool) -> str:
    if not used:
        return ""
    return f", {gpu_name()}"


def _decades(title: str, values: list[float]) -> Axis:
    low, high = floor(log10(min(values))), ceil(log10(max(values)))
    names = {3: "1k", 4: "10k", 5: "100k", 6: "1M", 7: "10M", 8: "100M"}
    powers = range(low, max(high, low + 1) + 1)
    return Axis(title, {10.0**p: names.get(p, f"{10.0**p:g}") for p in powers}, log=True)
