"""An invented desk whose tickets wait for its agents, and which can be run on under any what-if.

It works from 9 to 17 on weekdays, and all times here are working hours. It imports nothing of cbr.
"""

import copy
import heapq
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

ALLOWED_H = {"P1": 6, "P2": 12, "P3": 24, "P4": 40}
PRIORITY_SHARES = [0.1, 0.25, 0.4, 0.25]
WORK_H = {"Password": 0.4, "Access": 0.9, "Software": 1.8, "Hardware": 3.5, "Project": 7.0}
SPREAD = 0.5
MEAN_WORK_H = np.mean(list(WORK_H.values())) * np.exp(SPREAD**2 / 2)
TEAMS = ["Network", "Workplace", "Apps", "Facilities"]
WEEKDAYS = [1.4, 1.1, 1.0, 0.9, 0.6]
WAITING = "Waiting for customer"
RULES = {
    "end": "Resolved",
    "deadline": "Priority: " + ", ".join(f"{name}={h}h" for name, h in ALLOWED_H.items()),
    "hours": "Mon-Fri 09:00-17:00",
}
COLUMNS = ["Issue key", "Status", "Updated", "Assignee", "Team", "Priority", "Category"]


def wall(hours):
    hours = np.asarray(hours, float)
    day = np.busday_offset("2025-01-06", (hours // 8).astype(int)).astype("M8[s]")
    return day + ((9 + hours % 8) * 3600).astype("m8[s]")


@dataclass
class Ticket:
    key: str
    team: str
    priority: str
    category: str
    opened: float
    due: float
    parts: list  # of the work that is left; the customer is awaited between them
    pause: float
    luck: float
    resolved: float = np.inf
    history: list = field(default_factory=list)

    def record(self, status, hour, agent=""):
        self.history.append(
            (self.key, status, hour, agent, self.team, self.priority, self.category)
        )


@dataclass
class Agent:
    name: str
    teams: list
    active: list = field(default_factory=list)
    back: float = 0  # from a break


def oldest_first(waiting, now):
    return min(waiting, key=lambda ticket: ticket.opened)


def earliest_due(waiting, now):
    return min(waiting, key=lambda ticket: ticket.due)


def by_priority(waiting, now):
    return min(waiting, key=lambda ticket: (ticket.priority, ticket.opened))


def at_random(waiting, now):
    return min(waiting, key=lambda ticket: (ticket.luck * 1e6 + now) % 1)


def by_list(desk, base):
    """Return an order that takes the first ticket of a case base's list."""

    def order(waiting, now):
        first = base.classify(desk.events(waiting), at=str(wall(now)), top=1)[0].case
        return next(ticket for ticket in waiting if ticket.key == first)

    return order


class Desk:
    """The seed chooses each team's size and load.

    Args:
        pauses: The share of tickets that wait for the customer halfway, and then queue again.
        shared: Whether every second agent also serves the next team.
        at_once: How many tickets an agent works on side by side, each so much more slowly.
        breaks: The share of their time that agents spend on other duties.
        triage: The mean time before a new ticket can be taken.
    """

    def __init__(
        self, seed, order=oldest_first, pauses=0, shared=False, at_once=1, breaks=0, triage=0
    ):
        rng = np.random.default_rng(seed)
        loads = rng.permutation([0.8, 0.9, 0.95, 0.98])
        sizes = dict(zip(TEAMS, rng.integers(3, 7, len(TEAMS)).tolist(), strict=True))
        self.rates = {
            team: sizes[team] * 8 * load * (1 - breaks) / MEAN_WORK_H
            for team, load in zip(TEAMS, loads, strict=True)
        }
        self.agents = [
            Agent(f"{team[:3].lower()}{n + 1}", [team, TEAMS[t - 1]][: 1 + (shared and n % 2)])
            for t, team in enumerate(TEAMS)
            for n in range(sizes[team])
        ]
        self.seed, self.order, self.pauses, self.at_once = seed, order, pauses, at_once
        self.breaks, self.triage = breaks, triage
        self.day, self.now, self.tickets, self.waiting, self.coming = 0, 0.0, [], [], []

    @property
    def rules(self):
        return RULES | ({"pause": WAITING} if self.pauses else {})

    def branch(self, future, staff=None, factor=1):
        """Return a copy that goes on with other luck, more agents, or more arrivals."""
        finished = {id(ticket): ticket for ticket in self.tickets if ticket.resolved < np.inf}
        desk = copy.deepcopy(self, finished)
        desk.seed = (self.seed, future + 1)
        desk.rates = {team: rate * factor for team, rate in self.rates.items()}
        for team, count in (staff or {}).items():
            desk.agents += [Agent(f"new-{team}-{n}", [team]) for n in range(count)]
        return desk

    def run(self, days):
        for _ in range(days):
            rng = np.random.default_rng([self.day, *np.atleast_1d(self.seed)])
            self._add_arrivals(rng)
            self.day += 1
            while self.now < 8 * self.day:
                self._advance(rng)
                self._hand_out()
        return self

    def events(self, tickets=None):
        rows = [row for ticket in tickets or self.tickets for row in ticket.history]
        table = pd.DataFrame(rows, columns=COLUMNS)
        table = table[table["Updated"] <= self.now].sort_values("Updated", kind="stable")
        return table.assign(Updated=wall(table["Updated"]))

    def count_breaches(self, since_h):
        """Count the deadlines that were missed from an hour until now."""
        return sum(
            since_h <= ticket.due < min(ticket.resolved, self.now)
            and ticket.history[-1][1] != WAITING
            for ticket in self.tickets
        )

    def _add_arrivals(self, rng):
        for team, rate in self.rates.items():
            for hour in np.sort(rng.uniform(0, 8, rng.poisson(rate * WEEKDAYS[self.day % 5]))):
                priority = list(ALLOWED_H)[rng.choice(4, p=PRIORITY_SHARES)]
                category, opened = list(WORK_H)[rng.integers(5)], 8 * self.day + hour
                work = WORK_H[category] * rng.lognormal(0, SPREAD)
                parts = [work / 2, work / 2] if rng.random() < self.pauses else [work]
                number, due = len(self.tickets), opened + ALLOWED_H[priority]
                luck = rng.lognormal(2, 0.7), rng.random()
                ticket = Ticket(
                    f"SD-{1000 + number}", team, priority, category, opened, due, parts, *luck
                )
                ticket.record("Open", opened)
                self.tickets.append(ticket)
                ready = opened + self.triage * rng.uniform(0.5, 1.5)
                heapq.heappush(self.coming, (ready, ticket.key, ticket))

    def _advance(self, rng):
        """Go on to the next time at which something happens."""
        times = [8 * self.day, *(hour for hour, *_ in self.coming[:1])]
        for agent in self.agents:
            times += [self.now + ticket.parts[0] * len(agent.active) for ticket in agent.active]
            times += [agent.back] * int(agent.back > self.now)
        passed, self.now = min(times) - self.now, min(times)
        for agent in self.agents:
            share = len(agent.active)
            for ticket in list(agent.active):
                ticket.parts[0] -= passed / share
                if ticket.parts[0] < 1e-9:
                    self._put_down(agent, ticket, rng)
        while self.coming and self.coming[0][0] <= self.now:
            ticket = heapq.heappop(self.coming)[2]
            if ticket.history[-1][1] == WAITING:
                ticket.record("Open", self.now)
            self.waiting.append(ticket)

    def _put_down(self, agent, ticket, rng):
        agent.active.remove(ticket)
        ticket.parts.pop(0)
        if self.breaks:
            mean_h = MEAN_WORK_H / (1 + self.pauses) * self.breaks / (1 - self.breaks)
            agent.back = self.now + rng.exponential(mean_h)
        ticket.record(WAITING if ticket.parts else "Resolved", self.now, agent.name)
        if ticket.parts:
            ticket.due += ticket.pause * (ticket.due >= self.now)
            heapq.heappush(self.coming, (self.now + ticket.pause, ticket.key, ticket))
        else:
            ticket.resolved = self.now

    def _hand_out(self):
        for places in range(self.at_once if self.waiting else 0):
            for agent in self.agents:
                is_free = len(agent.active) == places and agent.back <= self.now
                if is_free and (waiting := [x for x in self.waiting if x.team in agent.teams]):
                    ticket = self.order(waiting, self.now) if waiting[1:] else waiting[0]
                    self.waiting = [x for x in self.waiting if x is not ticket]
                    agent.active.append(ticket)
                    ticket.record("In Progress", self.now, agent.name)
