"""The views of cases: one case in full, the list of open cases, and the search for others."""

from __future__ import annotations

import codecs
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cbr.cases.cases import Cases
from cbr.cases.deadlines import delay_class
from cbr.cases.progress import CaseProgress
from cbr.data.columns import (
    TIME,
    Flags,
    combine_chunks,
    find_positions,
    to_arrow,
    to_datetime,
    to_numpy,
    to_python,
    to_strings,
)
from cbr.data.errors import Option
from cbr.data.infer.cells import guard_formulas
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import SECOND
from cbr.data.log import CORE, EventLog
from cbr.db import ledger
from cbr.db.snapshot import CaseRevision, search_finished_cases
from cbr.measures.features.queues import guess_team_column
from cbr.monitor.alerts import as_alert
from cbr.monitor.options import MonitorOptions
from cbr.retain.cases import SqliteCases
from cbr.retain.history import SqliteHistory
from cbr.retain.remote_sources import find_ticket_link
from cbr.reuse.explain import Explanation
from cbr.service.scoring import CasesToScore, choose_open_cases, collect_verdicts
from cbr.service.verdict_table import ScoredCases, Selection, public_columns, shown_columns
from cbr.sla.conditions import require_column
from cbr.sla.rules import ALL, CLASSES

SHOWN_EVENTS = 1000  # for each case
SHOWN_STEPS = 3

Events = dict[str, list[dict[str, Any]]]  # by case id
MAX_VALUES = 300
_SEARCHED = ("case", "last_activity")
SearchScope = Literal["finished", "corrected", "barred", "noted"]
_REVISION_FIELDS = {"corrected": "corrected", "barred": "barred", "noted": "note"}


def describe_case(
    history: SqliteHistory, case: str, sla: str | None, at_us: int, options: MonitorOptions
) -> Any:
    """Score a case under each SLA, and explain one verdict. Return None for an unknown case."""
    snapshot, sla = history.snapshot, history.rules.for_sla(None if sla == ALL else sla).name
    log = snapshot.read_cases(to_strings([case]))
    if len(log):  # a case that begins in the future is scored at its start
        at_us = max(at_us, int(log.time_us[0]))
    by_sla = {}
    for rules in history.rules.for_slas():
        stores = history.current_stores(at_us, rules.name)
        open_cases = choose_open_cases(history, stores, at_us, options.scoring)
        by_sla[rules.name] = open_cases.only_case(case, True)
    if not len(by_sla[sla].cases):
        return None
    explanation, past = by_sla[sla].explain()
    verdict = explanation.verdict
    slas = [
        verdict if name == sla else collect_verdicts([to_score], Selection())[0]
        for name, to_score in by_sla.items()
        if len(to_score.cases)
    ]
    ids = [case, *(precedent.case for precedent in verdict.precedents)]
    events = _list_events(snapshot.read_cases(to_strings(ids)))
    return verdict.to_dict() | {
        "ticket_url": options.ticket_link(case) or find_ticket_link(snapshot, case),
        "slas": slas,
        "at": explanation.at,
        "events": events[case],
        "revision": describe_revision(by_sla[sla].stores.cases.revisions, case),
        "sla_outcomes": {
            name: _describe_outcome(part)
            for name, part in by_sla.items()
            if part.cases.finished.any()
        },
        "sla_pauses": _list_pauses(by_sla[sla].cases),
        "likely_next": _count_next_steps(past, explanation),
        "alerts": list(map(as_alert, ledger.find_alerts(snapshot.connection, 50, case_id=case)[1])),
        "forecasts": [
            {"at": to_datetime(row.at_us), "p_late": row.p_late}
            for row in ledger.read_forecasts(
                snapshot.connection, sla, case, int(by_sla[sla].cases.cycle_us[0])
            )
        ],
        "explanation": {k: v for k, v in vars(explanation).items() if k not in ("verdict", "at")},
        "timelines": _build_timelines(past, explanation, events),
    }


def _build_timelines(past: Cases, explanation: Explanation, events: Events) -> list[dict[str, Any]]:
    """Return each precedent's events, and the position of the one that matches the case.

    An explanation counts positions from where the SLA begins, but a timeline has earlier events
    too.
    """
    ids = [precedent.case for precedent in explanation.verdict.precedents]
    past = past.take(np.arange(len(ids)))
    starts = past.log.to_table().select(CORE[1:3]).take(to_arrow(past.first))
    skipped = [
        next((i for i, event in enumerate(events[case]) if start.items() <= event.items()), 0)
        for case, start in zip(ids, to_python(starts), strict=True)
    ]
    return [
        {"case": case, "position": before + position, "events": events[case]}
        for case, before, position in zip(ids, skipped, explanation.positions, strict=False)
    ]


def describe_revision(revisions: Mapping[str, CaseRevision], case: str) -> dict[str, Any]:
    """Return what people have said about a case, under the field names of the HTTP interface."""
    revision = revisions.get(case, CaseRevision())
    return {"delay": revision.corrected, "note": revision.note, "barred": bool(revision.barred)}


def _describe_outcome(to_score: CasesToScore) -> dict[str, Any]:
    """Return how a finished case turned out, by its label or else by its duration."""
    cases, end = to_score.cases, CaseProgress.at(to_score.cases, None, to_score.deadline)
    timed = not np.isnan(end.deadline_us[0])
    by_clock = delay_class(end.elapsed_us, end.deadline_us, cases.rules)[0] if timed else -1
    delay = cases.label[0] if cases.label[0] >= 0 else by_clock
    return {
        "delay": CLASSES[delay] if delay >= 0 else None,
        "took_s": float(end.elapsed_us[0]) / SECOND,
        "allowed_s": float(end.deadline_us[0]) / SECOND if timed else None,
    }


def _list_pauses(cases: Cases) -> list[dict[str, Any]]:
    """List the pauses of the only case. If it is paused now, the last one has no end."""
    paused, time_us = cases.paused.copy(), cases.log.time_us
    paused[-1] &= not cases.finished[0]
    edges = np.flatnonzero(np.diff(paused, prepend=False, append=False))
    steps = cases.log.column("activity").take(to_arrow(edges[::2])).to_pylist()
    return [
        {
            "step": step,
            "start": to_datetime(time_us[start]),
            "end": to_datetime(time_us[stop]) if stop < len(time_us) else None,
        }
        for step, (start, stop) in zip(steps, edges.reshape(-1, 2), strict=True)
    ][-SHOWN_EVENTS:]


def _count_next_steps(past: Cases, explanation: Explanation) -> list[dict[str, Any]]:
    """Count the precedents' next steps. Prefer those that were at the same step as the case."""
    if explanation.verdict.state == "finished" or not explanation.precedents:
        return []
    past = past.take(np.arange(len(explanation.precedents)))
    rows = past.first + explanation.positions
    rows, activity = rows[rows < past.last], past.log.column("activity")
    before, after = (activity.take(to_arrow(rows + ahead)).to_pylist() for ahead in (0, 1))
    last_step = explanation.verdict.last_activity
    alike = [b for a, b in zip(before, after, strict=True) if a == last_step]
    steps = Counter(alike or after)
    return [
        {"step": step, "precedents": count, "of": steps.total()}
        for step, count in steps.most_common(SHOWN_STEPS)
    ]


def _list_events(log: EventLog) -> Events:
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


class CaseListing(NamedTuple):
    """The open cases that match a request's filters, in its order."""

    parts: Sequence[ScoredCases]  # one for each SLA
    selection: Selection
    delay: str | None
    search: str | None
    min_p_late: float | None

    def page(self, offset: int = 0, limit: int | None = None) -> tuple[int, pa.Table]:
        """Return the number of matching cases, and one page of them."""
        kept = [self.selection.matches(part) & self._flag_matches(part) for part in self.parts]
        first = self.selection._replace(top=None if limit is None else offset + limit)
        rows = first.rows(self.parts, kept)[1][offset:]
        # Rows are taken from each part, since taking them from a joint table would copy all of it.
        ascending, start, pieces = np.sort(rows), 0, []
        for part in self.parts:
            in_part = ascending[(ascending >= start) & (ascending < start + len(part.table))]
            pieces.append(public_columns(part.table).take(to_arrow(in_part - start)))
            start += len(part.table)
        page = pa.concat_tables(pieces).take(to_arrow(ascending.searchsorted(rows)))
        return sum(int(np.count_nonzero(flags)) for flags in kept), page

    def to_csv(self) -> bytes:
        """Return all matching cases, with a byte order mark so that spreadsheets read UTF-8."""
        table, file = self.page()[1].drop_columns("precedents"), io.BytesIO()
        names = guard_formulas(to_strings(table.column_names)).to_pylist()
        pyarrow.csv.write_csv(pa.table(list(map(_to_spreadsheet, table.columns)), names), file)
        return codecs.BOM_UTF8 + file.getvalue()

    def _flag_matches(self, part: ScoredCases) -> Flags:
        table, keep = part.table, np.ones(len(part.table), np.bool_)
        if self.delay:
            delays = to_strings(self.delay.split(","))
            keep &= find_positions(combine_chunks(table["delay"]), delays) >= 0
        if self.min_p_late is not None:
            keep &= to_numpy(table["p_late"], -1) >= self.min_p_late
        if self.search and self.search.strip():
            columns = (table[name] for name in (*_SEARCHED, *part.shown))
            keep &= np.any([_contains(column, self.search) for column in columns], axis=0)
        return keep


def _contains(values: pa.Array, search: str) -> Flags:
    """Flag the values that contain a text, in any letter case. Arrow's `ignore_case` is slower."""
    needle = pc.utf8_lower(to_strings([search.strip()]))[0].as_py()
    return to_numpy(pc.match_substring(pc.utf8_lower(values), needle), False)


def describe_columns(scored: ScoredCases, column: str | None) -> dict[str, Any]:
    """List the columns, and the open cases' commonest values in `column` or the team's column."""
    titles = shown_columns([*scored.attributes, "resource"], scored.attributes)
    team = guess_team_column(scored.attributes, [titles.get(title) for title in scored.shown])
    team = team or ("branch" if "branch" in scored.attributes else None)
    column = require_column(Option("by"), column, scored.attributes) if column else team
    counted = pc.value_counts(scored.latest(column).cast(pa.string()) if column else to_strings([]))
    order = np.argsort(-to_numpy(counted.field("counts")), kind="stable")[:MAX_VALUES]
    values = counted.field("values").take(to_arrow(order)).to_pylist()
    return {
        "columns": list(titles),
        "team": next((title for title, name in titles.items() if name == team), None),
        "values": sorted((value or "" for value in values), key=str.casefold),
    }


def _to_spreadsheet(column: pa.ChunkedArray) -> pa.Array:
    if column.type == TIME:
        return format_times(to_numpy(column), 0, to_numpy(column.is_valid()))
    return guard_formulas(column) if column.type == pa.string() else column


def find_cases(
    store: SqliteCases, among: SearchScope, search: str, offset: int, limit: int
) -> dict[str, Any]:
    """Find finished cases, latest first, or revised ones, in order of id, by their id or note."""
    if among == "finished":
        total, ids = _find_finished(store, search.strip(), offset, limit)
    else:
        revisions = store.revisions
        ids = [
            case for case in sorted(revisions) if getattr(revisions[case], _REVISION_FIELDS[among])
        ]
        ids = _filter_ids(store, ids, search)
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
    hits = _contains(to_strings(ids), search) | _contains(to_strings(notes), search)
    return [case for case, hit in zip(ids, hits, strict=True) if hit]
