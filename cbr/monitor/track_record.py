"""The track record: how the monitor's own forecasts and alerts turned out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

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


class WatchedCases(NamedTuple):
    """The finished cases of one set of rules, and the ledger's entries about them.

    Attributes:
        outcomes: The ledger's row for each case, in the order of `end`.
        end: The cases at their ends, under the rules that were in force then.
        warnings: The first `at_risk` alert of each case that raised one.
    """

    outcomes: list[Any]
    end: CaseProgress
    warnings: list[Any]
    forecasts: list[Any]
    peaks: list[Any]

    def list_checks(self, first_number: int) -> CaseChecks:
        """Return the warnings, and then the other entries, with the time used at each."""
        cases, rows = self.end.cases, [*self.warnings, *self.forecasts, *self.peaks]
        numbers = {cycle: number for number, cycle in enumerate(list_cycles(cases))}
        case = np.array([numbers[_get_cycle(row)] for row in rows], np.int64)
        log, at_us = cases.log.take(case), np.array([row.at_us for row in rows], np.int64)
        at_us = np.maximum(at_us, log.time_us[log.offsets[:-1]])
        seen = Cases.running(log.filter(log.time_us <= at_us[log.case]), cases.rules)
        silence_us = seen.clocks.read(at_us) - seen.worked_us[seen.last]
        then = CaseProgress(seen, silence_us, self.end.deadline)
        p_late = np.array([row.p_late for row in rows], np.float64)
        return CaseChecks(
            case + first_number, p_late, then.elapsed_us, np.nan_to_num(then.deadline_us)
        )

    def count_thresholds(self) -> Counter[float | None]:
        """Count the cases by `--alert-at` as it was at their alert, or else at their end."""
        warned = {_get_cycle(row): row for row in self.warnings}
        latest_first = sorted(self.outcomes, key=lambda row: -row.end_us)
        return Counter(warned.get(_get_cycle(row), row).alert_at for row in latest_first)


def track_record(
    history: SqliteHistory, rules: Rules, base: str, alert_at: float
) -> dict[str, Any]:
    """Score the forecasts and alerts for the latest cases that the monitor saw finish.

    Each case is scored and described by the settings under which it was watched. `rules` and
    `alert_at` are the present ones.
    """
    parts = _read_watched(history, rules)
    ended = {_get_cycle(row): row for part in parts for row in part.outcomes}
    warned = [row for part in parts for row in part.warnings]
    right, raised_us, due_us = _columns(
        [(ended[_get_cycle(row)].late, row.at_us, row.due_us) for row in warned], 3
    )
    kept = [row for part in parts for row in part.forecasts]
    late, end_us = _columns(
        [(end.late, end.end_us) for end in (ended[_get_cycle(row)] for row in kept)], 2
    )
    p_late, *times_us = _columns([(r.p_late, r.finish_us, r.low_us, r.high_us) for r in kept], 4)
    tested = ForecastOutcomes(
        late > 0, p_late, np.ones(len(late), np.bool_), end_us, np.column_stack(times_us)
    )
    comparison, settings = _compare(parts, alert_at), _list_settings(parts)
    unscored = ledger.count_outcomes(history.snapshot.connection, rules.name) - len(ended)
    forecast = set(map(_get_cycle, kept))
    unwarnable = sum(row.late and case not in forecast for case, row in ended.items())
    late_cases = sum(row.late for row in ended.values())
    return {
        "sla": rules.name,
        "summary": summarise_alerts(comparison, parts[0].end.cases.rules.clock)
        if ended
        else ["No watched case has finished yet."],
        "about": [
            *_scope(base, list(ended.values()), unwarnable, unscored, rules),
            *_describe_settings(settings, describe_rules(rules), alert_at),
        ],
        "settings": settings,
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


def _read_watched(history: SqliteHistory, rules: Rules) -> list[WatchedCases]:
    """Return one part for each set of rules, the latest first. There is always at least one."""
    connection, sla = history.snapshot.connection, rules.name
    rule_sets = ledger.read_rule_sets(connection)
    by_rule_set: dict[int | None, dict[Cycle, Any]] = {}
    for row in ledger.read_outcomes(connection, sla, sla == DEFAULT):
        by_rule_set.setdefault(row.rule_set, {})[_get_cycle(row)] = row
    entries = [
        read(connection, sla)
        for read in (
            ledger.read_resolved_warnings,
            ledger.read_resolved_forecasts,
            ledger.read_resolved_peaks,
        )
    ]
    parts = []
    for number, outcomes in (by_rule_set or {None: {}}).items():
        then = rules if number is None else Rules().with_changes(rule_sets[number]).for_sla(sla)
        log = history.snapshot.read_cases(to_strings(list({case for case, _ in outcomes})))
        cases = Cases.at(log, then, FOREVER)
        cases = cases.take(np.array([cycle in outcomes for cycle in list_cycles(cases)], np.bool_))
        end, cycles = (
            CaseProgress.at(cases, None, stored_deadline(history, then)),
            list_cycles(cases),
        )
        terms_us = dict(zip(cycles, end.deadline.terms_us(cases).tolist(), strict=True))
        warnings, forecasts, peaks = (_select_entries(rows, number, terms_us) for rows in entries)
        first_warnings = list({_get_cycle(row): row for row in reversed(warnings)}.values())
        ended = [outcomes[cycle] for cycle in cycles]
        parts.append(WatchedCases(ended, end, first_warnings, forecasts, peaks))
    return parts


def _select_entries(
    rows: Sequence[Any], rule_set: int | None, terms_us: dict[Cycle, int]
) -> list[Any]:
    """Select the entries of these cycles, except those about a deadline that new rules moved."""
    return [
        row
        for row in rows
        if (term_us := terms_us.get(_get_cycle(row))) is not None
        and (row.rule_set in (None, rule_set) or row.term_us == term_us)
    ]


def _compare(parts: Sequence[WatchedCases], alert_at: float) -> AlertComparison:
    """Compare the alerts with a timer, using the share of its time that each case had used."""
    firsts = np.cumsum([0, *(len(part.outcomes) for part in parts)]).tolist()
    checks = [part.list_checks(first) for part, first in zip(parts, firsts, strict=False)]
    raised = [
        np.arange(len(of_part.case)) < len(part.warnings)
        for part, of_part in zip(parts, checks, strict=True)
    ]
    return compare_alerts(
        np.array([row.late for part in parts for row in part.outcomes], np.bool_),
        np.concatenate([part.end.elapsed_us for part in parts]),
        np.concatenate([part.end.deadline_us for part in parts]),
        CaseChecks._make(map(np.concatenate, zip(*checks, strict=True))),
        np.concatenate(raised),
        alert_at,
        [threshold for part in parts for threshold in part.count_thresholds()],
    )


def _list_settings(parts: Sequence[WatchedCases]) -> list[dict[str, Any]]:
    """Count the cases by the threshold and the rules under which they were watched."""
    counts = Counter[tuple[float | None, str]]()
    for part in parts:
        for threshold, cases in part.count_thresholds().items():
            counts[threshold, describe_rules(part.end.cases.rules)] += cases
    return [
        {"alert_at": threshold, "rules": rules, "cases": cases}
        for (threshold, rules), cases in counts.items()
    ]


def _describe_settings(
    settings: Sequence[dict[str, Any]], rules: str, alert_at: float
) -> Iterator[str]:
    """Yield sentences on the settings behind the record, and on the present ones if they differ."""
    if all(part["rules"] == rules and part["alert_at"] in (None, alert_at) for part in settings):
        yield rules
        return
    has_other_rules = any(part["rules"] != rules for part in settings)
    for part in settings:
        threshold = f"--alert-at {part['alert_at']:g}" if part["alert_at"] else "an earlier release"
        cases = "All the scored cases" if len(settings) == 1 else f"{part['cases']:,} of the cases"
        yield f"{cases} ran under {threshold}." + f" {part['rules']}" * has_other_rules
    yield f"The monitor now runs with --alert-at {alert_at:g}."
    yield rules.replace("The rules", "The present rules", 1) if has_other_rules else rules


def _scope(
    base: str, ended: Sequence[Any], unwarnable: int, unscored: int, rules: Rules
) -> Iterator[str]:
    """Yield sentences that say which cases the record covers."""
    if ended:
        ends_us = sorted(row.end_us for row in ended)
        first, last = (to_datetime(ends_us[i]).astimezone(get_zone(rules.zone)) for i in (0, -1))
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
