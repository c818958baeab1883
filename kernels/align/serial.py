"""One core's search. Sequences are visited by a lower bound on their edits, the smallest first.

That bound comes from the counts of their steps. The edits are then counted, and only the rows of a
sequence that may still be among the nearest are aligned with their times.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.nearest import Nearest, split_keys
from cbr.kernels.nearest.rows import NO_RANK, TILE, Keys, Words
from cbr.kernels.nearest.serial import replace_largest
from cbr.kernels.nearest.simd import MASK, below, lowest_bit
from cbr.kernels.runs import Ints

from . import pair
from .sequences import (
    FAR,
    FIRST,
    LENGTH,
    LETTERS,
    MAX_STEPS,
    NO_KEY,
    NO_STEP,
    RANK,
    WAIT,
    WORDS,
    Chains,
    Costs,
    Queries,
    Sequences,
)

LAST_LEVEL = 254  # takes all that is left
STRETCH = 4096  # sequences whose bounds stay in the nearest cache
TOGETHER = 12  # so many rows of one sequence are aligned side by side, in vector registers

# These allocate nothing. `_nrt=False` drops the reference counts, which threads would fight over.
_kernel = compiled(_nrt=False)
_least_cost, _count_edits, _cost_of = map(
    _kernel, (pair.least_cost, pair.count_edits, pair.cost_of)
)


def search(rows: Sequences, chains: Chains, min_wait: Words, costs: Costs, k: int) -> Nearest:
    heaps = np.full((len(min_wait), k), NO_KEY, np.int64)
    fill(rows, Queries.of(chains, min_wait), costs, heaps, np.arange(len(heaps)))
    return in_order(heaps)


def in_order(heaps: Keys) -> Nearest:
    heaps.sort()
    found = Nearest(np.empty(heaps.shape, np.int32), np.empty(heaps.shape, np.int64))
    split_keys(heaps, 0, *found, NO_KEY)
    return found


def fill(rows: Sequences, queries: Queries, costs: Costs, heaps: Keys, some: Ints) -> None:
    """The heaps of `some` of the queries."""
    steps, place, times, by_length, heads, counts, *members = rows.arrays().values()
    scratch = (
        np.empty(len(heads) + MASK, np.uint8),
        np.empty(LETTERS, np.uint8),
        np.empty((LETTERS + 2) * WORDS, np.uint64),
        np.empty(STRETCH + MASK, np.int64),
        (np.empty(MAX_STEPS + 1, np.int32), np.zeros(MAX_STEPS, np.uint8)),
        np.empty((2, MAX_STEPS + 2, TILE), np.int32),
    )
    scratch[-1][1, -1] = FAR
    # Then the count of edits is the cost.
    plain = not costs.time and len(set(costs[:3])) == 1
    plain = plain and len(counts) < LETTERS and queries.links.max(initial=0) >> 16 < LETTERS
    index = (steps, place, times), by_length, heads, counts, tuple(members)
    _search(*index, tuple(queries), tuple(costs), bool(plain), scratch, heaps, some)


@_kernel
def _search(
    events: Any,
    by_length: Ints,
    heads: Any,
    counts: Any,
    members: Any,
    queries: Any,
    costs: Any,
    plain: bool,
    scratch: Any,
    heaps: Keys,
    some: Ints,
) -> None:
    offsets, links, times, min_wait = queries
    bounds, own, masks, listed, cells, planes = scratch
    carries, longest = masks[LETTERS * WORDS :], len(by_length) - 2
    least = min(costs[0], costs[1], costs[2])
    for q in some:
        n, asked = offsets[q + 1] - offsets[q], (heaps, q, min_wait[q])
        query = links[offsets[q] : offsets[q + 1]], times[offsets[q] : offsets[q + 1]], n
        _describe(query[0], own, masks)
        for level in range(min(max(n, longest), LAST_LEVEL) + 1):
            if level * least > heaps[q, 0] >> 32:
                break
            reach = level if level < LAST_LEVEL else MAX_STEPS
            shortest, over = min(max(n - reach, 0), longest + 1), min(n + reach, longest) + 1
            for size in range(shortest, over):
                if abs(size - n) >= level:
                    _bound(counts, own, size - n, by_length[size], by_length[size + 1], bounds)
            for start in range(by_length[shortest], by_length[over], STRETCH):
                stop, count = min(start + STRETCH, by_length[over]), 0
                for at in range(start, stop, MASK):
                    mask = below(bounds, at, level + 1) & ~below(bounds, at, level)
                    while mask and at + lowest_bit(mask) < stop:
                        listed[count] = at + lowest_bit(mask)
                        count, mask = count + 1, mask & (mask - 1)
                count = _sift(listed, count, events[0], heads, min_wait[q])
                for s in listed[:count]:
                    first, m = np.int64(heads[s, FIRST]), np.int64(heads[s, LENGTH])
                    most = (heaps[q, 0] - 1 - heads[s, RANK]) >> 32
                    if _least_cost(max(level, abs(m - n)), n, m, costs) > most:
                        continue
                    edits = _count_edits(
                        masks, n, events[0], first, m, most // least if least else FAR, carries
                    )
                    bound = _least_cost(edits, n, m, costs)
                    if bound <= most:
                        found = s, first, m, bound
                        _align(query, events, members, found, costs, plain, planes, cells, asked)


@_kernel
def _describe(links: Any, own: Any, masks: Any) -> None:
    words = (len(links) + 63) >> 6
    for letter in range(LETTERS):
        own[letter] = 0
    for at in range(LETTERS * words):
        masks[at] = 0
    for i in range(len(links)):
        letter = (links[i] >> 16) % LETTERS
        own[letter] += own[letter] < 255
        masks[letter * words + (i >> 6)] |= np.uint64(1) << np.uint64(i & 63)


@_kernel
def _bound(counts: Any, own: Any, surplus: int, start: int, stop: int, bounds: Any) -> None:
    """The query's steps that a sequence lacks, and its surplus of length, each take an edit."""
    for at in range(start, stop, STRETCH):
        some = bounds[at : min(at + STRETCH, stop)]
        for s in range(len(some)):
            some[s] = min(max(surplus, 0), LAST_LEVEL)
        for letter in range(LETTERS):
            wanted = own[letter]
            if wanted:
                known = np.uint8(255 if letter < len(counts) else 0)
                had = counts[min(letter, len(counts) - 1)][at:]
                for s in range(len(some)):
                    lacks = np.uint8(wanted - min(np.uint8(had[s] & known), wanted))
                    some[s] = some[s] + min(lacks, np.uint8(LAST_LEVEL - some[s]))
        least = np.uint8(min(abs(surplus), LAST_LEVEL))  # which counts that stop at 255 may hide
        for s in range(len(some)):
            some[s] = max(some[s], least)


@_kernel
def _sift(listed: Ints, count: int, steps: Any, heads: Any, min_wait: int) -> int:
    """Keep those with a row that waited long enough. Looking at their steps, with no branch,
    fetches them all from memory at once."""
    kept = 0
    for at in range(count):
        listed[kept] = s = listed[at]
        kept += (heads[s, WAIT] >= min_wait) & (steps[heads[s, FIRST]] != NO_STEP)
    return kept


@_kernel
def _align(
    query: Any,
    events: Any,
    members: Any,
    found: Any,
    costs: Any,
    plain: bool,
    planes: Any,
    cells: Any,
    asked: Any,
) -> None:
    """Offer the rows of one sequence to the query's heap."""
    (rows, rank, wait, tile_rank), (s, first, m, cost), (heaps, q, min_wait) = members, found, asked
    n = query[2]
    if not costs[3] and not plain:
        cost = _cost_of(
            query, events, (first, m, np.int64(0)), costs, (cost, heaps[q, 0] >> 32), cells
        )
    for tile in range(rows[s] // TILE, (rows[s + 1] - 1) // TILE + 1):
        most = (heaps[q, 0] - 1 - tile_rank[tile]) >> 32
        if cost > most:
            continue
        start, stop = max(rows[s], tile * TILE), min(rows[s + 1], (tile + 1) * TILE)
        together = costs[3] > 0 and stop - start >= TOGETHER
        if together:
            row = first, m, start - rows[s]
            if _costs_of(query, events, row, stop - start, costs, most, planes) > most:
                continue
        for at in range(start, stop):
            own = np.int64(planes[m & 1, n, at - start]) if together else cost
            limit = min(most, (heaps[q, 0] - 1 - rank[at]) >> 32)
            if own <= limit and wait[at] >= min_wait and rank[at] != NO_RANK:
                if costs[3] and not together:
                    own = _cost_of(
                        query, events, (first, m, at - rows[s]), costs, (cost, limit), cells
                    )
                if own <= limit:
                    replace_largest(heaps, q, own << 32 | rank[at])


@_kernel
def _costs_of(
    query: Any, events: Any, row: Any, count: int, costs: Any, most: int, planes: Any
) -> Any:
    """As `cost_of`, for so many rows at once, into `planes[m & 1, n]`. Gives the least."""
    (links, times, n), (steps, place, laid), (first, m, member) = query, events, row
    insert, drop, far = np.int32(costs[0]), np.int32(costs[1]), planes[1, MAX_STEPS + 1]
    spare = most - ((m - n) * costs[0] if m > n else (n - m) * costs[1])
    slack = max(spare, 0) // (costs[0] + costs[1]) if costs[0] + costs[1] else m + n
    low, high = min(0, n - m) - slack, max(0, n - m) + slack
    for i in range(min(n, high) + 1):
        for x in range(count):
            planes[0, i, x] = i * drop
    link = np.int64(NO_STEP << 16)
    for j in range(1, m + 1):
        before, now = planes[~j & 1], planes[j & 1]
        link = np.int64(steps[first + j - 1]) << 16 | link >> 16
        codes = laid[place[first + j - 1] + member :]
        if j + low <= 0:
            for x in range(count):
                now[0, x] = j * insert
        for i in range(max(1, j + low), min(n, j + high) + 1):
            differ, code = links[i - 1] ^ link, np.int32(times[i - 1])
            time = np.int32(0 if differ else costs[3])
            fixed = np.int32((costs[2] << 8 if differ >> 16 else 0) + 255)
            corner, up = before[i - 1], before[i] if i < j + high else far
            left, out = now[i - 1] if i > j + low else far, now[i]
            for x in range(count):
                gap = np.int32(np.int32(abs(np.int32(codes[x] - code)) * time) + fixed) >> 8
                gaps = min(np.int32(up[x] + insert), np.int32(left[x] + drop))
                out[x] = min(np.int32(corner[x] + gap), gaps)
    out, least = planes[m & 1, n], np.int32(FAR)
    for x in range(count):
        least = min(least, out[x])
    return least
