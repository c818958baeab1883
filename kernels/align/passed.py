"""On the GPU: align the rows of the sequences that have passed both bounds.

`entries` are those sequences, the number of each one's first row among them all, their bounds, and
the counts of sequences and of rows. `found` is a block's buffer of keys, its counters, and the
k-th key.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint64

from cbr.kernels.gpu import SIMULATED, cuda
from cbr.kernels.nearest.candidates import FOUND, LISTED, device, trim
from cbr.kernels.nearest.rows import NO_RANK, TILE

from . import pair
from .sequences import FIRST, LENGTH, NO_KEY, NO_STEP

THREADS = 2 if SIMULATED else 128  # the simulator starts a thread for each of ours
EACH = 8  # sequences or rows for a thread, between two looks at the counters
STRETCH = EACH * THREADS
QUERY, OPEN = LISTED + 1, LISTED + 2  # a block's counters, after `FOUND` and `LISTED`

_cost_of = device(pair.cost_of)


@device
def offer_all(
    entries: Any, query: Any, events: Any, members: Any, costs: Any, cells: Any, found: Any, k: int
) -> int:
    """Gives the new limit."""
    (passed, starts, floors, count, total), (keys, counters, limit) = entries, found
    heads, rows, rank, wait, tile_rank = members
    base = int64(0)
    while base < total:
        entry = _entry_of(starts, count, base)
        end = starts[entry + 1] if entry + 1 < count else total
        s, member, most = passed[entry], base - starts[entry], limit >> 32
        large, skipped = end - base >= STRETCH, int64(0)
        if floors[entry] > most:
            skipped = end - base
        elif large and floors[entry] == most:  # its rows can at best tie with the k-th
            skipped = min(end - base, _outranked(rows[s] + member, tile_rank, limit, counters))
        if skipped:
            base += skipped
            continue
        if large and heads[s, LENGTH] == query[2] and most < costs[0] + costs[1]:
            row = int64(heads[s, FIRST]), member, rows[s] + member
            _offer_paired(row, query, events, rank, wait, costs, (keys, counters, limit))
            base += STRETCH
        else:
            # Few rows are aligned before there is a limit, which narrows the band.
            stop = min(total, base + (THREADS if limit == NO_KEY else STRETCH))
            now = keys, counters, limit
            _offer(entries, (base, stop), query, events, members, costs, cells, now)
            base = stop
        limit = trim(keys, counters, k, limit, k - 1 if limit == NO_KEY else 2 * k)
    return trim(keys, counters, k, limit, k)


@device
def _outranked(row: int, tile_rank: Any, limit: int, counters: Any) -> int:
    """How many rows from this one on have no lesser rank than the limit's, as their tiles show."""
    tile = row // TILE + cuda.threadIdx.x
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        counters[OPEN] = THREADS
    cuda.syncthreads()
    if tile < len(tile_rank) and tile_rank[tile] < limit & NO_RANK:
        cuda.atomic.min(counters, OPEN, cuda.threadIdx.x)
    cuda.syncthreads()
    return max(0, (row // TILE + counters[OPEN]) * TILE - row)


@device
def _offer(
    entries: Any,
    span: Any,
    query: Any,
    events: Any,
    members: Any,
    costs: Any,
    cells: Any,
    found: Any,
) -> None:
    """Add to the buffer those of some rows that lie below the limit."""
    (passed, starts, floors, count, _), (heads, rows, rank, wait, _) = entries, members
    (links, times, n, min_wait), (keys, counters, limit) = query, found
    for number in range(span[0] + cuda.threadIdx.x, span[1], THREADS):
        entry = _entry_of(starts, count, number)
        s, member = passed[entry], number - starts[entry]
        row, m = rows[s] + member, int64(heads[s, LENGTH])
        most = (limit - 1 - int64(rank[row])) >> 32
        if floors[entry] <= most and rank[row] != NO_RANK and wait[row] >= min_wait:
            at, limits = (int64(heads[s, FIRST]), m, member), (int64(floors[entry]), most)
            cost = _cost_of((links, times, n), events, at, costs, limits, cells)
            if cost <= most:
                keys[cuda.atomic.add(counters, FOUND, 1)] = cost << 32 | int64(rank[row])


@device
def _offer_paired(
    at: Any, query: Any, events: Any, rank: Any, wait: Any, costs: Any, found: Any
) -> None:
    """The same for a stretch of one sequence's rows, where no step can go without its pair."""
    (first, member, row), (links, times, n, min_wait) = at, query
    (steps, place, laid), (keys, counters, limit) = events, found
    sums, link, fixed = cuda.local.array(EACH, int32), int64(NO_STEP << 16), int64(0)
    for x in range(EACH):
        sums[x] = 0
    for i in range(n):
        link = int64(steps[first + i]) << 16 | link >> 16
        if (links[i] ^ link) >> 16:
            fixed += costs[2]
        elif links[i] == link and i:
            start, code = place[first + i] + member + cuda.threadIdx.x, int32(times[i])
            for x in range(EACH):
                gap = int32(abs(int32(int32(laid[uint64(start + x * THREADS)]) - code)))
                sums[x] += int32(int32(gap * int32(costs[3])) + 255) >> 8
    for x in range(EACH):
        if sums[x] <= int32((limit >> 32) - fixed):
            own = row + x * THREADS + cuda.threadIdx.x
            key = (fixed + sums[x]) << 32 | int64(rank[own])
            if key < limit and rank[own] != NO_RANK and wait[own] >= min_wait:
                keys[cuda.atomic.add(counters, FOUND, 1)] = key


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
