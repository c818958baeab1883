"""A seeded service desk, as the history of its tickets' statuses.

The desk works from 9 to 17 UTC on weekdays. A ticket's clock stops while the customer is awaited,
and between its resolution and a reopening. The Network team is slow, and so are tickets by mail.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, Floats, Ints, from_codes, to_arrow, to_strings
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog, to_offsets

TEAMS = ("Access", "Apps", "Hardware", "Network")
CHANNELS = ("Portal", "Mail", "Phone")
ALLOWED_H = {"P1": 4, "P2": 8, "P3": 24}
SETTINGS = {
    "end": "Resolved",
    "reopen": "Reopened",
    "pause": ["Waiting for customer", "Resolved"],
    "deadline": "Priority: P1=4h, P2=8h, *=3d",
    "hours": "Mon-Fri 09:00-17:00",
    "show": ["Team", "Priority"],
    "sla": {"response": {"to": "In Progress", "deadline": "Priority: P1=1h, P2=2h, *=6h"}},
}
FIRST_DAY = np.datetime64("2025-01-06")
TICKETS_A_DAY = 30
_STEPS = (
    "Open",
    "In Progress",
    "Waiting for customer",
    "In Progress",
    "Resolved",
    "Reopened",
    "Resolved",
)


def generate_tickets(days: int, seed: int = 0) -> EventLog:
    """Generate the tickets that are opened in `days` working days, each up to its end."""
    rng, count = np.random.default_rng(seed), days * TICKETS_A_DAY
    team, channel = rng.integers(len(TEAMS), size=count), rng.integers(len(CHANNELS), size=count)
    priority = rng.choice(len(ALLOWED_H), count, p=[0.08, 0.27, 0.65])
    pace = np.array(list(ALLOWED_H.values()))[priority] * np.where(
        team == TEAMS.index("Network"), 1.7, 1
    )
    asks, reopens = rng.random(count) < 0.35, rng.random(count) < 0.06

    def draw_hours(median: Floats | float) -> Floats:
        return median * rng.lognormal(0, 0.45, count)

    work_h = draw_hours(0.42 * pace * np.where(channel == CHANNELS.index("Mail"), 1.4, 1))
    before_h = [np.sort(rng.uniform(0, 8 * days, count)), draw_hours(0.13 * pace), work_h / 2]
    before_h += [asks * draw_hours(12), work_h / 2, draw_hours(5), draw_hours(0.2 * pace)]
    always = np.ones(count, np.bool_)
    taken = np.column_stack([always, always, asks, asks, always, reopens, reopens])
    ticket, step = np.nonzero(taken)
    names = sorted(set(_STEPS))
    agents = to_strings([f"{name.lower()}-{i}" for name in TEAMS for i in (1, 2, 3)])
    agent = 3 * team + rng.integers(3, size=count)
    columns = {
        "activity": from_codes(np.searchsorted(names, _STEPS)[step], to_strings(names)),
        "time": to_arrow(from_working_hours(np.column_stack(before_h).cumsum(axis=1)[taken])).view(
            TIME
        ),
        "resource": from_codes(np.where(step > 0, agent[ticket], -1), agents),
        "lifecycle": from_codes(np.full(len(step), -1), to_strings([])),
        "Team": from_codes(team[ticket], to_strings(TEAMS)),
        "Priority": from_codes(priority[ticket], to_strings(list(ALLOWED_H))),
        "Channel": from_codes(channel[ticket], to_strings(CHANNELS)),
    }
    ids = pc.binary_replace_slice(to_arrow(1000 + np.arange(count)).cast(pa.string()), 0, 0, "SD-")
    return EventLog(ids, to_offsets(taken.sum(axis=1)), pa.table(columns))


def from_working_hours(hours: Floats) -> Ints:
    """Convert working hours since `FIRST_DAY` to times in microseconds."""
    day = (
        np.busday_offset(FIRST_DAY, (hours // 8).astype(np.int64)).astype("M8[s]").astype(np.int64)
    )
    return (day + ((9 + hours % 8) * 3600).astype(np.int64)) * SECOND
