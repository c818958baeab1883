"""The exact k nearest rows by weighted L1 distance over one-byte codes.

Distances are integers and ties go to the smaller rank, so every backend returns the same bits.
"""

from __future__ import annotations

import sys
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.backends import Backend, has_cuda, require, twin
from cbr.kernels.threads import threads

from .packing import pack
from .rows import MAX_WEIGHT_SUM, NO_KEY, NO_RANK, Queries, TiledRows, frozen

__all__ = ["Nearest", "Queries", "Rows", "choose", "nearest", "pack"]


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
    found = Nearest(np.full((count, k), -1, np.int32), np.full((count, k), -1, np.int64))
    if count and most:
        keys = twin(__name__, chosen).search(rows, queries, most)
        filled = keys != NO_KEY
        np.copyto(found.distance[:, :most], keys >> 32, where=filled)
        np.copyto(found.rank[:, :most], keys & NO_RANK, where=filled)
    return found


def choose(
    backend: Backend, rows: int, queries: int, boxes: bool = True
) -> Literal["serial", "cpu", "cuda"]:
    """The twin that will run: the one named, if it can, or for `auto` the fastest at this size."""
    require(backend)
    if backend != "auto":
        return backend
    # Asking for a GPU starts it, so that comes last. The CPU twin beats serial on one core too.
    faster = _cuda_s(rows, queries, boxes) < _cpu_s(rows, queries, boxes)
    return "cuda" if faster and has_cuda() else "cpu"


# Rough costs of a top 100 over 16 columns, from benchmarks/nearest_cpu.py and nearest_gpu.py.
def _cpu_s(rows: int, queries: int, boxes: bool) -> float:
    query_s = 10e-6 + (30e-9 * rows**0.5 if boxes else 0.6e-9 * rows)
    return queries * query_s / threads()


def _cuda_s(rows: int, queries: int, boxes: bool) -> float:
    start_s = 0.0 if f"{__name__}.cuda" in sys.modules else 2.0
    transfer_s = 10e-9 * rows
    return start_s + transfer_s + 0.2e-3 + queries * (2e-6 + (0.1e-12 if boxes else 0.5e-12) * rows)


def _checked(queries: Queries, columns: int) -> Queries:
    shape = (len(queries.codes), columns)
    weights = frozen(queries.weights, "weights", np.uint8, shape)
    if weights.sum(axis=1).max(initial=0) > MAX_WEIGHT_SUM:
        raise ValueError(f"a query's weights must sum to at most {MAX_WEIGHT_SUM}")
    return Queries(
        frozen(queries.codes, "codes", np.uint8, shape),
        weights,
        frozen(queries.min_wait, "min_wait", np.uint32, shape[:1]),
    )
