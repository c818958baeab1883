"""Simulate many futures of a desk, and count in each what happens under one SLA."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints, find_positions, flag_run_starts
from cbr.data.log import concat_ranges
from cbr.kernels.threads import map_in_threads

from .arrivals import Horizon
from .figures import PlanFigures
from .futures import Future, FutureMaker
from .staffing import Staffing
from .stages import Stages

LEAST_FUTURES = 30
STAGES = 3_000_000  # in all futures together, unless that leaves too few
MOST_EXTRA = 3  # a team of n people is tried with up to this many times n + 1 more


class _StageCycles(NamedTuple):
    """For each stage, the case or cycle of the SLA that covers it, or -1, and if it is paused."""

    cycle: Ints
    paused: Flags


class Simulation:
    """The futures of a desk. People work on all cases, but only the SLA's clocks are counted."""

    def __init__(
        self,
        stages: Stages,
        staffing: Staffing,
        timed: CaseProgress,
        horizon: Horizon,
        factor: float,
        most_futures: int,
    ) -> None:
        """`timed` has the cases of `stages` under the SLA, and `factor` scales the arrivals."""
        self.stages, self.staffing, self._timed, self._horizon = stages, staffing, timed, horizon
        self._cycles = _find_cycles(stages, timed)
        self._maker = FutureMaker(stages, staffing, horizon, self._cycles.cycle >= 0, factor)
        affordable = STAGES / (self._maker.stages_per_future + 1)
        self.futures = int(np.clip(affordable, LEAST_FUTURES, most_futures))

    def run(self, group: Ints, groups: int, changes: Mapping[int, int]) -> PlanFigures:
        """Return the figures with more or fewer people in some teams. `group` is for each case."""
        staffing, count = self.staffing.with_changes(changes), partial(self._count, group, groups)
        counts = np.array(
            map_in_threads(
                lambda number: count(self._maker.make(number, staffing)), range(self.futures)
            )
        )
        arrivals, still_open, breaches, met = counts.mean(axis=0)
        low, high = np.quantile(counts[:, 2], [0.1, 0.9], axis=0, method="nearest")
        low, high = np.minimum(low, breaches.round()), np.maximum(high, breaches.round())
        return PlanFigures(arrivals, still_open, breaches, low.astype(int), high.astype(int), met)

    def find_extra_staff(self, target: float, changes: Mapping[int, int]) -> dict[int, int | None]:
        """Return the fewest people that each team needs beyond `changes` to meet a share.

        That is None for a team that misses it with any number.
        """
        stages, teams = self.stages, np.flatnonzero(self.staffing.is_limited)
        given = np.array([changes.get(team, 0) for team in teams.tolist()])

        def meets(extra: Ints) -> Flags:
            """Flag the teams that meet the target with so many extra people."""
            added = dict(zip(teams.tolist(), (given + extra).tolist(), strict=True))
            figures = self.run(stages.team[stages.cases.last], len(stages.teams), added)
            assert figures.met is not None
            met, breaches = (
                weekly.sum(axis=1)[teams] for weekly in (figures.met, figures.breaches)
            )
            return np.asarray(met >= target * (met + breaches))

        most_extra = MOST_EXTRA * np.array(
            [len(self.staffing.list_members(team)) + 1 for team in teams.tolist()]
        )
        # Search for all teams at once, by bisection.
        is_possible = meets(most_extra)
        low, high = np.zeros_like(most_extra), most_extra * is_possible
        while (low < high).any():
            middle = np.minimum((low + high) // 2, 2 * low + 1)  # the answer is usually small
            is_met = meets(middle)
            low, high = (
                np.where(is_met, low, np.minimum(middle + 1, high)),
                np.where(is_met, middle, high),
            )
        # A team that shares people may have met it only with the help of another team's trial.
        while (is_short := is_possible & (high < most_extra) & ~meets(high)).any():
            high += is_short
        answers = zip(teams.tolist(), high.tolist(), is_possible, strict=True)
        return {team: extra if possible else None for team, extra, possible in answers}

    def _count(self, group: Ints, groups: int, future: Future) -> Floats:
        """Count arrivals, open cases, breaches and cases met, as [figure, group, week]."""
        timed, edges_us, lengths = self._timed, self._horizon.edges_us, np.diff(future.offsets)
        owner = np.repeat(np.arange(len(lengths)), lengths)
        cycle, paused = (column[future.stage] for column in self._cycles)
        # The cycle that an open case is in has its own deadline, and has used some of it.
        present = self.stages.cases.last[self._maker.open]
        first_stages = future.offsets[: len(present)]
        unknown = np.full(len(lengths) - len(present), -1)
        current_cycle = np.append(self._cycles.cycle[present], unknown)[owner]
        paused[first_stages] = self._cycles.paused[present]
        is_current = (current_cycle >= 0) & (cycle == cycle[future.offsets[:-1]][owner])
        is_timed = cycle >= 0
        cycle = np.where(is_current, current_cycle, cycle)[is_timed]
        owner, is_current, paused = owner[is_timed], is_current[is_timed], paused[is_timed]
        begin_us, end_us = future.begin_us[is_timed], future.end_us[is_timed]

        clocks, is_first = timed.cases.clocks, flag_run_starts(owner, cycle)
        first, is_last = np.flatnonzero(is_first), np.roll(is_first, -1)
        reading_us = clocks.read(begin_us, cycle)
        counted_us = (clocks.read(end_us, cycle) - reading_us) * (
            ~paused | timed.is_due_at_date[cycle]
        )
        before_us = counted_us.cumsum() - counted_us
        before_us -= before_us[first][is_first.cumsum() - 1]
        allowed_us = np.where(timed.cases.discarded, np.nan, timed.deadline_us)[cycle]
        left_us = allowed_us - timed.elapsed_us[cycle] * is_current - before_us
        is_breach = (left_us >= 0) & (left_us < counted_us)
        due_us = clocks.time_at(
            reading_us[is_breach] + left_us[is_breach].astype(np.int64), cycle[is_breach]
        )

        def by_week(flags: Flags, time_us: Ints) -> Ints:
            week = edges_us[1:].searchsorted(time_us, "right")
            cell = group[future.case[owner[flags]]] * len(edges_us) + week
            return np.bincount(cell, minlength=groups * len(edges_us)).reshape(groups, -1)[:, :-1]

        is_met, is_new = is_last & (left_us >= counted_us), is_first & ~is_current
        opened, ended = by_week(is_first, begin_us[is_first]), by_week(is_last, end_us[is_last])
        return np.array([
            by_week(is_new, begin_us[is_new]),
            (opened - ended).cumsum(axis=1),
            by_week(is_breach, np.maximum(due_us, begin_us[is_breach])),
            by_week(is_met, end_us[is_met]),
        ])  # fmt: skip


def _find_cycles(stages: Stages, timed: CaseProgress) -> _StageCycles:
    """Find the SLA's cycle for each stage. A cycle covers consecutive events of its case."""
    log, cases, cycles = stages.cases.log, stages.cases, timed.cases
    case = find_positions(cycles.case_ids, log.ids).astype(np.int64)
    ranks = np.unique(
        np.append(log.time_us, cycles.log.time_us[cycles.first]), return_inverse=True
    )[1]
    keys = np.concatenate([log.case, case], dtype=np.int64) * len(ranks) + ranks
    first = keys[: len(log.case)].searchsorted(keys[len(log.case) :])
    lengths = np.maximum(cycles.log.lengths - cycles.finished, cycles.last == cycles.first)
    lengths = np.minimum(lengths, cases.last[case] + 1 - first).clip(0) * (case >= 0)
    result = _StageCycles(np.full(len(log.case), -1), np.zeros(len(log.case), np.bool_))
    rows = concat_ranges(first, lengths)
    result.cycle[rows] = np.repeat(np.arange(len(case)), lengths)
    result.paused[rows] = cycles.paused[concat_ranges(cycles.first, lengths)]
    return result
