"""From a test's ballots and what came true: the trees' share, the calibration and the range."""

from __future__ import annotations

from itertools import product

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.reuse.trees import Blend, recalibrated

from .examples import Examples

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SLOPES = (0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
SHIFTS = tuple(tenths / 10 for tenths in (-12, -9, *range(-6, 7), 9, 12))
TIME_WEIGHT = 0.5  # of the time error beside the Brier score, each relative to that of the default
CAUTION, PRIOR_CASES = 0.1, 300
ENOUGH_ENDED = 0.4
LEAST_ENDED = 0.25  # with fewer, queues are only filling up, as at the start of an export
MISSED = 0.1  # on each side of the range


class Tested:
    """Forecasts at some moments. `drawn` has an equal run of horizons for each."""

    def __init__(
        self, left_us: Floats, weight: Floats, k: int, drawn: Examples, cases: int, pressed: Floats
    ) -> None:
        """The first `k` ballots are the precedents'. They weigh 1 in all, as do the trees'."""
        order = np.argsort(left_us, axis=1, kind="stable")
        self._left_us, self._cases = np.take_along_axis(left_us, order, 1), cases
        weight = np.take_along_axis(weight, order, 1)
        # By either side: the chance to outlast no ballot, the first, the second and so on.
        self._longer = [
            np.pad(1 - (weight * side).cumsum(axis=1), ((0, 0), (1, 0)), constant_values=1).clip(0)
            for side in (order < k, order >= k)
        ]
        ahead_us = drawn.ahead_us.reshape(len(order), -1, 1)
        passed = (self._left_us[:, None, :] <= ahead_us).sum(axis=2)
        self._said = [np.take_along_axis(x, passed, 1).ravel()[drawn.seen] for x in self._longer]
        self._pressed = pressed[:, None]
        self._said_pressed = pressed.repeat(ahead_us.shape[1])[drawn.seen]
        self._outlasted = drawn.outlasted[drawn.seen]
        self._moments = drawn.take(slice(None, None, ahead_us.shape[1]))

    def chances(self, blend: Blend) -> Floats:
        """That each example that was seen outlasts its horizon."""
        mixed = (1 - blend.share) * self._said[0] + blend.share * self._said[1]
        return recalibrated(mixed, blend.slope, blend.shift + blend.slope * self._said_pressed)

    def best(self) -> Blend:
        """Leaving the default costs the more, the fewer the cases."""
        blends = [Blend(*choice) for choice in product(SHARES, SLOPES, SHIFTS)]
        ended, briers, errors = self._moments.ended, [], []
        for share in SHARES:
            own, longer = [one for one in blends if one.share == share], self._mixed(share)
            for slope in SLOPES:
                said = self.chances(Blend(share, slope))
                shifted = (recalibrated(said, 1, one) for one in SHIFTS)
                briers += [np.mean((one - self._outlasted) ** 2) for one in shifted]
            middles = [recalibrated(0.5, 1 / one.slope, -one.shift / one.slope) for one in own]
            middle_us = self._at(longer, np.array(middles))
            errors += list(np.abs(middle_us - self._moments.left_us[:, None])[ended].sum(axis=0))
        usual = blends.index(Blend())
        cost = np.array(briers) / max(briers[usual], 1e-9)
        # Where few have ended, those that have are the quick ones.
        cost += TIME_WEIGHT * self._told() * np.array(errors) / max(errors[usual], 1)
        away = ((np.array([one[:3] for one in blends]) - Blend()[:3]) ** 2).sum(axis=1)
        cost += CAUTION * away * (1 + PRIOR_CASES / max(1, self._cases * ended.mean()))
        blend = blends[int(cost.round(9).argmin())]
        # Where nearly all cases outlast the test, precedents are the quick few, whatever it showed.
        passed = max(0, 1 - float(ended.mean() / LEAST_ENDED) ** 2) * (1 - blend.share)
        return blend._replace(share=round(blend.share + passed, 2), **self._range(blend))

    def _range(self, blend: Blend) -> dict[str, float]:
        """The levels beyond which a tenth fell, among the ends that lie in the past."""
        moments, levels = self._moments, np.arange(3, 21) / 100
        longer = recalibrated(self._mixed(blend.share), blend.slope, blend.shift)
        left_us, found = moments.left_us[:, None], {}
        for name, chances in (("low", 1 - levels), ("high", levels)):
            end_us = self._at(longer, chances)
            seen = end_us <= moments.watched_us[:, None]
            beyond = (left_us > end_us) | ~moments.ended[:, None]
            missed = (left_us < end_us) & moments.ended[:, None] if name == "low" else beyond
            trust = seen.mean(axis=0) * self._cases
            share = (missed & seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
            share = (trust * share + PRIOR_CASES * levels) / (trust + PRIOR_CASES)
            found[name] = float(levels[np.abs(share - MISSED).round(9).argmin()])
        low, high = (found[name] * max(self._told(), 0.5) for name in ("low", "high"))
        return {"low": round(low, 3), "high": round(1 - high, 3)}

    def _told(self) -> float:
        """Up to 1. A test in which few cases ended says little of the range, which then widens."""
        return float(min(1, self._moments.ended.mean() / ENOUGH_ENDED) ** 2)

    def _mixed(self, share: float) -> Floats:
        return recalibrated(
            (1 - share) * self._longer[0] + share * self._longer[1], 1, self._pressed
        )

    def _at(self, longer: Floats, chances: Floats) -> Floats:
        """[moment, chance]: the first time that is outlasted with no more than that chance."""
        count, width = longer.shape
        rows = np.arange(count)[:, None]
        places: Ints = (2 * rows - longer).ravel().searchsorted(2 * rows - chances) - rows * width
        return np.take_along_axis(self._left_us, (places - 1).clip(0, width - 2), 1)
