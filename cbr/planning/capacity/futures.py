"""Draw the cases of one possible future, and play it through the desk's queues.

A new case repeats the stages of a recent one. An open case goes on like a recent one that was in
the same situation. Only the waits for people are left out, since the simulation decides those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.phases import QUEUED, WORKING
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.log import concat_ranges, to_offsets
from cbr.kernels.queueing import NO_TEAM, QueueRules, Seats, TicketStages, simulate_queues

from .arrivals import ArrivalForecast, Horizon
from .orders import BY_WORK_ORDER, LONGEST_WAIT, QueueKeys
from .pace import learn_pace
from .staffing import Staffing
from .stages import Stages

SETTLED = 0.9  # a case is repeated only if this share of cases would have finished by now
_SPARE_LOAD = 0.02  # above a whole number, which needs no further seat
_NEVER_US = 10**15


class Future(NamedTuple):
    """The cases of one future: first the open ones, and then the new ones.

    Attributes:
        case: For each case, the one in `Stages` that it is or that it repeats.
        offsets: Where each case's stages begin.
        stage: For each stage, the one in `Stages` that it repeats.
        begin_us: For each stage, when it begins. An open case's first begins at the moment.
    """

    case: Ints
    offsets: Ints
    stage: Ints
    begin_us: Ints
    end_us: Ints


class _Choices(NamedTuple):
    """For each of some cases, a range of `options` to draw from."""

    options: Ints
    first: Ints
    size: Ints

    def draw(self, chosen: Ints | slice, uniform: Floats) -> Ints:
        return self.options[self.first[chosen] + (uniform * self.size[chosen]).astype(np.int64)]


class FutureMaker:
    """Makes the futures of one desk. The same number gives the same cases under any staffing."""

    def __init__(
        self, stages: Stages, staffing: Staffing, horizon: Horizon, is_timed: Flags, factor: float
    ) -> None:
        """`is_timed` flags the stages that the SLA covers, and `factor` scales the arrivals."""
        cases, self._stages, self._horizon = stages.cases, stages, horizon
        self.open = np.flatnonzero(~cases.finished)
        first_team = stages.team[cases.first]
        self._arrivals = ArrivalForecast.learn(
            stages.started_us, first_team, len(stages.teams), horizon, cases.rules
        ).scaled(factor)

        is_model = _flag_models(stages, horizon)
        serving = stages.team[np.minimum(stages.run_last + 1, len(stages.team) - 1)]
        self._is_simulated = stages.awaits_work & staffing.is_limited[serving]
        pickup_us = staffing.pickup_us[serving] * ~stages.continues
        self._length_us = np.where(self._is_simulated, pickup_us, stages.end_us - stages.begin_us)
        self._models = _group_models(np.flatnonzero(is_model), first_team, len(stages.teams))
        self._matches = self._match_open_cases(staffing, is_model, is_timed)
        self._pace = learn_pace(stages, staffing.at_once, is_model, horizon)

    @property
    def stages_per_future(self) -> float:
        """About how many stages a future has."""
        cases = len(self.open) + self._arrivals.weekly.mean.sum()
        return float(cases * self._stages.cases.log.lengths.mean())

    def make(self, number: int, staffing: Staffing) -> Future:
        """Draw the future with this number, and simulate it with these people."""
        stages, cases, at_us = self._stages, self._stages.cases, self._horizon.at_us
        rng, present = np.random.default_rng([0, number]), cases.last[self.open]
        matched = self._matches.draw(slice(None), rng.random(len(present)))
        work_factor = self._pace.by_team.draw(rng)[:, 0]
        arrived_us, first_team, uniform = self._arrivals.draw(rng)
        repeated = self._models.draw(first_team, uniform)

        case, first = np.append(self.open, repeated), np.append(matched, cases.first[repeated])
        lengths = np.maximum(cases.last[cases.log.case[first]] - first, 1)
        stage, offsets = concat_ranges(first, lengths), to_offsets(lengths)
        owner, heads = np.repeat(np.arange(len(case)), lengths), offsets[: len(present)]

        # An open case stays with its own team for as long as its match stayed with that one's.
        team, own_team = stages.team[stage], np.append(stages.team[present], first_team)
        has_team = np.array([name is not None for name in stages.teams])[own_team]
        team = np.where(
            has_team[owner] & (team == stages.team[first][owner]), own_team[owner], team
        )
        is_work = stages.phase[stage] == WORKING
        needs_seat = is_work & staffing.is_limited[team]
        at_once = np.where(needs_seat & (stage != first[owner]), staffing.at_once[stage], 1)
        length_us = self._length_us[stage] / at_once**self._pace.slowdown
        length_us[heads] -= stages.now_us - stages.begin_us[present]
        length_us[heads[matched == present]] = _NEVER_US
        length_us = length_us.clip(0) * np.where(is_work, work_factor[team], 1)

        origin_us = np.append(np.full(len(present), at_us), arrived_us)
        keys = self._find_keys(
            case[owner], stage, first[owner], origin_us[owner], owner < len(present)
        )
        order = staffing.order[team]
        key = keys.for_orders()[order, np.arange(len(order))]
        key[~np.roll(stages.awaits_work[stage], 1)] = -np.inf  # a resumed case goes first
        kind = np.roll(stages.kind[stage], 1)
        tickets = TicketStages(
            offsets,
            (stages.clock.read(origin_us) - stages.now_us).astype(float),
            np.append(stages.person[present], np.full(len(repeated), -1)),
            np.where(needs_seat, team, NO_TEAM),
            stages.continues[stage],
            length_us,
            key,
            keys.due_us,
            np.nan_to_num(stages.progress.deadline_us[case[owner]], nan=_NEVER_US),
            kind,
        )
        ended_us = self._simulate(tickets, staffing, number)
        end_us = np.maximum(
            self._to_times(ended_us, stage, offsets[owner], tickets.ready[owner]), origin_us[owner]
        )
        begin_us = np.roll(end_us, 1)
        begin_us[offsets[:-1]] = origin_us
        return Future(case, offsets, stage, begin_us, end_us)

    def _simulate(self, tickets: TicketStages, staffing: Staffing, number: int) -> Floats:
        tree, rng = self._stages.tree, np.random.default_rng([1, number])
        loads = np.array([person.load for person in staffing.people])
        counts = np.ceil(loads - _SPARE_LOAD).clip(1).astype(np.int64)
        person = np.repeat(np.arange(len(loads)), counts)
        rest = (counts / loads - 1).clip(0)[person]
        teams = [staffing.people[j].teams for j in person]
        seats = Seats(
            person,
            np.array([staffing.people[j].number for j in person], np.int64),
            to_offsets(np.array(list(map(len, teams)), np.int64)),
            np.array([team for of_seat in teams for team in of_seat], np.int64),
            rest,
            rest * rng.exponential(tree.mean_work_us, len(rest)),
        )
        rules = QueueRules(
            staffing.order == LONGEST_WAIT,
            staffing.order == BY_WORK_ORDER,
            staffing.discipline,
            self._pace.slowdown,
            tree.quantiles.span_us,
            tree.median_work_us,
            tree.mean_work_us,
        )
        return np.asarray(simulate_queues(tickets, seats, rules, self._end_us, number))

    @property
    def _end_us(self) -> float:
        return float(self._stages.clock.read(self._horizon.edges_us[-1]) - self._stages.now_us)

    def _to_times(self, ended_us: Floats, stage: Ints, head: Ints, ready_us: Floats) -> Ints:
        """Convert the ends of stages to times, and spread each simulated wait over its stages."""
        stages, place = self._stages, np.arange(len(stage))
        ended_us = np.minimum(ended_us, self._end_us + stages.clock.week_us)
        first = np.maximum(place + stages.run_first[stage] - stage, head)
        last = np.where(self._is_simulated[stage], place + stages.run_last[stage] - stage, place)
        since_us = np.where(first == head, ready_us, ended_us[first - 1])
        whole_us, part_us = (
            stages.end_us[stage[x]] - stages.begin_us[stage[first]] for x in (last, place)
        )
        share = np.where(last > place, part_us / np.maximum(whole_us, 1), 1)
        reading_us = since_us + share * (ended_us[last] - since_us)
        return stages.clock.time_at(stages.now_us + reading_us.round().astype(np.int64))

    def _find_keys(
        self, case: Ints, stage: Ints, first: Ints, origin_us: Ints, is_open: Flags
    ) -> QueueKeys:
        """Return what decides each stage's place in a queue, with times from the moment on."""
        stages, cases, progress = self._stages, self._stages.cases, self._stages.progress
        left_us = np.where(is_open, progress.due_in_us[case], progress.deadline_us[case])
        paused_us = cases.paused_us[stage] - cases.paused_us[first]
        ahead_us = np.nan_to_num(left_us, nan=_NEVER_US).astype(np.int64) + paused_us
        due_us = cases.clocks.time_at(cases.clocks.read(origin_us, case) + ahead_us, case)
        created_us = np.where(is_open, cases.log.time_us[cases.first[case]], origin_us)
        created, due = (
            (stages.clock.read(x) - stages.now_us).astype(float) for x in (created_us, due_us)
        )
        # The kernel fills in when a case joins a queue, unless it is in one already.
        present = cases.last[case]
        is_queued = (
            is_open & (stage == stages.run_last[first] + 1) & (stages.phase[present] == QUEUED)
        )
        queued_us = stages.begin_us[stages.run_first[present]] - stages.now_us
        return QueueKeys(created, np.where(is_queued, queued_us, 0.0), due, stages.priority[case])

    def _match_open_cases(self, staffing: Staffing, is_model: Flags, is_timed: Flags) -> _Choices:
        """Find the past stages that each open case may go on from.

        They are of its phase, have lasted as long, and are of its kind if any is. A case that has
        outlasted them all, or has been forgotten in a queue, gets its own stage and stays there.
        """
        stages, present = self._stages, self._stages.cases.last[self.open]
        past = np.flatnonzero(is_model[stages.cases.log.case] & ~stages.is_last)
        waited_us = stages.now_us - stages.begin_us[stages.run_first[present]]
        is_queued = (stages.phase[present] == QUEUED) & staffing.is_limited[stages.team[present]]
        is_stale = is_queued & (waited_us > staffing.stale_us[stages.team[present]])
        lasted_us = np.where(self._is_simulated, _NEVER_US, self._length_us)[past]
        age_us = stages.now_us - stages.begin_us[present]

        situation = 2 * stages.phase.astype(np.int64) + is_timed
        parts, first, count = [present], np.arange(len(present)), np.ones(len(present), np.int64)
        for label in (situation, situation + 6 * stages.kind):  # the finer match replaces the other
            ranks = np.unique(np.append(lasted_us, age_us), return_inverse=True)[1]
            keys = np.append(label[past], label[present]) * (len(ranks) + 1) + ranks
            order = np.argsort(keys[: len(past)], kind="stable")
            low = keys[order].searchsorted(keys[len(past) :], "right")
            high = label[past][order].searchsorted(label[present], "right")
            has_match = (high > low) & ~is_stale
            first[has_match] = (low + sum(map(len, parts)))[has_match]
            count[has_match] = (high - low)[has_match]
            parts.append(past[order])
        return _Choices(np.concatenate(parts), first, count)


def _flag_models(stages: Stages, horizon: Horizon) -> Flags:
    """Flag the finished cases to repeat, but not the newest, of which only the quick have ended."""
    cases = stages.cases
    started_us, ended_us = stages.started_us, cases.log.time_us[cases.last]
    is_recent = cases.finished & (started_us >= horizon.since_us)
    is_recent = is_recent if is_recent.any() else cases.finished
    settled_us = horizon.seen_us - np.quantile((ended_us - started_us)[is_recent], SETTLED)
    return is_recent & (started_us <= max(settled_us, np.median(started_us[is_recent])))


def _group_models(models: Ints, first_team: Ints, teams: int) -> _Choices:
    """Group the cases to repeat by the team that got them. A team with none takes from all."""
    counts = np.bincount(first_team[models], minlength=teams)
    first = np.where(counts, to_offsets(counts)[:-1], 0)
    options = models[np.argsort(first_team[models], kind="stable")]
    return _Choices(options, first, np.where(counts, counts, len(models)))
