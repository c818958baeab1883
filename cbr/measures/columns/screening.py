"""Reduce a log with very many columns to those that say most about the time left.

This looks at one event in each of a few thousand cases, so a dropped column costs almost nothing.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints, stable_hash, to_arrow
from cbr.data.infer.roles import match_column
from cbr.data.log import EventLog
from cbr.measures.features.target_encoding import group_positions, mid_rank
from cbr.measures.features.values import are_dates, are_numbers, is_prose, parse_numbers

from .hindsight import concordance

MOST_COLUMNS = 32
MOST_CASES = 3000
BINS = 8
DATING = 0.6  # of the variance in when cases began
WEAK = "says less than the other columns"


def weak_columns(past: Cases, names: list[str]) -> dict[str, str]:
    """Return the columns to drop. Texts, dates and columns in `use` are always kept."""
    if len(names) <= MOST_COLUMNS or not len(past):
        return {}
    cases = past.take(np.arange(min(len(past), MOST_CASES)))
    log = cases.log
    drawn = (stable_hash(log.ids) % np.maximum(log.lengths - 1, 1).astype(np.uint64)).astype(int)
    rows, target = cases.first + drawn, np.zeros(len(cases))
    left_us = cases.duration_us - cases.elapsed_us[rows]
    for at in group_positions(log.codes("activity")[rows]):
        target[at] = mid_rank(left_us[at]) - 0.5
    kept, strength = {match_column(name, names) for name in past.rules.use}, {}
    for name in names:
        group, values, binned = _groups(log, name, rows)
        if not binned and (are_dates(values) or is_prose(values, len(values) > len(cases) / 2)):
            continue
        strength[name] = np.inf if name in kept else explained_variance(group, target)
    return dict.fromkeys(sorted(strength, key=lambda n: (-strength[n], n))[MOST_COLUMNS:], WEAK)


def reveals_date(sample: Cases, name: str) -> bool:
    """Return whether a column reveals when a case began, as a version number does."""
    rows = np.maximum(sample.last - 1, sample.first)[:MOST_CASES]
    began = mid_rank(sample.log.time_us[sample.first[:MOST_CASES]])
    known = sample.log.latest_codes(name)[rows] >= 0
    group, _, binned = _groups(sample.log, name, rows)
    if binned:  # a number tells the date by growing with it
        return 2 * concordance(group[known].astype(float), began[known]) - 1 > DATING
    return any(
        explained_variance(group[at], began[at]) > DATING
        for at in (known, known | True)
        if at.any()
    )


def _groups(log: EventLog, name: str, rows: Ints) -> tuple[Ints, pa.StringArray, bool]:
    """Group events by their latest value in a column.

    Returns each event's group, the distinct values, and whether those are numbers that were binned.
    """
    used, group = np.unique(log.latest_codes(name)[rows], return_inverse=True)
    values = log.names(name).take(to_arrow(used[used >= 0]))
    if len(values) <= BINS or not are_numbers(values):
        return group, values, False
    amounts = np.append(np.full((used < 0).sum(), -np.inf), parse_numbers(values)[0])
    return (mid_rank(amounts[group]) * BINS).astype(np.int64), values, True


def explained_variance(group: Ints, target: Floats) -> float:
    """Return the share of the target's variance that the groups explain beyond chance."""
    counts, centred = np.bincount(group), target - target.mean()
    total, groups = float((centred**2).sum()), int(np.count_nonzero(counts))
    between = float((np.bincount(group, centred) ** 2 / np.maximum(counts, 1)).sum())
    within = (total - between) / max(1, len(group) - groups)
    return (
        round((between - (groups - 1) * within) / total, 9) if total and groups < len(group) else 0
    )
