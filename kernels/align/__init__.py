"""The exact k nearest rows by the cost of their best alignment with a query.

Steps are inserted, dropped or replaced. Two equal steps that follow equal steps end the same link,
and cost the gap between its two time codes: `ceil(gap * time / 256)`. Costs are integers and ties
go to the smaller rank, so every backend returns the same bits.
"""

from __future__ import annotations

import numpy as np

from cbr.kernels.backends import Backend, twin
from cbr.kernels.nearest import Nearest, choose, explained
from cbr.kernels.nearest.rows import Words

from .sequences import (
    MAX_COST,
    MAX_STEPS,
    Chains,
    Costs,
    Sequences,
    group,
    lay_out,
)

__all__ = ["Chains", "Costs", "Sequences", "align", "group", "lay_out"]


def align(
    rows: Sequences,
    chains: Chains,
    min_wait: Words,
    costs: Costs,
    k: int,
    backend: Backend = "auto",
) -> Nearest:
    """For each chain, the k nearest of the rows that waited at least its `min_wait`."""
    lengths = np.diff(chains.offsets)
    if k < 1 or not all(0 <= cost <= MAX_COST for cost in costs):
        raise ValueError(f"k must be at least 1, and each cost from 0 to {MAX_COST}")
    if not lengths.all() or max(lengths.max(initial=0), len(rows.by_length) - 2) > MAX_STEPS:
        raise ValueError(f"a query or a row has from 1 to {MAX_STEPS} steps")
    chosen, most = choose(backend, len(rows), len(lengths), boxes=False), min(int(k), len(rows))
    found = Nearest(*np.empty((2, len(lengths), 0), np.int32))
    if most and len(lengths):
        with explained(chosen):
            found = twin(__name__, chosen).search(rows, chains, min_wait, costs, most)
    if (spare := k - found.rank.shape[1]) > 0:
        found = Nearest._make(np.pad(x, [(0, 0), (0, spare)], constant_values=-1) for x in found)
    return found
