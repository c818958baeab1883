"""Lay rows out in tiles, ordered like a k-d tree so that a search can skip most of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.threads import in_threads, threads

from .rows import MAX_COLUMNS, NO_RANK, TILE, Codes, TiledRows, Words, frozen

SAMPLE = 64  # rows that choose the column of a split
ROWS_FOR_A_THREAD = 1 << 15
CLEAN_CUT_ROWS = 8 * TILE  # larger nodes are cut between two values, smaller ones between tiles

signed: Any = np.int64  # Numba's `int` would keep a code unsigned


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes | None = None) -> TiledRows:
    """Prepare rows for `nearest`. Ranks are distinct and below 2**32 - 1.

    Typical `weights` guide a k-d order with a box for each tile; queries may use other weights.
    Leave them out for codes without structure, where boxes exclude nothing.
    """
    count, columns = codes.shape
    if not 1 <= columns <= MAX_COLUMNS:
        raise ValueError(f"rows need 1 to {MAX_COLUMNS} columns, not {columns}")
    codes = frozen(codes, "codes", np.uint8, (count, columns))
    rank = frozen(rank, "rank", np.uint32, (count,))
    wait = frozen(wait, "wait", np.uint32, (count,))
    if count and rank.max() == NO_RANK:
        raise ValueError(f"ranks must be below {NO_RANK}")

    order = np.arange(count, dtype=np.uint32)
    if weights is not None:
        _order_like_a_tree(codes, rank, frozen(weights, "weights", np.uint8, (columns,)), order)
    codes, rank, wait = _tiles(codes, rank, wait, order)
    boxed = 0 if weights is None else len(codes)
    return TiledRows(codes, rank, wait, *_boxes(codes[:boxed], rank[:boxed], wait[:boxed]))


def _shares(length: int, rows: int) -> list[slice]:
    """Divide `length` items among as many threads as `rows` can keep busy."""
    parts = max(1, min(threads(), rows // ROWS_FOR_A_THREAD))
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]


def _tiles(codes: Codes, rank: Words, wait: Words, order: Words) -> tuple[Codes, Words, Words]:
    count = -(-len(order) // TILE)
    tiled_codes = np.empty((count, codes.shape[1], TILE), np.uint8)
    tiled_rank, tiled_wait = np.empty((2, count, TILE), np.uint32)

    def fill(share: slice) -> None:
        rows = order[share.start * TILE : share.stop * TILE]
        _gather(codes, rank, wait, rows, tiled_codes[share], tiled_rank[share], tiled_wait[share])

    in_threads(fill, _shares(count, len(order)))
    tiled_rank.reshape(-1)[len(order) :] = NO_RANK
    return tiled_codes, tiled_rank, tiled_wait


@compiled
def _gather(
    codes: Codes,
    rank: Words,
    wait: Words,
    order: Words,
    tiled_codes: Codes,
    tiled_rank: Words,
    tiled_wait: Words,
) -> None:
    """The last row repeats to fill its tile, which leaves that tile's box as it is."""
    for tile in range(len(tiled_codes)):
        for slot in range(TILE):
            row = order[min(tile * TILE + slot, len(order) - 1)]
            tiled_rank[tile, slot] = rank[row]
            tiled_wait[tile, slot] = wait[row]
            for column in range(codes.shape[1]):
                tiled_codes[tile, column, slot] = codes[row, column]


def _boxes(codes: Codes, rank: Words, wait: Words) -> tuple[Codes, Codes, Words, Words]:
    groups, columns = -(-len(codes) // TILE), codes.shape[1]
    low, high = np.zeros((2, groups * TILE, columns), np.uint8)
    first = np.full(groups * TILE, NO_RANK, np.uint32)
    longest = np.zeros(groups * TILE, np.uint32)

    def fill(share: slice) -> None:
        codes[share].min(axis=2, out=low[share])
        codes[share].max(axis=2, out=high[share])
        rank[share].min(axis=1, out=first[share])
        wait[share].max(axis=1, out=longest[share])

    in_threads(fill, _shares(len(codes), rank.size))
    return (
        low.reshape(groups, TILE, columns).transpose(0, 2, 1),
        high.reshape(groups, TILE, columns).transpose(0, 2, 1),
        first.reshape(groups, TILE),
        longest.reshape(groups, TILE),
    )


def _order_like_a_tree(codes: Codes, rank: Words, weights: Codes, order: Words) -> None:
    """Split level by level. The nodes of a level are disjoint, so threads share them."""
    values, spare = np.empty(len(order), np.uint8), np.empty_like(order)

    def split(nodes: NDArray[np.int64]) -> NDArray[np.int64]:
        cuts = np.empty(len(nodes), np.int64)
        counts = np.empty(256, np.int64)
        _split_nodes(codes, rank, weights, order, values, spare, counts, nodes, cuts)
        return np.column_stack([nodes[:, 0], cuts, cuts, nodes[:, 1]]).reshape(-1, 2)

    nodes = np.array([[0, len(order)]], np.int64)
    while len(nodes := nodes[nodes[:, 0] // TILE < (nodes[:, 1] - 1) // TILE]):
        rows = np.cumsum(nodes[:, 1] - nodes[:, 0])
        edges = [share.stop for share in _shares(rows[-1], rows[-1])[:-1]]
        middles = rows - (nodes[:, 1] - nodes[:, 0]) // 2
        nodes = np.concatenate(in_threads(split, np.split(nodes, np.searchsorted(middles, edges))))


@compiled
def _split_nodes(
    codes: Codes,
    rank: Words,
    weights: Codes,
    order: Words,
    values: Codes,
    spare: Words,
    counts: NDArray[np.int64],
    nodes: NDArray[np.int64],
    cuts: NDArray[np.int64],
) -> None:
    """Sort each node by its widest column, and say where to cut it."""
    for node in range(len(nodes)):
        start, stop = nodes[node, 0], nodes[node, 1]
        rows, keys, sorted_rows = order[start:stop], values[start:stop], spare[start:stop]
        column = _widest_column(codes, weights, rows)
        if column >= 0:
            for i in range(len(rows)):
                keys[i] = codes[rows[i], column]
        else:
            _code_ranks(rank, rows, keys)
        _counting_sort(rows, keys, sorted_rows, counts)
        cuts[node] = _cut(start, stop, counts)


@compiled(inline="always")
def _widest_column(codes: Codes, weights: Codes, rows: Words) -> int:
    """The column of greatest weighted variance in a sample, or -1 if its rows are all equal."""
    step = len(rows) // SAMPLE + 1
    widest, greatest = -1, 0
    for column in range(len(weights)):
        count = total = squares = 0
        for i in range(0, len(rows), step):
            code = signed(codes[rows[i], column])
            count += 1
            total += code
            squares += code * code
        weight = signed(weights[column])
        spread = (count * squares - total * total) * weight * weight
        if spread > greatest:
            widest, greatest = column, spread
    return widest


@compiled(inline="always")
def _code_ranks(rank: Words, rows: Words, keys: Codes) -> None:
    """Equal rows are split by rank, so that a search finds the winners of a tie in one tile."""
    first, last = NO_RANK, 0
    for row in rows:
        first, last = min(first, signed(rank[row])), max(last, signed(rank[row]))
    scale = 255 / (last - first + 1)
    for i in range(len(rows)):
        keys[i] = (rank[rows[i]] - first) * scale


@compiled(inline="always")
def _counting_sort(rows: Words, keys: Codes, spare: Words, ends: NDArray[np.int64]) -> None:
    """Sort `rows` by `keys`, and leave in `ends` where the run of each key ends."""
    for key in range(256):
        ends[key] = 0
    for key in keys:
        ends[key] += 1
    position = 0
    for key in range(256):
        ends[key], position = position, position + ends[key]
    for i in range(len(rows)):
        spare[ends[keys[i]]] = rows[i]
        ends[keys[i]] += 1
    for i in range(len(rows)):
        rows[i] = spare[i]


@compiled(inline="always")
def _cut(start: int, stop: int, ends: NDArray[np.int64]) -> int:
    """Near the middle. A cut through a run of one value would widen the boxes on both sides."""
    size = stop - start
    if size > CLEAN_CUT_ROWS:
        best = 0
        for end in ends:
            if abs(2 * end - size) < abs(2 * best - size):
                best = end
        if size // 64 < best < size - size // 64:
            return start + best
    return (start // TILE + (stop - 1) // TILE + 1) // 2 * TILE
