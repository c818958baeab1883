"""The GPU kernels for few queries, or for rows without boxes. A search takes two launches.

The first computes a bound for every pair of query and tile: a lower bound for the keys in the tile,
compressed to 32 bits. It measures either the rows (`bound_by_rows`) or the tile's box
(`bound_by_boxes`).

The second (`visit_tiles`) gives each query a block, which visits the most promising tiles until no
bound is below its k-th key. It drops candidates only after sorting them, and takes smaller steps if
its buffer overflows, so it is exact on any data.

A word holds four codes. With `words` words in a row, the arrays are:

    tiles    uint32[tiles, words + 2, TILE]        codes, rank, wait
    boxes    uint32[2 + 2 * words, tiles]          lowest rank, longest wait, low codes, high codes
    queries  uint32[groups, 2 * words + 1, GROUP]  codes, weights, minimum wait
    bounds   uint32[queries * pad_tile_count(tiles)]
"""

from __future__ import annotations

import math
from typing import Any

from numba import float32, int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda, device_function

from .candidates import FOUND, GROUP, HEAD, LISTED, bound_box, load_query, offer_rows, trim_buffer
from .ptx import LANES, add_distance, load_four, load_four_if, nth_least, warp_min
from .rows import FAR, NO_KEY, NO_RANK, TILE

NO_BOUND = FAR << 16  # this and any larger bound mean that no row qualifies
GROUPS_IN_BLOCK = 32
LOADS = TILE // (4 * LANES)  # of four rows each, for a warp to cover a tile
IN_FLIGHT = 8 if SIMULATED else 28  # bounds that a thread loads at once, four by four

# The simulator starts a thread for each of ours, and small buffers make its tests fill them.
BOUND_THREADS = 2 if SIMULATED else 128
THREADS = 4 if SIMULATED else 512
STEP = 1 if SIMULATED else 8  # tiles visited between two checks of the buffer
PAGE = 32 if SIMULATED else 1024  # keys found at a time
SLACK = STEP * TILE // 4  # candidates beyond a page that are worth a sort
BUFFER = 2 * STEP * TILE  # holds a page, the slack and one more step
SHARED_BYTES = 8 * (1 + BUFFER)


def pad_tile_count(tiles: int) -> int:
    """Round up to a multiple of four, because a query's bounds are read four at a time."""
    return tiles + 3 & -4


_pad_tile_count = device_function(pad_tile_count)


@device_function
def _compress_key(key: int) -> int:
    """Compress a key to 32 bits, preserving order.

    The rank is replaced by its square root, which keeps the most precision for the low ranks that
    win ties.
    """
    return key >> 32 << 16 | min(int64(math.sqrt(float32(uint32(key & NO_RANK)))), 0xFFFF)


@cached_kernel
def bound_by_rows(tiles: Any, boxes: Any, queries: Any, count: int, bounds: Any) -> None:
    """Write the exact distance from each query to the nearest row of each tile.

    A warp measures one tile, for a group of queries at a time.
    """
    tile, lane = cuda.grid(1) // LANES, cuda.threadIdx.x % LANES
    if tile >= len(tiles):
        return
    words = tiles.shape[1] - 2
    rows_at = tile * tiles.shape[1] * TILE + lane * 4
    head = cuda.local.array((HEAD, LOADS, 4), uint32)
    for word in range(HEAD):
        for load in range(LOADS):
            rows = load_four_if(word < words, tiles, rows_at + word * TILE + load * LANES * 4)
            for i in range(4):
                head[word, load, i] = rows[i]
    sums, rank = cuda.local.array((GROUP, LOADS, 4), uint32), _compress_key(int64(boxes[0, tile]))
    size, stride = queries.shape[1] * GROUP, _pad_tile_count(len(tiles))
    first = cuda.blockIdx.y * GROUPS_IN_BLOCK
    stop = uint32(min(first + GROUPS_IN_BLOCK, (count + GROUP - 1) // GROUP) * size)
    group_at, to = uint32(first * size), first * GROUP * stride + tile
    while group_at < stop:  # `range` and products of indices would add a fifth to the instructions
        min_wait = load_four(queries, uint32(group_at + 2 * words * GROUP))
        if words >= HEAD:  # with a constant length, no branch delays the loads
            _sum_head(head, HEAD, queries, group_at, sums)
            _sum_tail(tiles, rows_at, queries, group_at, sums)
        else:
            _sum_head(head, words, queries, group_at, sums)
        if min_wait[0] | min_wait[1] | min_wait[2] | min_wait[3]:
            _exclude_short_waits(tiles, rows_at + (words + 1) * TILE, min_wait, sums)
        _store_least(sums, rank, bounds, to, stride)
        group_at, to = uint32(group_at + size), to + GROUP * stride


@device_function
def _sum_head(head: Any, words: int, queries: Any, group_at: int, sums: Any) -> None:
    """Set `sums` to the distances over the first words, which `head` holds in registers."""
    weights_at = uint32(group_at + (queries.shape[1] >> 1) * GROUP)
    for member in range(GROUP):
        for load in range(LOADS):
            for i in range(4):
                sums[member, load, i] = 0
    for word in range(HEAD):
        if word == 0 or word < words:
            codes = load_four(queries, group_at + word * GROUP)
            weights = load_four(queries, weights_at + word * GROUP)
            for load in range(LOADS):
                _add_distances(head[word, load], codes, weights, sums, load)


@device_function
def _sum_tail(tiles: Any, rows_at: int, queries: Any, group_at: int, sums: Any) -> None:
    """Add the distances over the remaining words, which are read from memory."""
    words = tiles.shape[1] - 2
    for word in range(HEAD, words):
        codes = load_four(queries, group_at + word * GROUP)
        weights = load_four(queries, group_at + (words + word) * GROUP)
        for load in range(LOADS):
            rows = load_four(tiles, rows_at + word * TILE + load * LANES * 4)
            _add_distances(rows, codes, weights, sums, load)


@device_function
def _add_distances(rows: Any, codes: Any, weights: Any, sums: Any, load: int) -> None:
    for member in range(GROUP):
        for i in range(4):
            total = sums[member, load, i]
            sums[member, load, i] = add_distance(rows[i], codes[member], weights[member], total)


@device_function
def _store_least(sums: Any, rank: int, bounds: Any, to: int, stride: int) -> None:
    """Store the warp's smallest distance as the tile's bound, for each query of the group."""
    least = cuda.local.array(GROUP, uint32)
    for member in range(GROUP):
        smallest = sums[member, 0, 0]
        for load in range(LOADS):
            for i in range(4):
                smallest = min(smallest, sums[member, load, i])
        least[member] = warp_min(smallest) << 16 | rank
    if cuda.threadIdx.x % LANES == 0:
        for member in range(GROUP):
            bounds[uint64(to + member * stride)] = least[member]


@device_function
def _exclude_short_waits(tiles: Any, waits_at: int, min_wait: Any, sums: Any) -> None:
    for load in range(LOADS):
        waits = load_four(tiles, waits_at + load * LANES * 4)
        for member in range(GROUP):
            for i in range(4):
                if waits[i] < min_wait[member]:
                    sums[member, load, i] = FAR


@cached_kernel
def bound_by_boxes(boxes: Any, queries: Any, bounds: Any) -> None:
    """Write the distance from each query to each box. A thread takes one box and one group."""
    tile, group = cuda.grid(1), cuda.blockIdx.y
    if tile >= boxes.shape[1]:
        return
    head = cuda.local.array((2, HEAD), uint32)
    for number in range(group * GROUP, (group + 1) * GROUP):
        key = bound_box(boxes, tile, load_query(queries, number, head))
        bounds[number * _pad_tile_count(boxes.shape[1]) + tile] = _compress_key(key)


@cached_kernel
def visit_tiles(
    tiles: Any, queries: Any, count: int, bounds: Any, exact: bool, todo: Any, k: int, out: Any
) -> None:
    """Write the k smallest keys of each query to `out`, a page at a time, with a block each."""
    # One dynamic allocation, because the simulator's threads race to create static ones.
    keys, counters = cuda.shared.array(0, int64)[1 : 1 + BUFFER], cuda.shared.array(0, int32)
    number, thread = cuda.blockIdx.x, cuda.threadIdx.x
    if number >= count:
        return
    query = load_query(queries, number, cuda.local.array((2, HEAD), uint32))
    span = slice(number * _pad_tile_count(len(tiles)), (number + 1) * _pad_tile_count(len(tiles)))
    bounds, todo = bounds[span], todo[span]
    if len(tiles) + thread < len(bounds):
        bounds[len(tiles) + thread] = NO_BOUND
    after = int64(-1)  # the last key of the previous page
    for done in range(0, k, PAGE):
        page = min(PAGE, k - done)
        limit = int64(NO_KEY)  # only keys below it can still be among the best
        near = int64(0)
        if thread == 0:
            counters[FOUND] = 0
        cuda.syncthreads()
        while near < _get_cutoff(limit) and after != NO_KEY:
            least, wanted = _find_least_bound(bounds, near), THREADS if near else min(page, THREADS)
            bounded = exact and near == 0 and k <= THREADS
            if bounded:  # k tiles each hold a row within the k-th smallest bound
                limit = min(limit, ((nth_least(least, k) >> 16) + 1) << 32)
                wanted = min(2 * k, THREADS)  # including ties with the k-th saves a second round
            far = nth_least(least, wanted) + 1
            listed = todo[: _list_tiles(bounds, near, min(far, _get_cutoff(limit)), todo, counters)]
            buffer = keys, counters, page, after
            limit, near = _visit_listed(tiles, bounds, listed, bounded, query, limit, buffer), far
        cuda.syncthreads()
        filled = counters[FOUND]
        for i in range(thread, page, THREADS):
            out[number * k + done + i] = keys[i] if i < filled else NO_KEY
        after = keys[page - 1] if filled == page else int64(NO_KEY)
        cuda.syncthreads()


@device_function
def _get_cutoff(limit: int) -> int:
    """Return the bound below which a tile may hold a key under the limit."""
    return min(_compress_key(limit) + 1, NO_BOUND)


@device_function
def _visit_listed(
    tiles: Any, bounds: Any, listed: Any, bounded: bool, query: Any, limit: int, buffer: Any
) -> int:
    """Offer the rows of the listed tiles, and return the new limit.

    If the limit came from exact bounds (`bounded`), few rows will pass it. The block, whose buffer
    is then empty, first tries all tiles in one step.
    """
    keys, counters, page, after = buffer
    start, step = int64(0), int64(len(listed) if bounded else STEP)
    while start < len(listed):
        stop, reach = min(start + step, len(listed)), _get_cutoff(limit)
        at = start * TILE + cuda.threadIdx.x * 4
        while at < stop * TILE:
            tile = listed[uint64(at // TILE)]
            if step > STEP or bounds[tile] < reach:
                offer_rows(tiles, int64(tile), at % TILE, query, after, limit, keys, counters)
            at += THREADS * 4
        if step > STEP and _reset_if_overflowed(counters):
            step = STEP
        else:
            limit = trim_buffer(
                keys, counters, page, limit, page + SLACK if stop < len(listed) else 0
            )
            start = stop
    return limit


@device_function
def _reset_if_overflowed(counters: Any) -> bool:
    """Return whether the buffer has overflowed, and empty it if so."""
    cuda.syncthreads()
    overflowed = counters[FOUND] > BUFFER
    cuda.syncthreads()
    if overflowed and cuda.threadIdx.x == 0:
        counters[FOUND] = 0
    cuda.syncthreads()
    return overflowed


@device_function
def _find_least_bound(bounds: Any, near: int) -> int:
    """Return the smallest of this thread's bounds that is at least `near`.

    At least n tiles have a bound no larger than the n-th smallest result in the block.
    """
    least, loaded = uint32(NO_BOUND), cuda.local.array(IN_FLIGHT, uint32)
    for start in range(4 * cuda.threadIdx.x, len(bounds), THREADS * IN_FLIGHT):
        _load_bounds(bounds, start, loaded)
        for i in range(IN_FLIGHT):
            least = min(least, loaded[i] if loaded[i] >= uint32(near) else least)
    return least


@device_function
def _list_tiles(bounds: Any, near: int, far: int, todo: Any, counters: Any) -> int:
    """Write to `todo` the tiles with `near <= bound < far`, and return their number."""
    if cuda.threadIdx.x == 0:
        counters[LISTED] = 0
    cuda.syncthreads()
    loaded = cuda.local.array(IN_FLIGHT, uint32)
    for start in range(4 * cuda.threadIdx.x, len(bounds), THREADS * IN_FLIGHT):
        _load_bounds(bounds, start, loaded)
        cuda.threadfence_block()  # stops the compiler from delaying loads to save registers
        wanted = uint32(0)  # a bit for each bound takes fewer instructions than a branch
        for i in range(IN_FLIGHT):
            wanted = uint32(
                wanted | int64((loaded[i] >= uint32(near)) & (loaded[i] < uint32(far))) << i
            )
        while wanted:
            i, wanted = int64(cuda.ffs(wanted)) - 1, uint32(wanted & wanted - 1)
            todo[cuda.atomic.add(counters, LISTED, 1)] = start + 4 * THREADS * (i >> 2) + (i & 3)
    cuda.syncthreads()
    return int64(counters[LISTED])


@device_function
def _load_bounds(bounds: Any, start: int, loaded: Any) -> None:
    """Load this thread's next bounds. Those past the end are `NO_BOUND` or more.

    It always reads memory, so that no branch delays a load.
    """
    for load in range(IN_FLIGHT // 4):
        at, last = uint32(start + 4 * THREADS * load), uint32(len(bounds) - 4)
        four, past = load_four(bounds, min(at, last)), uint32(0 if at <= last else NO_BOUND)
        for i in range(4):
            loaded[4 * load + i] = four[i] | past
