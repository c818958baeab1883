"""The CPU twin, and the rules of the tree, which the CUDA twin shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, TiledRows, Words
from cbr.kernels.threads import in_threads, threads

SAMPLE = 64  # rows that choose the column of a split
ROWS_FOR_A_THREAD = 1 << 15
CLEAN_CUT_ROWS = 8 * TILE  # larger nodes are cut between two values, smaller ones between tiles

Nodes = NDArray[np.int64]  # the start and stop of each one's rows; or where each is cut
Boxes = tuple[Codes, Codes, Words, Words]  # low, high, first rank, longest wait; a line for a tile

signed: Any = np.int64  # Numba's `int` would keep a code unsigned


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes | None) -> TiledRows:
    order = np.arange(len(codes), dtype=np.uint32)
    if weights is not None:
        _order_like_a_tree(codes, rank, weights, order)
    codes, rank, wait = tiled = _tiles(codes, rank, wait, order)
    boxed = 0 if weights is None else len(codes)
    return with_boxes(tiled, _boxes(codes[:boxed], rank[:boxed], wait[:boxed]))


def grow_tree(rows: int, split: Callable[[Nodes], Nodes]) -> None:
    """`split` sorts the nodes of a level, and says where to cut them."""
    nodes = np.array([[0, rows]], np.int64)
    while len(nodes := nodes[nodes[:, 0] // TILE < (nodes[:, 1] - 1) // TILE]):
        cuts = split(nodes)
        nodes = np.column_stack([nodes[:, 0], cuts, cuts, nodes[:, 1]]).reshape(-1, 2)


def empty_boxes(tiles: int, columns: int) -> Boxes:
    lines = -(-tiles // TILE) * TILE
    low, high = np.zeros((2, lines, columns), np.uint8)
    return low, high, np.full(lines, NO_RANK, np.uint32), np.zeros(lines, np.uint32)


def with_boxes(tiled: Sequence[NDArray[Any]], boxes: Boxes) -> TiledRows:
    low, high = (side.reshape(-1, TILE, side.shape[1]).transpose(0, 2, 1) for side in boxes[:2])
    first, longest = (words.reshape(-1, TILE) for words in boxes[2:])
    return TiledRows(tiled[0], tiled[1], tiled[2], low, high, first, longest)


def shares_of(length: int, rows: int) -> list[slice]:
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

    in_threads(fill, shares_of(count, len(order)))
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


def _boxes(codes: Codes, rank: Words, wait: Words) -> Boxes:
    low, high, first, longest = boxes = empty_boxes(*codes.shape[:2])

    def fill(share: slice) -> None:
        codes[share].min(axis=2, out=low[share])
        codes[share].max(axis=2, out=high[share])
        rank[share].min(axis=1, out=first[share])
        wait[share].max(axis=1, out=longest[share])

    in_threads(fill, shares_of(len(codes), rank.size))
    return boxes


def _order_like_a_tree(codes: Codes, rank: Words, weights: Codes, order: Words) -> None:
    """The nodes of a level are disjoint, so threads share them."""
    values, spare = np.empty(len(order), np.uint8), np.empty_like(order)

    def split_some(nodes: Nodes) -> Nodes:
        cuts, counts = np.empty(len(nodes), np.int64), np.empty(256, np.int64)
        _split_nodes(codes, rank, weights, order, values, spare, counts, nodes, cuts)
        return cuts

    def split(nodes: Nodes) -> Nodes:
        rows = np.cumsum(nodes[:, 1] - nodes[:, 0])
        edges = [share.stop for share in shares_of(rows[-1], rows[-1])[:-1]]
        middles = rows - (nodes[:, 1] - nodes[:, 0]) // 2
        shares = np.split(nodes, np.searchsorted(middles, edges))
        return np.concatenate(in_threads(split_some, shares))

    grow_tree(len(order), split)


@compiled
def _split_nodes(
    codes: Codes,
    rank: Words,
    weights: Codes,
    order: Words,
    values: Codes,
    spare: Words,
    counts: NDArray[np.int64],
    nodes: Nodes,
    cuts: Nodes,
) -> None:
    """Sort each node by its widest column, and say where to cut it."""
    for node in range(len(nodes)):
        start, stop = nodes[node, 0], nodes[node, 1]
        rows, keys, sorted_rows = order[start:stop], values[start:stop], spare[start:stop]
        column = widest_column(codes, weights, rows)
        if column >= 0:
            for i in range(len(rows)):
                keys[i] = codes[rows[i], column]
        else:
            _code_ranks(rank, rows, keys)
        _counting_sort(rows, keys, sorted_rows, counts)
        cuts[node] = cut(start, stop, counts)


@compiled(inline="always")
def widest_column(codes: Codes, weights: Codes, rows: Words) -> int:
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
def cut(start: int, stop: int, ends: NDArray[np.int64]) -> int:
    """Near the middle. A cut through a run of one value would widen the boxes on both sides."""
    size = stop - start
    if size > CLEAN_CUT_ROWS:
        best = 0
        for end in ends:
            if abs(2 * signed(end) - size) < abs(2 * best - size):
                best = signed(end)
        if size // 64 < best < size - size // 64:
            return start + best
    return (start // TILE + (stop - 1) // TILE + 1) // 2 * TILE
