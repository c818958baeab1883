"""The CPU twin: all cores take shares of the queries."""

from __future__ import annotations

import numpy as np

from cbr.kernels.nearest.rows import Keys
from cbr.kernels.threads import in_threads, threads

from .sequences import NO_KEY, Costs, Queries, Sequences
from .serial import fill

SHARES = 4  # for each thread, since one query may take a thousand times as long as another


def search(rows: Sequences, queries: Queries, costs: Costs, k: int) -> Keys:
    heaps = np.full((len(queries.min_wait), k), NO_KEY, np.int64)
    # Queries of one length read the same sequences, and each share gets all lengths.
    order, parts = np.argsort(np.diff(queries.offsets)), min(len(heaps), SHARES * threads())
    shares = (order[part::parts].copy() for part in range(parts))
    in_threads(lambda some: fill(rows, queries, costs, heaps, some), shares)
    return np.sort(heaps)
