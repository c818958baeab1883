"""What follows a search: lists of precedents, their ballots, and the vote.

Each step runs where its arrays of [query, place] lie. For a large batch on the GPU they stay
there, and only what is known of each query comes back.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.backends import twin

from . import steps
from .places import HOST, Grid, Held, Place, place_of
from .steps import ABSENT, TIE, TOP_UP

__all__ = ["ABSENT", "HOST", "TIE", "TOP_UP", "Grid", "Held", "Place", "place_of"]

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Classes = NDArray[np.int8]


class Ranks(NamedTuple):
    """What each rank of a search stands for, and which cases must not be precedents."""

    case: NDArray[np.int32]
    position: NDArray[np.int32]
    remaining_us: NDArray[np.int64]
    pause_us: NDArray[np.int64]  # [rank, 2], or no columns
    masked: Flags  # for each case, or empty


class Lists(NamedTuple):
    """Arrays of [query, k], of which each query has `filled` the first places."""

    filled: Grid
    case: Grid
    distance: Grid
    position: Grid
    remaining_us: Grid
    pausing_us: Grid  # no columns without pauses
    waiting_us: Grid


class Cited(NamedTuple):
    """Arrays of [query, precedent]. Where `case` is -1 the others mean nothing."""

    case: NDArray[np.int32]
    similarity: Floats
    delay: Classes  # how it turned out; -1 if it had no label or deadline
    vote: Classes
    duration_s: Floats


def place_for(backend: str, queries: int, staying: list[NDArray[Any]]) -> Place:
    """The GPU, if it searches, the batch is large, and it has room for these arrays."""
    gpu = twin(__name__, "cuda") if backend == "cuda" else None
    return gpu.Device() if gpu and queries >= gpu.FROM_QUERIES and gpu.has_room(staying) else HOST


def empty_lists(place: Place, queries: int, k: int, pauses: bool) -> Lists:
    lists = Lists(
        place.empty((queries,), np.int32),
        *(place.empty((queries, k), kind) for kind in (np.int32, np.int32, np.int32, np.int64)),
        *(place.empty((queries, k * pauses), np.int64) for _ in range(2)),
    )
    place.run(steps.blank, queries, tuple(lists))
    return lists


def sift(
    lists: Lists,
    keys: Grid,
    asked: NDArray[np.int64],
    ranks: Ranks,
    most: int,
    repeats: bool,
    topping: bool,
) -> Flags:
    """Extend lists to `most` different cases. Gives those that fall short, and whose keys go on.

    `asked` has each list's number and the case that it skips, and `keys` as many for each of them.
    `repeats` says that a case may have several ranks, and `topping` that distances are `TOP_UP`.
    """
    place, kinds = place_of(lists.case), (np.int32, np.int32, np.int64, np.int64, np.bool_)
    given = place.sent(keys, np.int64), place.sent(asked, np.int64)
    rows, short = tuple(map(place.kept, ranks, kinds)), place.empty((len(asked),), np.bool_)
    place.run(steps.sift, len(asked), *given, rows, (most, repeats, topping), tuple(lists), short)
    return np.asarray(short)


def similarities(distance: Grid, scale: Floats) -> Grid:
    """`scale` is each query's distance at which similarity is 0."""
    place = place_of(distance)
    given = place.sent(distance, np.int32), place.sent(scale, np.float64)
    place.run(steps.liken, len(scale), *given, found := place.empty(distance.shape, np.float64))
    return found


def weights(similarity: Grid, case: Grid) -> Grid:
    """They grow with similarity, and a query's sum to its number of precedents."""
    place = place_of(similarity, case)
    given = place.sent(similarity, np.float64), place.sent(case, np.int32)
    place.run(steps.weigh, len(case), *given, found := place.empty(case.shape, np.float64))
    return found


def proposals(
    case: Grid, remaining_us: Grid, so_far_us: NDArray[np.int64], going_on: Flags, labels: Classes
) -> tuple[Grid, Grid]:
    """Each query's whole duration by each precedent, and that one's label, if there are any."""
    place = place_of(case, remaining_us)
    found = place.sent(case, np.int32), place.sent(remaining_us, np.int64)
    cases = place.sent(so_far_us, np.int64), place.sent(going_on, np.bool_)
    out = place.empty(case.shape, np.float64), place.empty(case.shape, np.int8)
    place.run(steps.propose, len(case), found, cases, place.kept(labels, np.int8), out)
    return out


def tally(
    ballots: tuple[Grid, Grid, Grid], elapsed_us: Floats, deadline_us: Floats, limits: Any
) -> tuple[Grid, Classes, Floats]:
    """From the ballots' weights, durations and labels: the class that each is for; the most severe
    class that over half of the weight reaches; and the chance of any delay."""
    place, count = place_of(*ballots), len(elapsed_us)
    given = tuple(map(place.sent, ballots, (np.float64, np.float64, np.int8)))
    cases = place.sent(elapsed_us, np.float64), place.sent(deadline_us, np.float64)
    votes = place.empty(ballots[0].shape, np.int8)
    delay, p_late = place.empty((count,), np.int8), place.empty((count,), np.float64)
    place.run(steps.tally, count, given, cases, tuple(map(float, limits)), (votes, delay, p_late))
    delay, p_late = place.fetched(delay, p_late)
    return votes, delay, p_late


def quantiles(values: Grid, weight: Grid, levels: tuple[float, ...], wanted: Flags) -> Floats:
    """For each wanted row and each level, the smallest value with that share of the weight at or
    below it. NaN for the other rows, and for those without weight."""
    place, shape = place_of(values, weight), (len(wanted), len(levels))
    if not wanted.any():
        return np.full(shape, np.nan)
    kinds = np.float64, np.float64, np.bool_, np.float64
    given = map(place.sent, (values, weight, wanted, np.array(levels)), kinds)
    place.run(steps.quantiles, len(wanted), *given, found := place.empty(shape, np.float64))
    return np.asarray(found)


def cite(
    found: tuple[Grid, Grid, Grid, Grid],
    wanted: Flags,
    deadline_us: Floats,
    past: tuple[NDArray[np.int64], Floats, Classes],
    usual_us: float,
    limits: Any,
    most: int,
) -> Cited:
    """The nearest precedents of the wanted queries. `found` has their cases, similarities, and
    ballots' labels and votes; `past` the duration, deadline and label of every case."""
    place, shape = place_of(*found), (len(wanted), min(most, found[0].shape[1]))
    given = tuple(map(place.sent, found, (np.int32, np.float64, np.int8, np.int8)))
    cases = place.sent(wanted, np.bool_), place.sent(deadline_us, np.float64)
    kept = tuple(map(place.kept, past, (np.int64, np.float64, np.int8)))
    kinds = np.int32, np.float64, np.int8, np.int8, np.float64
    out = tuple(place.empty(shape, kind) for kind in kinds)
    rules = float(usual_us), tuple(map(float, limits))
    place.run(steps.cite, len(wanted), given, cases, kept, rules, out)
    return Cited._make(place.fetched(*out))
