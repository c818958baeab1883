"""Sorted and filtered pages of 100,000 open cases, beside an unsorted one, from a real `cbr serve`.

python benchmarks/listing.py

The requests take turns. Nothing is kept between them, so the first of a kind is like any other.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa

import cbr
from cbr.data.samples import desk

ASKED = {
    "unsorted": {},
    "by due time": {"sort": "due"},
    "by chance, rising": {"sort": "p_late"},
    "by id, falling": {"sort": "-case"},
    "by team": {"sort": "Team"},
    "by a column not shown": {"sort": "Channel"},
    "one team": {"where": "Team=Network"},
    "state, chance and due time": {"state": "at_risk", "min_p_late": 0.6, "due_within": "1d"},
    "one team, by due time": {"where": "Team=Network", "sort": "due"},
    "a search": {"search": "123"},
    "page 1,000 by due time": {"sort": "due", "offset": 49_950},
    "both SLAs, by due time": {"sla": "all", "sort": "due"},
}


def prepare(folder, running):
    """A desk's history, and tickets that were opened in its last two days."""
    base, past = cbr.CaseBase(folder / "desk.db"), desk.generate_tickets(60)
    now_us, rng = past.time_us.max(), np.random.default_rng(0)
    columns = {
        "case": [f"INC{number:07}" for number in range(running)],
        "activity": ["Open"] * running,
        "time": pa.array(now_us - rng.integers(2 * 86_400 * 10**6, size=running), "timestamp[us]"),
        "Team": rng.choice(desk.TEAMS, running),
        "Priority": rng.choice(list(desk.ALLOWED_H), running),
        "Channel": rng.choice(desk.CHANNELS, running),
    }
    base.load(past.to_table(), pa.table(columns), config=desk.SETTINGS)
    return base


def measure(client, repeats):
    while not client.get("/healthz").json()["settled"]:
        time.sleep(0.5)
    times_ms, totals = {name: [] for name in ASKED}, {}
    for _ in range(repeats):
        for name, query in ASKED.items():
            start_s = time.perf_counter()
            answer = client.get("/cases", params={"limit": 50, **query}).raise_for_status()
            times_ms[name].append(1000 * (time.perf_counter() - start_s))
            totals[name] = answer.json()["total"]
    for name, own in times_ms.items():
        ratio = np.median(own) / np.median(times_ms["unsorted"])
        print(f"{name:28}{totals[name]:9,} cases {np.median(own):7.1f} ms {ratio:5.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--running", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base = prepare(Path(folder), options.running)
        command = [sys.executable, "-m", "cbr", "serve", base.path, "--clock=events", "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
            try:
                found = (re.search(r"at (http://\S+)", line) for line in child.stderr)
                with httpx.Client(base_url=next(filter(None, found))[1], timeout=60) as client:
                    measure(client, options.repeats)
            finally:
                child.terminate()


if __name__ == "__main__":
    main()
