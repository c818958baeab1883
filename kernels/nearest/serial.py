"""The serial twin, and the baseline: one core measures every row and keeps a heap of k."""

from __future__ import annotations

import numpy as np

from cbr.kernels.compiling import compiled

from .rows import NO_KEY, NO_RANK, TILE, Codes, Keys, QueryBatch, StoreKeys, TiledRows, Words


def search(rows: TiledRows, queries: QueryBatch, k: int, store: StoreKeys) -> None:
    """Find the k smallest keys of each query, and pass them to `store`."""
    heaps = np.full((len(queries.codes), k), NO_KEY, np.int64)
    _scan(rows.codes, rows.rank, rows.wait, *queries, heaps)
    store(0, np.sort(heaps))


@compiled
def _scan(
    codes: Codes,
    rank: Words,
    wait: Words,
    query_codes: Codes,
    weights: Codes,
    min_wait: Words,
    heaps: Keys,
) -> None:
    """Measure every row against every query.

    Tiles are the outer loop, so that a batch reads memory only once. The inner loops vectorise.
    """
    distances = np.empty(TILE, np.uint16)
    for tile in range(len(codes)):
        for query in range(len(heaps)):
            for slot in range(TILE):
                distances[slot] = 0
            for column in range(codes.shape[1]):
                code, weight = query_codes[query, column], np.uint16(weights[query, column])
                if weight:
                    for slot in range(TILE):
                        other = codes[tile, column, slot]
                        distances[slot] += np.uint8(max(code, other) - min(code, other)) * weight
            least = distances[0]
            for slot in range(TILE):
                least = min(least, distances[slot])
            if least > heaps[query, 0] >> 32:
                continue
            for slot in range(TILE):
                key = np.int64(distances[slot]) << 32 | rank[tile, slot]
                wanted = key < heaps[query, 0] and wait[tile, slot] >= min_wait[query]
                if wanted and rank[tile, slot] != NO_RANK:
                    replace_largest(heaps, query, key)


@compiled
def replace_largest(heaps: Keys, query: int, key: int) -> None:
    """Put `key` in place of the root of a query's max-heap."""
    last = heaps.shape[1] - 1
    parent, child = 0, 1
    while child <= last:
        child += heaps[query, min(child + 1, last)] > heaps[query, child]
        if heaps[query, child] <= key:
            break
        heaps[query, parent] = heaps[query, child]
        parent, child = child, 2 * child + 1
    heaps[query, parent] = key
