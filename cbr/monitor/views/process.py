"""The process of the recent cases: its map, and how groups of them conform."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cbr.cases.steps import encode_steps, lifecycle_varies
from cbr.data.columns import to_python
from cbr.data.log import EventLog
from cbr.db.snapshot import Snapshot
from cbr.discovery.counts import LogCounts
from cbr.discovery.plan import DiscoveryPlan
from cbr.discovery.render.process_map import Detail, to_svg
from cbr.retain.history import SqliteHistory

RECENT_EVENTS = 300_000


def draw_map(history: SqliteHistory, at_us: int, detail: Detail) -> str:
    """Return the map as SVG, with the number of open cases at each step."""
    log, open_cases = _read_recent(history.snapshot), history.current_stores(at_us).cases.open
    with_lifecycle, clock = lifecycle_varies(log), history.rules.clock
    codes, names = encode_steps(open_cases.log, with_lifecycle)
    badges = Counter(names[code] for code in codes[open_cases.last].tolist())
    counts = LogCounts.from_log(log, with_lifecycle, "cpu", clock)
    ends = counts.ends - [badges[name] for name in counts.steps]  # an open case has not ended
    return to_svg(replace(counts, ends=ends.clip(0)), 1, badges, clock, detail)


def describe_conformance(
    history: SqliteHistory, by: str | None, window: str | None, offset: int, limit: int
) -> dict[str, Any]:
    """Return the overall conformance and a page of groups: odd ones first, then by difference."""
    log, rules = _read_recent(history.snapshot), history.rules
    columns = [*log.attributes, *["resource"] * bool(len(log.names("resource")))]
    view: dict[str, Any] = {"cases": len(log), "columns": columns}
    view |= {"total": 0, "odd": 0, "groups": []}
    if not len(log):
        return view
    plan = DiscoveryPlan(
        "lifecycle" if lifecycle_varies(log) else "activity", backend="cpu", rules=rules
    )
    result = plan.run(log, rules.clock, by, window)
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


def _read_recent(snapshot: Snapshot) -> EventLog:
    """Read the open cases, and the segments of finished ones that were active last."""
    segments = sorted(snapshot.list_segments(), key=lambda info: (info.finished, -info.last_us))
    before = np.cumsum([0, *(info.events * info.finished for info in segments)])
    chosen = [info for info, n in zip(segments, before, strict=False) if n < RECENT_EVENTS]
    return EventLog.concat(list(snapshot.iter_cases(chosen)))
