"""The CPU twin, and the rules of the tree, which the CUDA twin shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, TiledRows, Words
from cbr.kernels.threads import in_threads, threads

SAMPLE = 64  # rows that choose the column of a split
ROWS_FOR_A_THREAD = 1 << 15
CACHED_ROWS = 1 << 14
CLEAN_CUT_ROWS = 8 * TILE  # larger nodes are cut between two values, smaller ones between tiles

Nodes = NDArray[np.int64]  # the start and stop of each one's rows; or where each is cut
Boxes = tuple[Codes, Codes, Words, Words]  # low, high, first rank, longest wait; a line for a tile

signed: Any = np.int64  # Numba's `int` would keep a code unsigned
unsigned: Any = np.uint64  # spares its test for a negative index


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes | None) -> TiledRows:
    """The top of the tree grows level by level. Each node that fits the cache is then copied, and
    finished by one thread."""
    count, order = len(codes), np.arange(len(codes), dtype=np.uint32)
    tiles = -(-count // TILE)
    tiled_codes = np.empty((tiles, codes.shape[1], TILE), np.uint8)
    tiled: tuple[Any, ...] = tiled_codes, *np.empty((2, tiles, TILE), np.uint32)
    if weights is None:
        starts, guide = np.arange(0, count, CACHED_ROWS), codes[:0].reshape(-1)
        nodes = np.column_stack([starts, np.minimum(starts + CACHED_ROWS, count)])
    else:
        nodes, guide = _top_of_the_tree(codes, rank, weights, order), weights
    _in_shares(partial(_finish_nodes, codes, rank, wait, guide, order, *tiled), nodes)
    if last := count % TILE:  # the last row fills its tile, which leaves that tile's box as it is
        for array in tiled:
            array[-1, ..., last:] = array[-1, ..., last - 1 : last]
        tiled[1][-1, last:] = NO_RANK
    return with_boxes(tiled, _boxes(*(array[: 0 if weights is None else tiles] for array in tiled)))


def grow_tree(rows: int, split: Callable[[Nodes], Nodes], most_rows: int = 0) -> Nodes:
    """`split` sorts the nodes of a level, and says where to cut them. Gives the nodes that are left
    whole: those within one tile, or of so many rows at most."""
    nodes, whole = np.array([[0, rows]], np.int64), []
    while True:
        large = nodes[:, 0] // TILE < (nodes[:, 1] - 1) // TILE
        large &= nodes[:, 1] - nodes[:, 0] > most_rows
        whole.append(nodes[~large])
        if not len(nodes := nodes[large]):
            return np.concatenate(whole)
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


def _in_shares(work: Callable[[Nodes], Any], nodes: Nodes) -> list[Any]:
    """Nodes are disjoint, so threads share them."""
    sizes = nodes[:, 1] - nodes[:, 0]
    edges = [share.stop for share in shares_of(sizes.sum(), sizes.sum())[:-1]]
    return in_threads(work, np.split(nodes, np.searchsorted(sizes.cumsum() - sizes // 2, edges)))


def _boxes(codes: Codes, rank: Words, wait: Words) -> Boxes:
    low, high, first, longest = boxes = empty_boxes(*codes.shape[:2])

    def fill(share: slice) -> None:
        codes[share].min(axis=2, out=low[share])
        codes[share].max(axis=2, out=high[share])
        rank[share].min(axis=1, out=first[share])
        wait[share].max(axis=1, out=longest[share])

    in_threads(fill, shares_of(len(codes), rank.size))
    return boxes


def _top_of_the_tree(codes: Codes, rank: Words, weights: Codes, order: Words) -> Nodes:
    keys, spare = np.empty(len(order), np.uint8), np.empty_like(order)

    def split_some(nodes: Nodes) -> Nodes:
        counts = np.empty(256, np.int64)
        cuts = [
            _split(codes, rank, weights, order[a:b], keys[a:b], spare[a:b], counts, a)
            for a, b in nodes.tolist()
        ]
        return np.array(cuts, np.int64)

    return grow_tree(
        len(order), lambda nodes: np.concatenate(_in_shares(split_some, nodes)), CACHED_ROWS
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
    """Split each to the end, if there are weights, and lay its rows into their tiles."""
    room, columns = max(CACHED_ROWS, TILE), codes.shape[1]
    own_codes, keys = np.empty((room, columns), np.uint8), np.empty(room, np.uint8)
    own_rank, own_wait = np.empty(room, np.uint32), np.empty(room, np.uint32)
    rows, spare = np.empty(room, np.uint32), np.empty(room, np.uint32)
    counts, stops = np.empty(256, np.int64), np.empty(room, np.int64)
    for node in range(len(nodes)):
        first, size = nodes[node, 0], nodes[node, 1] - nodes[node, 0]
        for i in range(size):  # so little that many loads are under way at once
            row = order[unsigned(first + i)]
            own_rank[i], own_wait[i], keys[i], rows[i] = rank[row], wait[row], codes[row, 0], i
        for i in range(size):
            for column in range(columns):
                own_codes[i, column] = codes[order[unsigned(first + i)], column]
        start, depth, stops[0] = 0, 0, size
        while depth >= 0 and len(weights):
            stop = stops[depth]
            if (first + start) // TILE < (first + stop - 1) // TILE:
                some, depth = rows[start:stop], depth + 1
                at = _split(own_codes, own_rank, weights, some, keys, spare, counts, first + start)
                stops[depth] = at - first
            else:
                start, depth = stop, depth - 1
        for i in range(size):
            row, tile, slot = rows[i], unsigned((first + i) // TILE), unsigned((first + i) % TILE)
            tiled_rank[tile, slot], tiled_wait[tile, slot] = own_rank[row], own_wait[row]
            for column in range(columns):
                tiled_codes[tile, column, slot] = own_codes[row, column]


@compiled
def _split(
    codes: Codes,
    rank: Words,
    weights: Codes,
    rows: Words,
    keys: Codes,
    spare: Words,
    counts: NDArray[np.int64],
    start: int,
) -> int:
    """Sort a node by its widest column, and say where to cut it."""
    column, keys = widest_column(codes, weights, rows), keys[: len(rows)]
    if column >= 0:
        for i in range(len(rows)):
            keys[i] = codes[rows[i], unsigned(column)]
    else:
        _code_ranks(rank, rows, keys)
    _counting_sort(rows, keys, spare, counts)
    return cut(start, start + len(rows), counts)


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
        place = ends[keys[i]]
        ends[keys[i]] = place + 1
        spare[unsigned(place)] = rows[i]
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
