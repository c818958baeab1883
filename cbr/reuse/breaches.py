"""Estimate when open cases will breach their deadlines, and how many in a group will."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cbr.data.columns import Floats, Ints, to_numpy
from cbr.kernels.vote import compute_quantiles
from cbr.kernels.vote.pauses import compute_breach_lags
from cbr.sla.clock import FOREVER

from .forecast import Forecast

LEVELS = (0.125, 0.375, 0.625, 0.875)
# Cases in one queue are late together: their odds share a factor, whose logarithm has this spread.
TOGETHER = 0.9
NEW_TOGETHER = 0.7  # the part of that factor that shows in the number of new cases that are late
_SHIFTS = 15


def breach_times(forecast: Forecast) -> list[pa.TimestampArray]:
    """Return equally likely times of each case's breach, given that it is late.

    They differ only where pauses may postpone the breach.
    """
    progress, proposals = forecast.progress, forecast.proposals
    start_us = progress.cases.log.time_us[progress.cases.first]
    if proposals.pauses is None:
        return [progress.time_after(progress.due_in_us, start_us)] * len(LEVELS)
    votes = proposals.weight, proposals.duration_us, forecast.outcome.votes
    lags_us, weight = compute_breach_lags(
        votes, proposals.pauses, progress.elapsed_us, progress.due_in_us
    )
    lag_us = np.nan_to_num(compute_quantiles(lags_us, weight, LEVELS, ~progress.cases.finished))
    return [progress.time_after(progress.due_in_us + lag, start_us) for lag in lag_us.T]


def breach_chance_by(p_late: Floats, times: Sequence[pa.Array], until_us: int) -> Floats:
    """Return each case's chance of having breached by a time, given its `breach_times`."""
    return p_late * np.mean(
        [to_numpy(breach_time, FOREVER) <= until_us for breach_time in times], axis=0
    )


def breach_counts(
    chance: Floats,
    group: Ints,
    groups: int,
    together: float = TOGETHER,
    new: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Ints, Ints]:
    """Return each group's expected number of breaches, and the ends of its 80% range.

    `new` adds the expected breaches of cases that are yet to arrive, with the spread of the
    logarithm of their arrivals.
    """
    from scipy.special import expit, logit, ndtr, ndtri

    expected, most = (np.bincount(group, x, groups).astype(float) for x in (chance, chance > 0))
    shifts = together * ndtri((np.arange(_SHIFTS) + 0.5) / _SHIFTS)[:, None]
    # A shared factor pulls chances towards one half, which this stretch undoes.
    odds = logit(chance) * np.sqrt(1 + np.pi * together**2 / 8)
    shifted = expit(odds + shifts)
    means = np.array([np.bincount(group, p, groups) for p in shifted], float)
    variances = np.array([np.bincount(group, p * (1 - p), groups) for p in shifted], float)
    if new is not None:
        factors = np.exp(NEW_TOGETHER * shifts)
        more = new[0] * factors / factors.mean()
        means, variances = means + more, variances + more + (more * new[1]) ** 2
        expected, most = expected + new[0], most + np.ceil(20 * new[0])
    spreads = np.sqrt(variances) + 1e-9

    def quantile(level: float) -> Ints:
        low, high = np.zeros(groups, np.int64), most.astype(np.int64)
        while (low < high).any():
            middle = (low + high) // 2
            reached = ndtr((middle + 0.5 - means) / spreads).mean(axis=0) >= level
            low = np.where(reached, low, np.minimum(middle + 1, high))
            high = np.where(reached, middle, high)
        return low

    mean: Floats = expected.astype(np.float64).round(2)
    low, high = np.floor(mean).astype(np.int64), np.ceil(mean).astype(np.int64)
    return mean, np.minimum(quantile(0.1), low), np.maximum(quantile(0.9), high)
