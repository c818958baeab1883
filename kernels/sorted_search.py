"""Searches in sorted arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled
from .events import Ints

Texts = tuple[NDArray[np.int32], NDArray[np.uint8]]  # offsets, and bytes


@compiled
def find_texts(keys: NDArray[np.uint64], stored: Texts, texts: Texts, positions: Ints) -> None:
    """Write to `positions` the index of each of `texts` in `stored`, or -1 if it is absent.

    `keys` is sorted. Each key holds the upper half of the `stable_hash` of a stored text, followed
    by that text's index.

    This is an interpolation search: hashes are spread evenly, so the difference between two of them
    tells how far to jump. All texts make each jump together, which lets their cache misses overlap.
    """
    (offsets, data), (starts, stored_data), size, half = texts, stored, len(keys), np.uint64(32)
    wanted = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        hashed = _mix_bits(np.uint64(offsets[i + 1] - offsets[i]))
        for start in range(offsets[i], max(offsets[i + 1], offsets[i] + 1), 8):
            for j in range(min(8, offsets[i + 1] - start)):
                hashed ^= np.uint64(data[start + j]) << np.uint64(8 * j)
            hashed = _mix_bits(hashed)
        wanted[i] = hashed >> half
        positions[i] = wanted[i] * size >> 32
    for _ in range(3 if size else 0):
        for i in range(len(positions)):
            gap = wanted[i] - np.int64(keys[positions[i]] >> half)
            positions[i] = min(max(positions[i] + (gap * size >> 32), 0), size - 1)
    for i in range(len(positions)):
        at, length, positions[i] = positions[i], offsets[i + 1] - offsets[i], -1
        while at > 0 and np.int64(keys[at - 1] >> half) >= wanted[i]:
            at -= 1
        while at < size and np.int64(keys[at] >> half) <= wanted[i]:
            index = np.int64(keys[at]) & 0xFFFFFFFF
            if np.int64(keys[at] >> half) == wanted[i]:
                same = starts[index + 1] - starts[index] == length
                for j in range(length if same else 0):
                    same &= stored_data[starts[index] + j] == data[offsets[i] + j]
                positions[i] = index if same else positions[i]
            at += 1


@compiled
def _mix_bits(x: Any) -> Any:
    """Scramble the bits of a 64-bit number, as SplitMix64 does."""
    x += np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@compiled
def count_rows_before(keys: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return, for each row of `keys`, how many of the sorted rows of `edges` come before it."""
    counts = np.empty(len(keys), np.uint8)
    for row in range(len(keys)):
        low, high = 0, len(edges)
        while low < high:
            middle, j = (low + high) // 2, 0
            while j < keys.shape[1] - 1 and edges[middle, j] == keys[row, j]:
                j += 1
            low, high = (middle + 1, high) if edges[middle, j] < keys[row, j] else (low, middle)
        counts[row] = low
    return counts
