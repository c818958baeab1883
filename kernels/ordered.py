"""Places in sorted arrays."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled
from .runs import Ints

Hashes = NDArray[np.uint64]


@compiled
def hash_spans(keys: Hashes, hashes: Hashes, first: Ints, counts: Ints) -> None:
    """Where the keys begin that share a hash's upper half, and how many do.

    Hashes are spread evenly, so a key's distance from the wanted one tells how far to jump. All
    jump in turn, which lets their cache misses overlap.
    """
    size, half = len(keys), np.uint64(32)
    for i in range(len(hashes)):
        first[i] = np.int64(hashes[i] >> half) * size >> 32
    for _ in range(3 if size else 0):
        for i in range(len(hashes)):
            gap = np.int64(hashes[i] >> half) - np.int64(keys[first[i]] >> half)
            first[i] = min(max(first[i] + (gap * size >> 32), 0), size - 1)
    for i in range(len(hashes)):
        at, wanted = first[i], hashes[i] >> half
        while at > 0 and keys[at - 1] >> half >= wanted:
            at -= 1
        while at < size and keys[at] >> half < wanted:
            at += 1
        first[i], counts[i] = at, 0
        while at + counts[i] < size and keys[at + counts[i]] >> half == wanted:
            counts[i] += 1


@compiled
def rows_before(keys: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.uint8]:
    """For each row of keys, how many of the sorted rows `edges` come before it."""
    found = np.empty(len(keys), np.uint8)
    for row in range(len(keys)):
        low, high = 0, len(edges)
        while low < high:
            middle, j = (low + high) // 2, 0
            while j < keys.shape[1] - 1 and edges[middle, j] == keys[row, j]:
                j += 1
            low, high = (middle + 1, high) if edges[middle, j] < keys[row, j] else (low, middle)
        found[row] = low
    return found
