"""The GPU kernel of `align`. A block answers one query at a time, in the stages of `serial`.

Few sequences pass a stage, so those that do wait in shared memory until there is one for each
thread. With four letters to a word, `counts` is uint32[words, sequences].
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int32, int64, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda
from cbr.kernels.nearest.candidates import device, sort
from cbr.kernels.nearest.ptx import add_distance, load_four
from cbr.kernels.nearest.rows import NO_RANK, TILE

from . import pair
from .sequences import FAR, FIRST, LENGTH, LETTERS, MAX_STEPS, NO_KEY, RANK, WAIT, WORDS

THREADS = 2 if SIMULATED else 128  # the simulator starts a thread for each of ours
EACH = 4  # sequences or rows for a thread, between two looks at the counters
STRETCH = EACH * THREADS
QUERY, LISTED, FOUND, OPEN = range(4)  # a block's counters
ONE = 1 << 40  # `total` counts the passed sequences in these, and their rows below
ONES = 0x01010101
CELLS, CARRIES, MASKS, QUADS = MAX_STEPS + 1, 2 * WORDS, LETTERS * WORDS, LETTERS // 4
LISTS, PASSES = STRETCH + THREADS, 2 * THREADS

_least_cost, _count_edits, _band, _cost_of = map(
    device, (pair.least_cost, pair.count_edits, pair.band, pair.cost_of)
)


@cached_kernel
def search(
    steps: Any,
    place: Any,
    laid: Any,
    by_length: Any,
    heads: Any,
    counts: Any,
    rows: Any,
    rank: Any,
    wait: Any,
    tile_rank: Any,
    offsets: Any,
    all_links: Any,
    all_times: Any,
    min_waits: Any,
    prices: Any,
    order: Any,
    taken: Any,
    buffers: Any,
    out: Any,
) -> None:
    """Blocks take the queries in `order`. Each has a buffer of keys: a power of two of them, with
    room for twice k and a stretch."""
    links = cuda.shared.array(MAX_STEPS, uint32)  # the simulator tells these apart by their lines
    times = cuda.shared.array(MAX_STEPS, int32)
    masks = cuda.shared.array(MASKS, uint64)
    own = cuda.shared.array(QUADS, uint32)
    counters = cuda.shared.array(4, int32)
    listed = cuda.shared.array(LISTS, uint32)  # the sequences whose edits are to be counted
    passed = cuda.shared.array(PASSES, uint32)  # those whose rows are to be aligned
    starts = cuda.shared.array(PASSES, int64)  # for each of them, the rows of those before it
    floors = cuda.shared.array(PASSES, int32)  # and a bound on its cost
    total = cuda.shared.array(1, int64)
    cells, carries = cuda.local.array(CELLS, int32), cuda.local.array(CARRIES, uint64)
    costs = int64(prices[0]), int64(prices[1]), int64(prices[2]), int64(prices[3])
    me, keys, k = int64(cuda.threadIdx.x), buffers[cuda.blockIdx.x], out.shape[1]
    least, longest = min(costs[0], costs[1], costs[2]), len(by_length) - 2
    while True:
        cuda.syncthreads()
        if me == 0:
            counters[QUERY] = cuda.atomic.add(taken, 0, 1)
            counters[LISTED] = counters[FOUND] = total[0] = 0
        cuda.syncthreads()
        if counters[QUERY] >= len(order):
            return
        q = order[counters[QUERY]]
        n, min_wait, limit = offsets[q + 1] - offsets[q], min_waits[q], int64(NO_KEY)
        for i in range(me, n, THREADS):
            links[i], times[i] = all_links[offsets[q] + i], all_times[offsets[q] + i]
        cuda.syncthreads()
        _describe(links, n, masks, own)
        # Each round takes the sequences whose bounds lie above `low`, and up to `high`.
        low = high = int64(-1)
        at = stop = int64(0)
        while True:
            cuda.syncthreads()
            waiting, ready = int64(counters[LISTED]), int64(total[0])
            cuda.syncthreads()
            if ready >= THREADS * ONE or (ready and at >= stop and not waiting):
                base, entries = int64(0), (passed, starts, floors, ready // ONE, ready % ONE)
                while base < ready % ONE:
                    later = _next_open(entries, base, rows, tile_rank, limit, counters)
                    if later > base:
                        base = later
                        continue
                    query, events = (links, times, n, min_wait), (steps, place, laid)
                    members, found = (heads, rows, rank, wait), (keys, counters, limit)
                    _offer(entries, base, query, events, members, costs, cells, found)
                    base += STRETCH
                    limit = _trim(keys, counters, k, limit, 2 * k)
                limit = _trim(keys, counters, k, limit, k - (limit == NO_KEY))
                if me == 0:
                    total[0] = 0
            elif waiting >= THREADS or (waiting and at >= stop):
                if me < waiting:
                    s = listed[waiting - 1 - me]
                    first, m = int64(heads[s, FIRST]), int64(heads[s, LENGTH])
                    most = (limit - 1 - int64(heads[s, RANK])) >> 32
                    allowed = most // least if least else FAR
                    edits = _count_edits(masks, n, steps, first, m, allowed, carries)
                    bound = _least_cost(edits, n, m, costs)
                    if bound <= most:
                        before = cuda.atomic.add(total, 0, ONE + rows[s + 1] - rows[s])
                        entry = before // ONE
                        passed[entry], starts[entry], floors[entry] = s, before % ONE, bound
                if me == 0:
                    counters[LISTED] = max(0, waiting - THREADS)
            elif at < stop:
                s = at + EACH * me
                if s < stop:
                    gaps = _gaps(counts, own, s)
                    for i in range(EACH):
                        if gaps[i] <= 2 * high and s + i < len(heads):
                            head = load_four(heads, 4 * (s + i))
                            m = int64(head[LENGTH])
                            edits = max((int64(gaps[i]) + abs(m - n) + 1) >> 1, abs(m - n))
                            key = _least_cost(edits, n, m, costs) << 32 | head[RANK]
                            if low < edits <= high and key < limit and head[WAIT] >= min_wait:
                                listed[cuda.atomic.add(counters, LISTED, 1)] = s + i
                at += STRETCH
            elif high < max(n, longest) and (high + 1) * least <= limit >> 32:
                low, high = high, high + 1 + max(high, 0) // 2
                high = min(high, (limit >> 32) // least) if least else high
                at = by_length[min(max(n - high, 0), longest + 1)] // EACH * EACH
                stop = by_length[min(n + high, longest) + 1]
            else:
                break
        _trim(keys, counters, k, limit, 0)
        for i in range(me, k, THREADS):
            out[q, i] = keys[i] if i < counters[FOUND] else NO_KEY


@device
def _describe(links: Any, n: int, masks: Any, own: Any) -> None:
    """A thread takes four letters."""
    words = (n + 63) >> 6
    for quad in range(cuda.threadIdx.x, QUADS, THREADS):
        packed = 0
        for letter in range(4 * quad, 4 * quad + 4):
            count = 0
            for word in range(words):
                mask = np.uint64(0)
                for i in range(64 * word, min(n, 64 * word + 64)):
                    if (links[i] >> 16) % LETTERS == letter:
                        mask |= np.uint64(1) << np.uint64(i & 63)
                        count += 1
                masks[letter * words + word] = mask
            packed |= min(count, 255) << 8 * (letter & 3)
        own[quad] = packed


@device
def _gaps(counts: Any, own: Any, s: int) -> Any:
    """For four sequences, how far their counts of steps lie from the query's, in all. An edit
    mends two of that at most, and one that changes the length only one."""
    a = uint32(0)
    for quad in range(len(counts), QUADS):
        a = add_distance(own[quad], uint32(0), uint32(ONES), a)
    b = c = d = a
    for quad in range(len(counts)):
        four, mine = load_four(counts, quad * counts.shape[1] + s), own[quad]
        a = add_distance(four[0], mine, uint32(ONES), a)
        b = add_distance(four[1], mine, uint32(ONES), b)
        c = add_distance(four[2], mine, uint32(ONES), c)
        d = add_distance(four[3], mine, uint32(ONES), d)
    return a, b, c, d


@device
def _next_open(
    entries: Any, base: int, rows: Any, tile_rank: Any, limit: int, counters: Any
) -> int:
    """The number of the next passed row that is worth a look. Where a large sequence can at best
    tie with the k-th row, only its tiles with a lesser rank are."""
    passed, starts, floors, count, total = entries
    entry = _entry_of(starts, count, base)
    end = starts[entry + 1] if entry + 1 < count else total
    if floors[entry] > limit >> 32:
        return end
    if floors[entry] < limit >> 32 or end - base <= STRETCH:
        return base
    row = rows[passed[entry]] + base - starts[entry]
    tile = row // TILE + cuda.threadIdx.x
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        counters[OPEN] = THREADS
    cuda.syncthreads()
    if tile < len(tile_rank) and tile_rank[tile] < limit & NO_RANK:
        cuda.atomic.min(counters, OPEN, cuda.threadIdx.x)
    cuda.syncthreads()
    return min(end, base + max(0, (row // TILE + counters[OPEN]) * TILE - row))


@device
def _offer(
    entries: Any,
    base: int,
    query: Any,
    events: Any,
    members: Any,
    costs: Any,
    cells: Any,
    found: Any,
) -> None:
    """Align a stretch of the passed rows, and add to the buffer those below the limit."""
    (passed, starts, floors, count, total), (heads, rows, rank, wait) = entries, members
    (links, times, n, min_wait), (keys, counters, limit) = query, found
    start = end = row = first = m = floor = int64(0)
    within = _band(n, n, costs, 0)
    for number in range(base + cuda.threadIdx.x, min(base + STRETCH, total), THREADS):
        if number >= end:
            entry = _entry_of(starts, count, number)
            s, start, floor = passed[entry], starts[entry], int64(floors[entry])
            row, first, m = rows[s], int64(heads[s, FIRST]), int64(heads[s, LENGTH])
            end, within = start + rows[s + 1] - row, _band(n, m, costs, limit >> 32)
        member = number - start
        own_rank = int64(rank[uint64(row + member)])
        most = (limit - 1 - own_rank) >> 32
        if floor > most or own_rank == NO_RANK or (min_wait and wait[row + member] < min_wait):
            continue
        cost = _cost_of((links, times, n), events, (first, m, member), costs, within, most, cells)
        if cost <= most:
            keys[cuda.atomic.add(counters, FOUND, 1)] = cost << 32 | own_rank


@device
def _entry_of(starts: Any, count: int, number: int) -> int:
    """The last of the rising `starts` that is not above the number."""
    low, high = int64(0), count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if starts[middle] <= number:
            low = middle
        else:
            high = middle - 1
    return low


@device
def _trim(keys: Any, counters: Any, k: int, limit: int, allowed: int) -> int:
    """If the buffer holds more than allowed, sort it and keep k. Returns the new limit."""
    cuda.syncthreads()
    found = int64(counters[FOUND])
    cuda.syncthreads()
    if found <= allowed:
        return limit
    size = 2
    while size < found:
        size *= 2
    for i in range(found + cuda.threadIdx.x, size, THREADS):
        keys[i] = NO_KEY
    if cuda.threadIdx.x == 0:
        counters[FOUND] = min(found, k)
    sort(keys, size)
    return keys[k - 1] if found >= k else limit
