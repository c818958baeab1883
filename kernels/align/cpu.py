"""The CPU twin, which divides the queries among all cores and runs `serial` on each part."""

from __future__ import annotations

import numpy as np

from cbr.kernels.nearest import NearestRows
from cbr.kernels.nearest.rows import Words
from cbr.kernels.threads import count_threads, map_in_threads

from .sequences import NO_KEY, ChainBatch, EditCosts, SequenceIndex, StepChains
from .serial import fill_heaps, sort_heaps

SHARES_PER_THREAD = 4  # one query may take a thousand times as long as another


def search(
    rows: SequenceIndex, chains: StepChains, min_wait: Words, costs: EditCosts, k: int
) -> NearestRows:
    """Return the k nearest rows of each chain."""
    queries = ChainBatch.from_chains(chains, min_wait)
    heaps = np.full((len(min_wait), k), NO_KEY, np.int64)
    # Sort by length, since queries of one length read the same sequences. Each share gets a mix.
    order = np.argsort(np.diff(queries.offsets))
    parts = min(len(heaps), SHARES_PER_THREAD * count_threads())
    shares = (order[part::parts].copy() for part in range(parts))
    map_in_threads(lambda numbers: fill_heaps(rows, queries, costs, heaps, numbers), shares)
    return sort_heaps(heaps)
