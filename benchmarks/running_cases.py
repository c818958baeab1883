"""The default forecast on a large base: after a day's load, and for very many running cases.

python benchmarks/running_cases.py --cases 1000000 --running 100000
python benchmarks/running_cases.py --cases 4000000 --running 500000 --backends cuda cpu

The orders are cut some days before their end, and those days are then loaded one by one. A small
base first fills Numba's disk cache, as any earlier use would have. The kernels that pack a large
index are not among those, so take the first verdict's time from a second run.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
from joblib import Parallel, delayed
from timing import once

import cbr
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.samples import retail

CUT_US = retail.NOW_S * SECOND - 20 * DAY
DAYS = 3
CALENDAR = {"hours": "Mon-Fri 08:00-18:00", "holidays": "DE", "pause": "Reorder stock"}


def write_parts(number, log, folder):
    """Write the events before the cut, those of each day after it, and the rest."""
    part = ((log.time_us - CUT_US) // DAY + 1).clip(0, DAYS + 1)
    for name in np.unique(part):
        events = log.filter(part == name).to_plain_table().drop_columns([retail.LABEL])
        (folder / str(name)).mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(events, folder / str(name) / f"{number}.parquet")


def measure_days(base, folder):
    base.load(folder / "0", end=retail.END)
    ask = partial(base.classify, cbr.generate(folder / "one.csv", 0, running=1, seed=1))
    print(f"the first verdict: {(first_ms := once(ask)[0]) / 1e3:.2f} s")
    for day in range(1, DAYS + 1):
        base.load(folder / str(day))
        ms = once(ask)[0]
        print(f"after day {day}: {ms / 1e3:.2f} s, {ms / first_ms:.2f} of the first", flush=True)


def measure_running(base, backends, title):
    tables, seconds = [], {}
    for backend in backends:
        laps = [once(partial(base.classify, backend=backend)) for _ in range(3)]
        tables.append(laps[-1][1].to_arrow())
        seconds[backend] = sum(ms for ms, _ in laps[1:]) / 2e3  # the first also prepares
        print(f"{len(tables[-1]):,} {title} on {backend}: {seconds[backend]:.2f} s", flush=True)
    assert all(table.equals(tables[0]) for table in tables)
    if {"cpu", "cuda"} <= seconds.keys():
        print(f"CUDA against the threads: {seconds['cpu'] / seconds['cuda']:.1f}x")


def compile_kernels(folder, backends):
    base = cbr.CaseBase(folder / "small.db")
    base.load(cbr.generate(folder / "small.csv", 3000, running=5000), end=retail.END, **CALENDAR)
    for backend in backends:
        base.classify(backend=backend)


def measure(options, folder):
    orders = retail.generate_orders(options.cases, options.running)
    jobs = (delayed(write_parts)(number, log, folder) for number, log in enumerate(orders))
    Parallel(-1, prefer="threads")(jobs)
    compile_kernels(folder, options.backends)
    base = cbr.CaseBase(folder / "base.db")
    measure_days(base, folder)
    # A base that is loaded at once has an index of one part.
    base = cbr.CaseBase(folder / "whole.db")
    base.load([folder / str(part) for part in range(DAYS + 2)], end=retail.END)
    measure_running(base, options.backends, "running cases")
    base.config(**CALENDAR)
    measure_running(base, options.backends, "with a calendar and pauses")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--running", type=int, default=100_000)
    parser.add_argument("--backends", nargs="+", default=["cpu"])
    with tempfile.TemporaryDirectory() as temporary:
        measure(parser.parse_args(), Path(temporary))
