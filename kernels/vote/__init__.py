"""What follows a search: the lists of precedents, their proposals, and the vote.

The keys that a search returns become a list of up to k precedents for each query. Their distances
become similarities, and then weights. Each precedent proposes a duration, and the weighted
proposals decide the query's class of delay and the quantiles of its duration.

Most arrays have the shape [query, precedent], and a case of -1 marks an empty slot. `steps` has the
arithmetic, which is compiled for both the CPU and the GPU, like that in `features`, `trees`,
`blend` and `pauses`. Each function runs its step on the `Processor` that holds its arrays. Those of
a large batch stay on the GPU, and only the results for each query are copied back.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.backends import load_twin
from cbr.kernels.compiling import to_read_only
from cbr.kernels.threads import count_threads, map_in_threads

from . import steps
from .steps import ABSENT, TIE, TOP_UP

__all__ = ["ABSENT", "HOST", "TIE", "TOP_UP", "AnyArray", "GpuArray", "Processor", "get_processor"]

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Classes = NDArray[np.int8]
_QUERIES_PER_THREAD = 500
AnyArray = Any  # [query, ...], as a NumPy array or `GpuArray`


class RankTable(NamedTuple):
    """The row that each rank of a search stands for, and the cases that must not be precedents."""

    case: NDArray[np.int32]
    position: NDArray[np.int32]
    remaining_us: NDArray[np.int64]
    pause_us: NDArray[np.int64]  # [rank, 2], or no columns
    masked: Flags  # for each case, or empty


class PrecedentLists(NamedTuple):
    """The precedents of each query, as arrays of [query, k], with `filled` slots in use."""

    filled: AnyArray
    case: AnyArray
    distance: AnyArray
    position: AnyArray
    remaining_us: AnyArray
    pausing_us: AnyArray  # no columns without pauses
    waiting_us: AnyArray


class CitedPrecedents(NamedTuple):
    """The precedents that are shown with a verdict, as arrays of [query, precedent].

    Where `case` is -1, the other arrays are undefined.
    """

    case: NDArray[np.int32]
    similarity: Floats
    delay: Classes  # its actual class, or -1 if it had neither a label nor a deadline
    vote: Classes
    duration_s: Floats


def choose_processor(backend: str, queries: int, resident: list[NDArray[Any]]) -> Processor:
    """Return the GPU if it does the search, the batch is large, and `resident` fits on it."""
    gpu = load_twin(__name__, "cuda") if backend == "cuda" else None
    return gpu.Gpu() if gpu and queries >= gpu.FROM_QUERIES and gpu.has_room(resident) else HOST


def create_lists(processor: Processor, queries: int, k: int, pauses: bool) -> PrecedentLists:
    """Return an empty list of k slots for each query."""
    lists = PrecedentLists(
        processor.empty((queries,), np.int32),
        *(processor.empty((queries, k), kind) for kind in (np.int32, np.int32, np.int32, np.int64)),
        *(processor.empty((queries, k * pauses), np.int64) for _ in range(2)),
    )
    processor.run(steps.clear_lists, queries, tuple(lists))
    return lists


def extend_lists(
    lists: PrecedentLists,
    keys: AnyArray,
    requests: NDArray[np.int64],
    ranks: RankTable,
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
    processor = get_processor(lists.case)
    dtypes = (np.int32, np.int32, np.int64, np.int64, np.bool_)
    inputs = processor.send(keys, np.int64), processor.send(requests, np.int64)
    rows = tuple(map(processor.send_once, ranks, dtypes))
    short = processor.empty((len(requests),), np.bool_)
    processor.run(
        steps.extend_lists,
        len(requests),
        *inputs,
        rows,
        (max_cases, repeats, is_top_up),
        tuple(lists),
        short,
    )
    return np.asarray(short)


def compute_similarities(distance: AnyArray, scale: Floats) -> AnyArray:
    """Turn distances into similarities, which reach 0 at each query's distance in `scale`."""
    processor = get_processor(distance)
    inputs = processor.send(distance, np.int32), processor.send(scale, np.float64)
    processor.run(
        steps.compute_similarities,
        len(scale),
        *inputs,
        out := processor.empty(distance.shape, np.float64),
    )
    return out


def compute_weights(similarity: AnyArray, case: AnyArray) -> AnyArray:
    """Return weights that grow with similarity, and sum to each query's number of precedents."""
    processor = get_processor(similarity, case)
    inputs = processor.send(similarity, np.float64), processor.send(case, np.int32)
    processor.run(
        steps.compute_weights, len(case), *inputs, out := processor.empty(case.shape, np.float64)
    )
    return out


def make_proposals(
    case: AnyArray,
    remaining_us: AnyArray,
    so_far_us: NDArray[np.int64],
    is_open: Flags,
    labels: Classes,
) -> tuple[AnyArray, AnyArray]:
    """Return the total duration that each precedent proposes, and its label or -1."""
    processor = get_processor(case, remaining_us)
    precedents = processor.send(case, np.int32), processor.send(remaining_us, np.int64)
    cases = processor.send(so_far_us, np.int64), processor.send(is_open, np.bool_)
    out = processor.empty(case.shape, np.float64), processor.empty(case.shape, np.int8)
    processor.run(
        steps.make_proposals,
        len(case),
        precedents,
        cases,
        processor.send_once(labels, np.int8),
        out,
    )
    return out


def tally_votes(
    proposals: tuple[AnyArray, AnyArray, AnyArray],
    elapsed_us: Floats,
    deadline_us: Floats,
    limits: Any,
) -> tuple[AnyArray, Classes, Floats]:
    """Hold the vote among proposals, which are given as their weights, durations and labels.

    Return the class that each proposal votes for, the most severe class that over half of the
    weight reaches, and the probability of any delay. `limits` are the boundaries between the
    classes, as multiples of the deadline.
    """
    processor, count = get_processor(*proposals), len(elapsed_us)
    inputs = tuple(map(processor.send, proposals, (np.float64, np.float64, np.int8)))
    cases = processor.send(elapsed_us, np.float64), processor.send(deadline_us, np.float64)
    votes = processor.empty(proposals[0].shape, np.int8)
    delay, p_late = processor.empty((count,), np.int8), processor.empty((count,), np.float64)
    processor.run(
        steps.tally_votes, count, inputs, cases, tuple(map(float, limits)), (votes, delay, p_late)
    )
    delay, p_late = processor.fetch(delay, p_late)
    return votes, delay, p_late


def compute_quantiles(values: AnyArray, weight: AnyArray, levels: Any, wanted: Flags) -> Floats:
    """Return weighted quantiles, as an array of [row, level].

    A quantile is the smallest value with that share of the weight at or below it. It is NaN for
    rows that are not `wanted`, or that have no weight. `levels` may have a row for each row.
    """
    processor, shape = get_processor(values, weight), (len(wanted), np.shape(levels)[-1])
    if not wanted.any():
        return np.full(shape, np.nan)
    dtypes = np.float64, np.float64, np.bool_, np.float64
    inputs = map(processor.send, (values, weight, wanted, np.broadcast_to(levels, shape)), dtypes)
    scratch = tuple(processor.empty(values.shape, dtype) for dtype in (np.float64, np.int32))
    out = processor.empty(shape, np.float64)
    processor.run(steps.compute_quantiles, len(wanted), *inputs, scratch, out)
    return np.asarray(out)


def cite_precedents(
    precedents: tuple[AnyArray, AnyArray, AnyArray, AnyArray],
    wanted: Flags,
    deadline_us: Floats,
    past: tuple[NDArray[np.int64], Floats, Classes],
    usual_us: float,
    limits: Any,
    max_cited: int,
) -> CitedPrecedents:
    """Return the nearest precedents of the wanted queries, and how each turned out.

    Args:
        precedents: Their cases, similarities, labels and votes.
        past: The duration, deadline and label of every case.
        usual_us: The deadline of a case that has none of its own.
    """
    processor = get_processor(*precedents)
    shape = (len(wanted), min(max_cited, precedents[0].shape[1]))
    inputs = tuple(map(processor.send, precedents, (np.int32, np.float64, np.int8, np.int8)))
    cases = processor.send(wanted, np.bool_), processor.send(deadline_us, np.float64)
    history = tuple(map(processor.send_once, past, (np.int64, np.float64, np.int8)))
    dtypes = np.int32, np.float64, np.int8, np.int8, np.float64
    out = tuple(processor.empty(shape, dtype) for dtype in dtypes)
    rules = float(usual_us), tuple(map(float, limits))
    processor.run(steps.cite_precedents, len(wanted), inputs, cases, history, rules, out)
    return CitedPrecedents._make(processor.fetch(*out))


class Processor:
    """Holds the arrays of a vote and runs its steps. This is the CPU; `cuda.Gpu` overrides it."""

    def empty(self, shape: tuple[int, ...], dtype: type) -> AnyArray:
        return np.empty(shape, dtype)

    def send(self, array: AnyArray, dtype: type) -> AnyArray:
        """Return an array in the form in which a step reads it.

        It is read-only, or Numba would compile the step for each mixture of writable and read-only
        arguments.
        """
        return to_read_only(array, dtype)

    def send_once(self, array: AnyArray, dtype: type) -> AnyArray:
        """Do as `send`, for an array that never changes and so is copied only once."""
        return self.send(array, dtype)

    def fetch(self, *arrays: AnyArray) -> list[NDArray[Any]]:
        """Return the arrays as NumPy arrays."""
        return list(arrays)

    def run(self, step: Any, queries: int, *arguments: Any) -> None:
        """Run a function of `steps` for all queries."""
        step(0, 1, *arguments)

    def run_on_all_cores(self, step: Any, queries: int, *arguments: Any) -> None:
        """Do as `run`, for a step that takes long enough to be worth several threads."""
        parts = max(1, min(count_threads(), queries // _QUERIES_PER_THREAD))
        map_in_threads(lambda part: step(part, parts, *arguments), range(parts))


HOST = Processor()


class GpuArray:
    """An array in GPU memory. `np.asarray` copies it to the host."""

    def __init__(self, processor: Any, array: Any) -> None:
        self.processor, self.array, self.shape = processor, array, array.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.processor.fetch(self)[0], dtype)


def get_processor(*arrays: AnyArray) -> Processor:
    """Return the GPU if it holds all these arrays, and otherwise the host.

    Arrays that the host has worked on are not sent back.
    """
    return arrays[0].processor if all(isinstance(array, GpuArray) for array in arrays) else HOST
