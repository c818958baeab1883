"""Which values set a case apart: those with which past cases had more or less time left than
others at the same step, beyond chance. They are kept with the fit, for the reasons."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Codes, Floats, Ints
from cbr.measures.features.effects import members, mid_rank

BANDS = 5  # of a number with many values
FEW_VALUES = 12
LEAST_CASES = 8
BEYOND_CHANCE = 3.5  # standard errors
LEAST_RATIO = 1.2
MOST = 24  # for one feature and step


class Contrast(NamedTuple):
    feature: int
    low: float  # the values, or the one code of a category
    high: float
    cases: int
    left_us: float  # the median
    others_us: float
    rank: float  # of their time left, from -0.5 to 0.5


def contrasts(
    feature: int, values: Floats, is_category: bool, case: Codes, left_us: Ints
) -> list[Contrast]:
    """Among the states of one step, in the order of their cases."""
    group, found, rank = values, [], mid_rank(left_us) - 0.5
    if not is_category and len(np.unique(values)) > FEW_VALUES:
        group = np.floor(mid_rank(values) * BANDS)
    for at in members(group):
        if not LEAST_CASES <= len(at) <= len(values) - LEAST_CASES or (
            is_category and group[at[0]] < 0
        ):
            continue
        cases, mean = 1 + int(np.count_nonzero(np.diff(case[at]))), float(rank[at].mean())
        error = np.sqrt((1 - len(at) / len(values)) / 12 / cases)
        if abs(mean) > BEYOND_CHANCE * error:
            own, others = float(np.median(left_us[at])), float(np.median(np.delete(left_us, at)))
            if (own > LEAST_RATIO * others) if mean > 0 else (others > LEAST_RATIO * own):
                low, high = float(values[at].min()), float(values[at].max())
                found.append(Contrast(feature, low, high, cases, own, others, round(mean, 4)))
    return sorted(found, key=lambda one: -one.cases)[:MOST]
