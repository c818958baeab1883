"""The pauses that a case still has ahead, according to each proposal."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled

from . import AnyArray, Flags, Floats, get_processor

Ints = NDArray[np.int64]


class PauseQueries(NamedTuple):
    """The state of each case that is asked about."""

    age_us: Ints  # without pauses
    paused_us: Ints  # all of its pauses so far
    silence_us: Ints  # since its last event
    is_paused: Flags
    is_open: Flags
    is_due_at_date: Flags  # then pauses count against the deadline


class FuturePauses(NamedTuple):
    """Time still to come that does not count against the deadline, as [query, proposal]."""

    present_us: AnyArray  # what is left of the pause under way
    later_us: AnyArray
    whole_us: AnyArray  # the proposed duration with both of them


def propose_pauses(
    precedents: tuple[AnyArray, AnyArray, AnyArray],
    queries: PauseQueries,
    duration_us: AnyArray,
    compares_states: bool,
) -> tuple[AnyArray, FuturePauses]:
    """Return the proposed durations with any pauses that count, and the other pauses.

    The proposals beyond the precedents know nothing of pauses, and borrow the precedents' in turn.

    Args:
        precedents: Their cases, the pauses that they were in, and their later pauses.
        compares_states: Whether those begin at the case's own point, rather than at its start.
    """
    processor, shape = get_processor(*precedents, duration_us), duration_us.shape
    found = tuple(map(processor.send, precedents, (np.int32, np.int64, np.int64)))
    cases = tuple(map(processor.send, queries, (np.int64,) * 3 + (np.bool_,) * 3))
    out = tuple(processor.empty(shape, np.float64) for _ in range(4))
    proposed_us = processor.send(duration_us, np.float64)
    processor.run(add_pauses, shape[0], found, cases, proposed_us, compares_states, out)
    return out[0], FuturePauses(*out[1:])


def compute_breach_lags(
    proposals: tuple[AnyArray, AnyArray, AnyArray],
    pauses: FuturePauses,
    elapsed_us: Floats,
    due_in_us: Floats,
) -> tuple[AnyArray, AnyArray]:
    """Return how long pauses postpone the breach under each proposal, and the late ones' weights.

    `proposals` are the weights, durations and votes. If none is late, all keep their weights.
    """
    processor, shape = get_processor(*proposals, *pauses), proposals[0].shape
    dtypes = np.float64, np.float64, np.int8, np.float64, np.float64
    inputs = tuple(map(processor.send, (*proposals, *pauses[:2]), dtypes))
    cases = processor.send(elapsed_us, np.float64), processor.send(due_in_us, np.float64)
    out = processor.empty(shape, np.float64), processor.empty(shape, np.float64)
    processor.run(find_breach_lags, shape[0], inputs, cases, out)
    return out


@compiled
def add_pauses(
    first: int,
    stride: int,
    precedents: Any,
    cases: Any,
    proposed_us: Any,
    compares_states: bool,
    out: Any,
) -> None:
    case, pausing_us, waiting_us = precedents
    age_us, paused_us, silence_us, is_paused, is_open, is_due_at_date = cases
    duration_us, present_us, later_us, whole_us = out
    k = pausing_us.shape[1]  # 0 if there was nothing to search
    for query in range(first, len(case), stride):
        count = longer = 0
        for j in range(k if is_open[query] else 0):
            count += case[query, j] >= 0
            longer += case[query, j] >= 0 and pausing_us[query, j] > silence_us[query]
        lender = stand_in = -1
        for j in range(duration_us.shape[1]):
            present = later = 0
            if count:
                lender = lender + 1 if lender + 1 < k else 0
                while case[query, lender] < 0:
                    lender = lender + 1 if lender + 1 < k else 0
                present, later = pausing_us[query, lender], waiting_us[query, lender]
            if not compares_states:
                present, later = 0, max(present + later - paused_us[query], 0)
            elif not is_paused[query]:
                present = 0
            elif longer:
                # A pause under way ends as those did that lasted longer. If none did, it restarts.
                while present <= silence_us[query]:
                    stand_in = stand_in + 1 if stand_in + 1 < k else 0
                    present = pausing_us[query, stand_in] if case[query, stand_in] >= 0 else 0
                present -= silence_us[query]
            time_us = max(proposed_us[query, j], float(age_us[query]))
            if is_due_at_date[query]:
                time_us += paused_us[query] + present + later
                present = later = 0
            duration_us[query, j], whole_us[query, j] = time_us, time_us + (present + later)
            present_us[query, j], later_us[query, j] = present, later


@compiled(error_model="numpy")
def find_breach_lags(first: int, stride: int, proposals: Any, cases: Any, out: Any) -> None:
    weight, duration_us, votes, present_us, later_us = proposals
    (elapsed_us, due_in_us), (lag_us, late_weight) = cases, out
    for query in range(first, len(weight), stride):
        any_late = False
        for j in range(weight.shape[1]):
            any_late |= votes[query, j] > 0 and weight[query, j] > 0
        for j in range(weight.shape[1]):
            # Later pauses are spread evenly over the time left, and some lie before the deadline.
            left_us = max(duration_us[query, j] - elapsed_us[query], 1.0)
            before_us = min(due_in_us[query], left_us) if due_in_us[query] > 0 else 0.0
            lag_us[query, j] = present_us[query, j] + later_us[query, j] * before_us / left_us
            late_weight[query, j] = weight[query, j] if votes[query, j] > 0 or not any_late else 0.0
