"""The serial twin, whose kernel the CPU twin also runs.

Sequences are visited in order of a lower bound on their edits, called their level, which comes from
the counts of their steps. The edits are then counted exactly. Only the rows of a sequence that may
still be among the nearest are aligned with their times.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.events import Ints
from cbr.kernels.nearest import NearestRows, split_keys
from cbr.kernels.nearest.rows import NO_RANK, TILE, Keys, Words
from cbr.kernels.nearest.serial import replace_largest
from cbr.kernels.nearest.simd import MASK_BITS, find_lowest_bit, mask_below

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
    ChainBatch,
    EditCosts,
    SequenceIndex,
    StepChains,
)

LAST_LEVEL = 254  # includes all sequences with higher bounds
STRETCH = 4096  # sequences whose bounds fit in the first-level cache
MIN_VECTOR_ROWS = 12  # this many rows of one sequence are aligned together, in vector registers

# These allocate nothing. `_nrt=False` drops the reference counts, which threads would fight over.
_kernel = compiled(_nrt=False)
_bound_cost, _count_edits, _compute_cost = map(
    _kernel, (pair.bound_cost, pair.count_edits, pair.compute_cost)
)


def search(
    rows: SequenceIndex, chains: StepChains, min_wait: Words, costs: EditCosts, k: int
) -> NearestRows:
    """Return the k nearest rows of each chain."""
    heaps = np.full((len(min_wait), k), NO_KEY, np.int64)
    fill_heaps(rows, ChainBatch.from_chains(chains, min_wait), costs, heaps, np.arange(len(heaps)))
    return sort_heaps(heaps)


def sort_heaps(heaps: Keys) -> NearestRows:
    """Sort the heaps in place, and return their costs and ranks."""
    heaps.sort()
    result = NearestRows(np.empty(heaps.shape, np.int32), np.empty(heaps.shape, np.int64))
    split_keys(heaps, 0, *result, NO_KEY)
    return result


def fill_heaps(
    rows: SequenceIndex, queries: ChainBatch, costs: EditCosts, heaps: Keys, numbers: Ints
) -> None:
    """Search for the queries with these numbers, and leave the best keys of each in its heap."""
    steps, place, times, by_length, heads, counts, *members = rows.arrays().values()
    scratch = (
        np.empty(len(heads) + MASK_BITS, np.uint8),
        np.empty(LETTERS, np.uint8),
        np.empty((LETTERS + 2) * WORDS, np.uint64),
        np.empty(STRETCH + MASK_BITS, np.int64),
        (np.empty(MAX_STEPS + 1, np.int32), np.zeros(MAX_STEPS, np.uint8)),
        np.empty((2, MAX_STEPS + 2, TILE), np.int32),
    )
    scratch[-1][1, -1] = FAR
    # With equal edit costs, no times and a letter for each step, the edits alone give the cost.
    is_uniform = not costs.time and len(set(costs[:3])) == 1
    cost_is_edits = (
        is_uniform and len(counts) < LETTERS and queries.links.max(initial=0) >> 16 < LETTERS
    )
    index = (steps, place, times), by_length, heads, counts, tuple(members)
    _search(*index, tuple(queries), tuple(costs), bool(cost_is_edits), scratch, heaps, numbers)


@_kernel
def _search(
    events: Any,
    by_length: Ints,
    heads: Any,
    counts: Any,
    members: Any,
    queries: Any,
    costs: Any,
    cost_is_edits: bool,
    scratch: Any,
    heaps: Keys,
    numbers: Ints,
) -> None:
    offsets, links, times, min_wait = queries
    bounds, query_counts, masks, listed, cells, planes = scratch
    carries, longest = masks[LETTERS * WORDS :], len(by_length) - 2
    edit_cost = min(costs[0], costs[1], costs[2])
    for q in numbers:
        n, request = offsets[q + 1] - offsets[q], (heaps, q, min_wait[q])
        query = links[offsets[q] : offsets[q + 1]], times[offsets[q] : offsets[q + 1]], n
        _describe_query(query[0], query_counts, masks)
        for level in range(min(max(n, longest), LAST_LEVEL) + 1):
            if level * edit_cost > heaps[q, 0] >> 32:
                break
            reach = level if level < LAST_LEVEL else MAX_STEPS
            shortest, over = min(max(n - reach, 0), longest + 1), min(n + reach, longest) + 1
            for size in range(shortest, over):
                if abs(size - n) >= level:
                    _bound_edits(
                        counts, query_counts, size - n, by_length[size], by_length[size + 1], bounds
                    )
            for start in range(by_length[shortest], by_length[over], STRETCH):
                stop, count = min(start + STRETCH, by_length[over]), 0
                for at in range(start, stop, MASK_BITS):
                    mask = mask_below(bounds, at, level + 1) & ~mask_below(bounds, at, level)
                    while mask and at + find_lowest_bit(mask) < stop:
                        listed[count] = at + find_lowest_bit(mask)
                        count, mask = count + 1, mask & (mask - 1)
                count = _filter_by_wait(listed, count, events[0], heads, min_wait[q])
                for s in listed[:count]:
                    first, m = np.int64(heads[s, FIRST]), np.int64(heads[s, LENGTH])
                    max_cost = (heaps[q, 0] - 1 - heads[s, RANK]) >> 32
                    if _bound_cost(max(level, abs(m - n)), n, m, costs) > max_cost:
                        continue
                    edits = _count_edits(
                        masks,
                        n,
                        events[0],
                        first,
                        m,
                        max_cost // edit_cost if edit_cost else FAR,
                        carries,
                    )
                    bound = _bound_cost(edits, n, m, costs)
                    if bound <= max_cost:
                        sequence = s, first, m, bound
                        _offer_rows(
                            query,
                            events,
                            members,
                            sequence,
                            costs,
                            cost_is_edits,
                            planes,
                            cells,
                            request,
                        )


@_kernel
def _describe_query(links: Any, query_counts: Any, masks: Any) -> None:
    """Fill the query's counts of letters, and its bit masks."""
    words = (len(links) + 63) >> 6
    for letter in range(LETTERS):
        query_counts[letter] = 0
    for at in range(LETTERS * words):
        masks[at] = 0
    for i in range(len(links)):
        letter = (links[i] >> 16) % LETTERS
        query_counts[letter] += query_counts[letter] < 255
        masks[letter * words + (i >> 6)] |= np.uint64(1) << np.uint64(i & 63)


@_kernel
def _bound_edits(
    counts: Any, query_counts: Any, surplus: int, start: int, stop: int, bounds: Any
) -> None:
    """Write a lower bound on the edits for a range of sequences of equal length.

    Each step of the query that a sequence lacks takes an edit, and so does each step by which the
    sequence is longer (`surplus`).
    """
    for at in range(start, stop, STRETCH):
        part = bounds[at : min(at + STRETCH, stop)]
        for s in range(len(part)):
            part[s] = min(max(surplus, 0), LAST_LEVEL)
        for letter in range(LETTERS):
            wanted = query_counts[letter]
            if wanted:
                known = np.uint8(255 if letter < len(counts) else 0)
                row_counts = counts[min(letter, len(counts) - 1)][at:]
                for s in range(len(part)):
                    lacks = np.uint8(wanted - min(np.uint8(row_counts[s] & known), wanted))
                    part[s] = part[s] + min(lacks, np.uint8(LAST_LEVEL - part[s]))
        least = np.uint8(min(abs(surplus), LAST_LEVEL))  # counts capped at 255 may miss this
        for s in range(len(part)):
            part[s] = max(part[s], least)


@_kernel
def _filter_by_wait(listed: Ints, count: int, steps: Any, heads: Any, min_wait: int) -> int:
    """Keep the listed sequences that have a row that waited long enough, and return their number.

    The test of their first step always passes. It has no branch, and so fetches all their steps
    from memory at once.
    """
    kept = 0
    for at in range(count):
        listed[kept] = s = listed[at]
        kept += (heads[s, WAIT] >= min_wait) & (steps[heads[s, FIRST]] != NO_STEP)
    return kept


@_kernel
def _offer_rows(
    query: Any,
    events: Any,
    members: Any,
    sequence: Any,
    costs: Any,
    cost_is_edits: bool,
    planes: Any,
    cells: Any,
    request: Any,
) -> None:
    """Offer the rows of one sequence to the query's heap."""
    rows, rank, wait, tile_rank = members
    s, first, m, cost = sequence
    heaps, q, min_wait = request
    n = query[2]
    if not costs[3] and not cost_is_edits:
        cost = _compute_cost(
            query, events, (first, m, np.int64(0)), costs, (cost, heaps[q, 0] >> 32), cells
        )
    for tile in range(rows[s] // TILE, (rows[s + 1] - 1) // TILE + 1):
        max_cost = (heaps[q, 0] - 1 - tile_rank[tile]) >> 32
        if cost > max_cost:
            continue
        start, stop = max(rows[s], tile * TILE), min(rows[s + 1], (tile + 1) * TILE)
        vectorise = costs[3] > 0 and stop - start >= MIN_VECTOR_ROWS
        if vectorise:
            row = first, m, start - rows[s]
            if _compute_costs(query, events, row, stop - start, costs, max_cost, planes) > max_cost:
                continue
        for at in range(start, stop):
            row_cost = np.int64(planes[m & 1, n, at - start]) if vectorise else cost
            limit = min(max_cost, (heaps[q, 0] - 1 - rank[at]) >> 32)
            if row_cost <= limit and wait[at] >= min_wait and rank[at] != NO_RANK:
                if costs[3] and not vectorise:
                    row_cost = _compute_cost(
                        query, events, (first, m, at - rows[s]), costs, (cost, limit), cells
                    )
                if row_cost <= limit:
                    replace_largest(heaps, q, row_cost << 32 | rank[at])


@_kernel
def _compute_costs(
    query: Any, events: Any, row: Any, count: int, costs: Any, max_cost: int, planes: Any
) -> Any:
    """Do as `compute_cost` for `count` adjacent rows at once, and return the smallest cost.

    The costs are left in `planes[m & 1, n]`.
    """
    (links, times, n), (steps, place, laid), (first, m, member) = query, events, row
    insert, drop, far = np.int32(costs[0]), np.int32(costs[1]), planes[1, MAX_STEPS + 1]
    spare = max_cost - ((m - n) * costs[0] if m > n else (n - m) * costs[1])
    slack = max(spare, 0) // (costs[0] + costs[1]) if costs[0] + costs[1] else m + n
    low, high = min(0, n - m) - slack, max(0, n - m) + slack
    for i in range(min(n, high) + 1):
        for x in range(count):
            planes[0, i, x] = i * drop
    link = np.int64(NO_STEP << 16)
    for j in range(1, m + 1):
        previous, current = planes[~j & 1], planes[j & 1]
        link = np.int64(steps[first + j - 1]) << 16 | link >> 16
        codes = laid[place[first + j - 1] + member :]
        if j + low <= 0:
            for x in range(count):
                current[0, x] = j * insert
        for i in range(max(1, j + low), min(n, j + high) + 1):
            differ, code = links[i - 1] ^ link, np.int32(times[i - 1])
            time = np.int32(0 if differ else costs[3])
            fixed = np.int32((costs[2] << 8 if differ >> 16 else 0) + 255)
            corner, up = previous[i - 1], previous[i] if i < j + high else far
            left, out = current[i - 1] if i > j + low else far, current[i]
            for x in range(count):
                gap = np.int32(np.int32(abs(np.int32(codes[x] - code)) * time) + fixed) >> 8
                gaps = min(np.int32(up[x] + insert), np.int32(left[x] + drop))
                out[x] = min(np.int32(corner[x] + gap), gaps)
    out, least = planes[m & 1, n], np.int32(FAR)
    for x in range(count):
        least = min(least, out[x])
    return least
