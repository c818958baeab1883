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
    """The row that each rank of a search stands for, and the cases that must not be precedents."""

    case: NDArray[np.int32]
    position: NDArray[np.int32]
    remaining_us: NDArray[np.int64]
    pause_us: NDArray[np.int64]  # [rank, 2], or no columns
    masked: Flags  # for each case, or empty


class Lists(NamedTuple):
    """The precedents of each query, as arrays of [query, k], with `filled` slots in use."""

    filled: Grid
    case: Grid
    distance: Grid
    position: Grid
    remaining_us: Grid
    pausing_us: Grid  # no columns without pauses
    waiting_us: Grid


class Cited(NamedTuple):
    """The precedents that are shown with a verdict, as arrays of [query, precedent].

    Where `case` is -1, the other arrays are undefined.
    """

    case: NDArray[np.int32]
    similarity: Floats
    delay: Classes  # its actual class, or -1 if it had neither a label nor a deadline
    vote: Classes
    duration_s: Floats


def place_for(backend: str, queries: int, resident: list[NDArray[Any]]) -> Place:
    """Return the GPU if it does the search, the batch is large, and `resident` fits on it."""
    gpu = twin(__name__, "cuda") if backend == "cuda" else None
    return gpu.Device() if gpu and queries >= gpu.FROM_QUERIES and gpu.has_room(resident) else HOST


def empty_lists(processor: Place, queries: int, k: int, pauses: bool) -> Lists:
    """Return an empty list of k slots for each query."""
    lists = Lists(
        processor.empty((queries,), np.int32),
        *(processor.empty((queries, k), kind) for kind in (np.int32, np.int32, np.int32, np.int64)),
        *(processor.empty((queries, k * pauses), np.int64) for _ in range(2)),
    )
    processor.run(steps.blank, queries, tuple(lists))
    return lists


def sift(
    lists: Lists,
    keys: Grid,
    requests: NDArray[np.int64],
    ranks: Ranks,
    max_cases: int,
    repeats: bool,
    is_top_up: bool,
) -> Flags:
    """Extend lists from the keys of a search, until each holds `max_cases` distinct cases.

    Return a flag for each list that is still short, although a wider search might find more.

    Args:
        keys: The same number of keys for each request, in one flat array.
        requests: For each list to extend, its number and the case that it must skip.
        repeats: Whether a case may have several ranks.
        is_top_up: Whether the keys come from another partition, and so get the distance `TOP_UP`.
    """
    processor, dtypes = place_of(lists.case), (np.int32, np.int32, np.int64, np.int64, np.bool_)
    inputs = processor.sent(keys, np.int64), processor.sent(requests, np.int64)
    rows = tuple(map(processor.kept, ranks, dtypes))
    short = processor.empty((len(requests),), np.bool_)
    processor.run(
        steps.sift,
        len(requests),
        *inputs,
        rows,
        (max_cases, repeats, is_top_up),
        tuple(lists),
        short,
    )
    return np.asarray(short)


def similarities(distance: Grid, scale: Floats) -> Grid:
    """Turn distances into similarities, which reach 0 at each query's distance in `scale`."""
    processor = place_of(distance)
    inputs = processor.sent(distance, np.int32), processor.sent(scale, np.float64)
    processor.run(
        steps.liken, len(scale), *inputs, out := processor.empty(distance.shape, np.float64)
    )
    return out


def weights(similarity: Grid, case: Grid) -> Grid:
    """Return weights that grow with similarity, and sum to each query's number of precedents."""
    processor = place_of(similarity, case)
    inputs = processor.sent(similarity, np.float64), processor.sent(case, np.int32)
    processor.run(steps.weigh, len(case), *inputs, out := processor.empty(case.shape, np.float64))
    return out


def proposals(
    case: Grid, remaining_us: Grid, so_far_us: NDArray[np.int64], is_open: Flags, labels: Classes
) -> tuple[Grid, Grid]:
    """Return the total duration that each precedent proposes, and its label or -1."""
    processor = place_of(case, remaining_us)
    precedents = processor.sent(case, np.int32), processor.sent(remaining_us, np.int64)
    cases = processor.sent(so_far_us, np.int64), processor.sent(is_open, np.bool_)
    out = processor.empty(case.shape, np.float64), processor.empty(case.shape, np.int8)
    processor.run(steps.propose, len(case), precedents, cases, processor.kept(labels, np.int8), out)
    return out


def tally(
    proposals: tuple[Grid, Grid, Grid], elapsed_us: Floats, deadline_us: Floats, limits: Any
) -> tuple[Grid, Classes, Floats]:
    """Hold the vote among proposals, which are given as their weights, durations and labels.

    Return the class that each proposal votes for, the most severe class that over half of the
    weight reaches, and the probability of any delay. `limits` are the boundaries between the
    classes, as multiples of the deadline.
    """
    processor, count = place_of(*proposals), len(elapsed_us)
    inputs = tuple(map(processor.sent, proposals, (np.float64, np.float64, np.int8)))
    cases = processor.sent(elapsed_us, np.float64), processor.sent(deadline_us, np.float64)
    votes = processor.empty(proposals[0].shape, np.int8)
    delay, p_late = processor.empty((count,), np.int8), processor.empty((count,), np.float64)
    processor.run(
        steps.tally, count, inputs, cases, tuple(map(float, limits)), (votes, delay, p_late)
    )
    delay, p_late = processor.fetched(delay, p_late)
    return votes, delay, p_late


def quantiles(values: Grid, weight: Grid, levels: tuple[float, ...], wanted: Flags) -> Floats:
    """Return weighted quantiles, as an array of [row, level].

    A quantile is the smallest value with that share of the weight at or below it. It is NaN for
    rows that are not `wanted`, or that have no weight.
    """
    processor, shape = place_of(values, weight), (len(wanted), len(levels))
    if not wanted.any():
        return np.full(shape, np.nan)
    dtypes = np.float64, np.float64, np.bool_, np.float64
    inputs = map(processor.sent, (values, weight, wanted, np.array(levels)), dtypes)
    processor.run(steps.quantiles, len(wanted), *inputs, out := processor.empty(shape, np.float64))
    return np.asarray(out)


def cite(
    precedents: tuple[Grid, Grid, Grid, Grid],
    wanted: Flags,
    deadline_us: Floats,
    past: tuple[NDArray[np.int64], Floats, Classes],
    usual_us: float,
    limits: Any,
    max_cited: int,
) -> Cited:
    """Return the nearest precedents of the wanted queries, and how each turned out.

    Args:
        precedents: Their cases, similarities, labels and votes.
        past: The duration, deadline and label of every case.
        usual_us: The deadline of a case that has none of its own.
    """
    processor, shape = place_of(*precedents), (len(wanted), min(max_cited, precedents[0].shape[1]))
    inputs = tuple(map(processor.sent, precedents, (np.int32, np.float64, np.int8, np.int8)))
    cases = processor.sent(wanted, np.bool_), processor.sent(deadline_us, np.float64)
    history = tuple(map(processor.kept, past, (np.int64, np.float64, np.int8)))
    dtypes = np.int32, np.float64, np.int8, np.int8, np.float64
    out = tuple(processor.empty(shape, dtype) for dtype in dtypes)
    rules = float(usual_us), tuple(map(float, limits))
    processor.run(steps.cite, len(wanted), inputs, cases, history, rules, out)
    return Cited._make(processor.fetched(*out))
