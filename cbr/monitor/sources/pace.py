"""Decide where a replay waits for the monitor, so that each case is scored as if it were live."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import Ints, find_positions
from cbr.data.log import EventLog
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

CHECKS = 4  # how often a case is scored, at least, within its allowed time


def score_before_us(log: EventLog, rules: Rules) -> Ints:
    """For each event, return the time by which the monitor must have scored it.

    Under each SLA, a case must be scored while it is open and in the first quarter of its time.
    """
    before_us = np.full(len(log.case), FOREVER)
    for sla_rules in replace(rules, label=None).for_slas():
        cases = Cases.at(log, sla_rules, FOREVER)
        if not len(cases):
            continue
        deadline = replace(Deadline.parse(sla_rules, None), lenient=True)
        allowed_us = deadline.allowed_us(cases, cases.first)
        allowed_us = np.nan_to_num(allowed_us, nan=np.quantile(cases.duration_us, 0.75))
        interval_us = np.maximum(allowed_us // CHECKS, 1).astype(np.int64)
        start_us, end_us = cases.log.time_us[cases.first], cases.log.time_us[cases.last]
        # A case that ends as it begins can never be seen open.
        seen_us = np.where(end_us > start_us, np.minimum(end_us, start_us + interval_us), FOREVER)
        case = find_positions(log.ids, cases.log.ids)[log.case]
        is_open = (case >= 0) & (log.time_us >= start_us[case]) & (log.time_us < end_us[case])
        limit_us = np.where(log.time_us == start_us[case], seen_us[case], FOREVER)
        limit_us = np.minimum(limit_us, log.time_us + max(1, int(np.median(interval_us))))
        before_us = np.where(is_open, np.minimum(before_us, limit_us), before_us)
    return before_us
