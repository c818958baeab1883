"""The CPU twin, which uses vector instructions and threads, and skips tiles by their boxes.

A query gathers candidates in an unordered pool. When the pool holds 2k, a quickselect keeps the
best k, and the last of them becomes the limit for new ones. That is cheaper than a heap.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.threads import count_threads, map_in_threads

from .rows import FAR, NO_KEY, NO_RANK, TILE, Codes, Keys, QueryBatch, StoreKeys, TiledRows, Words
from .simd import MASK_BITS, STRIP, find_lowest_bit, mask_below, measure_strip

BYTES_PER_THREAD = 1 << 21  # scanning less takes no longer than waking a thread
QUERIES_AT_ONCE = 64  # this many queries and a tile stay in the first-level cache

Distances = NDArray[np.uint16]
Tiles = tuple[Codes, Words, Words]  # codes, rank, wait
Boxes = tuple[Codes, Codes, Words, Words]  # low, high, rank, wait


class SearchState(NamedTuple):
    """One thread's queries, and the candidates that they have found so far."""

    k: int
    terms: Words  # as `measure` reads them
    starts: NDArray[np.int64]  # where each query's terms begin
    min_wait: Words
    pools: Keys  # [queries, 2 * k + MASK]
    sizes: NDArray[np.int64]
    limits: Keys  # only smaller keys can still be among the best
    distances: Distances  # of the current tile


def search(rows: TiledRows, queries: QueryBatch, k: int, store: StoreKeys) -> None:
    """Find the k smallest keys of each query, and pass them to `store`."""
    count = len(queries.codes)
    parts = max(1, min(count_threads(), count * rows.codes.size // BYTES_PER_THREAD))
    if count < 4 * parts and not rows.has_boxes:
        return store(0, _search_by_tiles(rows, queries, k, parts))
    _search_by_queries(rows, queries, k, min(parts, count), store)


def _search_by_tiles(rows: TiledRows, queries: QueryBatch, k: int, parts: int) -> Keys:
    """Divide the tiles among the threads, and merge their results. This suits few queries."""

    def work(part: int) -> Keys:
        share = slice(len(rows.codes) * part // parts, len(rows.codes) * (part + 1) // parts)
        state = _create_state(queries, k)
        _scan((rows.codes[share], rows.rank[share], rows.wait[share]), state)
        return state.pools[:, :k]

    keys = np.concatenate(map_in_threads(work, range(parts)), axis=1)
    keys.sort()
    return keys[:, :k]


def _search_by_queries(
    rows: TiledRows, queries: QueryBatch, k: int, parts: int, store: StoreKeys
) -> None:
    """Let threads take blocks of queries as they become free, since queries differ in cost."""
    count = len(queries.codes)
    block = min(QUERIES_AT_ONCE, -(-count // parts))
    starts = iter(range(0, count, block))
    tiles = rows.codes, rows.rank, rows.wait
    boxes = rows.box_low, rows.box_high, rows.box_rank, rows.box_wait

    def work(_: int) -> None:
        for start in starts:
            share = slice(start, start + block)
            state = _create_state(queries.take(share), k)
            if rows.has_boxes:
                scratch = (np.empty(rows.box_rank.size, dtype) for dtype in (np.uint16, np.uint32))
                _search_with_boxes(tiles, boxes, state, *scratch)
            else:
                _scan(tiles, state)
            store(start, np.sort(state.pools[:, :k]))

    map_in_threads(work, range(parts))


def _create_state(queries: QueryBatch, k: int) -> SearchState:
    count = len(queries.codes)
    terms, starts = np.empty((queries.codes.size, 3), np.uint32), np.zeros(count + 1, np.int64)
    _fill_terms(queries.codes, queries.weights, terms, starts)
    return SearchState(
        k,
        terms,
        starts,
        queries.min_wait,
        pools=np.full((count, 2 * k + MASK_BITS), NO_KEY, np.int64),
        sizes=np.zeros(count, np.int64),
        limits=np.full(count, NO_KEY, np.int64),
        distances=np.empty(TILE, np.uint16),
    )


@compiled
def _fill_terms(codes: Codes, weights: Codes, terms: Words, starts: NDArray[np.int64]) -> None:
    """Write a term for each column with a weight, as `measure_strip` reads them."""
    term = 0
    for query in range(len(codes)):
        for column in range(codes.shape[1]):
            if weights[query, column]:
                terms[term, 0] = column * TILE
                terms[term, 1] = codes[query, column] * 0x01010101
                terms[term, 2] = weights[query, column] * 0x00010001
                term += 1
        starts[query + 1] = term


# These allocate nothing. `_nrt=False` drops the reference counts, which threads would fight over.
@compiled(_nrt=False)
def _scan(tiles: Tiles, state: SearchState) -> None:
    """Visit every tile for every query."""
    for tile in range(len(tiles[0])):
        for query in range(len(state.pools)):
            _visit_tile(tiles, tile, tile + 1, state, query)
    for query in range(len(state.pools)):
        _trim_pool(state, query)


@compiled(_nrt=False)
def _search_with_boxes(
    tiles: Tiles, boxes: Boxes, state: SearchState, bounds: Distances, todo: Words
) -> None:
    """Visit tiles in rounds of growing distance to their boxes, until the rest cannot matter."""
    first_rank, longest_wait = boxes[2:]
    for query in range(len(state.pools)):
        near = _measure_boxes(boxes, state, query, bounds)
        far = near + 1
        while near <= state.limits[query] >> 32:
            listed = _list_tiles(bounds, near, far, todo)
            for i in range(listed):
                tile, following = np.int64(todo[i]), np.int64(todo[min(i + 1, listed - 1)])
                group, slot = tile // TILE, tile % TILE
                best = np.int64(bounds[tile]) << 32 | first_rank[group, slot]
                waited = longest_wait[group, slot] >= state.min_wait[query]
                if best < state.limits[query] and waited and tile < len(tiles[0]):
                    _visit_tile(tiles, tile, following, state, query)
            if state.limits[query] == NO_KEY or 4 * state.sizes[query] >= 5 * state.k:
                _trim_pool(state, query)
            reach = (state.limits[query] >> 32) + 1
            near, far = far, min(reach, 2 * far + 8 if reach > FAR else far + reach // 8 + 1)
        _trim_pool(state, query)


@compiled(inline="always")
def _measure_boxes(boxes: Boxes, state: SearchState, query: int, bounds: Distances) -> int:
    """Write the distance from a query to each box into `bounds`, and return the smallest."""
    low, high = boxes[:2]
    least, span = FAR, (state.starts[query], state.starts[query + 1])
    for at in range(0, len(bounds), STRIP):
        strip = at // TILE * low.shape[1] * TILE + at % TILE
        least = min(least, measure_strip(low, high, (strip, strip), state.terms, span, bounds, at))
    return least


@compiled(inline="always")
def _list_tiles(bounds: Distances, near: int, far: int, todo: Words) -> int:
    """Write to `todo` the tiles with `near <= bound < far`, and return their number."""
    listed = 0
    for at in range(0, len(bounds), MASK_BITS):
        mask = mask_below(bounds, at, far) & ~mask_below(bounds, at, near)
        while mask:
            todo[listed] = at + find_lowest_bit(mask)
            listed += 1
            mask &= mask - 1
    return listed


@compiled(_nrt=False, forceinline=True)
def _visit_tile(tiles: Tiles, tile: int, following: int, state: SearchState, query: int) -> None:
    """Add the rows of a tile that are under a query's limit to its pool.

    The tile `following` is prefetched meanwhile.
    """
    codes, rank, wait = tiles
    distances, stride = state.distances, codes.shape[1] * TILE
    least, span = FAR, (state.starts[query], state.starts[query + 1])
    for at in range(0, TILE, STRIP):
        strips = tile * stride + at, following * stride + at
        least = min(least, measure_strip(codes, codes, strips, state.terms, span, distances, at))
    if least > state.limits[query] >> 32:
        return
    for at in range(0, TILE, MASK_BITS):
        limit, size = state.limits[query], state.sizes[query]
        mask = mask_below(distances, at, (limit >> 32) + 1)
        if mask and state.min_wait[query]:
            mask &= ~mask_below(wait, tile * TILE + at, state.min_wait[query])
        if mask & (mask - 1):  # there may be many ties, most of which lose by rank
            nearer = mask_below(distances, at, limit >> 32)
            mask &= nearer | mask_below(rank, tile * TILE + at, limit & NO_RANK)
        while mask:
            slot = at + find_lowest_bit(mask)
            mask &= mask - 1
            key = np.int64(distances[slot]) << 32 | rank[tile, slot]
            if key < limit and rank[tile, slot] != NO_RANK:
                state.pools[query, size] = key
                size += 1
        state.sizes[query] = size
        if size >= 2 * state.k:
            _trim_pool(state, query)


@compiled(_nrt=False)
def _trim_pool(state: SearchState, query: int) -> None:
    """Reduce a pool to its best k keys, if it has that many. The keys are distinct."""
    pool, last = state.pools[query], state.k - 1
    start, stop = 0, state.sizes[query]
    if stop <= last or (pool[last] == state.limits[query] and stop == state.k):
        return
    while start < stop - 1:
        place = _partition(pool, start, stop)
        start, stop = place + 1 if place <= last else start, place if place >= last else stop
    state.sizes[query], state.limits[query] = state.k, pool[last]


@compiled(inline="always")
def _partition(pool: Keys, start: int, stop: int) -> int:
    """Partition a range around a pivot without branches, and return the pivot's position."""
    # Hashing the choice keeps sorted and other regular input from taking quadratic time.
    chosen = start + (pool[start] * 0x2545F4914F6CDD1D >> 33 & 0x3FFFFFFF) * (stop - start) // 2**30
    pivot = pool[chosen]
    pool[chosen] = pool[stop - 1]
    place = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop - 1)):
        key = pool[i]
        pool[i], pool[place] = pool[place], key
        place += np.uint64(key < pivot)
    pool[stop - 1], pool[place] = pool[place], pivot
    return np.int64(place).item()
