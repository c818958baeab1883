"""How often the outlook's range held the number of cases that went on to breach."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.cycle import Moment
from cbr.data.columns import is_in, stable_hash, to_arrow, to_codes
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.db.snapshot import select_cases
from cbr.reuse.breaches import breach_chance_by, breach_counts, breach_times
from cbr.sla.conditions import latest_values

from .methods.asking import Forecaster
from .protocol import Split

MOMENTS = 20
MOST_CASES = 1000  # at one moment; more are sampled


@dataclass(frozen=True)
class OutlookCheck:
    """How often the outlook's range held the number of cases that went on to breach.

    A check is one group at one moment, with a case that could breach. The counts are means.
    """

    by: str | None
    within_s: float
    checks: int
    coverage: float
    expected_late: float
    late: float
    width: float  # of the range


def check_outlook(
    log: EventLog, split: Split, forecaster: Forecaster, by: str | None, within_us: int
) -> OutlookCheck | None:
    """Check the outlook at evenly spaced moments, while the log still shows what came next."""
    rules, checks = split.known.rules, []
    last_us = int(log.time_us[log.offsets[:-1]].max()) - within_us
    count = MOMENTS if last_us > split.cutoff_us else 0
    for at_us in np.linspace(split.cutoff_us, last_us, count, dtype=np.int64).tolist():
        cases = Cases.at(log, rules, at_us)
        cases = cases.take(~cases.finished)
        cases = cases.take(np.sort(np.argsort(stable_hash(cases.log.ids))[:MOST_CASES]))
        result = forecaster(cases, Moment(at_us, split.deadline))
        now = result.progress
        undecided = now.elapsed_us <= now.deadline_us
        p_late = np.nan_to_num(result.outcome.p_late) * undecided
        chance = breach_chance_by(p_late, breach_times(result), at_us + within_us)
        later = Cases.at(select_cases(log, cases.log.ids), rules, at_us + within_us)
        then = CaseProgress.at(later, at_us + within_us, split.deadline)
        overdue_ids = later.log.ids.filter(to_arrow(then.elapsed_us > then.deadline_us))
        group = to_codes(latest_values(cases.log, by)) + 1 if by else np.zeros(len(cases), np.int32)
        groups = int(group.max(initial=0)) + 1
        late = np.bincount(group, is_in(cases.log.ids, overdue_ids) & undecided, groups)
        counts = np.column_stack([*breach_counts(chance, group.astype(np.int64), groups), late])
        checks.append(counts[(np.bincount(group, chance, groups) > 0) | (late > 0)])
    expected, low, high, late = np.vstack([np.empty((0, 4)), *checks]).T
    if not len(late):
        return None
    covered = (low <= late) & (late <= high)
    means = (float(values.mean()) for values in (covered, expected, late, high - low))
    return OutlookCheck(by, within_us / SECOND, len(late), *means)
