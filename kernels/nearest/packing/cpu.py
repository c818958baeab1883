"""The CPU twin of `pack_rows`, and the rules for splitting, which the CUDA twin shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, TiledRows, Words
from cbr.kernels.threads import count_threads, map_in_threads

SAMPLE = 64  # rows that choose the column of a split
ROWS_PER_THREAD = 1 << 15
CACHED_ROWS = 1 << 14
CLEAN_CUT_ROWS = 8 * TILE  # larger nodes are cut between two values, smaller ones between tiles

Nodes = NDArray[np.int64]  # the start and stop of each node's rows, or where each is cut
Boxes = tuple[Codes, Codes, Words, Words]  # each tile's low, high, lowest rank, longest wait

signed: Any = np.int64  # Numba's `int` would keep a code unsigned
unsigned: Any = np.uint64  # skips Numba's check for a negative index


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes | None) -> TiledRows:
    """Return the rows in tiles, in k-d order if there are weights.

    The top of the tree grows level by level. Each node that fits in the cache is then copied, and
    finished by one thread.
    """
    count, order = len(codes), np.arange(len(codes), dtype=np.uint32)
    tiles = -(-count // TILE)
    tiled_codes = np.empty((tiles, codes.shape[1], TILE), np.uint8)
    tiled: tuple[Any, ...] = tiled_codes, *np.empty((2, tiles, TILE), np.uint32)
    if weights is None:
        starts, guide = np.arange(0, count, CACHED_ROWS), codes[:0].reshape(-1)
        nodes = np.column_stack([starts, np.minimum(starts + CACHED_ROWS, count)])
    else:
        nodes, guide = _split_top_levels(codes, rank, weights, order), weights
    _map_nodes(partial(_finish_nodes, codes, rank, wait, guide, order, *tiled), nodes)
    if last := count % TILE:  # pad with copies of the last row, which do not widen the box
        for array in tiled:
            array[-1, ..., last:] = array[-1, ..., last - 1 : last]
        tiled[1][-1, last:] = NO_RANK
    return with_boxes(
        tiled, _compute_boxes(*(array[: 0 if weights is None else tiles] for array in tiled))
    )


def grow_tree(rows: int, split: Callable[[Nodes], Nodes], leaf_rows: int = 0) -> Nodes:
    """Split nodes level by level, and return the leaves.

    `split` sorts the nodes of a level, and returns where to cut each. A node is a leaf if it lies
    within one tile, or has at most `leaf_rows` rows.
    """
    nodes, leaves = np.array([[0, rows]], np.int64), []
    while True:
        large = nodes[:, 0] // TILE < (nodes[:, 1] - 1) // TILE
        large &= nodes[:, 1] - nodes[:, 0] > leaf_rows
        leaves.append(nodes[~large])
        if not len(nodes := nodes[large]):
            return np.concatenate(leaves)
        cuts = split(nodes)
        nodes = np.column_stack([nodes[:, 0], cuts, cuts, nodes[:, 1]]).reshape(-1, 2)


def create_boxes(tiles: int, columns: int) -> Boxes:
    """Return boxes for whole groups of tiles, with values that no query matches."""
    lines = -(-tiles // TILE) * TILE
    low, high = np.zeros((2, lines, columns), np.uint8)
    return low, high, np.full(lines, NO_RANK, np.uint32), np.zeros(lines, np.uint32)


def with_boxes(tiled: Sequence[NDArray[Any]], boxes: Boxes) -> TiledRows:
    """Return `TiledRows` from tiled codes, ranks and waits, and a box for each tile."""
    low, high = (side.reshape(-1, TILE, side.shape[1]).transpose(0, 2, 1) for side in boxes[:2])
    first, longest = (words.reshape(-1, TILE) for words in boxes[2:])
    return TiledRows(tiled[0], tiled[1], tiled[2], low, high, first, longest)


def divide_among_threads(length: int, rows: int) -> list[slice]:
    """Divide `length` items among as many threads as `rows` rows can keep busy."""
    parts = max(1, min(count_threads(), rows // ROWS_PER_THREAD))
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]


def _map_nodes(work: Callable[[Nodes], Any], nodes: Nodes) -> list[Any]:
    """Divide the nodes among the threads by their number of rows, and call `work` on each part."""
    sizes = nodes[:, 1] - nodes[:, 0]
    edges = [share.stop for share in divide_among_threads(sizes.sum(), sizes.sum())[:-1]]
    return map_in_threads(
        work, np.split(nodes, np.searchsorted(sizes.cumsum() - sizes // 2, edges))
    )


def _compute_boxes(codes: Codes, rank: Words, wait: Words) -> Boxes:
    low, high, first, longest = boxes = create_boxes(*codes.shape[:2])

    def fill(share: slice) -> None:
        codes[share].min(axis=2, out=low[share])
        codes[share].max(axis=2, out=high[share])
        rank[share].min(axis=1, out=first[share])
        wait[share].max(axis=1, out=longest[share])

    map_in_threads(fill, divide_among_threads(len(codes), rank.size))
    return boxes


def _split_top_levels(codes: Codes, rank: Words, weights: Codes, order: Words) -> Nodes:
    """Split the rows until each node fits in the cache, and return those nodes."""
    keys, spare = np.empty(len(order), np.uint8), np.empty_like(order)

    def split_nodes(nodes: Nodes) -> Nodes:
        counts = np.empty(256, np.int64)
        cuts = [
            _split_node(
                codes,
                rank,
                weights,
                order[start:stop],
                keys[start:stop],
                spare[start:stop],
                counts,
                start,
            )
            for start, stop in nodes.tolist()
        ]
        return np.array(cuts, np.int64)

    return grow_tree(
        len(order), lambda nodes: np.concatenate(_map_nodes(split_nodes, nodes)), CACHED_ROWS
    )


@compiled
def _finish_nodes(
    codes: Codes,
    rank: Words,
    wait: Words,
    weights: Codes,
    order: Words,
    tiled_codes: Codes,
    tiled_rank: Words,
    tiled_wait: Words,
    nodes: Nodes,
) -> None:
    """Split each node down to its tiles, if there are weights, and copy its rows into them."""
    capacity, columns = max(CACHED_ROWS, TILE), codes.shape[1]
    node_codes, keys = np.empty((capacity, columns), np.uint8), np.empty(capacity, np.uint8)
    node_rank, node_wait = np.empty(capacity, np.uint32), np.empty(capacity, np.uint32)
    rows, spare = np.empty(capacity, np.uint32), np.empty(capacity, np.uint32)
    counts, stops = np.empty(256, np.int64), np.empty(capacity, np.int64)
    for node in range(len(nodes)):
        first, size = nodes[node, 0], nodes[node, 1] - nodes[node, 0]
        for i in range(size):  # a short loop body lets many loads overlap
            row = order[unsigned(first + i)]
            node_rank[i], node_wait[i], keys[i], rows[i] = rank[row], wait[row], codes[row, 0], i
        for i in range(size):
            for column in range(columns):
                node_codes[i, column] = codes[order[unsigned(first + i)], column]
        start, depth, stops[0] = 0, 0, size
        while depth >= 0 and len(weights):
            stop = stops[depth]
            if (first + start) // TILE < (first + stop - 1) // TILE:
                subset, depth = rows[start:stop], depth + 1
                at = _split_node(
                    node_codes, node_rank, weights, subset, keys, spare, counts, first + start
                )
                stops[depth] = at - first
            else:
                start, depth = stop, depth - 1
        for i in range(size):
            row, tile, slot = rows[i], unsigned((first + i) // TILE), unsigned((first + i) % TILE)
            tiled_rank[tile, slot], tiled_wait[tile, slot] = node_rank[row], node_wait[row]
            for column in range(columns):
                tiled_codes[tile, column, slot] = node_codes[row, column]


@compiled
def _split_node(
    codes: Codes,
    rank: Words,
    weights: Codes,
    rows: Words,
    keys: Codes,
    spare: Words,
    counts: NDArray[np.int64],
    start: int,
) -> int:
    """Sort a node by its widest column, and return where to cut it."""
    column, keys = find_widest_column(codes, weights, rows), keys[: len(rows)]
    if column >= 0:
        for i in range(len(rows)):
            keys[i] = codes[rows[i], unsigned(column)]
    else:
        _code_ranks(rank, rows, keys)
    _counting_sort(rows, keys, spare, counts)
    return choose_cut(start, start + len(rows), counts)


@compiled(inline="always")
def find_widest_column(codes: Codes, weights: Codes, rows: Words) -> int:
    """Return the column of greatest weighted variance in a sample, or -1 if none varies."""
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
    """Scale the ranks of the rows to one-byte sort keys.

    Equal rows are split by rank, so that a search finds the winners of a tie in one tile.
    """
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
        place = ends[keys[i]]
        ends[keys[i]] = place + 1
        spare[unsigned(place)] = rows[i]
    for i in range(len(rows)):
        rows[i] = spare[i]


@compiled(inline="always")
def choose_cut(start: int, stop: int, ends: NDArray[np.int64]) -> int:
    """Return where to cut a sorted node: near its middle, between two values or two tiles.

    A cut through a run of one value would widen the boxes on both sides.
    """
    size = stop - start
    if size > CLEAN_CUT_ROWS:
        best = 0
        for end in ends:
            if abs(2 * signed(end) - size) < abs(2 * best - size):
                best = signed(end)
        if size // 64 < best < size - size // 64:
            return start + best
    return (start // TILE + (stop - 1) // TILE + 1) // 2 * TILE
