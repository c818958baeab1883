"""The exact k nearest rows by weighted L1 distance over one-byte codes.

Distances are integers and ties go to the smaller rank, so every backend returns the same bits.
"""

from __future__ import annotations

from importlib import import_module
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .backends import Backend, require
from .nearest_pack import pack
from .nearest_rows import MAX_WEIGHT_SUM, NO_KEY, NO_RANK, Queries, Rows, frozen

__all__ = ["Nearest", "Queries", "Rows", "choose", "nearest", "pack"]


class Nearest(NamedTuple):
    """Ascending by (distance, rank); both are -1 where fewer than k rows qualify."""

    distance: NDArray[np.int32]  # [queries, k]
    rank: NDArray[np.int64]  # [queries, k]


def nearest(rows: Rows, queries: Queries, k: int, backend: Backend = "auto") -> Nearest:
    """For each query, the k nearest of the rows that waited at least its `min_wait`."""
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    queries = _checked(queries, rows.columns)
    count, most = len(queries.codes), min(int(k), len(rows))
    twin = choose(backend, len(rows), count)
    found = Nearest(np.full((count, k), -1, np.int32), np.full((count, k), -1, np.int64))
    if count and most:
        keys = import_module(f".nearest_{twin}", __package__).search(rows, queries, most)
        filled = keys != NO_KEY
        np.copyto(found.distance[:, :most], keys >> 32, where=filled)
        np.copyto(found.rank[:, :most], keys & NO_RANK, where=filled)
    return found


def choose(backend: Backend, rows: int, queries: int) -> Literal["serial", "cpu", "cuda"]:
    """The twin that will run: the one named, if it can, or for `auto` the fastest at this size."""
    require(backend)
    return "cpu" if backend == "auto" else backend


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
