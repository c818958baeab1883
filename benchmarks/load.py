"""`cbr load`, stored, beside peers that store nothing. Needs the `bench` extra.

python benchmarks/load.py csv --cases 1000000
python benchmarks/load.py xes LOG.xes.gz

Each lap is a fresh process. The figures leave out each side's imports; the whole commands follow.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cbr

OURS = (
    "import cbr.api.base, joblib",
    "cbr.CaseBase(base).load(log, **rules)",
)
PEERS = {
    "csv": {
        "pandas + pm4py": (
            "import pandas, pm4py",
            "pm4py.format_dataframe(pandas.read_csv(log), 'case', 'activity', 'time')",
        )
    },
    "xes": {
        "pm4py iterparse": (
            "import pm4py",
            "pm4py.read_xes(log, 'iterparse', return_legacy_log_object=True)",
        ),
        "cbr with expat": (
            OURS[0],
            f"cbr.data.formats.xes.read_events = lambda _: None; {OURS[1]}",
        ),
        "r4pm": ("import r4pm, polars", "r4pm.df.import_xes(log)"),
    },
}


def lap(imports, work, **names):
    """The seconds of the work, and of the whole process."""
    code = (
        f"{imports}, time; globals().update({names!r}); start = time.perf_counter(); {work}; "
        "print(time.perf_counter() - start)"
    )
    start = time.perf_counter()
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return float(ran.stdout.split()[-1]), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=PEERS)
    parser.add_argument("log", nargs="?")
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rivals = {"cbr": OURS, **PEERS[options.kind]}
    laps = {name: [] for name in rivals}
    with tempfile.TemporaryDirectory() as folder:
        log = options.log or str(cbr.generate(Path(folder, "orders.csv"), options.cases)[0])
        rules = {} if options.log else {"end": "Deliver", "label": "delay"}
        for number in range(options.rounds):
            for name, code in rivals.items():
                laps[name].append(
                    lap(*code, log=log, base=f"{folder}/{name}{number}.db", rules=rules)
                )
    medians = {name: [*map(median, zip(*times, strict=True))] for name, times in laps.items()}
    for name, (work_s, whole_s) in medians.items():
        ratios = work_s / medians["cbr"][0], whole_s / medians["cbr"][1]
        print(f"{name:16} {work_s:.2f} s {ratios[0]:.2f}x, whole {whole_s:.2f} s {ratios[1]:.2f}x")


if __name__ == "__main__":
    main()
