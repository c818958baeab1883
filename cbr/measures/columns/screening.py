"""Of very many columns, keep those that say most about the time that remains. It looks at one
event each of a few thousand cases, so a column that is dropped costs next to nothing."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import Floats, Ints, stable_hash, to_arrow
from cbr.data.infer.roles import column_named
from cbr.data.log import EventLog
from cbr.measures.features.effects import members, mid_rank
from cbr.measures.features.values import are_dates, are_numbers, is_prose, numbers
from cbr.model.cases import Cases

from .hindsight import agreement

MOST_COLUMNS = 32
MOST_CASES = 3000
BINS = 8
DATING = 0.6  # of the variance in when cases began
WEAK = "says less than the other columns"


def weak_columns(past: Cases, names: list[str]) -> dict[str, str]:
    """Those of `names` that do not make the cut. Texts, dates and `--use` always do."""
    if len(names) <= MOST_COLUMNS or not len(past):
        return {}
    cases = past.take(np.arange(min(len(past), MOST_CASES)))
    log = cases.log
    drawn = (stable_hash(log.ids) % np.maximum(log.lengths - 1, 1).astype(np.uint64)).astype(int)
    rows, target = cases.first + drawn, np.zeros(len(cases))
    left_us = cases.duration_us - cases.elapsed_us[rows]
    for at in members(log.codes("activity")[rows]):
        target[at] = mid_rank(left_us[at]) - 0.5
    kept, strength = {column_named(name, names) for name in past.rules.use}, {}
    for name in names:
        group, values, binned = _groups(log, name, rows)
        if not binned and (are_dates(values) or is_prose(values, len(values) > len(cases) / 2)):
            continue
        strength[name] = np.inf if name in kept else explained(group, target)
    return dict.fromkeys(sorted(strength, key=lambda n: (-strength[n], n))[MOST_COLUMNS:], WEAK)


def tells_the_date(sample: Cases, name: str) -> bool:
    """As a budget's number or a version does. Its new values are those of the young cases."""
    rows = np.maximum(sample.last - 1, sample.first)[:MOST_CASES]
    began = mid_rank(sample.log.time_us[sample.first[:MOST_CASES]])
    known = sample.log.latest(name)[rows] >= 0
    group, _, binned = _groups(sample.log, name, rows)
    if binned:  # a number tells the date by growing with it
        return 2 * agreement(group[known].astype(float), began[known]) - 1 > DATING
    return any(explained(group[at], began[at]) > DATING for at in (known, known | True) if at.any())


def _groups(log: EventLog, name: str, rows: Ints) -> tuple[Ints, pa.StringArray, bool]:
    """These events by their latest value, the values, and whether they are numbers, in bins."""
    used, group = np.unique(log.latest(name)[rows], return_inverse=True)
    values = log.names(name).take(to_arrow(used[used >= 0]))
    if len(values) <= BINS or not are_numbers(values):
        return group, values, False
    amounts = np.append(np.full((used < 0).sum(), -np.inf), numbers(values)[0])
    return (mid_rank(amounts[group]) * BINS).astype(np.int64), values, True


def explained(group: Ints, target: Floats) -> float:
    """The share of the target's variance between the groups, less what chance would give."""
    counts, centred = np.bincount(group), target - target.mean()
    total, groups = float((centred**2).sum()), int(np.count_nonzero(counts))
    between = float((np.bincount(group, centred) ** 2 / np.maximum(counts, 1)).sum())
    within = (total - between) / max(1, len(group) - groups)
    return (
        round((between - (groups - 1) * within) / total, 9) if total and groups < len(group) else 0
    )
