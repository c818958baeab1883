"""Thin out lists of nearest rows, so that each case is counted once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled


@compiled
def first_of_each(case: NDArray[np.int64], k: int) -> NDArray[np.int64]:
    """For each list, the places of its first k different cases, padded with -1.

    An entry of -1 is skipped.
    """
    places = np.full((len(case), k), -1, np.int64)
    size = 16
    while size < 4 * k:
        size *= 2
    seen = np.empty(size, np.int64)
    for query in range(len(case)):
        seen[:] = -1
        count = 0
        for place in range(case.shape[1]):
            one = case[query, place]
            if one < 0:
                continue
            slot = (one * 40503 >> 4) & (size - 1)
            while seen[slot] >= 0 and seen[slot] != one:
                slot = (slot + 1) & (size - 1)
            if seen[slot] < 0:
                seen[slot], places[query, count] = one, place
                count += 1
                if count == k:
                    break
    return places
