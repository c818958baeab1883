"""Where a replay stops for the monitor to judge, so that it sees each case as if live."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cbr.data.columns import Ints, places
from cbr.data.log import EventLog
from cbr.model.cases import Cases
from cbr.model.clock import FOREVER
from cbr.model.deadlines import Deadline
from cbr.model.rules import Rules

LOOKS = 4  # at least, within the time that a case is allowed


def judge_before_us(log: EventLog, rules: Rules) -> Ints:
    """For each event, the time that the clock must not reach before the monitor has judged it.

    Under each SLA, a case is seen while it is open and in the first quarter of its time.
    """
    before_us = np.full(len(log.case), FOREVER)
    for one in replace(rules, label=None).each():
        cases = Cases.at(log, one, FOREVER)
        if not len(cases):
            continue
        allowed_us = replace(Deadline.parse(one, None), lenient=True).of(cases, cases.first)
        allowed_us = np.nan_to_num(allowed_us, nan=np.quantile(cases.duration_us, 0.75))
        look_us = np.maximum(allowed_us // LOOKS, 1).astype(np.int64)
        start_us, end_us = cases.log.time_us[cases.first], cases.log.time_us[cases.last]
        # A case that ends as it begins can never be seen open.
        seen_us = np.where(end_us > start_us, np.minimum(end_us, start_us + look_us), FOREVER)
        case = places(log.ids, cases.log.ids)[log.case]
        runs = (case >= 0) & (log.time_us >= start_us[case]) & (log.time_us < end_us[case])
        limit_us = np.where(log.time_us == start_us[case], seen_us[case], FOREVER)
        limit_us = np.minimum(limit_us, log.time_us + max(1, int(np.median(look_us))))
        before_us = np.where(runs, np.minimum(before_us, limit_us), before_us)
    return before_us
