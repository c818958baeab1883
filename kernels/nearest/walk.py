"""The GPU kernel for many queries on rows with boxes, with a warp for each query.

`FAN` consecutive tiles make a branch, which has a box around their boxes. A warp takes the branches
in order of distance, and likewise the tiles within each, until no branch is nearer than its k-th
key. It reads only the tiles that it visits.

If the rows outgrow the GPU's cache, the queries are first sorted by their nearest branch, called
their home, so that the warps that run at the same time read mostly the same tiles.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from numba import int32, int64, uint16, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda, device_function

from .candidates import FOUND, HEAD, bound_box, load_query, measure_corners, offer_rows, trim_buffer
from .ptx import LANES, sync_warp, warp_min
from .rows import FAR, NO_KEY, TILE

FAN = 2 if SIMULATED else 32
MAX_BRANCHES = 1 << 13  # a distance and a branch's index share 29 bits
MAX_K = 1024
_INDEX_BITS = 13
_NONE = FAR << _INDEX_BITS
_SLOTS = FAN // LANES  # tiles of a branch for each thread


def choose_buffer_size(k: int) -> tuple[int, int]:
    """Return how many candidates may gather before a sort, and the buffer size for them."""
    allowed = k + k // 2 + 8
    return allowed, 1 << (allowed + TILE - 1).bit_length()


def count_shared_bytes(k: int, branches: int) -> int:
    """Return the shared memory for `walk`: its counter, its buffer and the branches' distances."""
    return 8 * (1 + choose_buffer_size(k)[1] + -(-branches // 4))


@cached_kernel
def find_homes(branches: Any, queries: Any, count: int, sizes: Any, homes: Any) -> None:
    """Write each query's home, and its position among the queries with that home.

    The home is the branch whose corners are nearest. `sizes` counts the queries of each branch.
    """
    number, lane = cuda.blockIdx.x, int64(cuda.threadIdx.x)
    if number >= count:
        return
    query = load_query(queries, number, cuda.local.array((2, HEAD), uint32))
    best = uint32(0xFFFFFFFF)
    for branch in range(lane, branches.shape[1], LANES):
        best = min(
            best, uint32(measure_corners(branches, branch, query)[0] << _INDEX_BITS | branch)
        )
    home = warp_min(best) & MAX_BRANCHES - 1
    if lane == 0:
        homes[number, 0], homes[number, 1] = home, cuda.atomic.add(sizes, home, 1)


@cached_kernel
def order_by_homes(homes: Any, count: int, sizes: Any, order: Any) -> None:
    """Write the numbers of the queries to `order`, sorted by their homes."""
    number = cuda.grid(1)
    if number >= count:
        return
    place = homes[number, 1]
    for branch in range(homes[number, 0]):
        place += sizes[branch]
    order[place] = number


@partial(cached_kernel, max_registers=64)  # so that a multiprocessor holds all the warps it can
def walk(
    tiles: Any,
    boxes: Any,
    branches: Any,
    queries: Any,
    order: Any,
    ordered: bool,
    count: int,
    k: int,
    allowed: int,
    buffer_size: int,
    out: Any,
) -> None:
    """Write the k smallest keys of each query to `out`."""
    # One dynamic allocation, because the simulator's threads race to create static ones.
    keys, counters = cuda.shared.array(0, int64)[1 : 1 + buffer_size], cuda.shared.array(0, int32)
    distances = cuda.shared.array(0, uint16)[4 * (1 + buffer_size) :]
    lane, size = int64(cuda.threadIdx.x), branches.shape[1]
    if cuda.blockIdx.x >= count:
        return
    number = int64(order[cuda.blockIdx.x] if ordered else cuda.blockIdx.x)
    query = load_query(queries, number, cuda.local.array((2, HEAD), uint32))
    if lane == 0:
        counters[FOUND] = 0
    thread_best = uint32(_NONE)  # the nearest of this thread's branches, which lie `LANES` apart
    for branch in range(lane, size, LANES):
        distances[branch] = distance = bound_box(branches, branch, query) >> 32
        thread_best = min(thread_best, uint32(distance << _INDEX_BITS | branch))
    sync_warp()
    limit = int64(NO_KEY)  # only keys below it can still be among the best
    while True:
        best = int64(warp_min(thread_best))
        nearest, branch = best >> _INDEX_BITS, best & MAX_BRANCHES - 1
        if nearest == FAR or nearest > limit >> 32:
            break
        following = _find_next_branch(distances, size, best)
        if lane == branch % LANES:
            thread_best = following
        if nearest << 32 | branches[0, branch] < limit:
            limit = _visit_branch(tiles, boxes, query, branch, k, allowed, limit, keys, counters)
    trim_buffer(keys, counters, k, limit, 0)
    for i in range(lane, k, LANES):
        out[number * k + i] = keys[i] if i < counters[FOUND] else NO_KEY


@device_function
def _find_next_branch(distances: Any, size: int, taken: int) -> int:
    """Return the next nearest branch of the thread whose nearest branch was just taken."""
    least = uint32(_NONE)
    for branch in range(taken % LANES + cuda.threadIdx.x * LANES, size, LANES * LANES):
        key = uint32(int64(distances[uint64(branch)]) << _INDEX_BITS | branch)
        least = min(least, key if key > taken else least)
    return warp_min(least)


@device_function
def _visit_branch(
    tiles: Any,
    boxes: Any,
    query: Any,
    branch: int,
    k: int,
    allowed: int,
    limit: int,
    keys: Any,
    counters: Any,
) -> int:
    """Offer the rows of a branch's tiles, nearest tile first, and return the new limit."""
    lane, first = int64(cuda.threadIdx.x), branch * FAN
    bounds = cuda.local.array(_SLOTS, int64)
    for i in range(_SLOTS):
        tile = first + lane * _SLOTS + i
        bounds[i] = bound_box(boxes, tile, query) if tile < len(tiles) else NO_KEY
    while True:
        best = uint32(_NONE)
        for i in range(_SLOTS):
            if bounds[i] < limit:
                best = min(best, uint32(bounds[i] >> 32 << _INDEX_BITS | lane * _SLOTS + i))
        best = warp_min(best)
        if best == _NONE:
            return limit
        slot = int64(best) & MAX_BRANCHES - 1
        for i in range(_SLOTS):
            if slot == lane * _SLOTS + i:
                bounds[i] = NO_KEY
        for load in range(TILE // (4 * LANES)):
            row = 4 * (load * LANES + lane)
            offer_rows(tiles, first + slot, row, query, int64(-1), limit, keys, counters)
        limit = trim_buffer(keys, counters, k, limit, k - 1 if limit == NO_KEY else allowed)
