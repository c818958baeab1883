"""Make one SLA's plan, by simulation where the log allows it, and otherwise from precedents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Literal, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text
from cbr.planning.periods import to_local_day
from cbr.sla.conditions import group_rows, latest_values, name_group
from cbr.training.work import WorkTree

from .arrivals import LEAST_WEEKS, WEEK, Horizon
from .extrapolation import OpenCaseChances, extrapolate, forecast_new_cases
from .figures import PlanFigures
from .orders import ORDERS
from .simulation import Simulation
from .staffing import NoCapacityError, Staffing, learn_staffing
from .stages import Stages, find_team_column
from .what_if import WhatIf

HISTORY_US = 26 * WEEK
MOST_FUTURES = 300
LEAST_DISCIPLINE = 0.3  # below it, a team is said to have no fixed order

# Takes the open cases and the ends of the weeks, and returns two arrays of `OpenCaseChances`.
OpenCaseForecaster = Callable[[Cases, Ints], tuple[Floats, Floats]]


@dataclass(frozen=True)
class PlanRow:
    """What one group can expect in one week, under one SLA.

    Attributes:
        group: The group's value in the column, "A / B" for several columns, or "all".
        week: The week's first day. Weeks count from the moment of the plan.
        arrivals: The cases that begin in the week.
        open: The cases that are open at its end.
        breaches: The deadlines that are missed in it, by new cases too. `low` and `high` bound
            their 80% range.
        method: "simulation", or "precedents" if the log shows no limit of capacity.
        met_share: The cases that stop on time, as a share of those and the breaches. Only a
            simulation gives it.
        extra_staff: With a target, the people that the team needs in addition, who are then counted
            in the other figures. It is None if no number of people is enough.
        groups: The group's value in each column.
    """

    group: str | None
    week: date
    sla: str
    arrivals: float
    open: float
    breaches: float
    low: int
    high: int
    method: Literal["simulation", "precedents"]
    met_share: float | None = None
    extra_staff: int | None = None
    groups: dict[str, str | None] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class PlannedTeam:
    """What a simulation has learned about a team whose cases wait for its people.

    Attributes:
        people: Those who work in it now, including any whom it shares with other teams.
        capacity: The mean number of cases that they have in progress while others wait.
        order: The order in which it takes cases.
        change: The people that `staff` adds or takes away.
        extra_staff: As in `PlanRow`.
    """

    team: str | None
    sla: str
    people: int
    capacity: float
    order: str
    change: int = 0
    extra_staff: int | None = None


class SlaPlan(NamedTuple):
    """One SLA's rows, with its teams or else the reason why it was not simulated."""

    rows: list[PlanRow]
    teams: list[PlannedTeam]
    reason: str | None = None


class Planner:
    """Learns a desk from its recent cases, and plans its next weeks under any of its SLAs.

    Attributes:
        reason: Why the desk cannot be simulated, or None if it can.
    """

    def __init__(
        self,
        recent: CaseProgress,
        tree: WorkTree | None,
        horizon: Horizon,
        by: dict[str, str],
        most_futures: int = MOST_FUTURES,
    ) -> None:
        """Learn from the open and recently finished cases under the default SLA.

        `by` maps the names that a user gave to the columns to group by.
        """
        cases, self._horizon, self._by, self._most_futures = recent.cases, horizon, by, most_futures
        if not horizon.has_history(cases):
            raise InputError(f"a plan needs the cases of at least {LEAST_WEEKS} weeks")
        self._desk: tuple[Stages, Staffing] | None = None
        self.team_column: str | None = None
        self.reason: str | None = None
        try:
            if tree is None or not cases.finished.any():
                raise NoCapacityError("the log does not tell working on a case from waiting")
            self.team_column = find_team_column(cases, list(by.values()))
            stages = Stages.from_progress(recent, tree, self.team_column)
            self._desk = stages, learn_staffing(stages)
        except NoCapacityError as error:
            self.reason = str(error)

    def plan(self, timed: CaseProgress, what_if: WhatIf, forecaster: OpenCaseForecaster) -> SlaPlan:
        """Plan for the recent cases under one SLA."""
        if self._desk:
            return self._simulate(*self._desk, timed, what_if)
        if option := what_if.option_needing_people:
            raise InputError(Option(option), f" cannot be estimated, because {self.reason}")
        cases, horizon = timed.cases, self._horizon
        if not horizon.has_history(cases):
            sla = quote_text(cases.rules.name)
            raise InputError(f"a plan needs {LEAST_WEEKS} weeks of cases under the SLA {sla}")
        group, names = _group_cases(cases, list(self._by.values()))
        new = forecast_new_cases(timed, group, len(names), horizon, what_if.factor)
        chances = forecaster(cases.take(~cases.finished), horizon.edges_us[1:])
        figures = extrapolate(OpenCaseChances(group[~cases.finished], *chances), new)
        return SlaPlan(self._list_rows(figures, names, self._by, timed, {}), [], self.reason)

    def _simulate(
        self, stages: Stages, staffing: Staffing, timed: CaseProgress, what_if: WhatIf
    ) -> SlaPlan:
        """Plan by simulation, after finding the extra staff that any target needs."""
        changes, by = what_if.find_changes(stages.teams, staffing), self._by
        simulation = Simulation(
            stages, staffing, timed, self._horizon, what_if.factor, self._most_futures
        )
        extra: dict[int, int | None] = {}
        if what_if.target:
            column = self.team_column
            if list(by.values()) not in ([], [column]):
                advice = f"the values of {quote_text(column)}" if column else "the whole desk"
                raise InputError(
                    Option("target"), f" counts people for {advice}: leave out ", Option("by")
                )
            by = by or ({column: column} if column else {})
            extra = simulation.find_extra_staff(what_if.target, changes)
        names: Sequence[tuple[str | None, ...]]
        if list(by.values()) == [self.team_column]:
            group, names = stages.team[stages.cases.last], [(name,) for name in stages.teams]
        else:
            group, names = _group_cases(stages.cases, list(by.values()))
        added = {team: changes.get(team, 0) + (extra.get(team) or 0) for team in changes | extra}
        figures = simulation.run(group, len(names), added)
        teams = [
            PlannedTeam(
                team=stages.teams[team],
                sla=timed.cases.rules.name,
                people=len(members := staffing.list_members(team)),
                capacity=round(sum(person.load / len(person.teams) for person in members), 1),
                order=ORDERS[staffing.order[team]]
                if staffing.discipline[team] >= LEAST_DISCIPLINE
                else "no fixed order",
                change=changes.get(team, 0),
                extra_staff=extra.get(team),
            )
            for team in np.flatnonzero(staffing.is_limited).tolist()
        ]
        return SlaPlan(self._list_rows(figures, names, by, timed, extra), teams)

    def _list_rows(
        self,
        figures: PlanFigures,
        names: Sequence[tuple[str | None, ...]],
        by: dict[str, str],
        timed: CaseProgress,
        extra: dict[int, int | None],
    ) -> list[PlanRow]:
        """Return the rows by group and week, without the groups that expect nothing."""
        rules, rows = timed.cases.rules, []
        first_day = to_local_day(self._horizon.at_us, rules.zone)
        counts = np.round(figures[:3], 2)
        for group, values in enumerate(names):
            if by and not counts[:, group].any():
                continue
            for week in range(counts.shape[2]):
                met = None if figures.met is None else float(figures.met[group, week])
                decided = (met or 0) + float(figures.breaches[group, week])
                arrivals, still_open, breaches = counts[:, group, week].tolist()
                rows.append(
                    PlanRow(
                        group=name_group(values),
                        week=first_day + timedelta(weeks=week),
                        sla=rules.name,
                        arrivals=arrivals,
                        open=still_open,
                        breaches=breaches,
                        low=int(figures.low[group, week]),
                        high=int(figures.high[group, week]),
                        method="precedents" if met is None else "simulation",
                        met_share=round(met / decided, 4) if met is not None and decided else None,
                        extra_staff=extra.get(group),
                        groups=dict(zip(by, values, strict=True)),
                    )
                )
        return rows


def _group_cases(cases: Cases, columns: list[str]) -> tuple[Ints, list[tuple[str | None, ...]]]:
    return group_rows([latest_values(cases.log, column) for column in columns], len(cases))
