"""The monitor's CPU time for a batch whose rows use many keys, against one with a single key.

python benchmarks/wide_batch.py --rows 15000 --keys 1990

Linux only. Each batch goes to a monitor of its own, which has taken a small batch before.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from pyarrow.csv import read_csv

import cbr


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def batch(rows, keys, prefix):
    step = {"activity": "New order", "time": "2025-01-01T00:00:00Z"}
    return json.dumps(
        [{"case": f"{prefix}{i}", **step, f"key{i % keys}": "x"} for i in range(rows)]
    )


def wait_until_stored(client):
    while not (health := client.get("/healthz").json())["settled"] or health["backlog"]:
        time.sleep(0.5)


def measure(folder, rows, keys):
    """Return the CPU seconds until the answer, and until the cases are judged and stored."""
    base = cbr.CaseBase(folder / f"{keys}.db")
    base.load(read_csv(folder / "orders.csv").select(["case", "activity", "time"]), end="Deliver")
    command = [sys.executable, "-m", "cbr", "serve", base.path, "--port", "0", "--clock", "events"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        address = next(filter(None, (re.search(r"http://\S+:\d+", x) for x in server.stderr)))[0]
        try:
            with httpx.Client(base_url=address, timeout=None) as client:
                client.post("/events", content=batch(100, 1, "warm")).raise_for_status()
                wait_until_stored(client)
                body, start_s = batch(rows, keys, "case"), cpu_s(server)
                client.post("/events", content=body).raise_for_status()
                answer_s = cpu_s(server) - start_s
                wait_until_stored(client)
                return answer_s, cpu_s(server) - start_s
        finally:
            server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000)
    parser.add_argument("--keys", type=int, default=1990)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        cbr.generate(Path(temporary, "orders.csv"), 1000)
        narrow, wide = (measure(Path(temporary), options.rows, n) for n in (1, options.keys))
    for name, narrow_s, wide_s in zip(("answered", "judged and stored"), narrow, wide, strict=True):
        print(
            f"{name}: {narrow_s:.2f} s, and {wide_s:.2f} s with many keys: {wide_s / narrow_s:.1f}x"
        )
