"""The queue kernel, against a plain simulation and against what must hold for any desk."""

import numpy as np
import pytest

from cbr.kernels.queueing import (
    NO_TEAM,
    QueueRules,
    Seats,
    TicketStages,
    WorkScale,
    simulate_queues,
    weigh_tickets,
)

SCALE = WorkScale(1.0, 1.5)
SPANS = np.array([np.linspace(0.5, 1.5, 33), np.linspace(4, 12, 33)])


def simulate(ready, team, work, key, seats, rest=0.0, discipline=1.0, until=1e9):
    """Each ticket waits and is then worked on. Return when each was started, and when it ended."""
    count, teams = len(ready), max(map(max, seats)) + 1

    def stages(first, second):
        return np.column_stack([np.full(count, first), second]).ravel()

    tickets = TicketStages(
        np.arange(0, 2 * count + 1, 2),
        np.array(ready, float),
        np.full(count, -1),
        stages(NO_TEAM, team),
        np.zeros(2 * count, bool),
        stages(0.0, work),
        stages(0.0, key),
        np.zeros(2 * count),
        np.ones(2 * count),
        np.zeros(2 * count, np.int64),
    )
    places = Seats(
        np.arange(len(seats)),
        np.arange(len(seats)),
        np.cumsum([0, *map(len, seats)]),
        np.concatenate(seats),
        np.full(len(seats), rest),
        np.zeros(len(seats)),
    )
    plain = np.zeros(teams, bool)
    rules = QueueRules(plain, plain, np.full(teams, discipline), 0.0, SPANS, np.ones(2), SCALE)
    return simulate_queues(tickets, places, rules, until, 0).reshape(-1, 2).T


def serve_plainly(ready, work, key, people, rest):
    free, left, started = [0.0] * people, set(range(len(ready))), np.zeros(len(ready))
    now = 0.0
    while left:
        person = int(np.argmin(free))
        now = max(now, free[person], min(ready[i] for i in left))
        ticket = min((i for i in left if ready[i] <= now), key=lambda i: key[i])
        left.remove(ticket)
        started[ticket], free[person] = now, now + work[ticket] * (1 + rest)
    return started


@pytest.mark.parametrize("seed", range(12))
def test_teams_with_their_own_people_match_a_plain_simulation(seed):
    rng = np.random.default_rng(seed)
    ready, work, key = rng.uniform(0, 60, 120), rng.exponential(2, 120), rng.random(120)
    team, people, rest = rng.integers(2, size=120), rng.integers(1, 4, 2), seed % 2 * 0.3
    seats = [[0]] * people[0] + [[1]] * people[1]
    started, ended = simulate(ready, team, work, key, seats, rest)
    for number in (0, 1):
        own = team == number
        expected = serve_plainly(ready[own], work[own], key[own], people[number], rest)
        assert started[own] == pytest.approx(expected)
    assert ended == pytest.approx(started + work)


@pytest.mark.parametrize("seed", range(6))
def test_shared_people_are_never_overbooked_nor_all_idle_while_a_ticket_waits(seed):
    rng = np.random.default_rng(seed)
    ready, work, team = (
        rng.uniform(0, 80, 150),
        rng.exponential(1.5, 150),
        rng.integers(2, size=150),
    )
    started, ended = simulate(ready, team, work, ready, [[0], [0, 1], [1]], discipline=seed / 5)
    assert (started >= ready).all() and np.isfinite(ended).all()
    for now in np.append(ready, started) + 1e-9:
        is_busy, is_waiting = (started <= now) & (now < ended), (ready <= now) & (now < started)
        busy = np.bincount(team[is_busy], minlength=2)
        assert busy.max() <= 2 and busy.sum() <= 3
        assert is_busy.sum() >= [0, 2, 3][len(set(team[is_waiting]))]


def test_nothing_ends_after_the_horizon():
    started, ended = simulate([0, 0], [0, 0], [5, 5], [0, 1], [[0]], until=7)
    assert started.tolist() == [0, 5] and ended.tolist() == [5, np.inf]


def test_waiting_costs_most_where_it_decides_the_outcome():
    left = np.array([100, 2.0, 0.1, -10, -30])
    now, later, by_loss, by_delay = weigh_tickets(
        SPANS, np.zeros(5, np.int64), np.ones(5), np.full(5, 10.0), left, SCALE
    )
    assert now == pytest.approx([0.005, 0.005, 0.995, 1, 1]) and (later >= now).all()
    assert by_loss.argmax() == 1 and np.count_nonzero(by_loss) == 1
    assert by_delay[:2].tolist() == [0, 0] and (np.diff(by_delay[1:]) > 0).all()
