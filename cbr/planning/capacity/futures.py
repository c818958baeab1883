"""Draw the cases of one possible future, and play it through the desk's queues.

Each case repeats the stages of a past one. Only its waits for people are left out, since the
simulation decides those.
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
from .templates import NEVER_US, flag_templates, group_templates, match_open_cases

_SPARE_LOAD = 0.02  # a load may exceed a whole number by this much without a further seat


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


class _DrawnStages(NamedTuple):
    """The stages of one future's cases. All arrays but the first two have an entry for each stage.

    Attributes:
        case: With `offsets` and `stage`, as in `Future`.
        owner: The position of its case in `case`.
        origin_us: When that case arrives, or the moment if it is open.
    """

    case: Ints
    offsets: Ints
    stage: Ints
    owner: Ints
    origin_us: Ints
    team: Ints
    work_factor: Floats

    @property
    def head(self) -> Ints:
        """For each stage, the position of its case's first one."""
        return self.offsets[self.owner]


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

        is_template = flag_templates(stages, horizon)
        serving = stages.team[np.minimum(stages.run_last + 1, len(stages.team) - 1)]
        self._is_simulated = stages.awaits_work & staffing.is_limited[serving]
        pickup_us = staffing.pickup_us[serving] * ~stages.continues
        self._length_us = np.where(self._is_simulated, pickup_us, stages.end_us - stages.begin_us)
        self._templates = group_templates(
            np.flatnonzero(is_template), first_team, len(stages.teams)
        )
        may_last_us = np.where(self._is_simulated, NEVER_US, self._length_us)
        self._matches = match_open_cases(stages, staffing, is_template, is_timed, may_last_us)
        self._pace = learn_pace(stages, staffing.at_once, is_template, horizon)

    @property
    def stages_per_future(self) -> float:
        """About how many stages a future has."""
        cases = len(self.open) + self._arrivals.weekly.mean.sum()
        return float(cases * self._stages.cases.log.lengths.mean())

    def make(self, number: int, staffing: Staffing) -> Future:
        """Draw the future with this number, and simulate it with these people."""
        drawn = self._draw(np.random.default_rng([0, number]))
        tickets = self._to_tickets(drawn, staffing)
        ended_us = self._simulate(tickets, staffing, number)
        end_us = self._to_times(ended_us, drawn.stage, drawn.head, tickets.ready[drawn.owner])
        end_us = np.maximum(end_us, drawn.origin_us)
        is_first = drawn.head == np.arange(len(end_us))
        begin_us = np.where(is_first, drawn.origin_us, np.roll(end_us, 1))
        return Future(drawn.case, drawn.offsets, drawn.stage, begin_us, end_us)

    def _draw(self, rng: np.random.Generator) -> _DrawnStages:
        """Draw the new cases, and the past stages that each open or new case will repeat."""
        stages, cases = self._stages, self._stages.cases
        matched = self._matches.draw(slice(None), rng.random(len(self.open)))
        work_factor = self._pace.by_team.draw(rng)[:, 0]
        arrived_us, first_team, uniform = self._arrivals.draw(rng)
        repeated = self._templates.draw(first_team, uniform)

        first = np.append(matched, cases.first[repeated])
        lengths = np.maximum(cases.last[cases.log.case[first]] - first, 1)
        stage, owner = concat_ranges(first, lengths), np.repeat(np.arange(len(first)), lengths)
        # A case stays with its own team for as long as its template stayed with that one's.
        own_team = np.append(stages.team[cases.last[self.open]], first_team)[owner]
        is_kept = np.array([name is not None for name in stages.teams])[own_team]
        is_kept &= stages.team[stage] == stages.team[first][owner]
        team = np.where(is_kept, own_team, stages.team[stage])
        origin_us = np.append(np.full(len(self.open), self._horizon.at_us), arrived_us)[owner]
        return _DrawnStages(
            case=np.append(self.open, repeated),
            offsets=to_offsets(lengths),
            stage=stage,
            owner=owner,
            origin_us=origin_us,
            team=team,
            work_factor=work_factor[team],
        )

    def _to_tickets(self, drawn: _DrawnStages, staffing: Staffing) -> TicketStages:
        """Describe the stages for the kernel, with times from the moment on."""
        stages, stage, team = self._stages, drawn.stage, drawn.team
        present, heads = stages.cases.last[self.open], drawn.offsets[: len(self.open)]
        is_work = stages.phase[stage] == WORKING
        needs_seat = is_work & staffing.is_limited[team]

        at_once = np.where(needs_seat & (stage != stage[drawn.head]), staffing.at_once[stage], 1)
        length_us = self._length_us[stage] / at_once**self._pace.slowdown
        length_us[heads] -= stages.seen_us - stages.begin_us[present]
        length_us[heads[stage[heads] == present]] = NEVER_US  # it has no match, so it stays

        case, is_open = drawn.case[drawn.owner], drawn.owner < len(present)
        keys = self._find_keys(case, stage, stage[drawn.head], drawn.origin_us, is_open)
        key = keys.for_orders()[staffing.order[team], np.arange(len(stage))]
        key[~np.roll(stages.awaits_work[stage], 1)] = -np.inf  # a resumed case goes first
        ready_us = stages.clock.read(drawn.origin_us[drawn.offsets[:-1]]) - stages.now_us
        return TicketStages(
            offsets=drawn.offsets,
            ready=ready_us.astype(float),
            person=np.append(stages.person[present], np.full(len(drawn.case) - len(present), -1)),
            team=np.where(needs_seat, team, NO_TEAM),
            continues=stages.continues[stage],
            length=length_us.clip(0) * np.where(is_work, drawn.work_factor, 1),
            key=key,
            due=keys.due_us,
            allowed=np.nan_to_num(stages.progress.deadline_us[case], nan=NEVER_US),
            kind=np.roll(stages.kind[stage], 1),  # as it was while the case waited
        )

    def _simulate(self, tickets: TicketStages, staffing: Staffing, number: int) -> Floats:
        """Give each person seats for their load, run the queues, and return the stages' ends."""
        tree, rng = self._stages.tree, np.random.default_rng([1, number])
        loads = np.array([person.load for person in staffing.people])
        seat_counts = np.ceil(loads - _SPARE_LOAD).clip(1).astype(np.int64)
        person = np.repeat(np.arange(len(loads)), seat_counts)
        rest = (seat_counts / loads - 1).clip(0)[person]
        teams = [staffing.people[holder].teams for holder in person]
        seats = Seats(
            holder=person,
            person=np.array([staffing.people[holder].number for holder in person], np.int64),
            offsets=to_offsets(np.array(list(map(len, teams)), np.int64)),
            teams=np.array([team for seat_teams in teams for team in seat_teams], np.int64),
            rest=rest,
            free=rest * rng.exponential(tree.mean_work_us, len(rest)),
        )
        rules = QueueRules(
            by_wait=staffing.order == LONGEST_WAIT,
            by_claim=staffing.order == BY_WORK_ORDER,
            discipline=staffing.discipline,
            slowdown=self._pace.slowdown,
            spans=tree.quantiles.span_us,
            work=tree.median_work_us,
            scale=tree.scale,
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
            stages.end_us[stage[until]] - stages.begin_us[stage[first]] for until in (last, place)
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
        ahead_us = np.nan_to_num(left_us, nan=NEVER_US).astype(np.int64) + paused_us
        due_us = cases.clocks.time_at(cases.clocks.read(origin_us, case) + ahead_us, case)
        created_us = np.where(is_open, cases.log.time_us[cases.first[case]], origin_us)
        created, due = (
            (stages.clock.read(time_us) - stages.now_us).astype(float)
            for time_us in (created_us, due_us)
        )
        # The kernel fills in when a case joins a queue, unless it is in one already.
        present = cases.last[case]
        is_queued = (
            is_open & (stage == stages.run_last[first] + 1) & (stages.phase[present] == QUEUED)
        )
        queued_us = stages.begin_us[stages.run_first[present]] - stages.now_us
        return QueueKeys(created, np.where(is_queued, queued_us, 0.0), due, stages.priority[case])
