"""The CUDA twin of `pack_rows`. The rows stay on the device from the first split to the boxes.

A level of the tree is one counting sort of all its nodes. Each node is divided into stretches of
rows, and a block of one warp takes each stretch. The arrays are:

    nodes   int64[nodes, 4]          the start and stop of its rows, and of its stretches
    owners  int64[stretches]         its node
    plans   int64[nodes, 3]          the column to sort by; or -1, the lowest and highest rank
    counts  uint32[stretches, KEYS]  its rows with a key; later, those of earlier stretches
    ends    uint32[nodes, KEYS]      where the run of each key ends
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, uint8, uint32

from cbr.kernels.gpu import (
    SIMULATED,
    cached_kernel,
    count_blocks,
    cuda,
    device_function,
    gpu_lock,
)
from cbr.kernels.nearest.ptx import LANES, equal_lanes, sync_warp, warp_min
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, TiledRows, Words
from cbr.kernels.threads import map_in_threads

from . import cpu
from .cpu import Nodes, create_boxes, divide_among_threads, grow_tree, with_boxes

KEYS = 256
STRETCH = 300 if SIMULATED else 4096
SHARED_BYTES = 4 * KEYS
_ROWS_PER_LANE = TILE // LANES  # rows of a tile for a thread

_find_widest_column = device_function(cpu.find_widest_column.py_func)
_choose_cut = device_function(cpu.choose_cut.py_func)

THREADS = 2 if SIMULATED else KEYS  # the simulator starts a thread for each of ours
PAGE_BYTES = 4096


def pack(codes: Codes, rank: Words, wait: Words, weights: Codes) -> TiledRows:
    """Return the rows in tiles, in k-d order."""
    tiles, columns = -(-len(codes) // TILE), codes.shape[1]
    tiled = [np.empty((tiles, columns, TILE), np.uint8), *np.empty((2, tiles, TILE), np.uint32)]
    boxes = create_boxes(tiles, columns)

    def touch(share: slice) -> None:
        for array in tiled:
            array[share].reshape(-1)[:: PAGE_BYTES // array.itemsize] = 0

    # Touch the pages in parallel, or the driver would fault them in one by one.
    map_in_threads(touch, divide_among_threads(tiles, len(codes)))
    with gpu_lock:
        rows = [cuda.to_device(array) for array in (codes, rank, wait)]
        order = _order_rows(rows[0], rows[1], cuda.to_device(weights))
        outputs = [cuda.device_array(array.shape, array.dtype) for array in tiled] + [
            *map(cuda.to_device, boxes)
        ]
        fill_tiles[count_blocks(tiles, 1), LANES](*rows, order, *outputs)
        for on_device, on_host in zip(outputs, (*tiled, *boxes), strict=True):
            on_device.copy_to_host(on_host)
    return with_boxes(tiled, boxes)


def _order_rows(codes: Any, rank: Any, weights: Any) -> Any:
    """Return the k-d order of the rows, as a device array."""
    count = len(codes)
    max_nodes = count // TILE + 1  # in one level, since each node spans two tiles or more
    order, spare = cuda.device_array(count, np.uint32), cuda.device_array(count, np.uint32)
    keys, plans = cuda.device_array(count, np.uint8), cuda.device_array((max_nodes, 3), np.int64)
    counts = cuda.device_array((max_nodes + count // STRETCH, KEYS), np.uint32)
    ends = cuda.device_array((max_nodes, KEYS), np.uint32)
    cuts = cuda.device_array(max_nodes, np.int64)

    def split(spans: Nodes) -> Nodes:
        lengths = -(-(spans[:, 1] - spans[:, 0]) // STRETCH)
        last = np.cumsum(lengths)
        nodes = cuda.to_device(np.column_stack([spans, last - lengths, last]))
        owners = cuda.to_device(np.repeat(np.arange(len(spans)), lengths))
        warps = count_blocks(len(owners), 1), LANES, 0, SHARED_BYTES
        choose_columns[count_blocks(len(spans), LANES), LANES](codes, weights, order, nodes, plans)
        find_rank_ranges[warps](rank, order, nodes, owners, plans)
        count_keys[warps](codes, rank, order, nodes, owners, plans, spare, keys, counts)
        cut_nodes[count_blocks(len(spans), 1), THREADS](nodes, counts, ends, cuts)
        move_rows[warps](spare, keys, nodes, owners, counts, ends, order)
        return cuts.copy_to_host()[: len(spans)]

    number_rows[count_blocks(count, STRETCH), LANES](order)
    grow_tree(count, split)
    return order


@cached_kernel
def number_rows(order: Any) -> None:
    start = cuda.blockIdx.x * STRETCH
    for at in range(start + cuda.threadIdx.x, min(start + STRETCH, len(order)), LANES):
        order[at] = at


@cached_kernel
def choose_columns(codes: Any, weights: Any, order: Any, nodes: Any, plans: Any) -> None:
    """Write the column by which to sort each node to `plans`."""
    node = cuda.grid(1)
    if node < len(nodes):
        plans[node, 0] = _find_widest_column(codes, weights, order[nodes[node, 0] : nodes[node, 1]])
        plans[node, 1], plans[node, 2] = NO_RANK, 0


@cached_kernel
def find_rank_ranges(rank: Any, order: Any, nodes: Any, owners: Any, plans: Any) -> None:
    """Write the lowest and highest rank to `plans`, for nodes that are sorted by rank."""
    if cuda.blockIdx.x >= len(owners):
        return
    node, start, stop = _get_stretch(nodes, owners)
    if plans[node, 0] < 0:
        first, last = uint32(NO_RANK), uint32(0)
        for at in range(start + cuda.threadIdx.x, stop, LANES):
            first, last = min(first, rank[order[at]]), max(last, rank[order[at]])
        least, greatest = int64(warp_min(first)), int64(_warp_max(last))
        if cuda.threadIdx.x == 0:
            cuda.atomic.min(plans, (node, 1), least)
            cuda.atomic.max(plans, (node, 2), greatest)


@cached_kernel
def count_keys(
    codes: Any,
    rank: Any,
    order: Any,
    nodes: Any,
    owners: Any,
    plans: Any,
    spare: Any,
    keys: Any,
    counts: Any,
) -> None:
    """Count the sort keys of each stretch. Copy each row to `spare`, and its key to `keys`."""
    if cuda.blockIdx.x >= len(owners):
        return
    (node, start, stop), histogram = _get_stretch(nodes, owners), cuda.shared.array(0, uint32)
    column, first, last = plans[node, 0], plans[node, 1], plans[node, 2]
    scale = 255 / (last - first + 1)
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        histogram[key] = 0
    sync_warp()
    for at in range(start + cuda.threadIdx.x, stop, LANES):
        spare[at] = row = order[at]
        keys[at] = code = codes[row, column] if column >= 0 else uint8((rank[row] - first) * scale)
        cuda.atomic.add(histogram, code, 1)
    sync_warp()
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        counts[cuda.blockIdx.x, key] = histogram[key]


@cached_kernel
def cut_nodes(nodes: Any, counts: Any, ends: Any, cuts: Any) -> None:
    """Turn the counts into cumulative sums, and choose each node's cut, with a block each."""
    node = cuda.blockIdx.x
    if node >= len(nodes):
        return
    for key in range(cuda.threadIdx.x, KEYS, int64(cuda.blockDim.x)):
        total = int64(0)
        for stretch in range(nodes[node, 2], nodes[node, 3]):
            counts[stretch, key], total = total, total + counts[stretch, key]
        ends[node, key] = total
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        total = int64(0)
        for key in range(KEYS):
            ends[node, key] = total = total + ends[node, key]
        cuts[node] = _choose_cut(nodes[node, 0], nodes[node, 1], ends[node])


@cached_kernel
def move_rows(
    spare: Any, keys: Any, nodes: Any, owners: Any, counts: Any, ends: Any, order: Any
) -> None:
    """Move the rows to their sorted positions. Rows with the same key keep their order."""
    if cuda.blockIdx.x >= len(owners):
        return
    (node, start, stop), places = _get_stretch(nodes, owners), cuda.shared.array(0, uint32)
    for key in range(cuda.threadIdx.x, KEYS, LANES):
        run = nodes[node, 0] + (int64(ends[node, key - 1]) if key else 0)
        places[key] = run + counts[cuda.blockIdx.x, key]
    for first in range(start, stop, LANES):
        at = first + cuda.threadIdx.x
        key = int64(keys[at]) if at < stop else KEYS
        earlier, equal = equal_lanes(key)
        sync_warp()
        if at < stop:
            order[places[key] + earlier] = spare[at]
        sync_warp()
        if at < stop and earlier == 0:
            places[key] += equal


@cached_kernel
def fill_tiles(
    codes: Any,
    rank: Any,
    wait: Any,
    order: Any,
    tiled_codes: Any,
    tiled_rank: Any,
    tiled_wait: Any,
    low: Any,
    high: Any,
    first: Any,
    longest: Any,
) -> None:
    """Fill each tile and its box, with a warp each.

    The last tile is padded with copies of the last row, which get `NO_RANK`.
    """
    tile, lane = cuda.blockIdx.x, int64(cuda.threadIdx.x)
    if tile >= len(tiled_codes):
        return
    rows = cuda.local.array(_ROWS_PER_LANE, uint32)
    least, greatest = uint32(NO_RANK), uint32(0)
    for i in range(_ROWS_PER_LANE):
        slot = i * LANES + lane
        rows[i] = order[min(tile * TILE + slot, len(order) - 1)]
        row_rank = rank[rows[i]] if tile * TILE + slot < len(order) else uint32(NO_RANK)
        tiled_rank[tile, slot], tiled_wait[tile, slot] = row_rank, wait[rows[i]]
        least, greatest = min(least, row_rank), max(greatest, wait[rows[i]])
    first[tile], longest[tile] = warp_min(least), _warp_max(greatest)
    for column in range(codes.shape[1]):
        least, greatest = uint32(255), uint32(0)
        for i in range(_ROWS_PER_LANE):
            tiled_codes[tile, column, i * LANES + lane] = code = codes[rows[i], column]
            least, greatest = min(least, uint32(code)), max(greatest, uint32(code))
        low[tile, column], high[tile, column] = warp_min(least), _warp_max(greatest)


@device_function
def _get_stretch(nodes: Any, owners: Any) -> tuple[int, int, int]:
    """Return this block's node, and the start and stop of its stretch of rows."""
    node = owners[cuda.blockIdx.x]
    start = nodes[node, 0] + (cuda.blockIdx.x - nodes[node, 2]) * STRETCH
    return node, start, min(start + STRETCH, nodes[node, 1])


@device_function
def _warp_max(word: int) -> int:
    return uint32(NO_RANK - warp_min(NO_RANK - word))
