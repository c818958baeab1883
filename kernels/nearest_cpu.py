"""The CPU twin: vector instructions, threads, and boxes that exclude whole tiles."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .backends import in_threads, threads
from .compiling import compiled
from .nearest_rows import FAR, NO_KEY, NO_RANK, TILE, Codes, Keys, Queries, Rows, Words
from .nearest_serial import replace_largest
from .nearest_simd import MASK, STRIP, below, lowest_bit, measure

BYTES_FOR_A_THREAD = 1 << 21  # scanning less takes no longer than waking a thread
QUERIES_AT_ONCE = 64  # their terms and a tile stay in the first-level cache

Distances = NDArray[np.uint16]
Tiles = tuple[Codes, Words, Words]  # codes, rank, wait
Boxes = tuple[Codes, Codes, Words, Words]  # low, high, rank, wait


def search(rows: Rows, queries: Queries, k: int) -> Keys:
    """Each query's k smallest keys, ascending."""
    count = len(queries.codes)
    parts = max(1, min(threads(), count * rows.codes.size // BYTES_FOR_A_THREAD))
    if count < 4 * parts and not rows.has_boxes:
        return _share_tiles(rows, queries, k, parts)
    return _share_queries(rows, queries, k, min(parts, count))


def _share_tiles(rows: Rows, queries: Queries, k: int, parts: int) -> Keys:
    def work(part: int) -> Keys:
        share = slice(len(rows.codes) * part // parts, len(rows.codes) * (part + 1) // parts)
        return _search_tiles((rows.codes[share], rows.rank[share], rows.wait[share]), queries, k)

    keys = np.concatenate(in_threads(work, range(parts)), axis=1)
    keys.sort()
    return keys[:, :k]


def _share_queries(rows: Rows, queries: Queries, k: int, parts: int) -> Keys:
    """Threads take blocks of queries as they come free, since queries differ in cost."""
    count = len(queries.codes)
    keys = np.empty((count, k), np.int64)
    block = min(QUERIES_AT_ONCE, -(-count // parts))
    starts = iter(range(0, count, block))
    tiles = rows.codes, rows.rank, rows.wait
    boxes = rows.box_low, rows.box_high, rows.box_rank, rows.box_wait

    def work(_: int) -> None:
        for start in starts:
            share = slice(start, start + block)
            some = Queries(queries.codes[share], queries.weights[share], queries.min_wait[share])
            if rows.has_boxes:
                keys[share] = _search_boxes(tiles, boxes, some, k)
            else:
                keys[share] = _search_tiles(tiles, some, k)
            keys[share].sort()

    in_threads(work, range(parts))
    return keys


def _search_tiles(tiles: Tiles, queries: Queries, k: int) -> Keys:
    heaps = np.full((len(queries.codes), k), NO_KEY, np.int64)
    _scan(tiles, *_terms(queries), queries.min_wait, heaps, np.empty(TILE, np.uint16))
    return heaps


def _search_boxes(tiles: Tiles, boxes: Boxes, queries: Queries, k: int) -> Keys:
    heaps = np.full((len(queries.codes), k), NO_KEY, np.int64)
    distances, bounds = np.empty(TILE, np.uint16), np.empty(boxes[2].size, np.uint16)
    _skip(tiles, boxes, *_terms(queries), queries.min_wait, heaps, distances, bounds)
    return heaps


def _terms(queries: Queries) -> tuple[Words, NDArray[np.int64]]:
    """The queries as `measure` reads them, and where the terms of each begin."""
    terms = np.empty((queries.codes.size, 3), np.uint32)
    starts = np.zeros(len(queries.codes) + 1, np.int64)
    _fill_terms(queries.codes, queries.weights, terms, starts)
    return terms, starts


@compiled
def _fill_terms(codes: Codes, weights: Codes, terms: Words, starts: NDArray[np.int64]) -> None:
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
def _scan(
    tiles: Tiles,
    terms: Words,
    starts: NDArray[np.int64],
    min_wait: Words,
    heaps: Keys,
    distances: Distances,
) -> None:
    for tile in range(len(tiles[0])):
        for query in range(len(heaps)):
            _visit(tiles, tile, terms, starts, min_wait, heaps, query, distances)


@compiled(_nrt=False)
def _skip(
    tiles: Tiles,
    boxes: Boxes,
    terms: Words,
    starts: NDArray[np.int64],
    min_wait: Words,
    heaps: Keys,
    distances: Distances,
    bounds: Distances,
) -> None:
    """Visit tiles in rounds of growing distance to their boxes, until the rest cannot matter."""
    low, high, first_rank, longest_wait = boxes
    for query in range(len(heaps)):
        near = FAR
        for at in range(0, len(bounds), STRIP):
            strip = at // TILE * low.shape[1] * TILE + at % TILE
            least = measure(low, high, strip, terms, starts[query], starts[query + 1], bounds, at)
            near = min(near, least)
        far = near + 1
        while near <= heaps[query, 0] >> 32:
            for at in range(0, len(tiles[0]), MASK):
                mask = below(bounds, at, far) & ~below(bounds, at, near)
                while mask:
                    tile = at + lowest_bit(mask)
                    mask &= mask - 1
                    group, slot = tile // TILE, tile % TILE
                    best = np.int64(bounds[tile]) << 32 | first_rank[group, slot]
                    wanted = best < heaps[query, 0] and longest_wait[group, slot] >= min_wait[query]
                    if wanted and tile < len(tiles[0]):
                        _visit(tiles, tile, terms, starts, min_wait, heaps, query, distances)
            reach = (heaps[query, 0] >> 32) + 1
            near, far = far, min(reach, 2 * far + 64 if reach > FAR else far + reach // 4 + 1)


@compiled(_nrt=False, forceinline=True)
def _visit(
    tiles: Tiles,
    tile: int,
    terms: Words,
    starts: NDArray[np.int64],
    min_wait: Words,
    heaps: Keys,
    query: int,
    distances: Distances,
) -> None:
    """Offer the rows of a tile to a query's heap."""
    codes, rank, wait = tiles
    least = FAR
    for at in range(0, TILE, STRIP):
        strip = tile * codes.shape[1] * TILE + at
        first, last = starts[query], starts[query + 1]
        least = min(least, measure(codes, codes, strip, terms, first, last, distances, at))
    if least > heaps[query, 0] >> 32:
        return
    for at in range(0, TILE, MASK):
        reach, last_rank = heaps[query, 0] >> 32, heaps[query, 0] & NO_RANK
        mask = below(distances, at, reach + 1)
        if mask and min_wait[query]:
            mask &= ~below(wait, tile * TILE + at, min_wait[query])
        if mask & (mask - 1):  # there may be many ties, most of which lose by rank
            mask &= below(distances, at, reach) | below(rank, tile * TILE + at, last_rank)
        while mask:
            slot = at + lowest_bit(mask)
            mask &= mask - 1
            key = np.int64(distances[slot]) << 32 | rank[tile, slot]
            if key < heaps[query, 0] and rank[tile, slot] != NO_RANK:
                replace_largest(heaps, query, key)
