"""Choose the trees' share of the vote, the calibration and the range from a self-test."""

from __future__ import annotations

from itertools import product

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.reuse.trees import VoteBlend, recalibrated

from .examples import Examples

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SLOPES = (0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
SHIFTS = tuple(tenths / 10 for tenths in (-12, -9, *range(-6, 7), 9, 12))
TIME_WEIGHT = 0.5  # of the time error beside the Brier score, each relative to that of the default
CAUTION, PRIOR_CASES = 0.1, 300
ENOUGH_ENDED = 0.4
LEAST_ENDED = 0.25  # with fewer, queues are only filling up, as at the start of an export
MISSED = 0.1  # on each side of the range


class TestForecasts:
    """The self-test's forecasts, which can be scored under any `VoteBlend`."""

    def __init__(
        self,
        left_us: Floats,
        weight: Floats,
        k: int,
        drawn: Examples,
        cases: int,
        queue_shifts: Floats,
    ) -> None:
        """Take the proposals for some moments, and what really happened.

        The first `k` proposals are the precedents'. Their weights sum to 1, as do the trees'.
        `drawn` has the same number of horizons for each moment.
        """
        order = np.argsort(left_us, axis=1, kind="stable")
        self._left_us, self._cases = np.take_along_axis(left_us, order, 1), cases
        weight = np.take_along_axis(weight, order, 1)
        # For precedents and for trees: the chance of outlasting 0, 1, 2, ... sorted proposals.
        self._longer = [
            np.pad(1 - (weight * side).cumsum(axis=1), ((0, 0), (1, 0)), constant_values=1).clip(0)
            for side in (order < k, order >= k)
        ]
        ahead_us = drawn.ahead_us.reshape(len(order), -1, 1)
        passed = (self._left_us[:, None, :] <= ahead_us).sum(axis=2)
        self._outlast_chances = [
            np.take_along_axis(x, passed, 1).ravel()[drawn.seen] for x in self._longer
        ]
        self._queue_shifts = queue_shifts[:, None]
        self._example_shifts = queue_shifts.repeat(ahead_us.shape[1])[drawn.seen]
        self._outlasted = drawn.outlasted[drawn.seen]
        self._moments = drawn.take(slice(None, None, ahead_us.shape[1]))

    def chances(self, blend: VoteBlend) -> Floats:
        """Return the chance that each example with a known answer outlasts its horizon."""
        mixed = (1 - blend.share) * self._outlast_chances[0] + blend.share * self._outlast_chances[
            1
        ]
        return recalibrated(mixed, blend.slope, blend.shift + blend.slope * self._example_shifts)

    def best_blend(self) -> VoteBlend:
        """Return the best blend. The fewer the cases, the closer it stays to the default."""
        blends = [VoteBlend(*choice) for choice in product(SHARES, SLOPES, SHIFTS)]
        ended, briers, errors = self._moments.ended, [], []
        for share in SHARES:
            with_share = [blend for blend in blends if blend.share == share]
            longer = self._mixed(share)
            for slope in SLOPES:
                unshifted = self.chances(VoteBlend(share, slope))
                shifted = (recalibrated(unshifted, 1, shift) for shift in SHIFTS)
                briers += [np.mean((chances - self._outlasted) ** 2) for chances in shifted]
            middles = [
                recalibrated(0.5, 1 / blend.slope, -blend.shift / blend.slope)
                for blend in with_share
            ]
            middle_us = self._quantile_times(longer, np.array(middles))
            errors += list(np.abs(middle_us - self._moments.left_us[:, None])[ended].sum(axis=0))
        usual = blends.index(VoteBlend())
        cost = np.array(briers) / max(briers[usual], 1e-9)
        # Where few have ended, those that have are the quick ones.
        cost += TIME_WEIGHT * self._reliability() * np.array(errors) / max(errors[usual], 1)
        away = ((np.array([blend[:3] for blend in blends]) - VoteBlend()[:3]) ** 2).sum(axis=1)
        cost += CAUTION * away * (1 + PRIOR_CASES / max(1, self._cases * ended.mean()))
        blend = blends[int(cost.round(9).argmin())]
        # Where nearly all cases outlast the test, precedents are the quick few, whatever it showed.
        passed = max(0, 1 - float(ended.mean() / LEAST_ENDED) ** 2) * (1 - blend.share)
        return blend._replace(share=round(blend.share + passed, 2), **self._range(blend))

    def _range(self, blend: VoteBlend) -> dict[str, float]:
        """Return the quantiles beyond which a tenth of the observed ends fell."""
        moments, levels = self._moments, np.arange(3, 21) / 100
        longer = recalibrated(self._mixed(blend.share), blend.slope, blend.shift)
        left_us, quantiles = moments.left_us[:, None], {}
        for name, chances in (("low", 1 - levels), ("high", levels)):
            end_us = self._quantile_times(longer, chances)
            seen = end_us <= moments.watched_us[:, None]
            beyond = (left_us > end_us) | ~moments.ended[:, None]
            missed = (left_us < end_us) & moments.ended[:, None] if name == "low" else beyond
            trust = seen.mean(axis=0) * self._cases
            share = (missed & seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
            share = (trust * share + PRIOR_CASES * levels) / (trust + PRIOR_CASES)
            quantiles[name] = float(levels[np.abs(share - MISSED).round(9).argmin()])
        low, high = (quantiles[name] * max(self._reliability(), 0.5) for name in ("low", "high"))
        return {"low": round(low, 3), "high": round(1 - high, 3)}

    def _reliability(self) -> float:
        """Return how far the test can be trusted, up to 1, by the share of cases that ended."""
        return float(min(1, self._moments.ended.mean() / ENOUGH_ENDED) ** 2)

    def _mixed(self, share: float) -> Floats:
        return recalibrated(
            (1 - share) * self._longer[0] + share * self._longer[1], 1, self._queue_shifts
        )

    def _quantile_times(self, longer: Floats, chances: Floats) -> Floats:
        """Return the first time that is outlasted with at most each chance, as [moment, chance]."""
        count, width = longer.shape
        rows = np.arange(count)[:, None]
        places: Ints = (2 * rows - longer).ravel().searchsorted(2 * rows - chances) - rows * width
        return np.take_along_axis(self._left_us, (places - 1).clip(0, width - 2), 1)
