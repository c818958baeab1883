"""Learn how long work stays in progress: longer beside other work, or after a team has slowed.

Work is compared with what is usual for its kind, so that a run of long cases is no slowdown.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import MINUTE
from cbr.measures.features.target_encoding import group_positions

from .arrivals import WEEK, Horizon
from .stages import Stages
from .trends import WeeklyForecast, forecast_weeks

LEAST_STARTS = 50  # the fewest starts of work from which a slowdown is estimated


class Pace(NamedTuple):
    """The factors by which work takes longer than usual.

    Attributes:
        slowdown: With n cases in progress, a person takes n to this power times as long over each.
        by_team: Each team's time for its work now, as a multiple of that in the cases to repeat.
    """

    slowdown: float
    by_team: WeeklyForecast


def learn_pace(stages: Stages, at_once: Floats, is_template: Flags, horizon: Horizon) -> Pace:
    """Learn the pace. `at_once` is as in `Staffing`. `is_template` flags the cases to repeat."""
    cases, weeks = stages.cases, horizon.count_past_weeks(stages.started_us)
    starts = np.flatnonzero(stages.is_start & ~stages.is_last[stages.run_last])
    work_us = stages.end_us[stages.run_last[starts]] - stages.begin_us[starts]
    usual_us = stages.tree.median_work_us[stages.kind[starts]]
    slowness, crowding = np.log((work_us + MINUTE) / (usual_us + MINUTE)), np.log(at_once[starts])
    slowdown = 0.0
    if min((crowding == 0).sum(), (crowding > 0).sum()) >= LEAST_STARTS:
        slowdown = float(np.clip(np.polyfit(crowding, slowness, 1)[0], 0, 1))
    slowness -= slowdown * crowding

    age = (horizon.seen_us - cases.log.time_us[stages.run_last[starts] + 1]) // WEEK
    series, variance = np.ones((len(stages.teams), weeks)), np.zeros(len(stages.teams))
    for rows in filter(len, group_positions(stages.team[starts])):
        template_slowness = slowness[rows][is_template[cases.log.case[starts[rows]]]]
        recent = rows[age[rows] < weeks]
        if len(recent) >= LEAST_STARTS and len(template_slowness):
            team, counts = stages.team[starts[recent[0]]], np.bincount(age[recent], minlength=weeks)
            excess = slowness[recent] - template_slowness.mean()
            means = np.bincount(age[recent], excess, weeks) / np.maximum(counts, 1)
            series[team] = np.exp(means[::-1])
            variance[team] = slowness[recent].var() * weeks / len(recent)
    return Pace(slowdown, forecast_weeks(series / np.exp(variance / 2)[:, None], variance, 1))
