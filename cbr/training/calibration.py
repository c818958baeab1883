"""Choose the shares of the vote and the quantiles of the time left, from past forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints
from cbr.kernels.vote.blend import PACE_FLOOR
from cbr.reuse.survival import SurvivalModel, VoteBlend
from cbr.reuse.vote import Proposals, finishing_share

from .examples import Examples

CURVE_SHARES = tuple(tenths / 10 for tenths in range(11))
TREE_SHARES = tuple(tenths / 10 for tenths in range(2, 10))
CAUTION = 5  # the squared error, summed over cases, that moving a share by 1 must save
PRIOR_CASES = 300  # for the bounds of the range
ENOUGH_ENDED = 0.4  # with fewer of the tested cases, the range is widened
MISSED = 0.1  # on each side of the range
MIN_STANDARD_ERRORS = 2.0  # by which a setting must beat its default
_MIDDLES = np.array([0.5, 0.45, 0.4, 0.35, 0.3])  # the usual one first
_LEVELS = np.arange(3, 21) / 100


class CutoffForecast(NamedTuple):
    """A model as of a past cutoff, with the precedents that it finds for some later moments.

    `examples` has the same number of horizons for each moment, and `case` the case of each.
    """

    model: SurvivalModel
    progress: CaseProgress
    precedents: Precedents
    weight: Floats
    examples: Examples
    case: Ints

    @property
    def moments(self) -> Examples:
        return self.examples.take(slice(None, None, len(self.case) // len(self.weight)))

    def propose(self, model: SurvivalModel) -> tuple[Floats, Proposals]:
        """Return each proposal's time left, and the proposals, under the given model."""
        no_queues = np.zeros(len(self.weight))
        proposals = model.propose(self.progress, self.precedents, self.weight, no_queues)
        return proposals.duration_us - self.progress.elapsed_us[:, None], proposals

    def quantiles_us(self, blend: VoteBlend) -> Floats:
        """Return the times left at `_MIDDLES`, `_LEVELS` and 1 minus those, for each moment."""
        left_us, proposals = self.propose(replace(self.model, blend=blend))
        order = np.argsort(left_us, axis=1, kind="stable")
        passed = np.take_along_axis(proposals.weight, order, 1).cumsum(axis=1)
        places = [
            row.searchsorted(row[-1] * np.concatenate([_MIDDLES * share, _LEVELS, 1 - _LEVELS]))
            for row, share in zip(passed, finishing_share(proposals), strict=True)
        ]
        return np.take_along_axis(left_us, np.take_along_axis(order, np.array(places), 1), 1)

    def chances_by_part(self) -> Floats:
        """Return [part, example] for the examples with a known answer.

        The rows are the chances by the curve, the trees and the precedents alone, and then the
        factor by which the recent pace changes the odds.
        """
        curve, seen = self.model.curve, self.examples.seen
        assert curve
        ahead_us = self.examples.ahead_us.reshape(len(self.weight), -1)
        steady = replace(self.model, curve=replace(curve, recent=curve.usual))
        usual, recent = (
            curve.outlasting(self.progress.elapsed_us[:, None], ahead_us, is_recent)
            for is_recent in (False, True)
        )
        parts = [usual]
        for blend in (VoteBlend(0, 1), VoteBlend(0, 0)):
            left_us, (weight, *_) = self.propose(replace(steady, blend=blend))
            longer = [(weight * (left_us > time_us[:, None])).sum(axis=1) for time_us in ahead_us.T]
            parts.append(np.column_stack(longer) / weight.sum(axis=1, keepdims=True))
        return np.array([*parts, _odds(recent) / _odds(usual)]).reshape(4, -1)[:, seen]


class BlendTest:
    """The forecasts of several cutoffs, which can be scored under any `VoteBlend`."""

    def __init__(self, forecasts: Sequence[CutoffForecast]) -> None:
        self._forecasts = forecasts
        self._parts = np.hstack([forecast.chances_by_part() for forecast in forecasts])
        cases = [forecast.case[forecast.examples.seen] for forecast in forecasts]
        self.case = np.unique(np.concatenate(cases), return_inverse=True)[1]
        self.outlasted = np.concatenate(
            [forecast.examples.outlasted[forecast.examples.seen] for forecast in forecasts]
        )
        # At one cutoff, a moment counts at most once, and so does a case.
        horizons = len(forecasts[0].case) // len(forecasts[0].weight)
        self._weight = np.concatenate(
            [1 / np.maximum(np.bincount(case)[case], horizons) for case in cases]
        )

    def chances(self, blend: VoteBlend) -> Floats:
        """Return the chance that each example with a known answer outlasts its horizon."""
        by_curve, by_trees, by_precedents, pace = self._parts
        moved = blend.trees * by_trees + (1 - blend.trees) * by_precedents
        return with_odds(blend.curve * by_curve + (1 - blend.curve) * moved, pace)

    def best_blend(self, usual: VoteBlend) -> VoteBlend:
        """Return the best blend. The fewer the cases, the closer it stays to the usual one."""

        def cost(blend: VoteBlend) -> float:
            error = (self._weight * (self.chances(blend) - self.outlasted) ** 2).sum()
            away = (blend.curve - usual.curve) ** 2 + (blend.trees - usual.trees) ** 2
            return round(float(error + CAUTION * away), 6)

        best = min((VoteBlend(*shares) for shares in product(CURVE_SHARES, TREE_SHARES)), key=cost)
        moments = Examples.concat([forecast.moments for forecast in self._forecasts])
        times_us = np.vstack([forecast.quantiles_us(best) for forecast in self._forecasts])
        middle_us, bound_us = np.split(times_us, [len(_MIDDLES)], axis=1)
        levels = self._choose_middle(middle_us, moments), *self._choose_range(bound_us, moments)
        return VoteBlend(best.curve, best.trees, *levels)

    def _choose_middle(self, middle_us: Floats, moments: Examples) -> float:
        """Return the quantile with the least time error, if it beats the median beyond chance."""
        errors_us = censored_errors_us(
            middle_us.T, moments.left_us, moments.ended, moments.watched_us
        )
        best = int(errors_us.sum(axis=1).argmin())
        horizons = len(self._forecasts[0].case) // len(self._forecasts[0].weight)
        case = np.concatenate([forecast.case[::horizons] for forecast in self._forecasts])
        z_score = clustered_z_score(errors_us[0] - errors_us[best], case)
        return float(_MIDDLES[best if z_score > MIN_STANDARD_ERRORS else 0])

    def _choose_range(self, bound_us: Floats, moments: Examples) -> tuple[float, float]:
        """Return the quantiles beyond which a tenth of the observed ends fell.

        Each quantile's miss rate is estimated, and shrunk towards its nominal rate. The one that
        is closest to `MISSED` wins. If few of the tested cases ended, both tails are cut by up to
        a half, which widens the range.
        """
        levels, true_us = np.append(_LEVELS, 1 - _LEVELS), moments.left_us[:, None]
        ended, seen = moments.ended[:, None], bound_us <= moments.watched_us[:, None]
        missed = np.where(levels < 0.5, (true_us < bound_us) & ended, (true_us > bound_us) | ~ended)
        cases = seen.mean(axis=0) * (self.case.max(initial=0) + 1)  # behind each estimate
        rate = (missed & seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        rate = (cases * rate + PRIOR_CASES * np.tile(_LEVELS, 2)) / (cases + PRIOR_CASES)
        low, high = _LEVELS[np.abs(rate - MISSED).round(9).reshape(2, -1).argmin(axis=1)]
        tail_scale = min(max(float(ended.mean() / ENOUGH_ENDED) ** 2, 0.5), 1)
        return round(float(low) * tail_scale, 3), round(1 - float(high) * tail_scale, 3)


def censored_errors_us(
    forecast_us: Floats, left_us: Ints, ended: Flags, watched_us: Ints
) -> Floats:
    """Return the errors of times left, with both times cut off where the log ends.

    So open and finished cases count alike, and the true median is still the best forecast.
    """
    limit_us = np.where(ended, np.maximum(watched_us, left_us), left_us)
    return np.asarray(np.abs(np.minimum(forecast_us, limit_us) - left_us))


def clustered_z_score(gains: Floats, unit: Ints) -> float:
    """Return the z-score of the total gain, counting each unit as one observation."""
    spread = np.sqrt((np.bincount(unit, gains - gains.mean()) ** 2).sum())
    return round(float(gains.sum() / max(spread, 1e-9)), 6)


def with_odds(chance: Floats, factor: Floats) -> Floats:
    """Multiply the odds of chances by factors."""
    return chance * factor / (chance * factor + np.maximum(1 - chance, 0))


def _odds(chance: Floats) -> Floats:
    return (chance + PACE_FLOOR) / (1 + PACE_FLOOR - chance)
