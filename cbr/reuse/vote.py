"""Turn weighted proposals into a class of delay, a chance of lateness and a range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.cases.deadlines import delay_class
from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.kernels.vote import (
    TIE,
    AnyArray,
    CitedPrecedents,
    cite_precedents,
    compute_quantiles,
    tally_votes,
)
from cbr.measures.measure import Measure
from cbr.sla.rules import STATES

LEVELS = (0.5, 0.1, 0.9)
_DORMANT = STATES.index("dormant")


class FuturePauses(NamedTuple):
    """Time still to come that does not count against the deadline, as [query, proposal]."""

    present_us: Ints  # what is left of the pause under way
    later_us: Ints


class Proposals(NamedTuple):
    """Proposed outcomes, as arrays of [query, proposal]. An empty entry has the weight 0."""

    weight: AnyArray  # a query's weights sum to its number of precedents
    duration_us: AnyArray  # of the whole case, if it goes on as the precedent did
    label: AnyArray  # where it is not -1, this class is voted for instead
    pauses: FuturePauses | None = None
    levels: tuple[float, ...] = LEVELS  # the quantiles for the middle, and for the range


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

    def ahead_us(duration_us: AnyArray) -> Floats:
        whole_us = compute_quantiles(
            duration_us, proposals.weight, proposals.levels, ~cases.finished
        )
        return np.where(cases.finished[:, None], 0, np.maximum(whole_us - elapsed_us[:, None], 0))

    remaining_us = finish_in_us = ahead_us(proposals.duration_us)
    if proposals.pauses is not None:
        counted_us = np.maximum(proposals.duration_us, elapsed_us[:, None])
        finish_in_us = ahead_us(counted_us + sum(proposals.pauses))
    return VoteResult(delay, p_late, remaining_us, finish_in_us, votes)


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
