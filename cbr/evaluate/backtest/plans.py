"""Check the plan's breaches for the next week, beside the mean of the four weeks before."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.cases.progress import CaseProgress
from cbr.cycle import Moment
from cbr.data.columns import Floats, Ints, is_in
from cbr.data.log import EventLog
from cbr.planning.capacity.arrivals import WEEK, Horizon
from cbr.planning.capacity.extrapolation import estimate_chances
from cbr.planning.capacity.planner import HISTORY_US, Planner
from cbr.planning.capacity.what_if import WhatIf
from cbr.planning.outcomes import ClockOutcomes
from cbr.sla.conditions import fold_group, group_rows, latest_values
from cbr.sla.rules import Rules
from cbr.training.sample import Sample, draw_sample
from cbr.training.work import train_work

from .predictions import Forecaster
from .protocol import Split

CHECKED_WEEKS = 16
RIVAL_WEEKS = 4
FUTURES = 60  # of a simulation


@dataclass(frozen=True)
class PlanCheck:
    """How well the plan forecast the next week's breaches. A check is one group in one week.

    Attributes:
        breaches: The mean number that came.
        error: The plan's mean absolute error.
        four_week_error: The same for the mean of the four weeks before.
        coverage: The share of checks in which the breaches lay within the 80% range.
    """

    by: str | None
    checks: int
    breaches: float
    error: float
    four_week_error: float
    coverage: float


def check_plan(
    log: EventLog, default: Rules, split: Split, forecaster: Forecaster, by: str | None
) -> PlanCheck | None:
    """Plan some weeks after the cutoff, while cases still arrive. `default` is the default SLA."""
    rules, start_us = split.known.rules, log.time_us[log.offsets[:-1]]
    first_us = max(split.cutoff_us, int(start_us.min()) + RIVAL_WEEKS * WEEK)
    weeks = (int(start_us.max()) - first_us) // WEEK
    if weeks < 1:
        return None
    known = Cases.at(log, default, split.cutoff_us - 1) if rules.scope else split.known
    tree = train_work(Sample(draw_sample([known], default))).tree
    default_deadline = (
        Deadline.parse(default, split.deadline.usual_us) if rules.scope else split.deadline
    )
    columns, checks = {by: by} if by else {}, []
    has_ended = is_in(log.ids, known.precedents().log.ids)  # these are left out once they are old
    end_us = np.where(has_ended, log.time_us[log.offsets[1:] - 1], split.end_us)

    for week in np.unique(np.linspace(0, weeks - 1, CHECKED_WEEKS).round().astype(int)).tolist():
        at_us = first_us + week * WEEK
        horizon = Horizon.from_weeks(at_us, 1, at_us - HISTORY_US, at_us)
        active = log.take((start_us < at_us + WEEK) & (end_us >= horizon.since_us))
        timed = _read_recent(active, rules, at_us, horizon.since_us, split.deadline)
        everything = (
            _read_recent(active, default, at_us, horizon.since_us, default_deadline)
            if rules.scope
            else timed
        )
        if not len(timed.cases) or not horizon.has_history(everything.cases):
            continue
        planner = Planner(everything, tree, horizon, columns, FUTURES)
        forecast = partial(_forecast_due_cases, forecaster, Moment(at_us, split.deadline))
        rows = planner.plan(timed, WhatIf(), forecast).rows
        planned = {fold_group(list(row.groups.values())): row for row in rows}
        later = _read_recent(active, rules, at_us + WEEK, at_us, split.deadline)
        actual_breaches = _count_breaches(later, by, at_us)
        earlier_breaches = _count_breaches(timed, by, at_us - RIVAL_WEEKS * WEEK)
        for group in sorted({*planned, *actual_breaches, *earlier_breaches}):
            row = planned.get(group)
            prediction = (row.breaches, row.low, row.high) if row else (0, 0, 0)
            weekly_mean = earlier_breaches.get(group, 0) / RIVAL_WEEKS
            checks.append((*prediction, weekly_mean, actual_breaches.get(group, 0)))

    # A group that neither expected nor had a breach would only flatter the range.
    table = np.array(checks, float).reshape(-1, 5)
    expected, low, high, rival, actual = table[table[:, 2:].any(axis=1)].T
    if not len(actual):
        return None
    figures = (
        actual,
        abs(expected - actual),
        abs(rival - actual),
        (low <= actual) & (actual <= high),
    )
    return PlanCheck(by, len(actual), *(float(figure.mean()) for figure in figures))


def _read_recent(
    log: EventLog, rules: Rules, at_us: int, since_us: int, deadline: Deadline
) -> CaseProgress:
    """Return the progress at `at_us` of the cases that are open or ended since `since_us`."""
    cases = Cases.at(log, rules, at_us)
    cases = cases.take(~cases.finished | (cases.log.time_us[cases.last] >= since_us))
    return CaseProgress.at(cases, at_us, deadline)


def _forecast_due_cases(
    forecaster: Forecaster, moment: Moment, cases: Cases, ends_us: Ints
) -> tuple[Floats, Floats]:
    """Forecast only the cases that can breach by then, since nothing else is scored."""
    outcomes = ClockOutcomes.from_progress(moment.progress_of(cases))
    is_due = ~outcomes.is_breached & (outcomes.due_us <= ends_us[-1])
    breached, finished = np.zeros((2, len(cases), len(ends_us)))
    if is_due.any():
        breached[is_due] = estimate_chances(forecaster(cases.take(is_due), moment), ends_us)[0]
    return breached, finished


def _count_breaches(
    progress: CaseProgress, by: str | None, since_us: int
) -> dict[tuple[str, ...], int]:
    """Count each group's breaches from a time until the progress's moment."""
    outcomes, log = ClockOutcomes.from_progress(progress), progress.cases.log
    group, names = group_rows([latest_values(log, by)] if by else [], len(log))
    is_counted = outcomes.is_breached & (outcomes.due_us >= since_us)
    counts = np.bincount(group[is_counted], minlength=len(names)).tolist()
    return dict(zip(map(fold_group, names), counts, strict=True))
