"""Forecast the coming weeks from precedents alone, on the assumption that the pace stays the same.

Open cases have their own forecasts. New cases are expected to breach and to finish at the same ages
as the recent cases of their group did.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.planning.outcomes import ClockOutcomes
from cbr.reuse.breaches import breach_chance_by, breach_counts, breach_times
from cbr.reuse.forecast import Forecast
from cbr.sla.clock import Clock
from cbr.sla.rules import STATES

from .arrivals import ArrivalForecast, Horizon
from .figures import PlanFigures

AGES = 128  # bins, up to the end of the horizon
MEMORY_WEEKS = 4  # the weight of an outcome falls by a factor of e in this time
PRIOR_CASES = 20  # a group's shares are blended with the desk's, which weigh as so many cases
# The cases of a week are late together: their odds share a factor, whose logarithm has this spread.
TOGETHER = 0.6


class OpenCaseChances(NamedTuple):
    """Each open case's chances as of the end of each period, as [case, period]."""

    group: Ints
    breached: Floats
    finished: Floats


class NewCaseCounts(NamedTuple):
    """What the cases that are yet to arrive will do, as [group, period].

    Attributes:
        spread: Of the logarithm of the expected arrivals, as [group, week].
    """

    arrivals: Floats
    breaches: Floats
    finished: Floats
    spread: Floats


def estimate_chances(forecast: Forecast, ends_us: Ints) -> tuple[Floats, Floats]:
    """Return the chances of having newly breached and of having finished by these times."""
    progress, outcome = forecast.progress, forecast.outcome
    is_undecided = progress.elapsed_us <= progress.deadline_us
    p_late, times = np.nan_to_num(outcome.p_late) * is_undecided, breach_times(forecast)
    breached = [breach_chance_by(p_late, times, end_us) for end_us in ends_us.tolist()]

    # The chance of having finished is read off between the median and the ends of the 80% range.
    middle_us, low_us, high_us = outcome.finish_in_us.T + 1
    now_us, finished = progress.cases.clocks.read(progress.at_us), []
    for end_us in ends_us.tolist():
        ahead_us = progress.cases.clocks.read(np.full(len(now_us), end_us)) - now_us
        parts = [
            share * ((ahead_us - since_us) / np.maximum(until_us - since_us, 1)).clip(0, 1)
            for share, since_us, until_us in (
                (0.1, 0, low_us),
                (0.4, low_us, middle_us),
                (0.4, middle_us, high_us),
                (0.1, high_us, 2 * high_us),
            )
        ]
        finished.append(np.nan_to_num(sum(parts)) * (forecast.state != STATES.index("dormant")))
    return np.transpose(breached), np.transpose(finished)


def forecast_new_cases(
    recent: CaseProgress, group: Ints, groups: int, horizon: Horizon, factor: float = 1
) -> NewCaseCounts:
    """Forecast new cases from the open and recent ones, with `factor` times the arrivals."""
    rules, outcomes = recent.cases.rules, ClockOutcomes.from_progress(recent)
    arrivals = ArrivalForecast.learn(outcomes.started_us, group, groups, horizon, rules)
    arrivals, clock, steps_us = arrivals.scaled(factor), rules.clock, arrivals.steps_us
    middle_us, edges_us = (steps_us[:-1] + steps_us[1:]) // 2, horizon.edges_us
    bin_us = max(float(np.ptp(clock.read(edges_us))), AGES) / AGES
    in_week = (arrivals.week == np.arange(arrivals.week[-1] + 1)[:, None]) * arrivals.share

    is_recent = (outcomes.started_us >= horizon.since_us) & (outcomes.started_us <= horizon.seen_us)
    ages = _RecentAges(clock, outcomes.started_us[is_recent], horizon.seen_us, bin_us)
    shares = [
        ages.estimate_shares(time_us[is_recent], group[is_recent], groups)
        for time_us in (outcomes.time_of("breached"), outcomes.ended_us)
    ]
    totals = []
    for edge_us in edges_us:
        arrived = in_week * (middle_us < edge_us)
        age = (clock.read(edge_us) - clock.read(middle_us)) / bin_us
        reached = arrivals.weekly.mean @ (arrived @ (age[:, None] - np.arange(AGES)).clip(0, 1))
        counts = [(reached * share).sum(axis=1) for share in shares]
        totals.append([arrivals.weekly.mean @ arrived.sum(axis=1), *counts])
    count, breaches, finished = np.diff(totals, axis=0).transpose(1, 2, 0).clip(0)
    spread = np.hypot(arrivals.weekly.lasting, arrivals.weekly.weekly)
    return NewCaseCounts(count, breaches, finished, spread)


def extrapolate(chances: OpenCaseChances, new: NewCaseCounts) -> PlanFigures:
    """Add up the open and the new cases for each week."""
    groups, in_week = len(new.arrivals), np.diff(chances.breached, prepend=0).clip(0, 1)
    weeks = [
        breach_counts(
            in_week[:, week],
            chances.group,
            groups,
            TOGETHER,
            (new.breaches[:, week], new.spread[:, week]),
        )
        for week in range(in_week.shape[1])
    ]
    staying = [np.bincount(chances.group, 1 - done, groups) for done in chances.finished.T]
    still_open = np.transpose(staying) + (new.arrivals - new.finished).cumsum(axis=1).clip(0)
    breaches, low, high = (np.transpose(figure) for figure in zip(*weeks, strict=True))
    return PlanFigures(new.arrivals, still_open, breaches, low, high)


class _RecentAges(NamedTuple):
    """Cases that were all watched from their start until `seen_us`."""

    clock: Clock
    started_us: Ints
    seen_us: int
    bin_us: float

    def estimate_shares(self, time_us: Ints, group: Ints, groups: int) -> Floats:
        """Return the share of cases to which something happens at each age, as [group, age].

        Each age counts only the cases that are old enough to have reached it.
        """
        clock, memory = self.clock, MEMORY_WEEKS * self.clock.week_us / self.bin_us
        observed_age, age = (
            (clock.read(until_us) - clock.read(self.started_us)) / self.bin_us
            for until_us in (self.seen_us, np.minimum(time_us, self.seen_us))
        )
        weight = np.exp(-observed_age / memory)  # at age 0

        def add_up(ages: Floats, weights: Floats) -> Floats:
            cell = group * (AGES + 1) + np.minimum(ages, AGES).astype(np.int64)
            return np.bincount(cell, weights, groups * (AGES + 1)).reshape(groups, -1).astype(float)

        growth = np.exp(np.arange(AGES) / memory)
        happened = add_up(age, weight * (time_us <= self.seen_us))[:, :AGES] * growth
        at_risk = add_up(observed_age, weight)[:, ::-1].cumsum(axis=1)[:, :0:-1] * growth
        desk_shares = happened.sum(axis=0) / np.maximum(at_risk.sum(axis=0), 1e-9)
        shares = (happened + PRIOR_CASES * desk_shares) / (at_risk + PRIOR_CASES)
        return np.asarray(shares / np.maximum(shares.sum(axis=1, keepdims=True), 1))
