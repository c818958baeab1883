"""What the pages show besides the board: one case in full, the map, and conformance."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..classify import open_scene
from ..data.columns import moment, strings, to_python
from ..data.log import CORE, EventLog
from ..db import ledger
from ..db.snapshot import Revision, Snapshot
from ..discovery.counts import Counts
from ..discovery.discover import Plan
from ..discovery.steps import lifecycle_varies, steps
from ..discovery.svg import to_svg
from ..explain import explain
from ..kernels.backends import Backend
from ..stored import StoredArchive
from .alerts import as_alert

RECENT_EVENTS = 300_000
SHOWN_EVENTS = 1000  # of one case
SHOWN_GROUPS = 200


def case_view(archive: StoredArchive, case: str, at_us: int, backend: Backend) -> Any:
    """The verdict, judged now, with all that stands behind it. None if there is no such case."""
    snapshot, history = archive.snapshot, archive.present(at_us)
    scene = open_scene(archive, history, at_us, backend).about(case, True)
    if not len(scene.cases):
        return None
    found = explain(scene.inquiries()[0], scene.at)
    nearest = found.verdict.precedents
    events = _events(snapshot.find(strings([case, *(one.case for one in nearest)])))
    said = history.revisions.get(case, Revision())
    return vars(found.verdict) | {
        "at": found.at,
        "events": events[case],
        "revision": {"delay": said.corrected, "note": said.note, "barred": bool(said.barred)},
        "alerts": list(map(as_alert, ledger.find_alerts(snapshot.connection, 10, case_id=case)[1])),
        "forecasts": [
            {"at": moment(row.at_us), "p_late": row.p_late}
            for row in ledger.forecasts_of(snapshot.connection, case)
        ],
        "explanation": {k: v for k, v in vars(found).items() if k not in ("verdict", "at")},
        "timelines": [
            {"case": one.case, "position": position, "events": events[one.case]}
            for one, position in zip(nearest, found.positions, strict=False)
        ],
    }


def process_map(archive: StoredArchive, at_us: int) -> str:
    log, running = _recent(archive.snapshot), archive.present(at_us).open
    with_lifecycle, clock = lifecycle_varies(log), archive.rules.clock
    codes, names = steps(running.log, with_lifecycle)
    badges = Counter(names[code] for code in codes[running.last].tolist())
    counts = Counts.of(log, with_lifecycle, "cpu", clock)
    ends = counts.ends - [badges[name] for name in counts.steps]  # an open case has not ended
    return to_svg(replace(counts, ends=ends.clip(0)), 1, badges, clock)


def conformance(archive: StoredArchive, by: str | None, window: str | None) -> dict[str, Any]:
    log = _recent(archive.snapshot)
    view: dict[str, Any] = {"cases": len(log), "columns": log.attributes, "total": 0, "groups": []}
    if not len(log):
        return view
    found = Plan("lifecycle" if lifecycle_varies(log) else "activity", backend="cpu").on(
        log, archive.rules.clock, by, window
    )
    view |= found.conformance.to_dict()
    if (groups := found.groups) is not None:
        rows = to_python(groups)
        rows = [row | {"number": number} for number, row in enumerate(rows)][::-1]
        rows.sort(key=lambda row: (not row["odd"], -row["window"].timestamp() if window else 0))
        view["total"] = len(rows)
        view["groups"] = [
            row | found.group_conformance(row.pop("number")).to_dict()
            for row in rows[:SHOWN_GROUPS]
        ]
    return view


def _recent(snapshot: Snapshot) -> EventLog:
    """The open cases, and the segments of finished ones that were active last."""
    entries = sorted(snapshot.entries(), key=lambda entry: (entry.finished, -entry.last_us))
    before = np.cumsum([0, *(entry.events * entry.finished for entry in entries)])
    chosen = [entry for entry, n in zip(entries, before, strict=False) if n < RECENT_EVENTS]
    return EventLog.concat(list(snapshot.current(chosen)))


def _events(log: EventLog) -> dict[str, list[dict[str, Any]]]:
    cases = {}
    for i, case in enumerate(log.ids.to_pylist()):
        table: pa.Table = log.slice(i, i + 1).events[:SHOWN_EVENTS]
        cases[case] = [
            {name: row.pop(name) for name in CORE[1:]}
            | {"attributes": {name: value for name, value in row.items() if value is not None}}
            for row in to_python(table)
        ]
    return cases
