"""The GPU kernel for many queries on rows with boxes: a warp for each query, and boxes over boxes.

`FAN` tiles in a row make a branch, with a box around their boxes. A warp takes the branches by
their distance, and within each the tiles by theirs, until no branch is nearer than its k-th key.
It reads only what it visits, and needs no scratch memory on the device.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint16

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda

from .candidates import FOUND, GROUP, box_bound, device, offer, trim
from .ptx import LANES, warp_min
from .rows import FAR, NO_KEY, TILE

FAN = 2 if SIMULATED else 32
MOST_BRANCHES = 1 << 13  # a distance and a place share 29 bits
MOST_K = 1024
_PLACE = 13


def pool_for(k: int) -> tuple[int, int]:
    """How many candidates may gather before they are sorted, and the room that they need."""
    allowed = k + k // 2 + 8
    return allowed, 1 << (allowed + TILE - 1).bit_length()


def shared_bytes(k: int, branches: int) -> int:
    return 8 * (1 + FAN + pool_for(k)[1] + -(-branches // 4))


@cached_kernel
def walk(
    tiles: Any,
    boxes: Any,
    branches: Any,
    queries: Any,
    count: int,
    k: int,
    allowed: int,
    room: int,
    out: Any,
) -> None:
    # One dynamic allocation, because the simulator's threads race to create static ones.
    shared, counters = cuda.shared.array(0, int64), cuda.shared.array(0, int32)
    bounds, keys = shared[1 : 1 + FAN], shared[1 + FAN : 1 + FAN + room]
    distances = cuda.shared.array(0, uint16)[4 * (1 + FAN + room) :]
    query, lane, size = cuda.blockIdx.x, int64(cuda.threadIdx.x), branches.shape[1]
    if query >= count:
        return
    if lane == 0:
        counters[FOUND] = 0
    for branch in range(lane, size, LANES):
        distances[branch] = _bound(branches, branch, queries) >> 32
    cuda.syncthreads()
    limit = int64(NO_KEY)  # only keys below it can still be among the best
    while True:
        best = int64(FAR) << _PLACE
        for branch in range(lane, size, LANES):
            best = min(best, int64(distances[branch]) << _PLACE | branch)
        best = int64(warp_min(best))
        nearest, branch = best >> _PLACE, best & MOST_BRANCHES - 1
        if nearest == FAR or nearest > limit >> 32:
            break
        if lane == branch % LANES:
            distances[branch] = FAR
        if nearest << 32 | branches[0, branch] < limit:
            limit = _visit(tiles, boxes, queries, branch, k, allowed, limit, bounds, keys, counters)
    trim(keys, counters, k, limit, 0)
    cuda.syncthreads()
    for i in range(lane, k, LANES):
        out[query * k + i] = keys[i] if i < counters[FOUND] else NO_KEY


@device
def _visit(
    tiles: Any,
    boxes: Any,
    queries: Any,
    branch: int,
    k: int,
    allowed: int,
    limit: int,
    bounds: Any,
    keys: Any,
    counters: Any,
) -> int:
    """Offer the rows of a branch's tiles. Returns the new limit."""
    lane, first = int64(cuda.threadIdx.x), branch * FAN
    for slot in range(lane, FAN, LANES):
        bounds[slot] = _bound(boxes, first + slot, queries) if first + slot < len(tiles) else NO_KEY
    while True:
        best = int64(FAR) << _PLACE
        for slot in range(lane, FAN, LANES):
            if bounds[slot] < limit:
                best = min(best, bounds[slot] >> 32 << _PLACE | slot)
        best = int64(warp_min(best))
        if best >> _PLACE == FAR:
            return limit
        slot = best & MOST_BRANCHES - 1
        if lane == slot % LANES:
            bounds[slot] = NO_KEY
        for row in range(4 * lane, TILE, 4 * LANES):
            offer(tiles, first + slot, row, queries, int64(-1), limit, keys, counters)
        limit = trim(keys, counters, k, limit, k - 1 if limit == NO_KEY else allowed)


@device
def _bound(boxes: Any, box: int, queries: Any) -> int:
    """For this block's query."""
    return box_bound(boxes, box, queries, cuda.blockIdx.x // GROUP, cuda.blockIdx.x % GROUP)
