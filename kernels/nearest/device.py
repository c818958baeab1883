"""The GPU kernels of `nearest`. A search is two launches.

The first gives every pair of query and tile a bound: a key that no row of the tile is below, made
`_coarse`. It comes from measuring the rows, or from the tile's box. The second gives each query a
block, which visits the most promising tiles until no bound is below its k-th key. It drops
candidates only by sorting them, and does so before its buffer can overflow, so it is exact on any
data.

With `words` words of four codes to a row, the arrays are

    tiles    uint32[tiles, words + 2, TILE]        codes, rank, wait
    boxes    uint32[2 + 2 * words, tiles]          first rank, longest wait, low codes, high codes
    queries  uint32[groups, 2 * words + 1, GROUP]  codes, weights, minimum wait
    bounds   uint32[queries * tiles]
"""

from __future__ import annotations

import math
from typing import Any

from numba import float32, int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda

from .candidates import FOUND, GROUP, HEAD, LISTED, box_bound, device, offer, query_of, sort, trim
from .ptx import LANES, add_distance, load_four, load_four_if, warp_min
from .rows import FAR, NO_KEY, NO_RANK, TILE

NO_BOUND = FAR << 16  # and any above it
GROUPS_IN_BLOCK = 32
LOADS = TILE // (4 * LANES)  # of four rows each, for a warp to cover a tile
UNROLL = 2 if SIMULATED else 16  # loads in flight while a thread reads bounds

# The simulator starts a thread for each of ours, and small buffers make its tests fill them.
BOUND_THREADS = 2 if SIMULATED else 128
THREADS = 4 if SIMULATED else 512
STEP = 1 if SIMULATED else 8  # tiles visited between two looks at the buffer
PAGE = 32 if SIMULATED else 1024  # keys found at a time
SLACK = STEP * TILE // 4  # candidates beyond a page that are worth a sort
BUFFER = 2 * STEP * TILE  # holds a page, the slack and one more step
SHARED_BYTES = 8 * (1 + THREADS + BUFFER)


@device
def _coarse(key: int) -> int:
    """A key in 32 bits, in the same order. Its rank's root tells best apart those that win ties."""
    return key >> 32 << 16 | min(int64(math.sqrt(float32(uint32(key & NO_RANK)))), 0xFFFF)


@cached_kernel
def bound_by_rows(tiles: Any, boxes: Any, queries: Any, count: int, bounds: Any) -> None:
    """A warp measures a tile, for a group of queries at a time. The bounds' distances are exact."""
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
    sums, rank = cuda.local.array((GROUP, LOADS, 4), uint32), _coarse(int64(boxes[0, tile]))
    least, group_words = cuda.local.array(GROUP, uint32), queries.shape[1] * GROUP
    first = cuda.blockIdx.y * GROUPS_IN_BLOCK
    stop = min(first + GROUPS_IN_BLOCK, (count + GROUP - 1) // GROUP) * group_words
    group_at, to = first * group_words, first * GROUP * len(tiles) + tile
    while group_at < stop:  # `range` and products of indices would add a fifth to the instructions
        min_wait = load_four(queries, group_at + 2 * words * GROUP)
        _sum_distances(tiles, rows_at, head, queries, group_at, sums)
        if min_wait[0] | min_wait[1] | min_wait[2] | min_wait[3]:
            _exclude_short_waits(tiles, rows_at + (words + 1) * TILE, min_wait, sums)
        for member in range(GROUP):
            own = sums[member, 0, 0]
            for load in range(LOADS):
                for i in range(4):
                    own = min(own, sums[member, load, i])
            least[member] = warp_min(own) << 16 | rank
        if lane == 0:
            for member in range(GROUP):
                bounds[uint64(to + member * len(tiles))] = least[member]
        group_at, to = group_at + group_words, to + GROUP * len(tiles)


@device
def _sum_distances(
    tiles: Any, rows_at: int, head: Any, queries: Any, group_at: int, sums: Any
) -> None:
    words = tiles.shape[1] - 2
    for member in range(GROUP):
        for load in range(LOADS):
            for i in range(4):
                sums[member, load, i] = 0
    for word in range(HEAD):
        if word == 0 or word < words:
            codes = load_four(queries, group_at + word * GROUP)
            weights = load_four(queries, group_at + (words + word) * GROUP)
            for load in range(LOADS):
                _add_distances(head[word, load], codes, weights, sums, load)
    for word in range(HEAD, words):
        codes = load_four(queries, group_at + word * GROUP)
        weights = load_four(queries, group_at + (words + word) * GROUP)
        for load in range(LOADS):
            rows = load_four(tiles, rows_at + word * TILE + load * LANES * 4)
            _add_distances(rows, codes, weights, sums, load)


@device
def _add_distances(rows: Any, codes: Any, weights: Any, sums: Any, load: int) -> None:
    for member in range(GROUP):
        for i in range(4):
            total = sums[member, load, i]
            sums[member, load, i] = add_distance(rows[i], codes[member], weights[member], total)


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
    head = cuda.local.array((2, HEAD), uint32)
    for number in range(group * GROUP, (group + 1) * GROUP):
        key = box_bound(boxes, tile, query_of(queries, number, head))
        bounds[number * boxes.shape[1] + tile] = _coarse(key)


@cached_kernel
def visit_tiles(
    tiles: Any, queries: Any, count: int, bounds: Any, exact: bool, todo: Any, k: int, out: Any
) -> None:
    """A block writes a query's k smallest keys to `out`, a page at a time."""
    # One dynamic allocation, because the simulator's threads race to create static ones.
    shared, counters = cuda.shared.array(0, int64), cuda.shared.array(0, int32)
    seeds, keys = shared[1 : 1 + THREADS], shared[1 + THREADS : 1 + THREADS + BUFFER]
    number, thread = cuda.blockIdx.x, cuda.threadIdx.x
    if number >= count:
        return
    query = query_of(queries, number, cuda.local.array((2, HEAD), uint32))
    mine = slice(number * len(tiles), (number + 1) * len(tiles))
    bounds, todo = bounds[mine], todo[mine]
    after = int64(-1)  # the last key of the previous page
    for done in range(0, k, PAGE):
        page = min(PAGE, k - done)
        limit = int64(NO_KEY)  # only keys below it can still be among the best
        near, wanted = int64(0), min(page, THREADS)
        if thread == 0:
            counters[FOUND] = 0
        while near < _reach(limit) and after != NO_KEY:
            _sort_seeds(bounds, near, seeds)
            if exact and near == 0 and k <= THREADS:  # k tiles each hold a row that near
                limit = min(limit, ((seeds[k - 1] >> 16) + 1) << 32)
                wanted = min(2 * k, THREADS)  # those that tie with the k-th save a second round
            far = seeds[wanted - 1] + 1
            listed = _list_tiles(bounds, near, min(far, _reach(limit)), todo, counters)
            for start in range(0, listed, STEP):
                stop = min(start + STEP, listed)
                for i in range(start * TILE + thread * 4, stop * TILE, THREADS * 4):
                    tile = int64(todo[i // TILE])
                    if bounds[tile] < _reach(limit):
                        offer(tiles, tile, i % TILE, query, after, limit, keys, counters)
                limit = trim(keys, counters, page, limit, page + SLACK if stop < listed else 0)
            near, wanted = far, THREADS
        cuda.syncthreads()
        found = counters[FOUND]
        for i in range(thread, page, THREADS):
            out[number * k + done + i] = keys[i] if i < found else NO_KEY
        after = keys[page - 1] if found == page else int64(NO_KEY)
        cuda.syncthreads()


@device
def _reach(limit: int) -> int:
    """Only a tile with a bound below this can hold a key below the limit."""
    return min(_coarse(limit) + 1, NO_BOUND)


@device
def _sort_seeds(bounds: Any, near: int, seeds: Any) -> None:
    """Leave each thread's least bound from `near` on. At least n tiles reach the n-th of these."""
    least = uint32(NO_BOUND)
    for start in range(cuda.threadIdx.x, len(bounds), THREADS * UNROLL):
        for i in range(UNROLL):
            bound = _bound(bounds, start + i * THREADS)
            least = min(least, bound if bound >= uint32(near) else least)
    seeds[cuda.threadIdx.x] = least
    sort(seeds, THREADS)


@device
def _list_tiles(bounds: Any, near: int, far: int, todo: Any, counters: Any) -> int:
    """Put in `todo` the tiles whose bounds are from `near` to before `far`; say how many."""
    if cuda.threadIdx.x == 0:
        counters[LISTED] = 0
    cuda.syncthreads()
    loaded = cuda.local.array(UNROLL, uint32)
    for start in range(cuda.threadIdx.x, len(bounds), THREADS * UNROLL):
        for i in range(UNROLL):
            loaded[i] = _bound(bounds, start + i * THREADS)
        for i in range(UNROLL):
            if uint32(near) <= loaded[i] < uint32(far):
                todo[cuda.atomic.add(counters, LISTED, 1)] = start + i * THREADS
    cuda.syncthreads()
    return int64(counters[LISTED])


@device
def _bound(bounds: Any, tile: int) -> int:
    """`NO_BOUND` past the end. It always loads, so that no branch keeps the next load waiting."""
    at, last = uint32(tile), uint32(len(bounds) - 1)
    return max(bounds[min(at, last)], uint32(0 if at <= last else NO_BOUND))
