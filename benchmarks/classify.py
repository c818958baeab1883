"""`cbr classify` as a whole command with a warm index, beside importing its libraries.

python benchmarks/classify.py
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import once, race

import cbr

IMPORTS = "import numpy, numba, pyarrow.compute, pyarrow.csv, sqlalchemy, typer, rich.console"


def command(*arguments):
    words = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, words, check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--running", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base = cbr.CaseBase(Path(folder, "base.db"))
        orders = cbr.generate(Path(folder, "orders.csv"), options.cases, running=options.running)
        [one] = cbr.generate(Path(folder, "one.csv"), 0, running=1, seed=1)
        base.load(orders, end="Deliver", label="delay")
        classify = "-m", "cbr", "classify", base.path, "--backend", "cpu"
        print(f"first, with fits and index: {once(command(*classify, one))[0] / 1e3:.1f} s")
        rivals = {
            "imports alone": command("-c", IMPORTS),
            "one case": command(*classify, one),
            "all open cases": command(*classify),
            "all open cases, as JSON": command(*classify, "--format", "json"),
        }
        ms = race(rivals, rounds=5)
    for name, lap_ms in ms.items():
        print(f"{name:24} {lap_ms / 1e3:.2f} s  {lap_ms / ms['imports alone']:.1f}x the imports")


if __name__ == "__main__":
    main()
