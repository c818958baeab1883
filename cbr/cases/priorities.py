"""Rank cases by priority, from the deadline's map or else from a column named like Priority."""

from __future__ import annotations

import numpy as np

from cbr.data.columns import Flags, Floats, map_values, to_codes
from cbr.data.infer.roles import match_column
from cbr.data.log import EventLog
from cbr.data.profiles.vocabulary import COLUMNS, find_first_column, rank_priority
from cbr.sla.conditions import latest_values
from cbr.sla.due_values import mapped_us

from .deadlines import Deadline


def rank_by_name(log: EventLog) -> Floats:
    """Rank each case by the name of its priority. A smaller rank is higher; unknown is infinity."""
    if column := find_first_column(COLUMNS["priority"], log.attributes):
        return map_values(latest_values(log, column), rank_priority, np.inf)
    return np.full(len(log), np.inf)


def rank_cases(log: EventLog, deadline: Deadline) -> Floats:
    """Rank cases like `rank_by_name`, or by their time allowed where a map gives it by priority."""
    if not _goes_by_deadline(log, deadline):
        return rank_by_name(log)
    assert deadline.column
    values = latest_values(log, deadline.column)
    allowed_us = np.append(mapped_us(values.dictionary, deadline.by_value), np.nan)
    rest_us = deadline.usual_us if deadline.has_rest else np.inf
    return np.nan_to_num(allowed_us[to_codes(values)], nan=rest_us or np.inf)


def flag_top_priority(log: EventLog, deadline: Deadline, top_rank: float) -> Flags:
    """Flag the cases of the top priority. `top_rank` is the history's smallest `rank_by_name`."""
    if _goes_by_deadline(log, deadline):
        top_rank = min(deadline.by_value.values())
    return rank_cases(log, deadline) <= max(top_rank, 1)


def _goes_by_deadline(log: EventLog, deadline: Deadline) -> bool:
    """Return whether the deadline is a map by the priority, or by any column if there is none."""
    if not deadline.by_value:
        return False
    priority_column = find_first_column(COLUMNS["priority"], log.attributes)
    return priority_column in (None, match_column(deadline.column or "", log.attributes))
