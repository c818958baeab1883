"""The process of the recent cases: its map, and how groups of them conform."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cbr.cases.endings import has_finished
from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import to_python
from cbr.data.log import EventLog
from cbr.db.snapshot import Snapshot
from cbr.discovery.plan import DiscoveryPlan, select_step_events
from cbr.discovery.render.process_map import Detail, to_svg
from cbr.retain.history import SqliteHistory
from cbr.sla.rules import Rules

RECENT_EVENTS = 300_000


def draw_map(history: SqliteHistory, at_us: int, detail: Detail) -> str:
    """Return the map as SVG, with the number of open cases at each step."""
    log, rules = _read_recent(history.snapshot, at_us), history.rules
    plan = _plan_discovery(log, rules)
    waiting = select_step_events(log.take(~has_finished(log, rules, at_us)), plan.steps)
    codes, names = encode_steps(waiting, plan.steps == "lifecycle")
    badges = Counter(names[code] for code in codes[waiting.offsets[1:] - 1].tolist())
    counts = plan.count(log, plan.steps, "cpu", rules.clock, at_us)
    return to_svg(counts, 1, badges, rules.clock, detail)


def describe_conformance(
    history: SqliteHistory, at_us: int, by: str | None, window: str | None, offset: int, limit: int
) -> dict[str, Any]:
    """Return the overall conformance and a page of groups: odd ones first, then by difference."""
    log, rules = _read_recent(history.snapshot, at_us), history.rules
    columns = [*log.attributes, *["resource"] * bool(len(log.names("resource")))]
    view: dict[str, Any] = {"cases": len(log), "columns": columns}
    view |= {"total": 0, "odd": 0, "groups": []}
    if not len(log):
        return view
    result = _plan_discovery(log, rules).run(log, rules.clock, by, window, at_us)
    view |= result.conformance.to_dict()
    if (groups := result.groups) is not None:
        sort_keys = ("odd", "difference", "window" if window else "cases")
        page = pc.sort_indices(groups, [(name, "descending") for name in sort_keys])
        page = page[min(offset, len(page)) :][:limit]
        view |= {"total": len(groups), "odd": pc.sum(groups["odd"]).as_py()}
        view["groups"] = [
            row
            | result.group_conformance(number).to_dict()
            | {"differences": [link.to_dict() for link in result.group_differences(number)]}
            for number, row in zip(page.to_pylist(), to_python(groups.take(page)), strict=True)
        ]
    return view


def _plan_discovery(log: EventLog, rules: Rules) -> DiscoveryPlan:
    steps = "lifecycle" if lifecycle_varies(log) else "activity"
    return DiscoveryPlan(steps, backend="cpu", rules=rules)


def _read_recent(snapshot: Snapshot, at_us: int) -> EventLog:
    """Read the open cases, and the finished ones that were active last, without future events."""
    segments = sorted(snapshot.list_segments(), key=lambda info: (info.finished, -info.last_us))
    before = np.cumsum([0, *(info.events * info.finished for info in segments)])
    chosen = [info for info, n in zip(segments, before, strict=False) if n < RECENT_EVENTS]
    log = EventLog.concat(list(snapshot.iter_cases(chosen)))
    return log.filter(log.time_us <= at_us)
