"""Detect queues that back up and steps that slow down, by comparing a week with the 11 before."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Flags, Ints, from_codes
from cbr.data.infer.zones import DAY, SECOND
from cbr.sla.clock import Clock
from cbr.sla.conditions import group_rows, name_group

from .target_encoding import group_positions, mid_rank

LATELY_US, BEFORE_US = 7 * DAY, 84 * DAY
LEAST_DAYS = 7  # to know what is usual
LEAST_MOVES = 10
RATIO = 1.5
BEYOND_CHANCE = 4.0  # standard errors, since many queues are looked at, and often


class Bottleneck(NamedTuple):
    """A queue that has backed up, or with a `step`, a step that has slowed down.

    `now` and `usual` count open cases for a queue, and are median seconds for a step.
    """

    group: str | None
    step: str | None
    now: float
    usual: float
    cases: int

    def describe(self, clock: Clock) -> str:
        """Describe the bottleneck in a phrase."""
        if self.step is None:
            verb = "is" if round(self.usual) == 1 else "are"
            return f"backing up: {self.now:,.0f} open, where {self.usual:,.0f} {verb} usual"
        now, usual = (clock.format_duration(time_s * SECOND) for time_s in (self.now, self.usual))
        lately = f"{now} in the last week ({self.cases:,} times)"
        return f"“{self.step}” has slowed: {lately}, {usual} before"


def find_bottlenecks(cases: Cases, columns: Sequence[str], at_us: int) -> list[Bottleneck]:
    """Find the bottlenecks for each group of values in some columns, or for all cases together.

    The cases without a value, such as unassigned tickets, are a group too.

    `cases` are those that are open at the moment, or finished within `BEFORE_US` of it.
    """
    if not len(cases):
        return []
    log, results = cases.log, []
    latest = [from_codes(log.latest_codes(name), log.names(name)) for name in columns]
    group, values = group_rows(latest, len(log.case))
    if columns and not any(map(any, values)):
        return []
    came_us, left_us = log.time_us, np.roll(log.time_us, -1)
    left_us[cases.last] = np.where(cases.finished, came_us[cases.last], 2**62)
    # Before cases begin to end, a queue only fills.
    ended_us = came_us[cases.last[cases.finished]].min(initial=at_us)
    days_us = np.arange(at_us - LATELY_US, max(at_us - BEFORE_US, ended_us + LATELY_US), -DAY)
    moved = ~cases.paused & (left_us <= at_us) & (left_us > at_us - BEFORE_US)
    moved[cases.last] = False
    waits = ~cases.is_end
    activity, activities = log.codes("activity"), log.names("activity").to_pylist()
    for rows in group_positions(group):
        name = name_group(values[group[rows[0]]]) if columns else None
        rows = rows[waits[rows]]
        came, left = np.sort(came_us[rows]), np.sort(left_us[rows])
        now, *before = (
            came.searchsorted(t, "right") - left.searchsorted(t, "right") for t in (at_us, *days_us)
        )
        if len(before) >= LEAST_DAYS:
            usual = float(np.median(before))
            if now >= max(RATIO * usual, usual + BEYOND_CHANCE * np.sqrt(usual + 2)):
                results.append(Bottleneck(name, None, int(now), usual, int(now)))
        rows = rows[moved[rows]]
        for at in group_positions(activity[rows]) if len(rows) else ():
            if slowed := _slowed(cases.wait_us[rows[at]], left_us[rows[at]] > at_us - LATELY_US):
                results.append(Bottleneck(name, activities[activity[rows[at[0]]]], *slowed))
    return sorted(
        results,
        key=lambda bottleneck: (
            -bottleneck.now / max(bottleneck.usual, 1),
            bottleneck.group or "",
            bottleneck.step or "",
        ),
    )


def _slowed(wait_us: Ints, lately: Flags) -> tuple[float, float, int] | None:
    count, others = int(lately.sum()), int((~lately).sum())
    if count < LEAST_MOVES or others < 3 * LEAST_MOVES:
        return None
    now_s, usual_s = (float(np.median(wait_us[period])) / SECOND for period in (lately, ~lately))
    error = np.sqrt(others / len(wait_us) / 12 / count)
    beyond = mid_rank(wait_us)[lately].mean() - 0.5 > BEYOND_CHANCE * error
    return (now_s, usual_s, count) if beyond and now_s > RATIO * usual_s else None
