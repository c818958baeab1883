"""One case in full: its verdicts, outcomes, events, precedents and revision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cbr.cases.cases import Cases
from cbr.cases.deadlines import delay_class
from cbr.cases.progress import CaseProgress
from cbr.data.columns import (
    to_arrow,
    to_datetime,
    to_python,
    to_strings,
)
from cbr.data.infer.zones import SECOND
from cbr.data.log import CORE, EventLog
from cbr.db import ledger
from cbr.db.snapshot import CaseRevision
from cbr.monitor.alerts import as_alert
from cbr.monitor.options import MonitorOptions
from cbr.planning.outcomes import ClockOutcomes
from cbr.retain.history import SqliteHistory
from cbr.retain.remote_sources import find_ticket_link
from cbr.reuse.explain import Explanation
from cbr.service.scoring import CasesToScore, choose_open_cases, collect_verdicts
from cbr.service.verdict_table import Selection
from cbr.sla.rules import ALL, CLASSES

from .tickets import describe_clocks

SHOWN_EVENTS = 1000  # for each case
SHOWN_STEPS = 3

Events = dict[str, list[dict[str, Any]]]  # by case id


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
            name: _describe_outcome(part, case)
            for name, part in by_sla.items()
            if part.cases.finished.any()
        },
        "sla_cycles": _list_cycles(history, by_sla[sla], case),
        "sla_pauses": _list_pauses(by_sla[sla].cases),
        "likely_next": _count_next_steps(past, explanation),
        "alerts": list(map(as_alert, ledger.find_alerts(snapshot.connection, 50, case_id=case)[1])),
        "forecasts": [
            {"at": to_datetime(row.at_us), "p_late": row.p_late}
            for row in ledger.read_forecasts(
                snapshot.connection, sla, case, int(by_sla[sla].cases.cycle_us[0])
            )
        ],
        "explanation": {k: v for k, v in vars(explanation).items() if k not in ("verdict", "at")}
        | {"noted_by": _list_authors(by_sla[sla].stores.cases.revisions, explanation)},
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
    return {
        "delay": revision.corrected,
        "note": revision.note,
        "barred": bool(revision.barred),
        "noted_by": revision.noted_by,
    }


def _list_authors(
    revisions: Mapping[str, CaseRevision], explanation: Explanation
) -> dict[str, str]:
    """Return who wrote the notes on the precedents, by case."""
    noted = (precedent.case for precedent in explanation.precedents if precedent.note)
    return {case: author for case in noted if (author := revisions[case].noted_by)}


def _list_cycles(history: SqliteHistory, to_score: CasesToScore, case: str) -> list[dict[str, Any]]:
    """List the cycles of a case under an SLA that repeats, and none under any other."""
    if not (rules := to_score.cases.rules).repeats:
        return []
    cycles = Cases.at(history.snapshot.read_cases(to_strings([case])), rules, to_score.at_us)
    clocks = ClockOutcomes.from_progress(CaseProgress.at(cycles, to_score.at_us, to_score.deadline))
    return to_python(pa.table(describe_clocks(clocks)))[-SHOWN_EVENTS:]


def _describe_outcome(to_score: CasesToScore, case: str) -> dict[str, Any]:
    """Return how a finished case turned out, by its label or else by its duration."""
    cases, end = to_score.cases, CaseProgress.at(to_score.cases, None, to_score.deadline)
    timed = not np.isnan(end.deadline_us[0])
    by_clock = delay_class(end.elapsed_us, end.deadline_us, cases.rules)[0] if timed else -1
    delay = cases.label[0] if cases.label[0] >= 0 else by_clock
    return {
        "delay": CLASSES[delay] if delay >= 0 else None,
        "corrected": to_score.stores.cases.revisions.get(case, CaseRevision()).corrected,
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
