"""Say how the curve, the trees and the precedents shared the vote on one case."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .adapt import adapt
from .forecast import Forecast
from .survival import SurvivalModel, VoteBlend
from .vote import vote

OFTEN_OUTLASTING = 0.25
CHANGED_PACE = 0.1  # a smaller difference in the curve's chance is not worth a sentence


class VoteShares(NamedTuple):
    """The shares of the curve and the trees, and the chance of lateness that each gives alone."""

    curve: float
    trees: float
    curve_p_late: float  # at the recent pace
    usual_p_late: float  # by the curve of the whole history
    trees_p_late: float | None
    outlasting: float  # the chance of taking longer than all its precedents, if it has any

    @staticmethod
    def from_forecast(forecast: Forecast) -> VoteShares | None:
        """Return the shares for a forecast's only case, or None if precedents alone voted."""
        model = forecast.survival
        if not model or not model.curve:
            return None
        steady = replace(model, curve=replace(model.curve, recent=model.curve.usual))
        curve, trees = model.blend.curve, model.trees_share
        weight, duration_us = (np.asarray(array)[0] for array in forecast.proposals[:2])
        is_filled, outlasting = np.asarray(forecast.precedents.case)[0] >= 0, 0.0
        if is_filled.any():
            slowest_us = duration_us[: len(is_filled)][is_filled].max()
            outlasting = float(weight[duration_us > slowest_us].sum() / weight.sum())
        else:  # the precedents' share passes on
            curve, trees = (curve, 1 - curve) if model.trees else (1, 0)
        return VoteShares(
            curve,
            trees,
            _chance(forecast, model, VoteBlend(curve=1)),
            _chance(forecast, steady, VoteBlend(curve=1)),
            _chance(forecast, model, VoteBlend(curve=0, trees=1)) if trees else None,
            outlasting,
        )

    def describe(self) -> list[str]:
        """Return the sentences for an explanation."""
        sentences = []
        if self.trees_p_late is not None:
            sentences.append(
                f"Boosted trees, which also learn from open cases, hold {self.trees:.0%} of the "
                f"vote: they put the chance at {self.trees_p_late:.0%}."
            )
        curve = "the survival curve, which knows only how long all cases have lasted"
        chance = f"for a case of this age, it puts the chance at {self.curve_p_late:.0%}."
        if self.curve == 1:
            sentences.append(f"The forecast rests only on {curve}: {chance}")
        elif self.curve:
            sentences.append(f"{self.curve:.0%} of the vote goes to {curve}: {chance}")
        if self.outlasting >= OFTEN_OUTLASTING:
            sentences.append(
                "The precedents count for less than their share, since they are only the cases "
                f"that have finished: this one has a {self.outlasting:.0%} chance of taking longer "
                "than all of them."
            )
        if abs(change := self.curve_p_late - self.usual_p_late) >= CHANGED_PACE:
            sentences.append(
                f"Cases have lately been {'slower' if change > 0 else 'quicker'}: at the usual "
                f"pace, the curve would give {self.usual_p_late:.0%}."
            )
        return sentences


def _chance(forecast: Forecast, model: SurvivalModel, blend: VoteBlend) -> float:
    """Return the chance of lateness under another blend, and without queues."""
    progress, measure = forecast.progress, forecast.measure
    found, other = (forecast.precedents, forecast.similarity), replace(model, blend=blend)
    proposals = adapt(progress, measure, *found, other, np.zeros(1))
    return float(vote(progress, measure, proposals).p_late[0])
