"""Small logs for tests, and a way to read a base back."""

import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from cbr.data.log import LOCAL
from cbr.data.options import ReadOptions
from cbr.data.reading.read import read_log

START = datetime(2024, 1, 1, tzinfo=UTC)


def at(hours):
    return START + timedelta(hours=float(hours))


def table(*events):
    """Each event is (case, activity, hours since START) and, if wanted, a dict of attributes."""
    rows = [
        {"case": e[0], "activity": e[1], "time": at(e[2]), **(e[3:] or [{}])[0]} for e in events
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def tickets(count, seed=0, prefix="t"):
    """Events of tickets that loop through `work`, and take longer if their kind is `hard`."""
    rng, events = np.random.default_rng(seed), []
    for number in range(count):
        case, hours, hard = f"{prefix}{number}", 2.0 * number, rng.random() < 0.3
        events.append((case, "open", hours, {"kind": "hard" if hard else "easy"}))
        for activity in ["work"] * int(rng.integers(1, 4)) + ["close"]:
            hours += round(rng.gamma(3, 4 if hard else 1.5)) + 1
            events.append((case, activity, hours, {"resource": f"r{rng.integers(3)}"}))
    return events


def until(events, hours):
    return [event for event in events if event[2] <= hours]


def exported(base):
    """Each case's events in order, as dicts without the empty cells."""
    path = base.path.with_suffix(".export.csv")
    base.export(path)
    cases = {}
    with open(path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            row["time"] = datetime.fromisoformat(row["time"])
            cases.setdefault(row.pop("case"), []).append({k: v for k, v in row.items() if v})
    return cases


def events_of(log):
    """An `EventLog` in the form that `exported` gives."""
    cases = {}
    for row in log.to_table().to_pylist():
        cases.setdefault(row.pop("case"), []).append(
            {k: v for k, v in row.items() if v is not None and k != LOCAL}
        )
    return cases


def read(folder, content, name="log.csv", **options):
    """Save text or bytes as a file, and read its events."""
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return events_of(read_log([path], ReadOptions(**options)))


def register_measure(folder):
    """Install in a folder a package that registers the measure `length`."""
    (folder / "own_measures.py").write_text(
        "import cbr\nLENGTH = cbr.FeatureMeasure('any', lambda table: table.select(['events']))\n"
    )
    (metadata := folder / "own_measures-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: own-measures\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[cbr.measures]\nlength = own_measures:LENGTH\n")
