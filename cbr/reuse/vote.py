"""Vote: from weighted ballots to a class, a chance and a range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints
from cbr.kernels.vote import TIE, Cited, Grid, cite, quantiles, tally
from cbr.measures.measure import Measure
from cbr.model.deadlines import delay_class
from cbr.model.precedents import Precedents
from cbr.model.rules import STATES
from cbr.model.standing import Standing

LEVELS = (0.5, 0.1, 0.9)
_DORMANT = STATES.index("dormant")


class Pauses(NamedTuple):
    """Time still to come that does not count against the deadline, as [query, ballot]."""

    present_us: Ints  # what is left of the pause under way
    later_us: Ints


class Ballots(NamedTuple):
    """Arrays of [query, ballot]. An empty place has the weight 0."""

    weight: Grid  # a query's weights sum to its number of precedents
    duration_us: Grid  # of the whole case, if it goes on as the precedent did
    label: Grid  # where it is not -1, this class is voted for instead
    pauses: Pauses | None = None
    levels: tuple[float, ...] = LEVELS  # the quantiles for the middle, and for the range


class Outcome(NamedTuple):
    """NaN, or -1 for the class, where there is nothing to go by."""

    delay: NDArray[np.int8]
    p_late: Floats
    remaining_us: Floats  # [query, 3]: the middle, then the two ends of the range
    finish_in_us: Floats  # the same, with the pauses to come
    votes: Grid  # [query, ballot]: the class that each ballot is for


def vote(standing: Standing, measure: Measure, ballots: Ballots) -> Outcome:
    """`delay` is the most severe class that over half of the weight reaches."""
    elapsed_us, deadline_us, cases = standing.elapsed_us, standing.deadline_us, standing.cases
    votes, delay, p_late = tally(ballots[:3], elapsed_us, deadline_us, cases.rules.limits)
    if measure.by_state and (known := cases.finished & ~np.isnan(deadline_us)).any():
        own = delay_class(elapsed_us, deadline_us, cases.rules)[known]
        delay[known], p_late[known] = own, own > 0  # how a case turned out is no estimate

    def ahead_us(duration_us: Grid) -> Floats:
        whole_us = quantiles(duration_us, ballots.weight, ballots.levels, ~cases.finished)
        return np.where(cases.finished[:, None], 0, np.maximum(whole_us - elapsed_us[:, None], 0))

    remaining_us = finish_in_us = ahead_us(ballots.duration_us)
    if ballots.pauses is not None:
        counted_us = np.maximum(ballots.duration_us, elapsed_us[:, None])
        finish_in_us = ahead_us(counted_us + sum(ballots.pauses))
    return Outcome(delay, p_late, remaining_us, finish_in_us, votes)


def states(standing: Standing, p_late: Floats, dormant_us: int | None) -> NDArray[np.int8]:
    """Return each case's state as an index into `STATES`. Later assignments take precedence."""
    overdue = standing.elapsed_us > standing.deadline_us
    idle = standing.idle_us > (np.inf if dormant_us is None else dormant_us)
    state = np.full(len(p_late), STATES.index("on_track"), np.int8)
    state[np.isnan(p_late)] = STATES.index("no_estimate")
    state[p_late > 0.5 + TIE] = STATES.index("at_risk")
    state[overdue] = STATES.index("overdue")
    state[overdue & idle] = STATES.index("dormant")
    state[standing.cases.finished] = STATES.index("finished")
    return state


def cited(
    standing: Standing,
    found: Precedents,
    similarity: Grid,
    ballots: Ballots,
    outcome: Outcome,
    state: NDArray[np.int8],
    most: int,
) -> Cited:
    """The nearest precedents of each case that is not dormant, and how each voted."""
    past = found.finished.duration_us, found.finished.deadline_us, found.finished.label
    rules = standing.deadline.usual_us or np.nan, standing.cases.rules.limits
    said, awake = (found.case, similarity, ballots.label, outcome.votes), state != _DORMANT
    return cite(said, awake, standing.deadline_us, past, *rules, most)
