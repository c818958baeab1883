"""The exact k nearest rows by weighted L1 distance over one-byte codes.

Distances are integers and ties go to the smaller rank, so every backend returns the same bits.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.backends import Backend, BackendError, has_cuda, require, twin
from cbr.kernels.compiling import compiled
from cbr.kernels.threads import in_threads, threads

from .rows import (
    MAX_COLUMNS,
    MAX_WEIGHT_SUM,
    NO_KEY,
    NO_RANK,
    Codes,
    Keys,
    Queries,
    TiledRows,
    Words,
    frozen,
)

__all__ = ["Nearest", "Queries", "TiledRows", "choose", "nearest", "pack", "with_best_twin"]

T = TypeVar("T")
Twin = Literal["serial", "cpu", "cuda"]
_KEYS_FOR_A_THREAD = 100_000
_failed: set[Twin] = set()  # which `auto` tries no more
_forgone_s = 0.0  # what a running GPU would have saved; a large batch comes in many searches


class Nearest(NamedTuple):
    """Ascending by (distance, rank); both are -1 where fewer than k rows qualify."""

    distance: NDArray[np.int32]  # [queries, k]
    rank: NDArray[np.int64]  # [queries, k]


def nearest(rows: TiledRows, queries: Queries, k: int, backend: Backend = "auto") -> Nearest:
    """For each query, the k nearest of the rows that waited at least its `min_wait`."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    queries = _checked(queries, rows.columns)
    count, most = len(queries.codes), min(int(k), len(rows))
    chosen = choose(backend, len(rows), count, rows.has_boxes)
    found = Nearest(np.empty((count, k), np.int32), np.empty((count, k), np.int64))

    def keep(start: int, keys: Keys) -> None:
        if chosen == "serial" or keys.size < 2 * _KEYS_FOR_A_THREAD:
            return split_keys(keys, start, *found, NO_KEY)
        parts = min(threads(), keys.size // _KEYS_FOR_A_THREAD)
        spans = pairwise(len(keys) * part // parts for part in range(parts + 1))
        in_threads(lambda s: split_keys(keys[s[0] : s[1]], start + s[0], *found, NO_KEY), spans)

    if count and most:
        with explained(chosen):
            twin(__name__, chosen).search(rows, queries, most, keep)
    else:
        keep(0, np.empty((count, 0), np.int64))
    return found


def nearest_into(rows: TiledRows, queries: Queries, k: int, out: Any) -> bool:
    """The same as keys, left in a flat array on the GPU; or False, where `nearest` must serve."""
    with explained("cuda"):
        return twin(__name__, "cuda").search_into(rows, _checked(queries, rows.columns), k, out)


def pack(
    codes: Codes, rank: Words, wait: Words, weights: Codes | None = None, backend: Backend = "cpu"
) -> TiledRows:
    """Prepare rows for `nearest`. Ranks are distinct and below 2**32 - 1.

    Typical `weights` guide a k-d order with a box for each tile; queries may use other weights.
    Leave them out for codes without structure, where boxes exclude nothing. Every backend gives
    the same bytes, and `serial` is `cpu`.
    """
    count, columns = codes.shape
    if not 1 <= columns <= MAX_COLUMNS:
        raise ValueError(f"rows need 1 to {MAX_COLUMNS} columns, not {columns}")
    codes = frozen(codes, "codes", np.uint8, (count, columns))
    rank = frozen(rank, "rank", np.uint32, (count,))
    wait = frozen(wait, "wait", np.uint32, (count,))
    guide = None if weights is None else frozen(weights, "weights", np.uint8, (columns,))
    if count and rank.max() == NO_RANK:
        raise ValueError(f"ranks must be below {NO_RANK}")
    ordered = 0 if guide is None else count  # the GPU has nothing to do for rows without an order

    def work(chosen: Twin) -> TiledRows:
        chosen = "cuda" if chosen == "cuda" and ordered else "cpu"
        with explained(chosen):
            return twin(f"{__name__}.packing", chosen).pack(codes, rank, wait, guide)

    return _on_best_twin(backend, _saved_by_packing_s(ordered), work)[0]


def with_best_twin(
    backend: Backend, rows: int, queries: int, work: Callable[[Twin], T]
) -> tuple[T, Twin]:
    """What `work` gives, and on which twin. If `auto` took a GPU that fails, the CPU goes on."""
    return _on_best_twin(backend, _saved_by_searching_s(rows, queries, True), work)


def _on_best_twin(backend: Backend, saved_s: float, work: Callable[[Twin], T]) -> tuple[T, Twin]:
    def attempt() -> tuple[T, Twin]:
        global _forgone_s
        chosen = _choose(backend, saved_s)
        if backend == "auto" and chosen == "cpu":
            _forgone_s += max(0.0, saved_s)
        return work(chosen), chosen

    return or_on_cpu(backend, attempt)


def or_on_cpu(backend: Backend, work: Callable[[], T]) -> T:
    """If a GPU fails in the work, `auto` gives it up, and the work begins again."""
    try:
        return work()
    except BackendError as error:
        if backend != "auto":
            raise
        if not _failed:
            logging.getLogger("cbr").warning("%s; the CPU goes on", error)
        _failed.add("cuda")
        return work()


def start_if_repaid(backend: Backend, rows: int, queries: int) -> None:
    """A large batch comes in many searches, none of which would start the GPU for itself."""
    if choose(backend, rows, queries) == "cuda":
        twin(__name__, "cuda")


@contextmanager
def explained(chosen: Twin) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the driver, its compiler and Numba each have errors of their own
        if chosen != "cuda" or isinstance(error, BackendError):
            raise
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        short = "OUT_OF_MEMORY" in str(error) or isinstance(error, MemoryError)
        raise BackendError(
            "the GPU is out of memory" if short else f"the GPU failed: {cause}"
        ) from error


@compiled
def split_keys(
    keys: Keys, start: int, distance: NDArray[np.int32], rank: NDArray[np.int64], none: int
) -> None:
    for query in range(len(keys)):
        for place in range(distance.shape[1]):
            key = keys[query, place] if place < keys.shape[1] else none
            distance[start + query, place] = -1 if key == none else key >> 32
            rank[start + query, place] = -1 if key == none else key & NO_RANK


def choose(backend: Backend, rows: int, queries: int, boxes: bool = True) -> Twin:
    """The twin that will run: the one named, if it can, or for `auto` the fastest at this size."""
    return _choose(backend, _saved_by_searching_s(rows, queries, boxes))


def _choose(backend: Backend, saved_s: float) -> Twin:
    require(backend)
    if backend != "auto":
        return backend
    started = any(f"{__name__}.{name}" in sys.modules for name in ("cuda", "packing.cuda"))
    start_s = 0.0 if started else max(0.0, 1.2 - _forgone_s)
    # Asking for a GPU starts it, so that comes last. The CPU twin beats serial on one core too.
    return "cuda" if saved_s > start_s and not _failed and has_cuda() else "cpu"


# What a running GPU saves, roughly, by benchmarks/nearest_cpu.py and nearest_gpu.py.
def _saved_by_searching_s(rows: int, queries: int, boxes: bool) -> float:
    """For a top 100 over 16 columns."""
    cpu_s = 15e-6 + (65e-9 * rows**0.5 if boxes else 0.6e-9 * rows)
    cuda_s = 0.3e-6 + (0.7e-9 * rows**0.5 if boxes else 0.8e-12 * rows)
    return queries * (cpu_s / threads() - cuda_s) - 10e-9 * rows - 0.2e-3


def _saved_by_packing_s(rows: int) -> float:
    return rows * (10e-9 + 320e-9 / threads() - 7e-9) - 15e-3


def _checked(queries: Queries, columns: int) -> Queries:
    shape = (len(queries.codes), columns)
    weights = frozen(queries.weights, "weights", np.uint8, shape)
    if _greatest_sum(weights) > MAX_WEIGHT_SUM:
        raise ValueError(f"a query's weights must sum to at most {MAX_WEIGHT_SUM}")
    return Queries(
        frozen(queries.codes, "codes", np.uint8, shape),
        weights,
        frozen(queries.min_wait, "min_wait", np.uint32, shape[:1]),
    )


@compiled
def _greatest_sum(weights: Codes) -> int:
    """NumPy is slow over short lines, and a single search has microseconds to spare."""
    greatest = 0
    for query in range(len(weights)):
        total = 0
        for column in range(weights.shape[1]):
            total += weights[query, column]
        greatest = max(greatest, total)
    return greatest
