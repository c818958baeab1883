"""The search among finished cases, and among those that people have revised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import (
    to_arrow,
    to_datetime,
    to_strings,
)
from cbr.db.snapshot import CaseRevision, search_finished_cases
from cbr.retain.cases import SqliteCases
from cbr.service.natural_order import sort_naturally
from cbr.sla.conditions import Condition, all_hold, latest_values

from .cases import flag_containing
from .details import describe_revision

SearchScope = Literal["finished", "corrected", "barred", "noted"]
_ALL_CASES = 2**62
_CASES_AT_ONCE = 50_000
_REVISION_FIELDS = {"barred": "barred", "noted": "note"}


def find_cases(
    store: SqliteCases,
    among: SearchScope,
    search: str,
    where: Sequence[Condition],
    offset: int,
    limit: int,
) -> dict[str, Any]:
    """Find finished cases, latest first, or revised ones, in order of id, by their id or note."""
    corrections = _list_corrections(store)
    if among == "finished" and not where:
        total, ids = _find_finished(store, search.strip(), offset, limit)
    else:
        if among == "finished":
            ids = _find_finished(store, search.strip(), 0, _ALL_CASES)[1]
        else:
            ids = sort_naturally(
                _filter_ids(store, _list_revised(store, among, corrections), search)
            )
        ids = _select_matching(store, ids, where)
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
            "revision": describe_revision(store.revisions, case),
            "corrections": corrections.get(case, {}),
        }
        for i, case in enumerate(log.ids.to_pylist())
    }
    return {"total": total, "cases": [rows[case] for case in ids if case in rows]}


def _find_finished(
    store: SqliteCases, search: str, offset: int, limit: int
) -> tuple[int, list[str]]:
    """Return the total and a page of ids, starting with cases not yet stored as finished."""
    rules, pending = store.rules, store.snapshot.pending
    fresh = store.unindexed if rules.quiet_after else Cases.at(pending, rules, store.at_us)
    fresh = fresh.take(fresh.finished)
    order = np.argsort(-fresh.log.time_us[fresh.last], kind="stable")
    recent = _filter_ids(store, fresh.log.ids.take(to_arrow(order)).to_pylist(), search)
    first = recent[offset:][:limit]
    total, older = search_finished_cases(
        store.snapshot.connection, search, max(0, offset - len(recent)), limit - len(first)
    )
    return len(recent) + total, first + older


def _filter_ids(store: SqliteCases, ids: list[str], search: str) -> list[str]:
    notes = [store.revisions.get(case, CaseRevision()).note or "" for case in ids]
    hits = flag_containing(to_strings(ids), search) | flag_containing(to_strings(notes), search)
    return [case for case, hit in zip(ids, hits, strict=True) if hit]


def _list_corrections(store: SqliteCases) -> dict[str, dict[str, str]]:
    """Return each corrected case's classes by SLA. Of several cycles, the latest counts."""
    corrections: dict[str, dict[str, str]] = {
        case: {store.rules.name: revision.corrected}
        for case, revision in store.revisions.items()
        if revision.corrected
    }
    for sla in store.rules.sla:
        for (case, _), delay in sorted(store.snapshot.read_corrections(sla.name).items()):
            corrections.setdefault(case, {})[sla.name] = delay
    return corrections


def _list_revised(
    store: SqliteCases, among: SearchScope, corrected: Mapping[str, Any]
) -> list[str]:
    if among == "corrected":
        return list(corrected)
    field = _REVISION_FIELDS[among]
    return [case for case, revision in store.revisions.items() if getattr(revision, field)]


def _select_matching(store: SqliteCases, ids: list[str], where: Sequence[Condition]) -> list[str]:
    """Select the cases whose latest values satisfy the conditions, and keep their order."""
    if not where:
        return ids
    matching: set[str] = set()
    for start in range(0, len(ids), _CASES_AT_ONCE):
        log = store.find(to_strings(ids[start : start + _CASES_AT_ONCE])).log
        holds = all_hold(where, partial(latest_values, log), len(log))
        matching.update(log.ids.filter(to_arrow(holds)).to_pylist())
    return [case for case in ids if case in matching]
