"""Queues that back up and steps that have slowed: the last week beside the eleven before it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Flags, Ints
from cbr.data.infer.zones import DAY, SECOND
from cbr.model.cases import Cases
from cbr.model.clock import Clock

from .effects import members, mid_rank

LATELY_US, BEFORE_US = 7 * DAY, 84 * DAY
LEAST_DAYS = 7  # to know what is usual
LEAST_MOVES = 10
RATIO = 1.5
BEYOND_CHANCE = 4.0  # standard errors, since many queues are looked at, and often


class Bottleneck(NamedTuple):
    """Without a `step`, `now` and `usual` count open cases; with one, its median seconds."""

    group: str | None
    step: str | None
    now: float
    usual: float
    cases: int

    def words(self, clock: Clock) -> str:
        if self.step is None:
            verb = "is" if round(self.usual) == 1 else "are"
            return f"backing up: {self.now:,.0f} open, where {self.usual:,.0f} {verb} usual"
        now, usual = (clock.show(time_s * SECOND) for time_s in (self.now, self.usual))
        lately = f"{now} in the last week ({self.cases:,} times)"
        return f"“{self.step}” has slowed: {lately}, {usual} before"


def bottlenecks(cases: Cases, column: str | None, at_us: int) -> list[Bottleneck]:
    """By the values of a column, or of all cases together. `cases` are those that are open at the
    moment, or finished within `BEFORE_US` of it."""
    if not len(cases):
        return []
    log, found = cases.log, []
    group = log.latest(column) if column else np.zeros(len(log.case), np.int32)
    came_us, left_us = log.time_us, np.roll(log.time_us, -1)
    left_us[cases.last] = np.where(cases.finished, came_us[cases.last], 2**62)
    # Before cases begin to end, a queue only fills.
    ended_us = came_us[cases.last[cases.finished]].min(initial=at_us)
    days_us = np.arange(at_us - LATELY_US, max(at_us - BEFORE_US, ended_us + LATELY_US), -DAY)
    moved = ~cases.paused & (left_us <= at_us) & (left_us > at_us - BEFORE_US)
    moved[cases.last] = False
    waits = ~cases.is_end
    activity, activities = log.codes("activity"), log.names("activity").to_pylist()
    for rows in members(group):
        if group[rows[0]] < 0:
            continue
        name, rows = (
            log.names(column)[int(group[rows[0]])].as_py() if column else None,
            rows[waits[rows]],
        )
        came, left = np.sort(came_us[rows]), np.sort(left_us[rows])
        now, *before = (
            came.searchsorted(t, "right") - left.searchsorted(t, "right") for t in (at_us, *days_us)
        )
        if len(before) >= LEAST_DAYS:
            usual = float(np.median(before))
            if now >= max(RATIO * usual, usual + BEYOND_CHANCE * np.sqrt(usual + 2)):
                found.append(Bottleneck(name, None, int(now), usual, int(now)))
        rows = rows[moved[rows]]
        for at in members(activity[rows]) if len(rows) else ():
            if slowed := _slowed(cases.wait_us[rows[at]], left_us[rows[at]] > at_us - LATELY_US):
                found.append(Bottleneck(name, activities[activity[rows[at[0]]]], *slowed))
    return sorted(
        found, key=lambda one: (-one.now / max(one.usual, 1), one.group or "", one.step or "")
    )


def _slowed(wait_us: Ints, lately: Flags) -> tuple[float, float, int] | None:
    count, others = int(lately.sum()), int((~lately).sum())
    if count < LEAST_MOVES or others < 3 * LEAST_MOVES:
        return None
    now_s, usual_s = (float(np.median(wait_us[some])) / SECOND for some in (lately, ~lately))
    error = np.sqrt(others / len(wait_us) / 12 / count)
    beyond = mid_rank(wait_us)[lately].mean() - 0.5 > BEYOND_CHANCE * error
    return (now_s, usual_s, count) if beyond and now_s > RATIO * usual_s else None
