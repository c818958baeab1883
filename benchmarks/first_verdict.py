"""From text files to a first `igsl` verdict, with every case stored in SQLite on the way.

python benchmarks/first_verdict.py --cases 10000000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import once

import cbr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", default="1000000")
cases = parser.parse_args().cases
with tempfile.TemporaryDirectory() as folder:
    orders, base = Path(folder, "orders"), cbr.CaseBase(Path(folder, "base.db"))
    generate = [sys.executable, "-m", "cbr", "generate", orders, "--cases", cases, "--files", "16"]
    subprocess.run(generate, check=True)
    query = cbr.generate(Path(folder, "one.csv"), 1, seed=1)
    load_ms, _ = once(lambda: base.load(orders, end="Deliver", label="delay"))
    ask_ms, _ = once(lambda: base.classify(query, measure="igsl"))
peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"load {load_ms / 1e3:.1f} s, index and verdict {ask_ms / 1e3:.1f} s, peak {peak_gb:.1f} GB")
