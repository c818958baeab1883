"""What the pages show besides the board: one case in full, the map, and conformance."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.api.running import RunningCases, verdicts_on
from cbr.api.selection import Selection
from cbr.data.columns import moment, strings, to_python
from cbr.data.log import CORE, EventLog
from cbr.db import ledger
from cbr.db.snapshot import Revision, Snapshot
from cbr.discovery.counts import Counts
from cbr.discovery.plan import Plan
from cbr.discovery.render.svg import to_svg
from cbr.kernels.backends import Backend
from cbr.model.slas import ALL
from cbr.model.steps import lifecycle_varies, steps
from cbr.monitor.alerts import as_alert
from cbr.retain.store import SqliteStore

RECENT_EVENTS = 300_000
SHOWN_EVENTS = 1000  # of one case
SHOWN_GROUPS = 200


def case_view(store: SqliteStore, case: str, sla: str | None, at_us: int, backend: Backend) -> Any:
    """The verdict under one SLA, judged now, with all that stands behind it, and in `slas` those
    under each that applies. None if there is no such case."""
    snapshot, sla = store.snapshot, store.rules.under(None if sla == ALL else sla).name
    if len(own := snapshot.find(strings([case]))):  # one that is yet to begin stands at its start
        at_us = max(at_us, int(own.time_us[0]))
    under = {
        one.name: RunningCases.open_in(store, store.present(at_us, one.name), at_us, backend).about(
            case, True
        )
        for one in store.rules.each()
    }
    if not len(under[sla].cases):
        return None
    found, source = under[sla].explanation(), under[sla].source
    slas = [
        found.verdict if name == sla else verdicts_on([one], Selection())[0]
        for name, one in under.items()
        if len(one.cases)
    ]
    nearest = found.verdict.precedents
    events = _events(snapshot.find(strings([case, *(one.case for one in nearest)])))
    said = source.revisions.get(case, Revision())
    return found.verdict.to_dict() | {
        "slas": slas,
        "at": found.at,
        "events": events[case],
        "revision": {"delay": said.corrected, "note": said.note, "barred": bool(said.barred)},
        "alerts": list(map(as_alert, ledger.find_alerts(snapshot.connection, 50, case_id=case)[1])),
        "forecasts": [
            {"at": moment(row.at_us), "p_late": row.p_late}
            for row in ledger.forecasts_of(snapshot.connection, sla, case)
        ],
        "explanation": {k: v for k, v in vars(found).items() if k not in ("verdict", "at")},
        "timelines": [
            {"case": one.case, "position": position, "events": events[one.case]}
            for one, position in zip(nearest, found.positions, strict=False)
        ],
    }


def process_map(store: SqliteStore, at_us: int) -> str:
    log, running = _recent(store.snapshot), store.present(at_us).open
    with_lifecycle, clock = lifecycle_varies(log), store.rules.clock
    codes, names = steps(running.log, with_lifecycle)
    badges = Counter(names[code] for code in codes[running.last].tolist())
    counts = Counts.of(log, with_lifecycle, "cpu", clock)
    ends = counts.ends - [badges[name] for name in counts.steps]  # an open case has not ended
    return to_svg(replace(counts, ends=ends.clip(0)), 1, badges, clock)


def conformance(store: SqliteStore, by: str | None, window: str | None) -> dict[str, Any]:
    log = _recent(store.snapshot)
    view: dict[str, Any] = {"cases": len(log), "columns": log.attributes, "total": 0, "groups": []}
    if not len(log):
        return view
    found = Plan("lifecycle" if lifecycle_varies(log) else "activity", backend="cpu").on(
        log, store.rules.clock, by, window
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
    segment_infos = sorted(
        snapshot.segment_infos(), key=lambda info: (info.finished, -info.last_us)
    )
    before = np.cumsum([0, *(info.events * info.finished for info in segment_infos)])
    chosen = [info for info, n in zip(segment_infos, before, strict=False) if n < RECENT_EVENTS]
    return EventLog.concat(list(snapshot.current(chosen)))


def _events(log: EventLog) -> dict[str, list[dict[str, Any]]]:
    shown = [*CORE[1:], *log.attributes]
    cases = {}
    for i, case in enumerate(log.ids.to_pylist()):
        table: pa.Table = log.slice(i, i + 1).events.select(shown)[:SHOWN_EVENTS]
        cases[case] = [
            {name: row.pop(name) for name in CORE[1:]}
            | {"attributes": {name: value for name, value in row.items() if value is not None}}
            for row in to_python(table)
        ]
    return cases
