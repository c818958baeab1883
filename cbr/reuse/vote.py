"""Turn weighted proposals into a class of delay, a chance of lateness and a range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.cases.deadlines import delay_class
from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats
from cbr.data.infer.zones import SECOND
from cbr.kernels.vote import (
    TIE,
    AnyArray,
    CitedPrecedents,
    cite_precedents,
    compute_quantiles,
    tally_votes,
)
from cbr.kernels.vote.pauses import FuturePauses
from cbr.measures.measure import Measure
from cbr.sla.rules import STATES

LEVELS = (0.5, 0.1, 0.9)
LIKELY_TO_FINISH = 0.9  # with a lower chance, the time left is that of a case that does finish
_DORMANT = STATES.index("dormant")


class Proposals(NamedTuple):
    """Proposed outcomes, as arrays of [query, proposal]. An empty entry has the weight 0."""

    weight: AnyArray  # a query's weights sum to the number of cases that they rest on
    duration_us: AnyArray  # of the whole case, if it goes on as the precedent did
    label: AnyArray  # where it is not -1, this class is voted for instead
    pauses: FuturePauses | None = None
    levels: tuple[float, ...] = LEVELS  # the quantiles for the middle, and for the range
    finishing: Floats | None = None  # each case's chance of finishing in a foreseeable time


class VoteResult(NamedTuple):
    """The result for each case. Without any proposal, numbers are NaN and the class is -1."""

    delay: NDArray[np.int8]
    p_late: Floats
    remaining_us: Floats  # [query, 3]: the middle, then the two ends of the range
    finish_in_us: Floats  # the same, with the pauses to come
    votes: AnyArray  # [query, proposal]: the class that each proposal votes for


def vote(progress: CaseProgress, measure: Measure, proposals: Proposals) -> VoteResult:
    """Count the proposals. The class is the most severe one that over half the weight reaches."""
    elapsed_us, deadline_us, cases = progress.elapsed_us, progress.deadline_us, progress.cases
    votes, delay, p_late = tally_votes(proposals[:3], elapsed_us, deadline_us, cases.rules.limits)
    if measure.compares_states and (known := cases.finished & ~np.isnan(deadline_us)).any():
        actual = delay_class(elapsed_us, deadline_us, cases.rules)[known]
        delay[known], p_late[known] = actual, actual > 0  # how a case turned out is no estimate

    # A middle below the median is kept within the class, with which the median always agrees.
    levels = np.tile(proposals.levels, (len(delay), 1))
    levels[:, 0] *= finishing_share(proposals)
    class_us = np.array([0, *cases.rules.limits])[np.maximum(delay, 0)] * deadline_us + SECOND
    least_us = np.where((delay > 0) & (levels[:, 0] < 0.5), class_us, -np.inf)

    def ahead_us(duration_us: AnyArray) -> Floats:
        whole_us = compute_quantiles(duration_us, proposals.weight, levels, ~cases.finished)
        middle_us, low_us, high_us = whole_us.T
        middle_us = np.minimum(np.maximum(middle_us, least_us), high_us)
        whole_us = np.column_stack([middle_us, np.minimum(low_us, middle_us), high_us])
        return np.where(cases.finished[:, None], 0, np.maximum(whole_us - elapsed_us[:, None], 0))

    remaining_us = finish_in_us = ahead_us(proposals.duration_us)
    if proposals.pauses is not None:
        finish_in_us = ahead_us(proposals.pauses.whole_us)
    return VoteResult(delay, p_late, remaining_us, finish_in_us, votes)


def finishing_share(proposals: Proposals) -> Floats:
    """Return the share of each case's weight, from the quickest on, of which to take the middle.

    Where many cases never finish, the median would be no time at all. So it is taken among those
    that do.
    """
    if proposals.finishing is None:
        return np.ones(len(proposals.weight))
    return np.minimum(proposals.finishing / LIKELY_TO_FINISH, 1)


def assign_states(
    progress: CaseProgress, p_late: Floats, dormant_us: int | None
) -> NDArray[np.int8]:
    """Return each case's state as an index into `STATES`. Later assignments take precedence."""
    overdue = progress.elapsed_us > progress.deadline_us
    idle = progress.idle_us > (np.inf if dormant_us is None else dormant_us)
    state = np.full(len(p_late), STATES.index("on_track"), np.int8)
    state[np.isnan(p_late)] = STATES.index("no_estimate")
    state[p_late > 0.5 + TIE] = STATES.index("at_risk")
    state[overdue] = STATES.index("overdue")
    state[overdue & idle] = STATES.index("dormant")
    state[progress.cases.finished] = STATES.index("finished")
    return state


def select_cited(
    progress: CaseProgress,
    precedents: Precedents,
    similarity: AnyArray,
    proposals: Proposals,
    outcome: VoteResult,
    state: NDArray[np.int8],
    most: int,
) -> CitedPrecedents:
    """Select the `most` nearest precedents of each case that is not dormant, with their votes."""
    past = (
        precedents.finished.duration_us,
        precedents.finished.deadline_us,
        precedents.finished.label,
    )
    rules = progress.deadline.usual_us or np.nan, progress.cases.rules.limits
    votes, awake = (precedents.case, similarity, proposals.label, outcome.votes), state != _DORMANT
    return cite_precedents(votes, awake, progress.deadline_us, past, *rules, most)
