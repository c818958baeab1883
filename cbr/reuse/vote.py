"""Vote: from weighted ballots to a class, a chance and a range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints
from cbr.measures.measure import Measure
from cbr.model.deadlines import delay_class
from cbr.model.rules import CLASSES, STATES, Rules
from cbr.model.standing import Standing

LEVELS = (0.5, 0.1, 0.9)
_TIE = 1e-9  # a share must pass one half by more than rounding can


class Pauses(NamedTuple):
    """Time still to come that does not count against the deadline, as [query, ballot]."""

    present_us: Ints  # what is left of the pause under way
    later_us: Ints


class Ballots(NamedTuple):
    """Arrays of [query, ballot]. An empty place has the weight 0."""

    weight: Floats  # a query's weights sum to its number of precedents
    duration_us: Floats  # of the whole case, if it goes on as the precedent did
    label: NDArray[np.int8]  # where it is not -1, this class is voted for instead
    pauses: Pauses | None = None
    levels: tuple[float, ...] = LEVELS  # the quantiles for the middle, and for the range


class Outcome(NamedTuple):
    """NaN, or -1 for the class, where there is nothing to go by."""

    delay: NDArray[np.int8]
    p_late: Floats
    remaining_us: Floats  # [query, 3]: the middle, then the two ends of the range
    finish_in_us: Floats  # the same, with the pauses to come
    votes: NDArray[np.int8]  # [query, ballot]: the class that each ballot is for


def weights(similarity: Floats, filled: NDArray[np.bool_]) -> Floats:
    weight = filled / (1.02 - similarity)
    total = np.maximum(weight.sum(axis=1, keepdims=True), _TIE)
    return weight * filled.sum(axis=1, keepdims=True) / total


def vote(standing: Standing, measure: Measure, ballots: Ballots) -> Outcome:
    elapsed_us, deadline_us, cases = standing.elapsed_us, standing.deadline_us, standing.cases
    outcome = tally(ballots, elapsed_us, deadline_us, cases.rules)
    outcome.remaining_us[cases.finished] = outcome.finish_in_us[cases.finished] = 0
    if measure.by_state:  # how a finished case turned out is no estimate
        known = cases.finished & ~np.isnan(deadline_us)
        delay = delay_class(elapsed_us, deadline_us, cases.rules)[known]
        outcome.delay[known], outcome.p_late[known] = delay, delay > 0
    return outcome


def states(standing: Standing, p_late: Floats, dormant_us: int | None) -> NDArray[np.int8]:
    """Places in `STATES`."""
    overdue = standing.elapsed_us > standing.deadline_us
    idle = standing.idle_us > (np.inf if dormant_us is None else dormant_us)
    tests = {
        "finished": standing.cases.finished,
        "dormant": overdue & idle,
        "overdue": overdue,
        "at_risk": p_late > 0.5 + _TIE,
    }
    codes = [STATES.index(name) for name in tests]
    return np.select(list(tests.values()), codes, STATES.index("on_track")).astype(np.int8)


def tally(ballots: Ballots, elapsed_us: Floats, deadline_us: Floats, rules: Rules) -> Outcome:
    """`delay` is the most severe class that over half of the weight reaches."""
    weight, by_label = ballots.weight, ballots.label >= 0
    duration_us = np.maximum(ballots.duration_us, elapsed_us[:, None])
    votes = np.where(by_label, ballots.label, delay_class(duration_us, deadline_us[:, None], rules))
    total = weight.sum(axis=1)
    reaching = np.array([(weight * (votes >= c)).sum(axis=1) for c in range(1, len(CLASSES))])
    delay = (reaching > total / 2 + _TIE).sum(axis=0, dtype=np.int8)
    p_late = (reaching[0] + 0.5) / (total + 1)
    labelled = (by_label & (weight > 0)).any(axis=1)
    unknown = (total == 0) | (np.isnan(deadline_us) & ~labelled)
    delay[unknown], p_late[unknown] = -1, np.nan
    overdue = (elapsed_us > deadline_us) & ~labelled
    p_late[overdue] = 1
    delay[overdue] = np.maximum(delay, delay_class(elapsed_us, deadline_us, rules))[overdue]
    so_far_us = np.where(total == 0, np.nan, elapsed_us)[:, None]
    remaining_us = finish_in_us = quantiles(duration_us, weight, ballots.levels) - so_far_us
    if ballots.pauses is not None:
        finish_in_us = (
            quantiles(duration_us + sum(ballots.pauses), weight, ballots.levels) - so_far_us
        )
    return Outcome(delay, p_late, remaining_us, finish_in_us, votes)


def quantiles(values: Floats, weight: Floats, levels: tuple[float, ...]) -> Floats:
    """For each row and level, the smallest value with that share of the weight at or below it."""
    order = np.argsort(np.where(weight > 0, values, np.inf), axis=1, kind="stable")
    running = np.take_along_axis(weight, order, 1).cumsum(axis=1)
    places = [(running >= level * running[:, -1:] - _TIE).argmax(axis=1) for level in levels]
    return np.take_along_axis(values, np.take_along_axis(order, np.column_stack(places), 1), 1)
