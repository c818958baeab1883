"""Decide which waiting ticket to take next, and simulate a desk that works through its queues.

These kernels run on the host under every backend. All times are in one unit, which may be any.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

LEAST_LOSS = 0.02  # of the chance of being on time; a smaller loss may be noise
# A ticket that takes e times its allowance counts like one of mean work with this loss.
OVERDUE_LOSS = 0.2
NO_TEAM = -1
_CERTAIN = 0.995  # no estimated chance is above this, or as near to 0
# The events of a simulation, in the order in which those of one time are handled: a ticket begins,
# the desk opens, a stage has had its length, a seat becomes free, and a team gets a ticket.
_BEGIN, _OPEN, _END, _FREE, _OFFER = range(5)


class WorkScale(NamedTuple):
    """A desk's mean work on a ticket, and how long a ticket waits if it is passed over."""

    mean_work: float
    wait: float


@compiled
def _chance_beyond(quantiles: Floats, time: float) -> float:
    """Return the chance that a value exceeds `time`, given its evenly spaced quantiles."""
    if time < 0:
        return 1.0
    above = np.searchsorted(quantiles, time, "right")
    if above == 0 or above == len(quantiles):
        return _CERTAIN if above == 0 else 1 - _CERTAIN
    low, high = quantiles[above - 1], quantiles[above]
    below = (above - 1 + (time - low) / (high - low)) / (len(quantiles) - 1)
    return float(min(max(1 - below, 1 - _CERTAIN), _CERTAIN))


@compiled
def _weigh(
    spans: Floats, work: float, allowed: float, left: float, scale: WorkScale
) -> tuple[float, float, float, float]:
    """Return one ticket's row of `weigh_tickets`."""
    late_now, late_after_wait = (
        _chance_beyond(spans, left),
        _chance_beyond(spans, left - scale.wait),
    )
    by_loss = (
        (late_after_wait - late_now) * scale.mean_work / work
        if late_after_wait - late_now > LEAST_LOSS
        else 0.0
    )
    by_delay = OVERDUE_LOSS * np.log(max((allowed - left + work) / allowed, 1.0))
    return late_now, late_after_wait, by_loss, by_delay


@compiled
def weigh_tickets(
    spans: Floats, kind: Ints, work: Floats, allowed: Floats, left: Floats, scale: WorkScale
) -> Floats:
    """Return four figures for each waiting ticket, as [figure, ticket].

    They are its chance of being late if it is started now, the same after a wait, and two claims to
    be next. One is the chance that the wait loses, for each unit of work. The other grows with the
    ticket's delay, so that no overdue ticket starves. The larger claim counts.

    Args:
        spans: For each kind of ticket, the quantiles of the time from starting it to its end.
        kind: Each ticket's row in `spans`.
        left: The time until each ticket's deadline.
    """
    figures = np.empty((4, len(kind)))
    for ticket in range(len(kind)):
        row = _weigh(spans[kind[ticket]], work[ticket], allowed[ticket], left[ticket], scale)
        figures[0, ticket], figures[1, ticket], figures[2, ticket], figures[3, ticket] = row
    return figures


class TicketStages(NamedTuple):
    """Tickets and their stages. The first three arrays are for tickets, and the rest for stages.

    Attributes:
        offsets: Where each ticket's stages begin.
        ready: When its first stage begins.
        person: Who works on it in that stage, or -1.
        team: The team of which a stage needs a seat, or `NO_TEAM`.
        continues: Whether it keeps the seat of the stage before.
        key: Its place in the queue, where the smallest comes first.
        due: With `allowed` and `kind`, what `weigh_tickets` needs of it.
    """

    offsets: Ints
    ready: Floats
    person: Ints
    team: Ints
    continues: Flags
    length: Floats
    key: Floats
    due: Floats
    allowed: Floats
    kind: Ints


class Seats(NamedTuple):
    """Places for one ticket in progress. A person who works on several at once has several.

    Attributes:
        holder: Who has each seat, counted from 0.
        person: The same, as `TicketStages` names people.
        offsets: Where the teams that each seat serves begin in `teams`.
        rest: After a ticket, it stays empty for this multiple of the time that it was taken.
        free: When it is first free, unless a ticket has it from the start.
    """

    holder: Ints
    person: Ints
    offsets: Ints
    teams: Ints
    rest: Floats
    free: Floats


class QueueRules(NamedTuple):
    """How each team picks its next ticket. The last three fields are for `weigh_tickets`.

    Attributes:
        by_wait: Whether the time of joining the queue is added to the key.
        by_claim: Whether the larger claim comes first, so that the key only breaks ties.
        discipline: The share of picks that follow the order. The others are random.
        slowdown: Work lasts longer by the number of the person's tickets to this power.
    """

    by_wait: Flags
    by_claim: Flags
    discipline: Floats
    slowdown: float
    spans: Floats
    work: Floats
    scale: WorkScale


@compiled
def _find_seat(seats: Seats, is_free: Flags, busy: Ints, team: int, person: int) -> int:
    """Return a free seat of a team, or -1: the person's, or the least busy and least shared."""
    best, best_cost = -1, np.inf
    for seat in range(len(is_free)):
        if is_free[seat]:
            first, last = seats.offsets[seat], seats.offsets[seat + 1]
            cost = busy[seats.holder[seat]] + 1 - 1 / (last - first)
            cost = -1 if person >= 0 and seats.person[seat] == person else cost
            for j in range(first, last):
                if seats.teams[j] == team and cost < best_cost:
                    best, best_cost = seat, cost
    return best


@compiled
def _pick(
    tickets: TicketStages, rules: QueueRules, keys: Floats, queue: Ints, team: int, now: float
) -> tuple[int, float]:
    """Return the position of the next stage in a queue that is sorted by key, and its claim."""
    if keys[queue[0]] == -np.inf:
        return 0, np.inf
    if np.random.random() >= rules.discipline[team]:
        return int(np.random.random() * len(queue)), 0.0
    best, best_claim = 0, 0.0
    for position in range(len(queue) if rules.by_claim[team] else 0):
        stage = queue[position]
        kind, left = tickets.kind[stage], tickets.due[stage] - now
        row = _weigh(rules.spans[kind], rules.work[kind], tickets.allowed[stage], left, rules.scale)
        if max(row[2], row[3]) > best_claim:
            best, best_claim = position, max(row[2], row[3])
    return best, best_claim


@compiled
def simulate_queues(
    tickets: TicketStages, seats: Seats, rules: QueueRules, until: float, seed: int
) -> Floats:
    """Return when each stage ends, or infinity if that is after `until`.

    A stage lasts for its length, and then for as long as the next one waits for a seat. A ticket's
    first stage has begun already, so it never waits: it takes a seat only if one is free.
    """
    np.random.seed(seed)
    offsets, teams, count = tickets.offsets, len(rules.discipline), len(tickets.length)
    ends, keys, owner = np.full(count, np.inf), tickets.key.copy(), np.zeros(count, np.int64)
    seat_of, busy = np.full(len(tickets.ready), -1), np.zeros(len(seats.rest), np.int64)
    is_free, taken = np.ones(len(seats.rest), np.bool_), np.zeros(len(seats.rest))
    # Each team's queue is a sorted run of `waiting`, with room for all of the team's stages.
    heads, waiting = np.zeros(teams + 1, np.int64), np.zeros(count, np.int64)
    for stage in range(count):
        heads[tickets.team[stage] + 1] += tickets.team[stage] != NO_TEAM
    heads = np.cumsum(heads)
    tails = heads.copy()

    events = [(np.inf, _FREE, 0)]
    for ticket in range(len(tickets.ready)):
        owner[offsets[ticket] : offsets[ticket + 1]] = ticket
        heapq.heappush(events, (tickets.ready[ticket], _BEGIN, offsets[ticket]))
    heapq.heappush(events, (0.0, _OPEN, 0))

    while events[0][0] <= until:
        now, event, subject = heapq.heappop(events)
        stage, seat = -1, -1  # the stage that this event begins, if any, and its seat
        if event == _OPEN:
            for idle in range(len(is_free)):
                if is_free[idle] and seats.free[idle] > 0:
                    is_free[idle] = False
                    heapq.heappush(events, (seats.free[idle], _FREE, idle))
        elif event == _BEGIN:
            stage = subject
            seat = _find_seat(
                seats, is_free, busy, tickets.team[stage], tickets.person[owner[stage]]
            )
        elif event == _END:
            ticket, following = owner[subject], subject + 1
            is_over = following == offsets[ticket + 1]
            seat = seat_of[ticket]
            if seat >= 0 and (is_over or not tickets.continues[following]):
                heapq.heappush(events, (now + seats.rest[seat] * (now - taken[seat]), _FREE, seat))
                busy[seats.holder[seat]] -= 1
                seat_of[ticket] = seat = -1
            if is_over:
                ends[subject] = now
            elif tickets.team[following] == NO_TEAM or tickets.continues[following]:
                stage = following
            else:
                team = tickets.team[following]
                keys[following] += now * rules.by_wait[team]
                position = tails[team]  # insert the stage into its team's sorted queue
                while position > heads[team] and keys[waiting[position - 1]] > keys[following]:
                    waiting[position] = waiting[position - 1]
                    position -= 1
                waiting[position] = following
                tails[team] += 1
                heapq.heappush(events, (now, _OFFER, team))
        else:  # `_FREE` or `_OFFER`: a free seat takes the best ticket of its teams' queues
            seat = subject if event == _FREE else _find_seat(seats, is_free, busy, subject, -1)
            if seat < 0:
                continue
            is_free[seat], best, best_claim = True, -1, 0.0
            for team in seats.teams[seats.offsets[seat] : seats.offsets[seat + 1]]:
                if tails[team] > heads[team]:
                    queue = waiting[heads[team] : tails[team]]
                    position, claim = _pick(tickets, rules, keys, queue, team, now)
                    if stage < 0 or (-claim, keys[queue[position]]) < (-best_claim, keys[stage]):
                        stage, best, best_claim = queue[position], heads[team] + position, claim
            if stage >= 0:
                team = tickets.team[stage]
                for position in range(best, heads[team], -1):
                    waiting[position] = waiting[position - 1]
                heads[team] += 1
                if event == _OFFER and team != subject:  # the seat went to another of its teams
                    heapq.heappush(events, (now, _OFFER, subject))

        if stage >= 0:
            length = tickets.length[stage]
            if seat >= 0 and seat != seat_of[owner[stage]]:
                seat_of[owner[stage]], is_free[seat], taken[seat] = seat, False, now
                busy[seats.holder[seat]] += 1
            if stage > offsets[owner[stage]]:
                ends[stage - 1] = now
                length *= busy[seats.holder[seat]] ** rules.slowdown if seat >= 0 else 1.0
            heapq.heappush(events, (now + length, _END, stage))
    return ends
