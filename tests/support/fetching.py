"""Desks for the tests of connectors, and what a base must hold after reading one."""

import csv
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

from ticket_servers.desk import BERLIN, FINISHED, OPEN

COLUMNS = ["Issue key", "Status", "Updated", "Assignee", "Team", "Priority", "Channel"]


def advance(desk, **period):
    desk.now += timedelta(**period or {"minutes": 10})


def fill(desk, count=8):
    """Add tickets a minute apart, of which the odd ones are resolved."""
    for number in range(1, count + 1):
        desk.create(number, Team="Network")
        advance(desk, minutes=1)
        desk.edit(number, "Resolved" if number % 2 else "In Progress", Assignee="Agent 2")
    advance(desk)


def edit_at_random(desk, rng: random.Random):
    """Make one change to a desk, often within the same second as the last."""
    advance(desk, seconds=rng.choice([0, 0, 1, 40]))
    alive = [number for number in desk.tickets if desk.find(number)]
    if len(alive) < 3 or rng.random() < 0.2:
        return desk.create(len(desk.tickets) + 1)
    number, draw = rng.choice(alive), rng.random()
    if draw < 0.7:
        return desk.edit(number, rng.choice([*OPEN, "Resolved"]))
    return desk.comment(number, "agent") if draw < 0.85 else desk.edit(number, Priority="P1")


def load(base, server, **options):
    return base.load(server.address, query=server.query, **options)


def read_events(base, *columns):
    """Return each case's events, as tuples of these columns."""
    events = {}
    for row in base.events().to_pylist():
        events.setdefault(row["case"], []).append(tuple(row.get(name) for name in columns))
    return events


def stored_steps(base):
    events = read_events(base, "activity", "time")
    return {case: [row for row in rows if row[0] != "(update)"] for case, rows in events.items()}


def true_steps(desk, server):
    return {
        server.key(number): [
            (update.state["Status"], update.at)
            for place, update in enumerate(ticket.updates)
            if not place or "Status" in update.changes
        ]
        for number, ticket in desk.tickets.items()
    }


def open_cases(base):
    with closing(sqlite3.connect(base.path)) as connection:
        return {
            case for (case,) in connection.execute("SELECT id FROM cases WHERE status = 'open'")
        }


def truly_open(desk, server):
    tickets = filter(None, map(desk.find, desk.tickets))
    return {server.key(t.number) for t in tickets if t.state["Status"] not in FINISHED}


def write_history(desk, path):
    """Write the status history that a desk's export would have."""
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(COLUMNS)
        for number, ticket in desk.tickets.items():
            for update in ticket.updates:
                time = f"{update.at.astimezone(BERLIN):%Y-%m-%d %H:%M:%S}"
                values = update.state | {"Issue key": f"SD-{number}", "Updated": time}
                rows.writerow(values[name] for name in COLUMNS)
    return path
