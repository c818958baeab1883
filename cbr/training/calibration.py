"""Choose the shares of the vote and the bounds of the range, from forecasts at past cutoffs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.kernels.vote.blend import PACE_FLOOR
from cbr.reuse.survival import SurvivalModel, VoteBlend

from .examples import Examples

CURVE_SHARES = tuple(tenths / 10 for tenths in range(11))
TREE_SHARES = tuple(tenths / 10 for tenths in range(2, 10))
CAUTION = 5  # the squared error, summed over cases, that moving a share by 1 must save
PRIOR_CASES = 300  # for the bounds of the range
ENOUGH_ENDED = 0.4  # with fewer of the tested cases, the range is widened
MISSED = 0.1  # on each side of the range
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

    def propose(self, model: SurvivalModel) -> tuple[Floats, Floats]:
        """Return the times left that a variant of the model proposes, and their weights."""
        proposals = model.propose(
            self.progress, self.precedents, self.weight, np.zeros(len(self.weight))
        )
        return proposals.duration_us - self.progress.elapsed_us[:, None], proposals.weight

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
            left_us, weight = self.propose(replace(steady, blend=blend))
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
        return VoteBlend(best.curve, best.trees, *self._choose_range(best))

    def _choose_range(self, blend: VoteBlend) -> tuple[float, float]:
        """Return the quantiles beyond which a tenth of the observed ends fell."""
        levels, bounds = np.append(_LEVELS, 1 - _LEVELS), []
        for forecast in self._forecasts:
            left_us, weight = forecast.propose(replace(forecast.model, blend=blend))
            order = np.argsort(left_us, axis=1, kind="stable")
            passed = np.take_along_axis(weight, order, 1).cumsum(axis=1)
            places = np.array([row.searchsorted(levels * row[-1]) for row in passed])
            bounds.append(np.take_along_axis(left_us, np.take_along_axis(order, places, 1), 1))
        moments = Examples.concat([forecast.moments for forecast in self._forecasts])
        bound_us, true_us = np.vstack(bounds), moments.left_us[:, None]
        ended, seen = moments.ended[:, None], bound_us <= moments.watched_us[:, None]
        missed = np.where(levels < 0.5, (true_us < bound_us) & ended, (true_us > bound_us) | ~ended)
        trust = seen.mean(axis=0) * (self.case.max(initial=0) + 1)
        share = (missed & seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        share = (trust * share + PRIOR_CASES * np.tile(_LEVELS, 2)) / (trust + PRIOR_CASES)
        low, high = _LEVELS[np.abs(share - MISSED).round(9).reshape(2, -1).argmin(axis=1)]
        reliability = min(max(float(ended.mean() / ENOUGH_ENDED) ** 2, 0.5), 1)
        return round(float(low) * reliability, 3), round(1 - float(high) * reliability, 3)


def with_odds(chance: Floats, factor: Floats) -> Floats:
    """Multiply the odds of chances by factors."""
    return chance * factor / (chance * factor + np.maximum(1 - chance, 0))


def _odds(chance: Floats) -> Floats:
    return (chance + PACE_FLOOR) / (1 + PACE_FLOOR - chance)
