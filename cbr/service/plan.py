"""Plan a desk's next weeks: its arrivals, backlog and breaches, also with other staff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints, to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.markup.chart import COLOURS, Axis, draw_chart
from cbr.data.markup.notebook import display, to_data_frame
from cbr.kernels.threads import map_in_threads
from cbr.planning.capacity.arrivals import Horizon
from cbr.planning.capacity.extrapolation import estimate_chances
from cbr.planning.capacity.planner import HISTORY_US, PlannedTeam, Planner, PlanRow, SlaPlan
from cbr.planning.capacity.what_if import NO_TEAM_NAME, WhatIf
from cbr.sla.conditions import require_column
from cbr.sla.moments import LAST_EVENT
from cbr.sla.rules import DEFAULT, as_names
from cbr.stores.protocols import History

from .scoring import CasesToScore, ScoringOptions, choose_cases

MOST_WEEKS = 26
LAST_YEAR = 9998  # so that every week has a date


class Plan(list[PlanRow]):
    """The rows of a plan, by SLA, group and week.

    Attributes:
        at: The moment from which the weeks count.
        teams: What a simulation has learned about each team.
        reason: Why the plan rests on precedents alone, or None if it is a simulation.
        target: The share that each team was to meet, if one was asked for.
    """

    def __init__(self, parts: Sequence[SlaPlan], at: datetime, target: float | None) -> None:
        super().__init__(row for part in parts for row in part.rows)
        self.teams: list[PlannedTeam] = [team for part in parts for team in part.teams]
        self.at, self.reason, self.target = at, parts[0].reason, target

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame."""
        return to_data_frame(self, PlanRow)

    def _repr_html_(self) -> str:
        charts = [_draw_breaches(self)] if self else []
        return display(*charts, tabulate_plan(self), tabulate_teams(self), *describe_plan(self))


def plan(history: History, options: ScoringOptions, keywords: Mapping[str, Any]) -> Plan:
    """Return the plan for `PlanKeywords`."""
    weeks, what_if = keywords["weeks"], WhatIf.parse(keywords)
    if weeks not in range(1, MOST_WEEKS + 1):
        raise InputError(Option("weeks"), f" must be from 1 to {MOST_WEEKS}")
    if options.at == LAST_EVENT:
        raise InputError("a plan is as of one moment: give ", Option("at"), " a time, or now")
    slas = choose_cases(history, None, options)
    default, at_us = slas[0], slas[0].at_us
    if to_datetime(at_us).year > LAST_YEAR:
        raise InputError(Option("at"), f" must be no later than the year {LAST_YEAR} for a plan")
    if default.cases.rules.name != DEFAULT:  # people work on all cases, whichever SLA is asked for
        at = to_datetime(at_us)
        (default,) = choose_cases(history, None, replace(options, at=at, sla=None, deadline=None))
    names = as_names(keywords.get("by") or ())
    by = {name: require_column(Option("by"), name, default.attributes) for name in names}

    seen_us = min(at_us, history.newest_us() or at_us)
    horizon = Horizon.from_weeks(at_us, int(weeks), seen_us - HISTORY_US, seen_us)
    recent = _read_recent(default, horizon)
    planner = Planner(recent, default.work_model().tree, horizon, by)
    parts = [
        planner.plan(
            recent if sla is default else _read_recent(sla, horizon),
            what_if,
            partial(_forecast_open_cases, sla),
        )
        for sla in slas
    ]
    return Plan(parts, to_datetime(at_us), what_if.target)


def describe_plan(plan: Plan) -> list[str]:
    """Return the sentences that say what a plan rests on."""
    if plan.reason:
        return [
            f"This rests on precedents alone, because {plan.reason}. "
            "It assumes that cases will take as long as they have lately, however many arrive."
        ]
    notes = ["This is an estimate, from simulating the people and queues of the last weeks."]
    if plan.target and any(team.extra_staff for team in plan.teams):
        notes.append(f"The figures count the extra people needed to meet {100 * plan.target:g}%.")
    if plan.target and any(team.extra_staff is None for team in plan.teams):
        notes.append(
            "Where no number of people is enough, too many cases are late even without a queue."
        )
    return notes


def tabulate_plan(plan: Plan) -> list[list[str]]:
    """Return the rows as text, after a row of headers."""
    has_several_slas, by = len({row.sla for row in plan}) > 1, list(plan[0].groups if plan else ())
    figures = ["arrivals", "open", "breaches", "80% range", *["met"] * (not plan.reason)]
    table = [[*by, *["sla"] * has_several_slas, "week", *figures]]
    for row in plan:
        counts = f"{row.arrivals:,.0f}", f"{row.open:,.0f}", f"{row.breaches:,.1f}"
        met = "-" if row.met_share is None else f"{row.met_share:.0%}"
        cells = [*counts, f"{row.low:,} to {row.high:,}", met][: len(figures)]
        names = (value or NO_TEAM_NAME for value in row.groups.values())
        table.append([*names, *[row.sla] * has_several_slas, row.week.isoformat(), *cells])
    return table


def tabulate_teams(plan: Plan) -> list[list[str]]:
    """Return the simulated teams as text, after a row of headers."""
    teams = plan.teams if plan.target else list({team.team: team for team in plan.teams}.values())
    has_several_slas = len({team.sla for team in teams}) > 1
    needs = [f"needs for {100 * plan.target:g}%"] if plan.target else []
    table = [
        ["team", *["sla"] * has_several_slas, "order", "people", "cases at once today", *needs]
    ]
    for team in teams:
        people = f"{team.people} {team.change:+}" if team.change else str(team.people)
        extra = "no number is enough" if team.extra_staff is None else f"{team.extra_staff:+}"
        cells = [team.order, people, f"{team.capacity:.1f}", *[extra] * len(needs)]
        table.append([team.team or NO_TEAM_NAME, *[team.sla] * has_several_slas, *cells])
    return table


def _draw_breaches(plan: Plan) -> Element:
    """Draw the weekly breaches of the groups that have most."""
    weeks, lines = sorted({row.week for row in plan}), defaultdict(list)
    for row in plan:
        name = (row.group or NO_TEAM_NAME) + f" ({row.sla})" * (row.sla != DEFAULT)
        lines[name].append((float(weeks.index(row.week)), row.breaches))
    by_size = sorted(lines, key=lambda name: -sum(breaches for _, breaches in lines[name]))
    largest = by_size[: len(COLOURS) - 1]
    ticks = {
        float(place): f"{weeks[place]:%b %d}" for place in range(0, len(weeks), -(-len(weeks) // 6))
    }
    axes = (
        Axis("week", {-0.5: "", len(weeks) - 0.5: ""} | ticks),
        Axis.up_to("breaches", max(row.breaches for row in plan)),
    )
    return draw_chart("Expected breaches", *axes, {name: lines[name] for name in largest})


def _read_recent(sla: CasesToScore, horizon: Horizon) -> CaseProgress:
    """Return the open cases, and then those that finished within the horizon's history."""
    finished = sla.stores.cases.finished_since(horizon.since_us)
    cases = Cases.concat([sla.cases, finished], sla.cases.rules)
    return CaseProgress.at(cases, sla.at_us, sla.deadline)


def _forecast_open_cases(sla: CasesToScore, cases: Cases, ends_us: Ints) -> tuple[Floats, Floats]:
    """Return each case's chances of having breached and of having finished by these times."""
    if not len(cases):
        return np.zeros((0, len(ends_us))), np.zeros((0, len(ends_us)))
    jobs = sla._replace(cases=cases).prepare_jobs()
    parts = map_in_threads(lambda job: estimate_chances(job.run(), ends_us), jobs)
    breached, finished = map(np.vstack, zip(*parts, strict=True))
    return breached, finished
