"""Find the cases that the board does not list: finished ones, and those that people revised."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import to_arrow, to_datetime, to_strings
from cbr.db.snapshot import CaseRevision, search_finished_cases
from cbr.retain.cases import SqliteCases

from .case import as_revision
from .listing import holding

Among = Literal["finished", "corrected", "barred", "noted"]
_FIELDS = {"corrected": "corrected", "barred": "barred", "noted": "note"}


def search_view(
    source: SqliteCases, among: Among, search: str, offset: int, limit: int
) -> dict[str, Any]:
    """By id or note. Finished cases come with the latest first, and revised ones by id."""
    if among == "finished":
        total, ids = _finished(source, search.strip(), offset, limit)
    else:
        said = source.revisions
        ids = [case for case in sorted(said) if getattr(said[case], _FIELDS[among])]
        ids = _matching(source, ids, search)
        total, ids = len(ids), ids[offset:][:limit]
    cases = source.find(to_strings(ids))
    log, last = cases.log, cases.last
    steps = log.column("activity").take(to_arrow(last)).to_pylist()
    rows = {
        case: {
            "case": case,
            "finished": bool(cases.finished[i]),
            "started": to_datetime(log.time_us[cases.first[i]]),
            "last_activity": steps[i],
            "last_event": to_datetime(log.time_us[last[i]]),
            "revision": as_revision(source.revisions, case),
        }
        for i, case in enumerate(log.ids.to_pylist())
    }
    return {"total": total, "cases": [rows[case] for case in ids if case in rows]}


def _finished(source: SqliteCases, search: str, offset: int, limit: int) -> tuple[int, list[str]]:
    """Those that have only just finished, by an event or by silence, are not filed as such yet."""
    rules, pending = source.rules, source.snapshot.pending
    fresh = source.unindexed if rules.quiet_after else Cases.at(pending, rules, source.at_us)
    fresh = fresh.take(fresh.finished)
    order = np.argsort(-fresh.log.time_us[fresh.last], kind="stable")
    lately = _matching(source, fresh.log.ids.take(to_arrow(order)).to_pylist(), search)
    first = lately[offset:][:limit]
    total, filed = search_finished_cases(
        source.snapshot.connection, search, max(0, offset - len(lately)), limit - len(first)
    )
    return len(lately) + total, first + filed


def _matching(source: SqliteCases, ids: list[str], search: str) -> list[str]:
    notes = [source.revisions.get(case, CaseRevision()).note or "" for case in ids]
    hits = holding(to_strings(ids), search) | holding(to_strings(notes), search)
    return [case for case, hit in zip(ids, hits, strict=True) if hit]
