"""Learn whether people limit a desk's pace, and how much each of them takes on.

A person's *load* is the mean number of cases that they had in progress while cases waited for them.
It is 1 for someone who takes one case after another, less with breaks or other duties, and more for
someone who works on several at once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cbr.cases.phases import QUEUED
from cbr.data.columns import Flags, Floats, Ints
from cbr.measures.features.target_encoding import group_positions

from .arrivals import HOUR
from .orders import Waits, learn_orders
from .stages import Stages

RECENT_WEEKS = 8  # in which loads are measured
GONE_WEEKS = 2  # someone who has had no case for so long has left
MEMBER_SHARE = 0.1  # of a person's recent work makes them a member of a team
LEAST_WAITS = 20  # to estimate anything from them
OWN_WAITS = 100  # with fewer, a team is judged by the whole desk
# When people take up a case, they must have so many fewer others in progress than during its wait.
# The difference is 1 for someone who takes one case after another.
LEAST_FREED = 0.25
LEAST_CORRELATION = 0.15  # between a case's wait and the length of the queue that it joined
BEYOND_CHANCE = 3  # standard errors
STALE = 2  # times the 99th percentile of a team's waits; a longer wait is in nobody's queue
LEAST_BACKLOG = 3  # in mean lengths of work, to measure a load


class NoCapacityError(Exception):
    """The log shows no limit of capacity. The message says why."""


class Person(NamedTuple):
    """Someone who takes cases from some teams, the main one first."""

    teams: tuple[int, ...]
    load: float
    number: int = -1  # in `Stages.person`


@dataclass(frozen=True)
class Staffing:
    """A desk's people and queues. All arrays but the last have an entry for each team.

    Attributes:
        is_limited: Whether its cases wait for its people. Other teams' waits stay as they were.
        pickup_us: How long a case waits even if someone is free.
        stale_us: A case that has waited longer is not going to be taken up.
        order: A position in `ORDERS`, which the share `discipline` of the picks follows.
        at_once: For each stage of work, the cases that its person had in progress at its start.
    """

    people: list[Person]
    is_limited: Flags
    pickup_us: Floats
    stale_us: Floats
    order: Ints
    discipline: Floats
    at_once: Floats

    def list_members(self, team: int) -> list[Person]:
        """Return a team's people, first those who work for no other."""
        members = (person for person in self.people if team in person.teams)
        return sorted(members, key=lambda person: (len(person.teams), person.teams[0] != team))

    def with_changes(self, changes: Mapping[int, int]) -> Staffing:
        """Add people to teams, or take them away. Each has about the team's usual load."""
        staffing = self
        for team, change in changes.items():
            members, people = staffing.list_members(team), list(staffing.people)
            loads = np.array([person.load for person in self.list_members(team)])
            usual = float(np.median(loads[loads >= loads.max() / 4]))  # without rare helpers
            members.sort(key=lambda person: (len(person.teams), abs(person.load - usual)))
            for person in members[: max(-change, 0)]:
                people.remove(person)
                if others := tuple(other for other in person.teams if other != team):
                    load = person.load * len(others) / len(person.teams)
                    people.append(Person(others, load, person.number))
            staffing = replace(staffing, people=people + [Person((team,), usual)] * change)
        return staffing


class _Work(NamedTuple):
    """Stretches of work by one person on one case, and the wait before each."""

    stage: Ints
    person: Ints
    team: Ints
    begin_us: Floats
    end_us: Floats
    wait_us: Floats


def learn_staffing(stages: Stages) -> Staffing:
    """Learn the staffing, or raise `NoCapacityError`."""
    waits, work = _list_waits(stages), _list_work(stages)
    if len(work.person) < stages.is_start.sum() / 2:
        raise NoCapacityError("the log does not name the people who work on the cases")
    if np.gcd.reduce(np.diff(stages.cases.log.time_us)) >= HOUR:
        raise NoCapacityError("the log's times are too coarse to show when people are busy")

    def find_quantiles(level: float, among: Flags) -> Floats:
        """Return a quantile of some waits for each team, or the desk's if the team has few."""
        team, wait_us = work.team[among], work.wait_us[among]
        of_desk = np.quantile(wait_us, level) if len(wait_us) >= LEAST_WAITS else 0.0
        values = np.full(len(stages.teams), of_desk)
        for rows in group_positions(team):
            if len(rows) >= LEAST_WAITS:
                values[team[rows[0]]] = np.quantile(wait_us[rows], level)
        return values

    since_stop_us, others, chance_others = _observe_people(work)
    was_free = np.isfinite(since_stop_us) & (since_stop_us > work.wait_us)  # for the whole wait
    is_limited = _test_limits(work, waits, others, chance_others, len(stages.teams))

    stale_us = STALE * np.maximum(find_quantiles(0.99, work.wait_us >= 0), stages.clock.day_us)
    is_stale = np.isinf(waits.until_us) & (stages.seen_us - waits.since_us > stale_us[waits.team])
    waits = Waits._make(column[~is_stale] for column in waits)
    people = _find_people(
        stages,
        work,
        waits._replace(since_us=waits.since_us + find_quantiles(0.9, was_free)[waits.team]),
    )
    staffed_teams = [team for person in people for team in person.teams]
    is_limited &= np.isin(np.arange(len(is_limited)), staffed_teams)
    if not is_limited.any():
        raise NoCapacityError(
            "the log shows no limit of capacity: cases do not wait for people to finish others"
        )
    pickup_us, at_once = find_quantiles(0.5, was_free), np.ones(len(stages.team))
    at_once[work.stage] += others
    is_shared = any(len(person.teams) > 1 for person in people)
    order, discipline = learn_orders(stages, waits, is_shared)
    return Staffing(
        people=people,
        is_limited=is_limited,
        pickup_us=pickup_us,
        stale_us=stale_us,
        order=order,
        discipline=discipline,
        at_once=at_once[stages.run_first],
    )


def _list_waits(stages: Stages) -> Waits:
    """List the waits that ended with a start of work, and then those that still last."""
    cases, starts = stages.cases, np.flatnonzero(stages.is_start & np.roll(stages.awaits_work, 1))
    waiting = cases.last[~cases.finished & (stages.phase[cases.last] == QUEUED)]
    stage = np.append(starts - 1, waiting)
    return Waits(
        stage=stage,
        team=stages.team[np.append(starts, waiting)],
        since_us=stages.begin_us[stages.run_first[stage]].astype(float),
        until_us=np.append(stages.begin_us[starts], np.full(len(waiting), np.inf)),
    )


def _list_work(stages: Stages) -> _Work:
    """List the stretches of work whose person is known. The wait is NaN if there was none."""
    starts = np.flatnonzero(stages.is_start & (stages.person >= 0))
    begin_us, end_us = stages.begin_us[starts], stages.end_us[stages.run_last[starts]]
    has_waited = np.roll(stages.awaits_work, 1)[starts]
    wait_us = np.where(has_waited, begin_us - stages.begin_us[stages.run_first[starts - 1]], np.nan)
    return _Work(
        stage=starts,
        person=stages.person[starts],
        team=stages.team[starts],
        begin_us=begin_us.astype(float),
        end_us=end_us.astype(float),
        wait_us=wait_us,
    )


def _observe_people(work: _Work) -> tuple[Floats, Floats, Floats]:
    """Describe the person at each start of work.

    Returns the time since they last stopped other work, how many other cases they had in progress,
    and how many they had on average while this case waited.
    """
    since_us, others, chance_others = np.zeros((3, len(work.person)))
    for rows in filter(len, group_positions(work.person)):
        begin_us, end_us, wait_us = work.begin_us[rows], work.end_us[rows], work.wait_us[rows]
        is_real = end_us > begin_us
        stops_us = np.append(-np.inf, np.sort(end_us[is_real]))
        stopped = stops_us.searchsorted(begin_us, "right") - 1
        since_us[rows] = begin_us - stops_us[stopped]
        others[rows] = (
            np.sort(begin_us[is_real]).searchsorted(begin_us, "right") - stopped - is_real
        )
        times_us, held_us = _accumulate(begin_us, end_us, begin_us.min(), np.inf)
        before_us, after_us = np.interp([begin_us - wait_us, begin_us], times_us, held_us)
        chance_others[rows] = (after_us - before_us) / np.maximum(wait_us, 1)
    return since_us, others, chance_others


def _test_limits(
    work: _Work, waits: Waits, others: Floats, chance_others: Floats, teams: int
) -> Flags:
    """Flag the teams whose cases wait for their people. That takes two kinds of evidence.

    People take up a waiting case when they have fewer others than they had during its wait, and
    cases wait longer behind a longer queue. A team with few waits is taken to be like the desk.
    """
    from scipy.stats import spearmanr

    has_waited, ahead = work.wait_us > 0, np.zeros(len(work.team))
    for team in np.unique(work.team).tolist():
        is_team_work, is_team_wait = work.team == team, waits.team == team
        joined_us = (work.begin_us - work.wait_us)[is_team_work]
        ahead[is_team_work] = np.sort(waits.since_us[is_team_wait]).searchsorted(joined_us)
        ahead[is_team_work] -= np.sort(waits.until_us[is_team_wait]).searchsorted(joined_us)

    def is_limited(among: Flags) -> bool:
        freed, is_known = (chance_others - others)[among & has_waited], among & (work.wait_us >= 0)
        queue_length, wait_us = ahead[is_known], work.wait_us[is_known]
        if len(freed) < LEAST_WAITS or not np.ptp(queue_length) or not np.ptp(wait_us):
            return False
        correlation = spearmanr(queue_length, wait_us).statistic
        return bool(
            freed.mean() > max(LEAST_FREED, BEYOND_CHANCE * freed.std() / np.sqrt(len(freed)))
            and correlation > max(LEAST_CORRELATION, BEYOND_CHANCE / np.sqrt(is_known.sum()))
        )

    counts = np.bincount(work.team[has_waited], minlength=teams)
    flags = np.full(teams, is_limited(np.ones(len(ahead), np.bool_)))
    for team in np.flatnonzero(counts >= OWN_WAITS).tolist():
        flags[team] = is_limited(work.team == team)
    return flags


def _find_people(stages: Stages, work: _Work, backlog: Waits) -> list[Person]:
    """Find who works at the desk now, for which teams, and with which load."""
    now_us, week_us, people = stages.seen_us, stages.clock.week_us, []
    least_us = LEAST_BACKLOG * float(np.mean(work.end_us - work.begin_us))
    for rows in group_positions(work.person):
        if work.end_us[rows].max() < now_us - GONE_WEEKS * week_us:
            continue
        since_us = max(now_us - RECENT_WEEKS * week_us, work.begin_us[rows].min())
        rows = rows[work.end_us[rows] >= since_us]
        counts = np.bincount(work.team[rows])
        is_member = counts >= min(MEMBER_SHARE * len(rows), counts.max())
        teams = [team for team in np.argsort(-counts, kind="stable").tolist() if is_member[team]]

        is_theirs = np.isin(backlog.team, teams)
        joined_us, left_us = (
            bounds_us[is_theirs].clip(since_us, now_us)
            for bounds_us in (backlog.since_us, backlog.until_us)
        )
        times_us, backlog_us = _accumulate(joined_us, left_us, since_us, 1)
        begin_us, end_us = work.begin_us[rows], work.end_us[rows]
        if backlog_us[-1] >= least_us:
            before_us, after_us = np.interp([begin_us, end_us], times_us, backlog_us)
            load = (after_us - before_us).sum() / backlog_us[-1]
        else:  # they were seldom needed, so go by how many cases they had when they took one
            begun, ended = (
                np.sort(bounds_us).searchsorted(begin_us, "right")
                for bounds_us in (begin_us, end_us)
            )
            load = max(np.quantile(begun - ended, 0.98, method="higher"), 1)
        if load > 0:
            people.append(Person(tuple(teams), round(float(load), 3), int(work.person[rows[0]])))
    return people


def _accumulate(
    begin_us: Floats, end_us: Floats, since_us: float, most: float
) -> tuple[Floats, Floats]:
    """Return some times, and the total length of the intervals until each of them.

    At any time, up to `most` intervals count.
    """
    is_real = end_us > begin_us
    times_us = np.concatenate([[since_us], begin_us[is_real], end_us[is_real]])
    order = np.argsort(times_us, kind="stable")
    counts = np.repeat([0, 1, -1], [1, is_real.sum(), is_real.sum()])[order].cumsum()[:-1]
    return times_us[order], np.append(0, (np.diff(times_us[order]) * counts.clip(0, most)).cumsum())
