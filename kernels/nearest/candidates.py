"""Device functions that measure rows and boxes, and collect the candidates of a query.

The threads of a block append keys to `keys`, a buffer in shared memory, and count them in
`counters[FOUND]`. See `device` for the layout of the other arrays.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cuda, device_function

from .ptx import add_distance, load_four, load_four_if
from .rows import NO_KEY, NO_RANK, TILE

GROUP = 4  # queries that share each load of a row
HEAD = 2 if SIMULATED else 4  # words that stay in registers, and whose loads all start at once
FOUND, LISTED = 0, 1  # a block's counters


@device_function
def load_query(queries: Any, number: int, head: Any) -> Any:
    """Return a query in the form that `offer_rows` and `bound_box` take.

    `head` is a local uint32[2, HEAD], which is filled with the first codes and weights.
    """
    query_words, words = queries[number // GROUP, :, number % GROUP], queries.shape[1] // 2
    for word in range(HEAD):
        head[0, word] = query_words[word] if word < words else 0
        head[1, word] = query_words[words + word] if word < words else 0
    return head, query_words, query_words[2 * words]


@device_function
def offer_rows(
    tiles: Any, tile: int, slot: int, query: Any, after: int, limit: int, keys: Any, counters: Any
) -> None:
    """Measure four rows, and add those with `after < key < limit` to the buffer.

    Keys that do not fit in the buffer are only counted.
    """
    (head, query_words, min_wait), words = query, tiles.shape[1] - 2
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
            sums[i] = add_distance(rows[i], query_words[word], query_words[words + word], sums[i])
    if min(min(sums[0], sums[1]), min(sums[2], sums[3])) > uint32(limit >> 32):
        return  # the usual case, which avoids reading the ranks and waits
    ranks = load_four(tiles, at + words * TILE)
    waits = load_four_if(min_wait, tiles, at + (words + 1) * TILE)
    for i in range(4):
        key = int64(sums[i]) << 32 | ranks[i]
        if after < key < limit and waits[i] >= min_wait and ranks[i] != NO_RANK:
            position = cuda.atomic.add(counters, FOUND, 1)
            if position < len(keys):
                keys[position] = key


@device_function
def trim_buffer(keys: Any, counters: Any, page: int, limit: int, allowed: int) -> int:
    """If the buffer holds over `allowed` keys, sort it and keep `page`. Return the new limit."""
    cuda.syncthreads()
    count = int64(counters[FOUND])
    cuda.syncthreads()
    if count <= allowed:
        return limit
    if cuda.threadIdx.x == 0:
        counters[FOUND] = min(count, page)
    if count <= min(2 * cuda.blockDim.x, 256):
        _sort_by_counting(keys, count)
    else:
        size = 2
        while size < count:
            size *= 2
        for i in range(count + cuda.threadIdx.x, size, int64(cuda.blockDim.x)):
            keys[i] = 2**63 - 1
        _sort_bitonic(keys, size)
    return keys[page - 1] if count >= page else limit


@device_function
def _sort_by_counting(keys: Any, count: int) -> None:
    """Sort a few distinct keys. Each thread places two, by counting the keys below them."""
    thread, mate = int64(cuda.threadIdx.x), int64(cuda.threadIdx.x + cuda.blockDim.x)
    key, other = keys[min(thread, count - 1)], keys[min(mate, count - 1)]
    below = other_below = int32(0)
    for i in range(count if thread < count else 0):
        below, other_below = int32(below + (keys[i] < key)), int32(other_below + (keys[i] < other))
    cuda.syncthreads()
    if thread < count:
        keys[below] = key
    if mate < count:
        keys[other_below] = other
    cuda.syncthreads()


@device_function
def _sort_bitonic(keys: Any, size: int) -> None:
    """Sort the keys with the whole block, by bitonic sort. `size` is a power of two."""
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


@device_function
def bound_box(boxes: Any, box: int, query: Any) -> int:
    """Return a lower bound for the keys in a box, or `NO_KEY` if no row waited long enough."""
    first, longest = boxes[0, uint64(box)], boxes[1, uint64(box)]
    ends, width = measure_corners(boxes, box, query)
    return int64(ends - width) >> 1 << 32 | first if longest >= query[2] else NO_KEY


@device_function
def measure_corners(boxes: Any, box: int, query: Any) -> tuple[int, int]:
    """Return the sum of a query's distances to both corners of a box, and the box's width.

    Their difference is twice the distance from the query to the box.
    """
    (head, query_words, _), words = query, len(boxes) // 2 - 1
    sums = uint32(0), uint32(0)
    for word in range(HEAD):
        sums = _add_corner_distances(
            boxes, box, min(word, words - 1), head[0, word], head[1, word], sums
        )
    for word in range(HEAD, words):
        sums = _add_corner_distances(
            boxes, box, word, query_words[word], query_words[words + word], sums
        )
    return sums


@device_function
def _add_corner_distances(
    boxes: Any, box: int, word: int, code: int, weight: int, sums: Any
) -> Any:
    low = boxes[uint64(2 + word), uint64(box)]  # unsigned indices skip a check for negatives
    high = boxes[uint64(len(boxes) // 2 + 1 + word), uint64(box)]
    ends = add_distance(low, code, weight, add_distance(high, code, weight, sums[0]))
    return ends, add_distance(low, high, weight, sums[1])
