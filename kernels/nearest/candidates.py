"""Keep the nearest rows of a query, as the threads of a warp meet them."""

from __future__ import annotations

from typing import Any

from numba import int64, uint32

from cbr.kernels.gpu import cuda

from .ptx import add_distance, load_four
from .rows import NO_KEY, NO_RANK, TILE

GROUP = 4  # queries that share each load of a row
FOUND, LISTED = 0, 1  # a block's counters

device = cuda.jit(device=True)


@device
def offer(
    tiles: Any, tile: int, slot: int, queries: Any, after: int, limit: int, keys: Any, counters: Any
) -> None:
    """Add to the buffer those of four rows whose keys lie between `after` and `limit`."""
    words = tiles.shape[1] - 2
    group, member = cuda.blockIdx.x // GROUP, cuda.blockIdx.x % GROUP
    at = tile * tiles.shape[1] * TILE + slot
    sums = cuda.local.array(4, uint32)
    for i in range(4):
        sums[i] = 0
    for word in range(words):
        rows = load_four(tiles, at + word * TILE)
        code, weight = queries[group, word, member], queries[group, words + word, member]
        for i in range(4):
            sums[i] = add_distance(rows[i], code, weight, sums[i])
    if min(min(sums[0], sums[1]), min(sums[2], sums[3])) > limit >> 32:
        return  # as most do, without reading their ranks and waits
    ranks, waits = load_four(tiles, at + words * TILE), load_four(tiles, at + (words + 1) * TILE)
    min_wait = queries[group, 2 * words, member]
    for i in range(4):
        key = int64(sums[i]) << 32 | ranks[i]
        if after < key < limit and waits[i] >= min_wait and ranks[i] != NO_RANK:
            keys[cuda.atomic.add(counters, FOUND, 1)] = key


@device
def trim(keys: Any, counters: Any, page: int, limit: int, allowed: int) -> int:
    """If the buffer holds more than allowed, sort it and keep a page. Returns the new limit."""
    cuda.syncthreads()
    found = int64(counters[FOUND])
    cuda.syncthreads()
    if found <= allowed:
        return limit
    size = 2
    while size < found:
        size *= 2
    for i in range(found + cuda.threadIdx.x, size, int64(cuda.blockDim.x)):
        keys[i] = NO_KEY
    if cuda.threadIdx.x == 0:
        counters[FOUND] = min(found, page)
    sort(keys, size)
    return keys[page - 1] if found >= page else limit


@device
def sort(keys: Any, size: int) -> None:
    """A bitonic sort of a power of two of keys, by the whole block."""
    cuda.syncthreads()
    run = 2
    while run <= size:
        gap = run >> 1
        while gap:
            pair = int64(cuda.threadIdx.x)
            while pair < size >> 1:
                left = uint32(pair + (pair & -gap))
                right = uint32(left + gap)
                a, b = keys[left], keys[right]
                if (a > b) == (left & run == 0):
                    keys[left], keys[right] = b, a
                pair += int64(cuda.blockDim.x)
            cuda.syncthreads()
            gap >>= 1
        run <<= 1


@device
def box_bound(boxes: Any, box: int, queries: Any, group: int, member: int) -> int:
    """A key that no row inside the box is below; `NO_KEY` if none has waited long enough."""
    # The way to both ends of an interval is its width plus twice the way to the interval.
    words = queries.shape[1] // 2
    ends = width = uint32(0)
    for word in range(words):
        low, high = boxes[2 + word, box], boxes[2 + words + word, box]
        code, weight = queries[group, word, member], queries[group, words + word, member]
        ends = add_distance(low, code, weight, add_distance(high, code, weight, ends))
        width = add_distance(low, high, weight, width)
    key = int64(ends - width) >> 1 << 32 | boxes[0, box]
    return key if boxes[1, box] >= queries[group, 2 * words, member] else NO_KEY
