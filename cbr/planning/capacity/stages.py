"""Cut a desk's recent cases into stages: who held each case, and for how long.

A stage lasts from one event to the next. Its times are readings of the clock by which people
really work, which may differ from the SLA's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.phases import QUEUED, WORKING, find_phases
from cbr.cases.priorities import rank_cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints, flag_run_starts, from_codes
from cbr.data.infer.zones import DAY
from cbr.measures.features.queues import guess_team_column, names_whole_team
from cbr.sla.clock import Calendar, Clock, clock_for, local_us, since_monday_us
from cbr.sla.conditions import group_rows
from cbr.training.work import WorkTree

from .arrivals import HOUR

USUAL_SHARE = 0.2  # of the busy hours' or days' events; an hour or day with fewer is not staffed
DIVIDING = 0.6  # the least `measure_division` of a column that counts as the column of teams
_WITHIN_HOURS = 0.9  # people keep to a calendar if over this share of their events is in its hours
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclass(frozen=True, eq=False)
class Stages:
    """The stages of open and recently finished cases. Arrays have an entry for each event.

    Attributes:
        progress: The cases under the default SLA.
        team: A position in `teams`. A case without a team has the one named None.
        person: A number for the resource, or -1.
    """

    progress: CaseProgress
    tree: WorkTree
    clock: Clock
    phase: NDArray[np.int8]
    team: Ints
    teams: list[str | None]
    person: Ints

    @staticmethod
    def from_progress(progress: CaseProgress, tree: WorkTree, team_column: str | None) -> Stages:
        cases, phase = progress.cases, find_phases(progress.cases)
        log = cases.log

        def group_by(*columns: str) -> tuple[Ints, list[tuple[str | None, ...]]]:
            values = [from_codes(log.latest_codes(name), log.names(name)) for name in columns]
            return group_rows(values, len(phase))

        team, names = group_by(team_column) if team_column else (group_by()[0], [("all",)])
        person = np.where(log.latest_codes("resource") >= 0, group_by("resource")[0], -1)
        clock = _find_staffed_clock(cases, phase == WORKING)
        return Stages(
            progress=progress,
            tree=tree,
            clock=clock,
            phase=phase,
            team=team,
            teams=[name for (name,) in names],
            person=person,
        )

    @property
    def cases(self) -> Cases:
        return self.progress.cases

    @cached_property
    def now_us(self) -> int:
        return int(self.clock.read(self.progress.now_us))

    @cached_property
    def seen_us(self) -> int:
        """Where the log ends, as a reading of `clock`. It says nothing of any later waiting."""
        return min(self.now_us, int(self.begin_us.max(initial=np.iinfo(np.int64).min)))

    @cached_property
    def started_us(self) -> Ints:
        """The time at which each case began."""
        return self.cases.log.time_us[self.cases.first]

    @cached_property
    def begin_us(self) -> Ints:
        """When each stage begins, as a reading of `clock`."""
        return self.clock.read(self.cases.log.time_us)

    @cached_property
    def end_us(self) -> Ints:
        """When each stage ends. A case's last ends as it begins, or with the log if it is open."""
        cases, end_us = self.cases, np.roll(self.begin_us, -1)
        end_us[cases.last] = np.where(cases.finished, self.begin_us[cases.last], self.seen_us)
        return end_us

    @cached_property
    def is_first(self) -> Flags:
        return np.diff(self.cases.log.case, prepend=-1) != 0

    @cached_property
    def is_last(self) -> Flags:
        return np.roll(self.is_first, -1)

    @cached_property
    def continues(self) -> Flags:
        """Whether a stage only goes on with the work, the wait or the hold of the one before."""
        is_same = (self.phase == np.roll(self.phase, 1)) & (self.team == np.roll(self.team, 1))
        is_same &= (self.phase != WORKING) | (self.person == np.roll(self.person, 1))
        return np.asarray(is_same & ~self.is_first)

    @cached_property
    def run_first(self) -> Ints:
        """For each stage, the first of its run, which is the stages that continue each other."""
        return np.maximum.accumulate(np.where(self.continues, 0, np.arange(len(self.phase))))

    @cached_property
    def run_last(self) -> Ints:
        """For each stage, the last of its run."""
        count = len(self.phase)
        ends = np.where(np.roll(self.continues, -1), count, np.arange(count))
        return np.minimum.accumulate(ends[::-1])[::-1]

    @cached_property
    def is_start(self) -> Flags:
        """Whether someone takes up the case at this event."""
        is_over = self.is_last & self.cases.finished[self.cases.log.case]
        return np.asarray((self.phase == WORKING) & ~self.continues & ~is_over)

    @cached_property
    def awaits_work(self) -> Flags:
        """Whether a stage is part of a wait in a queue that ended with a start of work."""
        leads_to_start = np.roll(self.is_start, -1) & ~self.is_last
        return np.asarray((self.phase == QUEUED) & leads_to_start[self.run_last])

    @cached_property
    def kind(self) -> Ints:
        """Each stage's kind in the work tree."""
        return self.tree.find_kinds(self.cases, np.arange(len(self.phase)))

    @cached_property
    def priority(self) -> Floats:
        """Each case's priority, counted from 0 for the top."""
        ranks = rank_cases(self.cases.log, self.progress.deadline)
        return np.unique(ranks, return_inverse=True)[1].astype(float)


def find_team_column(cases: Cases, by: list[str]) -> str | None:
    """Return the column of teams. It goes by its name, or else by which people take which cases."""
    log = cases.log
    for names in (by, log.attributes):
        if named := guess_team_column([name for name in names if names_whole_team(name)]):
            return named
    person = log.latest_codes("resource")[cases.last]
    known, people = person >= 0, len(np.unique(person))

    def measure_division(column: str) -> float:
        """Return how far each person keeps to one value, from 0 for chance to 1 for always."""
        value = np.unique(log.latest_codes(column)[cases.last][known], return_inverse=True)[1]
        if not 1 < (value_count := value.max(initial=0) + 1) < people:
            return 0.0
        pairs, counts = np.unique(person[known] * value_count + value, return_counts=True)
        in_main_value = np.maximum.reduceat(
            counts, np.flatnonzero(flag_run_starts(pairs // value_count))
        ).sum()
        in_commonest_value = np.bincount(value).max()
        return float((in_main_value - in_commonest_value) / (len(value) - in_commonest_value))

    divisions = {column: measure_division(column) for column in sorted(log.attributes)}
    best = max(divisions, key=divisions.__getitem__, default=None)
    return best if best and divisions[best] >= DIVIDING else next(iter(by), None)


def _find_staffed_clock(cases: Cases, is_working: Flags) -> Clock:
    """Return the rules' calendar if people keep to it, or else one of the hours that they work."""
    rules, calendar = cases.rules, cases.rules.calendars.usual
    time_us = cases.log.time_us[is_working | np.roll(is_working, 1)]
    is_within = rules.clock.read(time_us + 1) > rules.clock.read(time_us - 1)
    is_office = isinstance(rules.clock, Calendar) and rules.clock.week_us < 5 * DAY
    if not len(time_us) or (is_office and is_within.mean() > _WITHIN_HOURS):
        return rules.clock

    def list_usual(counts: Ints) -> list[int]:
        """Return the days or hours that have enough events to count as staffed."""
        busy = (counts**2).sum() / counts.sum()
        return np.flatnonzero(counts >= USUAL_SHARE * busy).tolist()

    hour = since_monday_us(local_us(time_us, rules.zone)) // HOUR
    counts = np.bincount(hour, minlength=7 * 24).reshape(7, 24)
    days = " ".join(_DAYS[day] for day in list_usual(counts.sum(axis=1)))
    hours = " ".join(f"{hour}-{hour + 1}" for hour in list_usual(counts.sum(axis=0)))
    return clock_for(rules.zone, f"{days} {hours}", calendar.holidays)
