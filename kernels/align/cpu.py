"""The CPU twin: all cores take shares of the queries."""

from __future__ import annotations

import numpy as np

from cbr.kernels.nearest import Nearest
from cbr.kernels.nearest.rows import Words
from cbr.kernels.threads import in_threads, threads

from .sequences import NO_KEY, Chains, Costs, Queries, Sequences
from .serial import fill, in_order

SHARES = 4  # for each thread, since one query may take a thousand times as long as another


def search(rows: Sequences, chains: Chains, min_wait: Words, costs: Costs, k: int) -> Nearest:
    queries, heaps = Queries.of(chains, min_wait), np.full((len(min_wait), k), NO_KEY, np.int64)
    # Queries of one length read the same sequences, and each share gets all lengths.
    order, parts = np.argsort(np.diff(queries.offsets)), min(len(heaps), SHARES * threads())
    shares = (order[part::parts].copy() for part in range(parts))
    in_threads(lambda some: fill(rows, queries, costs, heaps, some), shares)
    return in_order(heaps)
