"""Keep the nearest rows of a query, as the threads of a warp meet them."""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cuda

from .ptx import add_distance, load_four, load_four_if
from .rows import NO_KEY, NO_RANK, TILE

GROUP = 4  # queries that share each load of a row
HEAD = 2 if SIMULATED else 4  # words that stay in registers, and whose loads all start at once
FOUND, LISTED = 0, 1  # a block's counters

device = cuda.jit(device=True)


@device
def query_of(queries: Any, number: int, head: Any) -> Any:
    """A query, as `offer` and `box_bound` take it. `head` is a local uint32[2, HEAD] to fill."""
    own, words = queries[number // GROUP, :, number % GROUP], queries.shape[1] // 2
    for word in range(HEAD):
        head[0, word] = own[word] if word < words else 0
        head[1, word] = own[words + word] if word < words else 0
    return head, own, own[2 * words]


@device
def offer(
    tiles: Any, tile: int, slot: int, query: Any, after: int, limit: int, keys: Any, counters: Any
) -> None:
    """Add to the buffer those of four rows whose keys lie between `after` and `limit`. Any that
    find no room are only counted."""
    (head, own, min_wait), words = query, tiles.shape[1] - 2
    at = tile * tiles.shape[1] * TILE + slot
    sums = cuda.local.array(4, uint32)
    for i in range(4):
        sums[i] = 0
    for word in range(HEAD):
        rows = load_four_if(head[1, word], tiles, at + word * TILE)
        for i in range(4):
            sums[i] = add_distance(rows[i], head[0, word], head[1, word], sums[i])
    for word in range(HEAD, words):
        rows = load_four(tiles, at + word * TILE)
        for i in range(4):
            sums[i] = add_distance(rows[i], own[word], own[words + word], sums[i])
    if min(min(sums[0], sums[1]), min(sums[2], sums[3])) > uint32(limit >> 32):
        return  # as most do, without reading their ranks and waits
    ranks = load_four(tiles, at + words * TILE)
    waits = load_four_if(min_wait, tiles, at + (words + 1) * TILE)
    for i in range(4):
        key = int64(sums[i]) << 32 | ranks[i]
        if after < key < limit and waits[i] >= min_wait and ranks[i] != NO_RANK:
            place = cuda.atomic.add(counters, FOUND, 1)
            if place < len(keys):
                keys[place] = key


@device
def trim(keys: Any, counters: Any, page: int, limit: int, allowed: int) -> int:
    """If the buffer holds more than allowed, sort it and keep a page. Returns the new limit."""
    cuda.syncthreads()
    found = int64(counters[FOUND])
    cuda.syncthreads()
    if found <= allowed:
        return limit
    if cuda.threadIdx.x == 0:
        counters[FOUND] = min(found, page)
    if found <= min(2 * cuda.blockDim.x, 256):
        _sort_by_counting(keys, found)
    else:
        size = 2
        while size < found:
            size *= 2
        for i in range(found + cuda.threadIdx.x, size, int64(cuda.blockDim.x)):
            keys[i] = 2**63 - 1
        _sort(keys, size)
    return keys[page - 1] if found >= page else limit


@device
def _sort_by_counting(keys: Any, found: int) -> None:
    """Each thread counts the keys below two of them, which is their place, as keys are distinct."""
    me, mate = int64(cuda.threadIdx.x), int64(cuda.threadIdx.x + cuda.blockDim.x)
    key, other = keys[min(me, found - 1)], keys[min(mate, found - 1)]
    below = other_below = int32(0)
    for i in range(found if me < found else 0):
        below, other_below = int32(below + (keys[i] < key)), int32(other_below + (keys[i] < other))
    cuda.syncthreads()
    if me < found:
        keys[below] = key
    if mate < found:
        keys[other_below] = other
    cuda.syncthreads()


@device
def _sort(keys: Any, size: int) -> None:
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
def box_bound(boxes: Any, box: int, query: Any) -> int:
    """A key that no row inside the box is below; `NO_KEY` if none has waited long enough."""
    first, longest = boxes[0, uint64(box)], boxes[1, uint64(box)]
    ends, width = ways_to_ends(boxes, box, query)
    return int64(ends - width) >> 1 << 32 | first if longest >= query[2] else NO_KEY


@device
def ways_to_ends(boxes: Any, box: int, query: Any) -> tuple[int, int]:
    """The ways to both ends of a box, and its width. They differ by twice the way to the box."""
    (head, own, _), words = query, len(boxes) // 2 - 1
    ways = uint32(0), uint32(0)
    for word in range(HEAD):
        ways = _add_ways(boxes, box, min(word, words - 1), head[0, word], head[1, word], ways)
    for word in range(HEAD, words):
        ways = _add_ways(boxes, box, word, own[word], own[words + word], ways)
    return ways


@device
def _add_ways(boxes: Any, box: int, word: int, code: int, weight: int, ways: Any) -> Any:
    low = boxes[uint64(2 + word), uint64(box)]  # Numba tests a signed index for being negative
    high = boxes[uint64(len(boxes) // 2 + 1 + word), uint64(box)]
    ends = add_distance(low, code, weight, add_distance(high, code, weight, ways[0]))
    return ends, add_distance(low, high, weight, ways[1])
