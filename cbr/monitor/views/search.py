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
    store: SqliteCases, among: Among, search: str, offset: int, limit: int
) -> dict[str, Any]:
    """Find finished cases, latest first, or revised ones, in order of id, by their id or note."""
    if among == "finished":
        total, ids = _finished(store, search.strip(), offset, limit)
    else:
        revisions = store.revisions
        ids = [case for case in sorted(revisions) if getattr(revisions[case], _FIELDS[among])]
        ids = _matching(store, ids, search)
        total, ids = len(ids), ids[offset:][:limit]
    cases = store.find(to_strings(ids))
    log, last = cases.log, cases.last
    steps = log.column("activity").take(to_arrow(last)).to_pylist()
    rows = {
        case: {
            "case": case,
            "finished": bool(cases.finished[i]),
            "started": to_datetime(log.time_us[cases.first[i]]),
            "last_activity": steps[i],
            "last_event": to_datetime(log.time_us[last[i]]),
            "revision": as_revision(store.revisions, case),
        }
        for i, case in enumerate(log.ids.to_pylist())
    }
    return {"total": total, "cases": [rows[case] for case in ids if case in rows]}


def _finished(store: SqliteCases, search: str, offset: int, limit: int) -> tuple[int, list[str]]:
    """Return the total and a page of ids, starting with cases not yet stored as finished."""
    rules, pending = store.rules, store.snapshot.pending
    fresh = store.unindexed if rules.quiet_after else Cases.at(pending, rules, store.at_us)
    fresh = fresh.take(fresh.finished)
    order = np.argsort(-fresh.log.time_us[fresh.last], kind="stable")
    recent = _matching(store, fresh.log.ids.take(to_arrow(order)).to_pylist(), search)
    first = recent[offset:][:limit]
    total, older = search_finished_cases(
        store.snapshot.connection, search, max(0, offset - len(recent)), limit - len(first)
    )
    return len(recent) + total, first + older


def _matching(store: SqliteCases, ids: list[str], search: str) -> list[str]:
    notes = [store.revisions.get(case, CaseRevision()).note or "" for case in ids]
    hits = holding(to_strings(ids), search) | holding(to_strings(notes), search)
    return [case for case, hit in zip(ids, hits, strict=True) if hit]
