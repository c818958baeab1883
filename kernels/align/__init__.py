"""Exact k-nearest-neighbour search, by the cost of aligning sequences of steps.

A query is a chain of steps, each with a one-byte code for the time since the step before. A row is
a stored case, or a prefix of one. An alignment inserts, drops or replaces steps, at the given
`EditCosts`. If two equal steps also follow equal steps, they end the same link, and cost the gap
between their time codes: `ceil(gap * time / 256)`. Costs are integers and ties go to the smaller
rank, so every backend returns identical results.

`lay_out_chains` and `group_rows` build the index, in which rows with the same steps share a
sequence. A query passes three stages, each of which drops only what cannot beat its k-th best key:

1. Comparing the counts of each step gives a lower bound on the edits to a sequence.
2. Myers' bit-vector algorithm gives the exact number of edits, which bounds the cost.
3. Dynamic programming in a band gives the cost of each row, including its times.

`sequences` describes the arrays, and `pair` has the last two stages. Throughout the package, `n` is
the length of the query, `m` that of the row, and `s` the number of a sequence.
"""

from __future__ import annotations

import numpy as np

from cbr.kernels.backends import Backend, load_twin
from cbr.kernels.nearest import NearestRows, choose_search_backend, translate_gpu_errors
from cbr.kernels.nearest.rows import Words

from .sequences import (
    MAX_COST,
    MAX_STEPS,
    EditCosts,
    SequenceIndex,
    StepChains,
    group_rows,
    lay_out_chains,
)

__all__ = [
    "EditCosts",
    "SequenceIndex",
    "StepChains",
    "find_nearest_chains",
    "group_rows",
    "lay_out_chains",
]


def find_nearest_chains(
    rows: SequenceIndex,
    chains: StepChains,
    min_wait: Words,
    costs: EditCosts,
    k: int,
    backend: Backend = "auto",
) -> NearestRows:
    """Return, for each chain, the k nearest of the rows that waited at least its `min_wait`."""
    lengths = np.diff(chains.offsets)
    if k < 1 or not all(0 <= cost <= MAX_COST for cost in costs):
        raise ValueError(f"k must be at least 1, and each cost from 0 to {MAX_COST}")
    if not lengths.all() or max(lengths.max(initial=0), len(rows.by_length) - 2) > MAX_STEPS:
        raise ValueError(f"a query or a row has from 1 to {MAX_STEPS} steps")
    chosen = choose_search_backend(backend, len(rows), len(lengths), boxes=False)
    max_results = min(int(k), len(rows))
    result = NearestRows(*np.empty((2, len(lengths), 0), np.int32))
    if max_results and len(lengths):
        with translate_gpu_errors(chosen):
            result = load_twin(__name__, chosen).search(rows, chains, min_wait, costs, max_results)
    if (spare := k - result.rank.shape[1]) > 0:
        result = NearestRows._make(
            np.pad(array, [(0, 0), (0, spare)], constant_values=-1) for array in result
        )
    return result
