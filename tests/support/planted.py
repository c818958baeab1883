"""An invented service desk whose truth is known, to see whether a monitor finds what is there.

The desk works Mon-Fri 9 to 17. Its SLA clock stops during `Waiting for customer`, and between
`Resolved` and `Reopened`.
The seed chooses what is planted:
  word    in a summary, it triples the work
  queue   a team's first response slows as its open tickets pile up, in surges
  drift   one team becomes 2.5 times slower, for good, on DRIFT_DAY
  reopen  one channel's tickets are reopened ten times as often
`dated` is a second, plain log in calendar time, where people work towards each case's due date.
"""

import heapq

import numpy as np
import pandas as pd

DAYS, DRIFT_DAY = 220, 180
RESOLVE_H = {"P1": 4, "P2": 8, "P3": 24, "P4": 40}
RESPOND_H = {"P1": 1, "P2": 2, "P3": 6, "P4": 10}
TEAMS = ["Network", "Hardware", "Access", "Apps", "Email"]
CHANNELS = ["Portal", "Email", "Chat", "Phone"]
THINGS = ["laptop", "vpn", "printer", "mailbox", "erp", "wifi", "phone", "badge", "calendar"]
THINGS += ["spreadsheet", "server", "share", "screen", "crm"]
TROUBLES = [
    "not working",
    "slow",
    "error",
    "request for",
    "cannot open",
    "broken",
    "question on",
    "update of",
]
CAUSES = ["migration", "relocation", "upgrade", "outage", "rollout", "audit"]
WORKDAYS = pd.bdate_range("2025-01-06", periods=2 * DAYS)


def wall(hour):
    """The local time after so many working hours."""
    return (WORKDAYS[int(hour // 8)] + pd.Timedelta(hours=9 + hour % 8)).floor("s")


def arrivals(rng):
    for team in TEAMS:
        surge = {day + i for day in rng.choice(DAYS - 7, 4, replace=False) for i in range(7)}
        for day in range(DAYS):
            for _ in range(rng.poisson(18 if day in surge else 7)):
                yield day * 8 + rng.uniform(0, 8), team


def desk(rng, planted):
    queues, events, truth = {team: [] for team in TEAMS}, [], []
    for number, (start, team) in enumerate(sorted(arrivals(rng))):
        queue = queues[team]
        while queue and queue[0] < start:
            heapq.heappop(queue)
        key, priority = f"SD-{1000 + number}", rng.choice(list(RESOLVE_H), p=[0.05, 0.2, 0.45, 0.3])
        channel, allowed = rng.choice(CHANNELS), RESOLVE_H[priority]
        cause = rng.choice(CAUSES) if rng.random() < 0.7 else ""
        summary = f"{rng.choice(THINGS)} {rng.choice(TROUBLES)} {cause and f'after {cause} '}"
        summary += f"room {rng.integers(100, 999)}"
        drifted = team == planted["drift"] and start > DRIFT_DAY * 8
        response = allowed * 0.1 * rng.lognormal(0, 0.5) * min(max(len(queue) / 14, 0.5) ** 1.5, 7)
        work = (
            allowed
            * 0.4
            * rng.lognormal(0, 0.45)
            * (3 if cause == planted["word"] else 1)
            * (2.5 if drifted else 1)
        )
        steps = [
            ("Open", response, True),
            ("In Progress", work, True),
        ]  # each with its hours, and whether they count
        if rng.random() < 0.35:
            half = ("In Progress", work / 2, True)
            steps[1:] = [half, ("Waiting for customer", rng.lognormal(2.5, 0.7), False), half]
        reopened = rng.random() < (0.3 if channel == planted["reopen"] else 0.03)
        if reopened:
            steps += [
                ("Resolved", rng.uniform(1, 12), False),
                ("Reopened", allowed * 0.2 * rng.lognormal(0, 0.4), True),
            ]
        hour, agent = start, f"{team[:3].lower()}{rng.integers(1, 5)}"
        for step, hours, _ in [*steps, ("Resolved", 0, False)]:
            events.append(
                (
                    key,
                    step,
                    wall(hour),
                    "" if step == "Open" else agent,
                    team,
                    priority,
                    channel,
                    summary,
                )
            )
            hour += hours
        counted = sum(hours for _, hours, counts in steps if counts)
        truth.append(
            {
                "case": key,
                "team": team,
                "opened": wall(start),
                "resolved": wall(hour),
                "counted_h": counted,
                "late": counted > allowed,
                "response_late": response > RESPOND_H[priority],
                "reopened": reopened,
                "word": cause == planted["word"],
                "queue": len(queue),
                "drifted": drifted,
                "channel": channel,
            }
        )
        heapq.heappush(queue, hour)
    columns = [
        "Issue key",
        "Status",
        "Updated",
        "Assignee",
        "Team",
        "Priority",
        "Channel",
        "Summary",
    ]
    return pd.DataFrame(events, columns=columns).sort_values(
        "Updated", kind="stable"
    ), pd.DataFrame(truth)


def dated(rng):
    for number in range(5000):
        start = pd.Timestamp("2025-01-01") + pd.Timedelta(days=rng.uniform(0, 340))
        allowed, slow = rng.uniform(2, 30), rng.random() < 0.3
        days = max(1.1, allowed * rng.lognormal(0.1 if slow else -0.25, 0.15))
        due = (start + pd.Timedelta(days=allowed)).floor("min")
        for step, at in (
            ("Open", 0),
            ("Assigned", rng.uniform(0, 0.5)),
            ("In Progress", rng.uniform(0.5, 1)),
            ("Resolved", days),
        ):
            yield (
                f"D{number}",
                step,
                (start + pd.Timedelta(days=at)).floor("s"),
                due,
                "B" if slow else "A",
            )


def invented(seed):
    """What is planted, the events, and the truth about each ticket."""
    rng = np.random.default_rng(seed)
    choices = {"word": CAUSES, "drift": TEAMS, "reopen": CHANNELS}
    planted = {name: str(rng.choice(some)) for name, some in choices.items()}
    events, truth = desk(rng, planted)
    return planted, events, truth.set_index("case")


def hourly_lists(events, hours):
    """Yield a list for each working hour: the open tickets, and those that changed in it."""
    events = events.assign(Created=events.groupby("Issue key").Updated.transform("first"))
    for hour in range(1, hours + 1):
        rows = events[events.Updated <= wall(hour)].drop_duplicates("Issue key", keep="last")
        rows = rows.assign(Resolved=rows.Updated.where(rows.Status == "Resolved"))
        yield rows[rows.Resolved.isna() | (rows.Updated > wall(hour - 1))]


RULES = {
    "end": "Resolved",
    "reopen": "Reopened",
    "hours": "Mon-Fri 09:00-17:00",
    "pause": ["Waiting for customer", "Resolved"],
    "deadline": "Priority: P1=4h, P2=8h, P3=24h, P4=40h",
}
