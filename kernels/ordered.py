"""Places in sorted arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled
from .runs import Ints

Texts = tuple[NDArray[np.int32], NDArray[np.uint8]]  # offsets, and bytes


@compiled
def find_texts(keys: NDArray[np.uint64], among: Texts, texts: Texts, found: Ints) -> None:
    """Where each text stands among others, or -1. A sorted key has the upper half of the
    `stable_hash` of one of those, and then its place.

    Hashes are spread evenly, so a key's distance from the wanted one tells how far to jump. All
    jump in turn, which lets their cache misses overlap.
    """
    (offsets, data), (starts, others), size, half = texts, among, len(keys), np.uint64(32)
    wanted = np.empty(len(found), np.int64)
    for i in range(len(found)):
        hashed = _mixed(np.uint64(offsets[i + 1] - offsets[i]))
        for start in range(offsets[i], max(offsets[i + 1], offsets[i] + 1), 8):
            for j in range(min(8, offsets[i + 1] - start)):
                hashed ^= np.uint64(data[start + j]) << np.uint64(8 * j)
            hashed = _mixed(hashed)
        wanted[i] = hashed >> half
        found[i] = wanted[i] * size >> 32
    for _ in range(3 if size else 0):
        for i in range(len(found)):
            gap = wanted[i] - np.int64(keys[found[i]] >> half)
            found[i] = min(max(found[i] + (gap * size >> 32), 0), size - 1)
    for i in range(len(found)):
        at, length, found[i] = found[i], offsets[i + 1] - offsets[i], -1
        while at > 0 and np.int64(keys[at - 1] >> half) >= wanted[i]:
            at -= 1
        while at < size and np.int64(keys[at] >> half) <= wanted[i]:
            place = np.int64(keys[at]) & 0xFFFFFFFF
            if np.int64(keys[at] >> half) == wanted[i]:
                same = starts[place + 1] - starts[place] == length
                for j in range(length if same else 0):
                    same &= others[starts[place] + j] == data[offsets[i] + j]
                found[i] = place if same else found[i]
            at += 1


@compiled
def _mixed(x: Any) -> Any:
    x += np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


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
