"""Load the same orders in several shapes, beside DuckDB storing the same files.

python benchmarks/load_shapes.py --cases 1000000
python benchmarks/load_shapes.py --cases 4000000 --servicenow servicenow_incidents.zip --no-peer

Each load is timed in a fresh process, without its imports, and with the kernels in Numba's cache.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

FILES = 16
SHAPES = ["csv", "parquet", "day-first", "gzip", "jsonl", "list", "more", "day", "servicenow"]
READERS = {"parquet": "read_parquet", "jsonl": "read_json"}
DESK_RULES = {"hours": "Mon-Fri 8-18", "pause": ["Awaiting User Info"], "deadline": "3d"}


def timed(imports, work, **names):
    code = (
        f"import {imports}, time; globals().update({names!r}); start = time.perf_counter(); "
        f"{work}; print(time.perf_counter() - start)"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(ran.stderr)
    return float(ran.stdout.split()[-1])


def load_s(base, logs, rules):
    work = "cbr.CaseBase(base).load(logs, **rules)"
    return timed("cbr.api.base, joblib", work, base=str(base), logs=str(logs), rules=rules)


def duckdb_s(base, logs, reader):
    work = "duck = duckdb.connect(base); duck.execute(query); duck.close()"
    query = f"SET enable_progress_bar = false; CREATE TABLE log AS FROM {reader}('{logs}/*')"
    seconds = timed("duckdb", work, base=str(base), query=query)
    base.unlink()
    return seconds


def generate(folder, cases, seed, running=0):
    """Write the files in four processes."""
    folder.mkdir()
    command = [sys.executable, "-m", "cbr", "generate"]
    parts = 4 if cases > 100_000 else 1
    flags = ["--cases", cases // parts, "--files", FILES // 4, "--running", running, "--seed"]
    writers = [
        subprocess.Popen(
            [*command, folder / str(part), *map(str, flags), str(seed + part)],
            stderr=subprocess.DEVNULL,
        )
        for part in range(parts)
    ]
    assert not any(writer.wait() for writer in writers)
    for path in list(folder.glob("*/*")):
        path.rename(folder / f"{path.parent.name}-{path.name}")
    for part in range(parts):
        (folder / str(part)).rmdir()


def with_time(table, pattern):
    times = pc.strftime(table["time"].cast(pa.timestamp("s", "UTC"), safe=False), pattern)
    return table.set_column(table.column_names.index("time"), "time", times)


def as_list(table):
    """Return a Jira list with a ticket for each event, so that it is as large as the log."""
    created = table["time"].cast(pa.timestamp("s", "UTC"), safe=False).cast(pa.timestamp("s"))
    rows = pa.array(range(len(table)))
    hours = pc.bit_wise_and(pc.multiply(rows, 37), 127)
    updated = pc.add(created, pc.multiply(hours, 3600).cast(pa.duration("s")))
    is_open = pc.equal(hours, 5)
    columns = {
        "Issue key": pc.binary_join_element_wise(table["case"], rows.cast(pa.string()), "-"),
        "Status": pc.if_else(is_open, "In Progress", "Done"),
        "Created": created,
        "Updated": updated,
        "Resolved": pc.if_else(is_open, None, updated),
    }
    others = table.drop_columns(["case", "activity", "time"])
    return pa.table(columns | dict(zip(others.column_names, others.columns, strict=True)))


def convert(shape, folder, path):
    target = folder / path.name
    if shape == "gzip":
        with pa.CompressedOutputStream(f"{target}.gz", "gzip") as file:
            return file.write(path.read_bytes())
    table = pyarrow.csv.read_csv(path)
    if shape == "parquet":
        return pyarrow.parquet.write_table(table, target.with_suffix(".parquet"))
    if shape == "jsonl":
        frame = with_time(table, "%Y-%m-%dT%H:%M:%SZ").to_pandas()
        return frame.to_json(target.with_suffix(".jsonl"), orient="records", lines=True)
    table = (
        as_list(table[: len(table) // 3]) if shape == "list" else with_time(table, "%d/%m/%Y %T")
    )
    return pyarrow.csv.write_csv(table, target)


def repeat_servicenow(archive, folder, copies):
    with zipfile.ZipFile(archive) as packed:
        name = next(name for name in packed.namelist() if name.endswith(".csv"))
        table = pyarrow.csv.read_csv(packed.open(name))

    def write(copy):
        ids = pc.binary_join_element_wise(table["number"], str(copy), "-")
        pyarrow.csv.write_csv(table.set_column(0, "number", ids), folder / f"{copy}.csv")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(copies)))


def prepare(shape, folder, options):
    """Write the files of a shape, unless they are there, and return their folder."""
    logs = folder / shape
    if logs.exists():
        return logs
    if shape in ("csv", "more"):
        generate(logs, options.cases, seed=10 if shape == "csv" else 20)
    elif shape == "day":
        generate(logs, 2000, seed=30, running=200)
    elif shape == "servicenow":
        logs.mkdir()
        repeat_servicenow(options.servicenow, logs, max(1, options.cases // 50_000))
    else:
        orders = prepare("csv", folder, options)
        logs.mkdir()
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(convert, shape, logs), orders.iterdir()))
    return logs


def warm_up(folder):
    """Fill Numba's disk cache."""
    event = {"case": "a", "activity": "b", "time": "2024-01-01T00:00:00Z"}
    (folder / "warm.jsonl").write_text((json.dumps(event) + "\n") * 10)
    work = "cbr.data.reading.pipeline.LARGE_BYTES = 0; cbr.CaseBase(':memory:').load(logs)"
    timed("cbr.data.reading.pipeline", work, logs=str(folder / "warm.jsonl"))


def measure(folder, options):
    warm_up(folder)
    orders_base, reference_s = folder / "orders.db", None
    orders_base.unlink(missing_ok=True)
    for shape in options.shapes:
        if shape == "servicenow" and not options.servicenow:
            continue
        logs = prepare(shape, folder, options)
        rules = {"servicenow": DESK_RULES, "list": {}}.get(shape, {"end": "Deliver"})
        base = orders_base if shape in ("csv", "more", "day") else folder / "other.db"
        os.sync()
        seconds = load_s(base, logs, rules)
        size_mb = sum(path.stat().st_size for path in logs.iterdir()) / 1e6
        line = f"{shape:11} {size_mb:6,.0f} MB {seconds:6.2f} s {size_mb / seconds:5,.0f} MB/s"
        reference_s = seconds if shape == "csv" else reference_s
        line += f" {seconds / reference_s:5.2f}x csv" if reference_s else ""
        if shape == "day":
            line += f" {seconds / load_s(folder / 'other.db', logs, rules):5.2f}x into a new base"
        elif options.peer:
            peer_s = duckdb_s(folder / "duck.db", logs, READERS.get(shape, "read_csv"))
            line += f" {seconds / peer_s:5.2f}x DuckDB's {peer_s:.2f} s"
        print(line, flush=True)
        (folder / "other.db").unlink(missing_ok=True)
        if shape != "csv" and not options.keep:
            shutil.rmtree(logs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--servicenow", help="the zip file of UCI data set 498")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    parser.add_argument("--keep", type=Path, help="a folder in which the files stay for later runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments.keep or Path(temporary), arguments)
