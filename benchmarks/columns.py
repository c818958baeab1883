"""What ten times the columns cost: the CPU seconds of a load, and of its first `learned` verdict.

python benchmarks/columns.py --cases 100000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import cbr


def widened(log, out, columns):
    """With columns that foretell nothing: numbers and categories, of cases and of events."""
    table, rng = pyarrow.csv.read_csv(log), np.random.default_rng(0)
    case = table["case"].combine_chunks().dictionary_encode().indices.to_numpy()
    for j in range(columns - table.num_columns):
        values = rng.integers([1000, 12][j % 2], size=len(case))
        values = pa.array(values[case] if j % 4 < 3 else values)
        if j % 2:
            values = pa.array([f"kind {n}" for n in range(12)]).take(values)
        table = table.append_column(f"extra {j}", values)
    pyarrow.csv.write_csv(table, out)
    return out


def cpu_s(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(folder, cases, columns):
    (orders,) = cbr.generate(folder / "orders.csv", cases, running=cases // 100)
    base = cbr.CaseBase(folder / f"{cases}-{columns}.db")
    log = widened(orders, folder / "wide.csv", columns)
    orders.unlink()
    load_s = cpu_s(lambda: base.load(log, end="Deliver", ignore="delay", jobs=2))
    return load_s, cpu_s(base.classify)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    cases = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary), 2000, 10)  # imports the libraries, and loads the kernels
        few, many = (measure(Path(temporary), cases, columns) for columns in (10, 100))
    for name, one, other in zip(("load", "first verdict"), few, many, strict=True):
        print(f"{name}: 10 columns {one:.1f} s, 100 columns {other:.1f} s ({other / one:.1f}x)")
