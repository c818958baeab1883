"""The array types of events, and the division of cases among threads."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .threads import count_threads

Ints = NDArray[np.int64]
Codes = NDArray[np.int32]

EVENTS_PER_THREAD = 100_000  # fewer are not worth waking a thread


def split_cases(offsets: Ints) -> list[tuple[int, int]]:
    """Return a range of cases for each thread, with about the same number of events in each."""
    parts = max(1, min(count_threads(), int(offsets[-1] - offsets[0]) // EVENTS_PER_THREAD))
    if parts == 1:
        return [(0, len(offsets) - 1)]
    boundaries = np.linspace(offsets[0], offsets[-1], parts + 1, dtype=np.int64)[1:-1]
    return list(pairwise([0, *np.searchsorted(offsets, boundaries).tolist(), len(offsets) - 1]))
