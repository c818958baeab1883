"""The track record: how the monitor's own forecasts and alerts turned out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, to_arrow, to_datetime, to_strings
from cbr.data.infer.zones import get_zone
from cbr.db import ledger
from cbr.evaluate.metrics import (
    MEANINGS,
    AlertComparison,
    CaseChecks,
    ForecastOutcomes,
    compare_alerts,
    describe_rules,
    score_alerts,
    summarise_alerts,
)
from cbr.retain.history import SqliteHistory
from cbr.service.scoring import stored_deadline
from cbr.sla.clock import FOREVER
from cbr.sla.rules import DEFAULT, Rules

_MEANINGS = MEANINGS | {
    "Usual warning": "The median time from a right alert to the deadline.",
    "Error of the finish": "How far the expected finish lay from the true one, on average.",
    "Within the 80% range": "How often a case finished within the range that was given. Near 80% "
    "is right.",
    "Forecasts": "The first in each quarter of the time that a case was allowed.",
}

Cycle = tuple[str, int]  # a case, and `Cases.cycle_us`
CaseOutcome = tuple[
    str, int, int, bool | None
]  # a case, its cycle, its end, and whether it was late


def list_outcomes(cases: Cases, deadline: Deadline) -> list[CaseOutcome]:
    """Return each finished case's id, cycle, end, and whether it was late, if that is known."""
    cases = cases.take(cases.finished)
    end = CaseProgress.at(cases, None, deadline)
    late = to_arrow(end.elapsed_us > end.deadline_us, ~np.isnan(end.deadline_us) & ~cases.discarded)
    return [
        (*end_row, was) for end_row, was in zip(list_ends(cases), late.to_pylist(), strict=True)
    ]


def list_cycles(cases: Cases) -> list[Cycle]:
    """Return what the ledger knows each case by."""
    return list(zip(cases.case_ids.to_pylist(), cases.cycle_us.tolist(), strict=True))


def list_ends(cases: Cases) -> list[tuple[str, int, int]]:
    """Return each case's id, its cycle, and the time of its last event."""
    ends_us = cases.log.time_us[cases.last].tolist()
    return [(*cycle, end_us) for cycle, end_us in zip(list_cycles(cases), ends_us, strict=True)]


def _get_cycle(row: Any) -> Cycle:
    return row.case_id, row.cycle_us


def track_record(
    history: SqliteHistory, rules: Rules, base: str, alert_at: float
) -> dict[str, Any]:
    """Score the forecasts and alerts for the latest cases that the monitor saw finish."""
    connection, sla = history.snapshot.connection, rules.name
    ended = {_get_cycle(row): row for row in ledger.read_outcomes(connection, sla, sla == DEFAULT)}
    warned = [row for row in ended.values() if row.at_us is not None]
    right, raised_us, due_us = _columns([(row.late, row.at_us, row.due_us) for row in warned], 3)
    kept = [
        row for row in ledger.read_resolved_forecasts(connection, sla) if _get_cycle(row) in ended
    ]
    late, end_us = _columns(
        [(end.late, end.end_us) for end in (ended[_get_cycle(row)] for row in kept)], 2
    )
    p_late, *times_us = _columns([(r.p_late, r.finish_us, r.low_us, r.high_us) for r in kept], 4)
    tested = ForecastOutcomes(
        late > 0, p_late, np.ones(len(late), np.bool_), end_us, np.column_stack(times_us)
    )
    comparison = _alerting(history, rules, ended, warned, kept, alert_at)
    unscored = ledger.count_outcomes(connection, sla) - len(ended)
    forecast = set(map(_get_cycle, kept))
    unwarnable = sum(row.late and case not in forecast for case, row in ended.items())
    late_cases = sum(row.late for row in ended.values())
    return {
        "sla": sla,
        "summary": summarise_alerts(comparison, rules.clock)
        if ended
        else ["No watched case has finished yet."],
        "about": [
            *_scope(base, list(ended.values()), unwarnable, unscored, rules),
            describe_rules(rules),
        ],
        "finished": len(ended),
        "late": late_cases,
        "unscored": unscored,
        "forecasts": len(kept),
        "timed": int((~np.isnan(times_us[0])).sum()),
        **tested.scores(),
        "alerts": len(warned),
        **score_alerts(right > 0, due_us - raised_us, late_cases),
        "alert_at": alert_at,
        "alerting": asdict(comparison),
        "calibration": tested.calibration(),
        "meanings": _MEANINGS,
    }


def _alerting(
    history: SqliteHistory,
    rules: Rules,
    ended: dict[Cycle, Any],
    warned: Sequence[Any],
    kept: Sequence[Any],
    alert_at: float,
) -> AlertComparison:
    """Compare the alerts with a timer, using the share of its time that each case had used."""
    ids = to_strings(list({case for case, _ in ended}))
    cases = Cases.at(history.snapshot.read_cases(ids), rules, FOREVER)
    cases = cases.take(np.array([cycle in ended for cycle in list_cycles(cases)], np.bool_))
    numbers = {cycle: number for number, cycle in enumerate(list_cycles(cases))}
    end = CaseProgress.at(cases, None, stored_deadline(history, rules))
    late = np.array([ended[cycle].late for cycle in list_cycles(cases)], np.bool_)
    rows = [*warned, *kept]
    case = np.array([numbers.get(_get_cycle(row), -1) for row in rows], np.int64)
    at_us = np.array([row.at_us for row in rows], np.int64)[case >= 0]
    p_late = np.array([row.p_late for row in rows], np.float64)[case >= 0]
    raised, case = (np.arange(len(rows)) < len(warned))[case >= 0], case[case >= 0]
    log = cases.log.take(case)
    at_us = np.maximum(at_us, log.time_us[log.offsets[:-1]])
    seen = Cases.running(log.filter(log.time_us <= at_us[log.case]), rules)
    then = CaseProgress(seen, seen.clocks.read(at_us) - seen.worked_us[seen.last], end.deadline)
    looks = CaseChecks(case, p_late, then.elapsed_us, np.nan_to_num(then.deadline_us))
    return compare_alerts(late, end.elapsed_us, end.deadline_us, looks, raised, alert_at)


def _scope(
    base: str, ended: Sequence[Any], unwarnable: int, unscored: int, rules: Rules
) -> Iterator[str]:
    """Yield sentences that say which cases the record covers."""
    if ended:
        first, last = (
            to_datetime(row.end_us).astimezone(get_zone(rules.zone))
            for row in (ended[-1], ended[0])
        )
        yield (
            f"These are cbr's own alerts in {base}, on the {len(ended):,} cases that it saw open "
            f"and then finish, from {first:%Y-%m-%d} to {last:%Y-%m-%d} ({rules.zone})."
        )
        yield "Short cases finish first, so a young record holds too few late ones."
    if unwarnable:
        yield (
            f"Of the late ones, {unwarnable:,} count as not flagged though they had no forecast: "
            "they were overdue when first seen, or had no precedent."
        )
    if unscored:
        yield f"Not scored are {unscored:,} that arrived finished, or had no deadline."


def _columns(rows: Sequence[tuple[Any, ...]], width: int) -> Floats:
    return np.array(rows, np.float64).reshape(-1, width).T
