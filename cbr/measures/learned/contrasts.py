"""Find the feature values with which past cases had clearly more or less time left.

They are stored with the encoder, and explanations quote them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Codes, Floats, Ints
from cbr.measures.features.target_encoding import group_positions, mid_rank

BANDS = 5  # of a number with many values
FEW_VALUES = 12
LEAST_CASES = 8
BEYOND_CHANCE = 3.5  # standard errors
LEAST_RATIO = 1.2
MAX_CONTRASTS = 24  # for one feature and step


class Contrast(NamedTuple):
    """A range of one feature's values, and the time left with it and without it."""

    feature: int
    low: float  # the values, or the one code of a category
    high: float
    cases: int
    left_us: float  # the median
    others_us: float
    rank: float  # of their time left, from -0.5 to 0.5


def find_contrasts(
    feature: int, values: Floats, is_category: bool, case: Codes, left_us: Ints
) -> list[Contrast]:
    """Find one feature's contrasts among the states of one step, ordered by case."""
    group, results, rank = values, [], mid_rank(left_us) - 0.5
    if not is_category and len(np.unique(values)) > FEW_VALUES:
        group = np.floor(mid_rank(values) * BANDS)
    for at in group_positions(group):
        if not LEAST_CASES <= len(at) <= len(values) - LEAST_CASES or (
            is_category and group[at[0]] < 0
        ):
            continue
        cases, mean = 1 + int(np.count_nonzero(np.diff(case[at]))), float(rank[at].mean())
        error = np.sqrt((1 - len(at) / len(values)) / 12 / cases)
        if abs(mean) > BEYOND_CHANCE * error:
            own_median_us = float(np.median(left_us[at]))
            others_median_us = float(np.median(np.delete(left_us, at)))
            if (
                (own_median_us > LEAST_RATIO * others_median_us)
                if mean > 0
                else (others_median_us > LEAST_RATIO * own_median_us)
            ):
                low, high = float(values[at].min()), float(values[at].max())
                results.append(
                    Contrast(
                        feature, low, high, cases, own_median_us, others_median_us, round(mean, 4)
                    )
                )
    return sorted(results, key=lambda contrast: -contrast.cases)[:MAX_CONTRASTS]
