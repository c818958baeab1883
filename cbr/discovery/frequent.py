"""A log's own frequent links: the reference for conformance when no other is named."""

from __future__ import annotations

import numpy as np

from cbr.data.columns import Codes, Flags, Ints
from cbr.kernels.count import link_counts

COVERED_PERCENT = 98
COMMON_PERCENT = 5  # of the commonest link's count


def frequent(counts: Ints) -> Flags:
    """Flag the commonest links, which make up 98% of all occurrences, and any other common one."""
    if not len(counts):
        return np.zeros(0, np.bool_)
    ranked = np.sort(counts)[::-1]
    covered = np.cumsum(ranked)
    min_count = ranked[np.searchsorted(100 * covered, COVERED_PERCENT * covered[-1])]
    return (counts >= min_count) | (100 * counts >= COMMON_PERCENT * ranked[0])


def frequent_links(offsets: Ints, codes: Codes, n: int) -> Ints:
    """Return the sorted keys `a * n + b` of the frequent links, to serve as a reference."""
    keys, counts = link_counts(offsets, codes, n)
    return keys[frequent(counts)]
