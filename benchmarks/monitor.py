"""A real `cbr serve` under load, with 1M finished and 10,000 open orders. Linux only.

python benchmarks/monitor.py

First the delay from sending an event until the stream announces its case's new verdict, at a
steady rate. Then a million events as fast as the monitor takes them, with its memory and files.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import httpx
import numpy as np

import cbr
from cbr.data.samples import retail
from cbr.monitor.sources.replay import play, to_ndjson

DAY_S, MEAN_DAYS = 86_400, 3.05
BATCH_EVENTS = 25  # at the steady rate


def prepare(folder, options):
    """The base, and the events that come after it."""
    base = cbr.CaseBase(folder / "base.db")
    daily = options.running / MEAN_DAYS
    days = 20 + (options.events + options.rate * options.seconds) / 9 / daily
    orders = retail.generate_arrivals(
        int(daily * days), retail.NOW_S - 20 * DAY_S, int(days * DAY_S), 1
    )
    past = orders.time_us <= retail.NOW_S * 10**6
    files = cbr.generate(folder / "orders.csv", options.cases)
    counts = base.load(files, orders.filter(past).to_table(), end=retail.END, label=retail.LABEL)
    print(f"{counts.cases - counts.open:,} finished and {counts.open:,} open cases", flush=True)
    batches = []
    play(orders.filter(~past), 0, batches.append, time.sleep)
    return base, batches


def post(client, body):
    """How often it was told to wait."""
    waits = 0
    while (answer := client.post("/events", content=body)).status_code == 429:
        waits += 1
        time.sleep(0.1)
    answer.raise_for_status()
    return waits


def steady(client, batches, rate):
    sent, delays_s = defaultdict(list), []

    def listen():
        with httpx.stream("GET", client.base_url.join("/stream"), timeout=None) as stream:
            for line in stream.iter_lines():
                if line.startswith("data:") and "states" in (data := json.loads(line[5:])):
                    now_s, seen = time.monotonic(), data["at"]
                    for case in data["changed"] or ():
                        waiting = sent[case]
                        while waiting and waiting[0][1] <= seen:
                            delays_s.append(now_s - waiting.pop(0)[0])
                    if done.is_set():
                        return

    done = threading.Event()
    threading.Thread(target=listen, daemon=True).start()
    lines = [line for batch in batches for line in to_ndjson(batch).splitlines(keepends=True)]
    start_s = time.monotonic() + 1
    for first in range(0, len(lines), BATCH_EVENTS):
        due_s, some = start_s + first / rate, lines[first : first + BATCH_EVENTS]
        time.sleep(max(0, due_s - time.monotonic()))
        for event in map(json.loads, some):  # timed from when it was due, even if sending lags
            sent[event["case"]].append((due_s, event["time"]))
        post(client, b"".join(some))
    time.sleep(3)
    done.set()
    delays_s += [np.inf] * (len(lines) - len(delays_s))
    shown = np.quantile(delays_s, [0.5, 0.99, 1], method="higher")
    print(f"{len(lines):,} events at {rate}/s: median, 99% and longest {shown.round(2)} s")


def flood(client, child, base, batches):
    bodies, events, waits = list(map(to_ndjson, batches)), 0, 0

    def report():
        status = Path(f"/proc/{child.pid}/status").read_text()
        memory = int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024
        sizes = [Path(f"{base.path}{end}").stat().st_size / 2**20 for end in ("", "-wal")]
        rate = events / (time.monotonic() - start_s)
        print(
            f"{events:9,} events {rate:7,.0f}/s  {waits} waits  memory {memory:.0f} MB"
            f"  base {sizes[0]:.0f} MB  journal {sizes[1]:.0f} MB",
            flush=True,
        )

    start_s = time.monotonic()
    report()
    for number, (batch, body) in enumerate(zip(batches, bodies, strict=True), 1):
        waits += post(client, body)
        events += batch.num_rows
        if not number % (len(batches) // 10):
            report()
    while client.get("/healthz").json()["backlog"]:
        time.sleep(0.1)
    print("with the backlog retained:")
    report()
    while not client.get("/healthz").json()["settled"]:
        time.sleep(0.5)
    print("with the index built anew:")
    report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"cases": 10**6, "running": 10_000, "events": 10**6, "rate": 500, "seconds": 120}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base, batches = prepare(Path(folder), options)
        command = [sys.executable, "-m", "cbr", "serve", base.path, "--clock=events", "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
            try:
                found = (re.search(r"at (http://\S+)", line) for line in child.stderr)
                with httpx.Client(base_url=next(filter(None, found))[1], timeout=60) as client:
                    count = options.rate * options.seconds // 1000
                    steady(client, batches[:count], options.rate)
                    flood(client, child, base, batches[count:][: options.events // 1000])
            finally:
                child.terminate()


if __name__ == "__main__":
    main()
