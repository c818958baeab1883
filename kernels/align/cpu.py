"""The CPU twin, which divides the queries among all cores and runs `serial` on each part."""

from __future__ import annotations

import numpy as np

from cbr.kernels.nearest import Nearest
from cbr.kernels.nearest.rows import Words
from cbr.kernels.threads import in_threads, threads

from .sequences import NO_KEY, ChainBatch, Chains, Costs, Sequences
from .serial import fill, in_order

SHARES = 4  # one query may take a thousand times as long as another


def search(rows: Sequences, chains: Chains, min_wait: Words, costs: Costs, k: int) -> Nearest:
    """Return the k nearest rows of each chain."""
    queries, heaps = ChainBatch.of(chains, min_wait), np.full((len(min_wait), k), NO_KEY, np.int64)
    # Sort by length, since queries of one length read the same sequences. Each share gets a mix.
    order, parts = np.argsort(np.diff(queries.offsets)), min(len(heaps), SHARES * threads())
    shares = (order[part::parts].copy() for part in range(parts))
    in_threads(lambda numbers: fill(rows, queries, costs, heaps, numbers), shares)
    return in_order(heaps)
