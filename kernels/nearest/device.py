"""The GPU kernels of `nearest`. A search is two launches.

The first gives every pair of query and tile a bound: a key that no row of the tile is below. It
comes from measuring the rows, or from the tile's box. The second gives each query a block, which
visits the most promising tiles until no bound is below its k-th key. It drops candidates only by
sorting them, and does so before its buffer can overflow, so it is exact on any data.

With `words` words of four codes to a row, the arrays are

    tiles    uint32[tiles, words + 2, TILE]        codes, rank, wait
    boxes    uint32[2 + 2 * words, tiles]          first rank, longest wait, low codes, high codes
    queries  uint32[groups, 2 * words + 1, GROUP]  codes, weights, minimum wait
    bounds   int64[queries * tiles]
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda

from .candidates import FOUND, GROUP, LISTED, box_bound, device, offer, sort, trim
from .ptx import LANES, add_distance, load_four, warp_min
from .rows import FAR, NO_KEY, NO_RANK, TILE

GROUPS_IN_BLOCK = 32
LOADS = TILE // (4 * LANES)  # of four rows each, for a warp to cover a tile
UNROLL = 8  # loads in flight while a thread reads bounds

# The simulator starts a thread for each of ours, and small buffers make its tests fill them.
BOUND_THREADS = 2 if SIMULATED else 128
THREADS = 4 if SIMULATED else 512
STEP = 1 if SIMULATED else 8  # tiles visited between two looks at the buffer
PAGE = 32 if SIMULATED else 1024  # keys found at a time
SLACK = STEP * TILE // 4  # candidates beyond a page that are worth a sort
BUFFER = 2 * STEP * TILE  # holds a page, the slack and one more step
SHARED_BYTES = 8 * (1 + THREADS + BUFFER)


@cached_kernel
def bound_by_rows(tiles: Any, boxes: Any, queries: Any, count: int, bounds: Any) -> None:
    """A warp measures a tile, for a group of queries at a time. The bounds' distances are exact."""
    tile, lane = cuda.grid(1) // LANES, cuda.threadIdx.x % LANES
    if tile >= len(tiles):
        return
    words = tiles.shape[1] - 2
    rows_at = tile * tiles.shape[1] * TILE + lane * 4
    sums = cuda.local.array((GROUP, LOADS, 4), uint32)
    first = cuda.blockIdx.y * GROUPS_IN_BLOCK
    for group in range(first, min(first + GROUPS_IN_BLOCK, (count + GROUP - 1) // GROUP)):
        group_at = group * queries.shape[1] * GROUP
        _sum_distances(tiles, rows_at, queries, group_at, words, sums)
        min_wait = load_four(queries, group_at + 2 * words * GROUP)
        if min_wait[0] | min_wait[1] | min_wait[2] | min_wait[3]:
            _exclude_short_waits(tiles, rows_at + (words + 1) * TILE, min_wait, sums)
        for member in range(GROUP):
            least = uint32(FAR)
            for load in range(LOADS):
                for i in range(4):
                    least = min(least, sums[member, load, i])
            least = warp_min(least)
            if lane == 0:
                key = NO_KEY if least == FAR else int64(least) << 32 | boxes[0, tile]
                bounds[(group * GROUP + member) * len(tiles) + tile] = key


@device
def _sum_distances(
    tiles: Any, rows_at: int, queries: Any, group_at: int, words: int, sums: Any
) -> None:
    for member in range(GROUP):
        for load in range(LOADS):
            for i in range(4):
                sums[member, load, i] = 0
    for word in range(words):
        codes = load_four(queries, group_at + word * GROUP)
        weights = load_four(queries, group_at + (words + word) * GROUP)
        for load in range(LOADS):
            rows = load_four(tiles, rows_at + word * TILE + load * LANES * 4)
            for member in range(GROUP):
                for i in range(4):
                    total = sums[member, load, i]
                    total = add_distance(rows[i], codes[member], weights[member], total)
                    sums[member, load, i] = total


@device
def _exclude_short_waits(tiles: Any, waits_at: int, min_wait: Any, sums: Any) -> None:
    for load in range(LOADS):
        waits = load_four(tiles, waits_at + load * LANES * 4)
        for member in range(GROUP):
            for i in range(4):
                if waits[i] < min_wait[member]:
                    sums[member, load, i] = FAR


@cached_kernel
def bound_by_boxes(boxes: Any, queries: Any, bounds: Any) -> None:
    """A thread measures a box for a group of queries."""
    tile, group = cuda.grid(1), cuda.blockIdx.y
    if tile >= boxes.shape[1]:
        return
    for member in range(GROUP):
        key = box_bound(boxes, tile, queries, group, member)
        bounds[(group * GROUP + member) * boxes.shape[1] + tile] = key


@cached_kernel
def visit_tiles(
    tiles: Any, queries: Any, count: int, bounds: Any, exact: bool, todo: Any, k: int, out: Any
) -> None:
    """A block writes a query's k smallest keys to `out`, a page at a time."""
    # One dynamic allocation, because the simulator's threads race to create static ones.
    shared, counters = cuda.shared.array(0, int64), cuda.shared.array(0, int32)
    seeds, keys = shared[1 : 1 + THREADS], shared[1 + THREADS : 1 + THREADS + BUFFER]
    query, thread = cuda.blockIdx.x, cuda.threadIdx.x
    if query >= count:
        return
    mine = slice(query * len(tiles), (query + 1) * len(tiles))
    bounds, todo = bounds[mine], todo[mine]
    after = int64(-1)  # the last key of the previous page
    for done in range(0, k, PAGE):
        page = min(PAGE, k - done)
        limit = int64(NO_KEY)  # only keys below it can still be among the best
        near, wanted = int64(0), min(page, THREADS)
        if thread == 0:
            counters[FOUND] = 0
        while near < limit and after != NO_KEY:
            far = _next_bound(bounds, near, wanted, seeds) + 1
            if exact and near == 0 and k <= THREADS:  # k tiles each hold a row that near
                limit = min(limit, ((far - 1) | NO_RANK) + 1)
            listed = _list_tiles(bounds, near, min(far, limit), todo, counters)
            for start in range(0, listed, STEP):
                stop = min(start + STEP, listed)
                for i in range(start * TILE + thread * 4, stop * TILE, THREADS * 4):
                    tile = int64(todo[i // TILE])
                    if bounds[tile] < limit:
                        offer(tiles, tile, i % TILE, queries, after, limit, keys, counters)
                limit = trim(keys, counters, page, limit, page + SLACK if stop < listed else 0)
            near, wanted = far, THREADS
        cuda.syncthreads()
        found = counters[FOUND]
        for i in range(thread, page, THREADS):
            out[query * k + done + i] = keys[i] if i < found else NO_KEY
        after = keys[page - 1] if found == page else int64(NO_KEY)
        cuda.syncthreads()


@device
def _next_bound(bounds: Any, near: int, wanted: int, seeds: Any) -> int:
    """A bound that at least `wanted` tiles from `near` on reach, or `NO_KEY`."""
    least = int64(NO_KEY)
    for start in range(cuda.threadIdx.x, len(bounds), THREADS * UNROLL):
        for i in range(UNROLL):
            bound = _bound(bounds, start + i * THREADS)
            least = min(least, bound if bound >= near else NO_KEY)
    seeds[cuda.threadIdx.x] = least
    sort(seeds, THREADS)
    return seeds[wanted - 1]


@device
def _list_tiles(bounds: Any, near: int, far: int, todo: Any, counters: Any) -> int:
    """Put in `todo` the tiles whose bounds are from `near` to before `far`; say how many."""
    if cuda.threadIdx.x == 0:
        counters[LISTED] = 0
    cuda.syncthreads()
    loaded = cuda.local.array(UNROLL, int64)
    for start in range(cuda.threadIdx.x, len(bounds), THREADS * UNROLL):
        for i in range(UNROLL):
            loaded[i] = _bound(bounds, start + i * THREADS)
        for i in range(UNROLL):
            if near <= loaded[i] < far:
                todo[cuda.atomic.add(counters, LISTED, 1)] = start + i * THREADS
    cuda.syncthreads()
    return int64(counters[LISTED])


@device
def _bound(bounds: Any, tile: int) -> int:
    """`NO_KEY` past the end. It always loads, so that no branch keeps the next load waiting."""
    bound = bounds[uint64(min(tile, len(bounds) - 1))]
    return max(bound, 0 if tile < len(bounds) else NO_KEY)
