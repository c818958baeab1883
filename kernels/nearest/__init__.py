"""Exact k-nearest-neighbour search, by weighted L1 distance over one-byte codes.

A row has a code in each column, a unique rank, and a wait. A query has a code and a weight for each
column, and matches only rows whose wait is at least its `min_wait`. Rows are compared by the key
`distance << 32 | rank`. Distances are integers and ties go to the smaller rank, so every backend
returns identical results.

`pack_rows` orders the rows like a k-d tree, and stores them in column-major tiles of 256
(`TiledRows`). Each tile has a bounding box around its codes, whose distance from a query is a lower
bound for all its rows. A search visits the tiles with the nearest boxes first. Its limit is the
k-th best key so far, and it skips every tile whose bound is beyond the limit.

    rows              the arrays that all twins share
    packing/          builds the tiles
    serial            measures every row, on one core
    cpu, simd         skips tiles, with vector instructions on all cores
    cuda              the host's side of a GPU search
    device, walk      the GPU kernels for few queries, and for many
    candidates, ptx   the device functions that those kernels share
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

from cbr.kernels.backends import Backend, BackendError, has_cuda, load_twin, require_backend
from cbr.kernels.compiling import compiled
from cbr.kernels.threads import count_threads, map_in_threads

from .rows import (
    MAX_COLUMNS,
    MAX_WEIGHT_SUM,
    NO_KEY,
    NO_RANK,
    Codes,
    Keys,
    QueryBatch,
    TiledRows,
    Words,
    check_array,
)

__all__ = [
    "NearestRows",
    "QueryBatch",
    "TiledRows",
    "choose_search_backend",
    "find_nearest",
    "pack_rows",
    "run_on_best_backend",
]

T = TypeVar("T")
Twin = Literal["serial", "cpu", "cuda"]
_KEYS_PER_THREAD = 100_000
_failed: set[Twin] = set()  # the twins that `auto` no longer tries
_forgone_s = 0.0  # the time that a running GPU would have saved on all searches so far


class NearestRows(NamedTuple):
    """The nearest rows of each query, sorted by distance and then by rank.

    Both arrays are padded with -1 where fewer than k rows qualify.
    """

    distance: NDArray[np.int32]  # [queries, k]
    rank: NDArray[np.int64]  # [queries, k]


def find_nearest(
    rows: TiledRows, queries: QueryBatch, k: int, backend: Backend = "auto"
) -> NearestRows:
    """Return, for each query, the k nearest of the rows that waited at least its `min_wait`."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    queries = _check_queries(queries, rows.columns)
    count, max_results = len(queries.codes), min(int(k), len(rows))
    chosen = choose_search_backend(backend, len(rows), count, rows.has_boxes)
    result = NearestRows(np.empty((count, k), np.int32), np.empty((count, k), np.int64))

    def store(start: int, keys: Keys) -> None:
        if chosen == "serial" or keys.size < 2 * _KEYS_PER_THREAD:
            return split_keys(keys, start, *result, NO_KEY)
        parts = min(count_threads(), keys.size // _KEYS_PER_THREAD)
        spans = pairwise(len(keys) * part // parts for part in range(parts + 1))
        map_in_threads(
            lambda span: split_keys(keys[span[0] : span[1]], start + span[0], *result, NO_KEY),
            spans,
        )

    if count and max_results:
        with translate_gpu_errors(chosen):
            load_twin(__name__, chosen).search(rows, queries, max_results, store)
    else:
        store(0, np.empty((count, 0), np.int64))
    return result


def find_nearest_on_device(rows: TiledRows, queries: QueryBatch, k: int, out: Any) -> bool:
    """Search on the GPU, and leave the keys in the flat device array `out`.

    Return False if that is not possible, in which case the caller must use `find_nearest`.
    """
    with translate_gpu_errors("cuda"):
        return load_twin(__name__, "cuda").search_into(
            rows, _check_queries(queries, rows.columns), k, out
        )


def pack_rows(
    codes: Codes, rank: Words, wait: Words, weights: Codes | None = None, backend: Backend = "cpu"
) -> TiledRows:
    """Lay rows out in tiles for `find_nearest`. Ranks must be distinct and below 2**32 - 1.

    Typical `weights` guide the k-d order, and give each tile a box; queries may use other weights.
    Leave them out for codes without structure, where boxes exclude nothing. Every backend returns
    the same bytes, and `serial` is the same as `cpu`.
    """
    count, columns = codes.shape
    if not 1 <= columns <= MAX_COLUMNS:
        raise ValueError(f"rows need 1 to {MAX_COLUMNS} columns, not {columns}")
    codes = check_array(codes, "codes", np.uint8, (count, columns))
    rank = check_array(rank, "rank", np.uint32, (count,))
    wait = check_array(wait, "wait", np.uint32, (count,))
    guide = None if weights is None else check_array(weights, "weights", np.uint8, (columns,))
    if count and rank.max() == NO_RANK:
        raise ValueError(f"ranks must be below {NO_RANK}")
    ordered = 0 if guide is None else count  # the GPU has nothing to do for rows without an order

    def work(chosen: Twin) -> TiledRows:
        chosen = "cuda" if chosen == "cuda" and ordered else "cpu"
        with translate_gpu_errors(chosen):
            return load_twin(f"{__name__}.packing", chosen).pack(codes, rank, wait, guide)

    return _run_on_best_backend(backend, _estimate_packing_saving_s(ordered), work)[0]


def run_on_best_backend(
    backend: Backend, rows: int, queries: int, work: Callable[[Twin], T]
) -> tuple[T, Twin]:
    """Call `work` with the best backend for a search of this size.

    Return its result, and the backend. If `auto` chose a GPU that fails, the work is repeated on
    the CPU.
    """
    return _run_on_best_backend(backend, _estimate_search_saving_s(rows, queries, True), work)


def _run_on_best_backend(
    backend: Backend, saved_s: float, work: Callable[[Twin], T]
) -> tuple[T, Twin]:
    def attempt() -> tuple[T, Twin]:
        global _forgone_s
        chosen = _choose_backend(backend, saved_s)
        if backend == "auto" and chosen == "cpu":
            _forgone_s += max(0.0, saved_s)
        return work(chosen), chosen

    return run_with_cpu_fallback(backend, attempt)


def run_with_cpu_fallback(backend: Backend, work: Callable[[], T]) -> T:
    """Call `work`. If the GPU fails under `auto`, stop using it and call `work` again."""
    try:
        return work()
    except BackendError as error:
        if backend != "auto":
            raise
        if not _failed:
            logging.getLogger("cbr").warning("%s; the CPU goes on", error)
        _failed.add("cuda")
        return work()


def start_gpu_if_worthwhile(backend: Backend, rows: int, queries: int) -> bool:
    """Start the GPU if a batch of this size is worth its start-up time, and return whether it is.

    A large batch arrives as many searches, none of which would start the GPU by itself.
    """
    if is_worthwhile := choose_search_backend(backend, rows, queries) == "cuda":
        load_twin(__name__, "cuda")
    return is_worthwhile


@contextmanager
def translate_gpu_errors(chosen: Twin) -> Iterator[None]:
    """Turn any error of the CUDA twin into a `BackendError` with a short message."""
    try:
        yield
    except Exception as error:  # the driver, its compiler and Numba each have errors of their own
        if chosen != "cuda" or isinstance(error, BackendError):
            raise
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        out_of_memory = "OUT_OF_MEMORY" in str(error) or isinstance(error, MemoryError)
        raise BackendError(
            "the GPU is out of memory" if out_of_memory else f"the GPU failed: {cause}"
        ) from error


@compiled
def split_keys(
    keys: Keys, start: int, distance: NDArray[np.int32], rank: NDArray[np.int64], no_key: int
) -> None:
    """Split keys into distances and ranks, for the queries from `start` on.

    Missing keys, and those equal to `no_key`, become -1.
    """
    for query in range(len(keys)):
        for slot in range(distance.shape[1]):
            key = keys[query, slot] if slot < keys.shape[1] else no_key
            distance[start + query, slot] = -1 if key == no_key else key >> 32
            rank[start + query, slot] = -1 if key == no_key else key & NO_RANK


def choose_search_backend(backend: Backend, rows: int, queries: int, boxes: bool = True) -> Twin:
    """Return the twin that will run: the one named, or for `auto` the fastest at this size."""
    return _choose_backend(backend, _estimate_search_saving_s(rows, queries, boxes))


def _choose_backend(backend: Backend, saved_s: float) -> Twin:
    require_backend(backend)
    if backend != "auto":
        return backend
    started = any(f"{__name__}.{name}" in sys.modules for name in ("cuda", "packing.cuda"))
    start_s = 0.0 if started else max(0.0, 1.2 - _forgone_s)
    # `has_cuda` starts the GPU, so it is tested last. The CPU twin beats serial even on one core.
    return "cuda" if saved_s > start_s and not _failed and has_cuda() else "cpu"


# These rough figures come from benchmarks/nearest_cpu.py and nearest_gpu.py.
def _estimate_search_saving_s(rows: int, queries: int, boxes: bool) -> float:
    """Estimate the seconds that the GPU saves on a search for 100 rows of 16 columns."""
    cpu_s = 15e-6 + (65e-9 * rows**0.5 if boxes else 0.6e-9 * rows)
    cuda_s = 0.3e-6 + (0.7e-9 * rows**0.5 if boxes else 0.8e-12 * rows)
    return queries * (cpu_s / count_threads() - cuda_s) - 10e-9 * rows - 0.2e-3


def _estimate_packing_saving_s(rows: int) -> float:
    return rows * (10e-9 + 320e-9 / count_threads() - 7e-9) - 15e-3


def _check_queries(queries: QueryBatch, columns: int) -> QueryBatch:
    shape = (len(queries.codes), columns)
    weights = check_array(queries.weights, "weights", np.uint8, shape)
    if _find_max_weight_sum(weights) > MAX_WEIGHT_SUM:
        raise ValueError(f"a query's weights must sum to at most {MAX_WEIGHT_SUM}")
    return QueryBatch(
        check_array(queries.codes, "codes", np.uint8, shape),
        weights,
        check_array(queries.min_wait, "min_wait", np.uint32, shape[:1]),
    )


@compiled
def _find_max_weight_sum(weights: Codes) -> int:
    """Return the largest sum of a query's weights.

    This is compiled because NumPy is slow on short rows, and a single search takes only
    microseconds.
    """
    greatest = 0
    for query in range(len(weights)):
        total = 0
        for column in range(weights.shape[1]):
            total += weights[query, column]
        greatest = max(greatest, total)
    return greatest
