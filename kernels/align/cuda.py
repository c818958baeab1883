"""The CUDA twin. The sequences stay on the device, and a search is one launch.

A block answers one query at a time, in the three stages that the package describes. Few sequences
pass a stage, so those that do wait in shared memory until there is one for each thread.

The first stage is limited by memory bandwidth, so it reads a signature of 16 bytes for each
sequence. The letters are folded into 28 counts, each stored modulo 8 in a four-bit Johnson code, so
that two codes differ in no more bits than their counts differ. The last 16 bits hold the length.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import int32, int64, uint8, uint32, uint64

from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda, device_function
from cbr.kernels.nearest import NearestRows
from cbr.kernels.nearest.candidates import FOUND, LISTED, trim_buffer
from cbr.kernels.nearest.ptx import load_four
from cbr.kernels.nearest.rows import NO_RANK, TILE, Words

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
    EditCosts,
    SequenceIndex,
    StepChains,
)

THREADS = 2 if SIMULATED else 128  # the simulator starts a thread for each of ours
PER_THREAD = 8  # sequences or rows that a thread handles between two checks of the counters
STRETCH = PER_THREAD * THREADS
QUERY, OPEN = LISTED + 1, LISTED + 2  # a block's counters, after `FOUND` and `LISTED`

_compute_cost = device_function(pair.compute_cost)

FOLDS = 28
JOHNSON = 0x8CEF7310  # the four-bit codes of the counts 0 to 7

# `total` counts sequences in units of this, and their rows in the lower bits.
ONE_SEQUENCE = 1 << 40
CELLS, CARRIES, MASKS = MAX_STEPS + 1, 2 * WORDS, LETTERS * WORDS
MAX_LISTED, MAX_PASSED = STRETCH + THREADS, 2 * THREADS

_bound_cost, _count_edits = map(device_function, (pair.bound_cost, pair.count_edits))

MAX_BLOCKS = 1 if SIMULATED else 1024  # blocks that find no query left return at once
MIN_BLOCKS = 1 if SIMULATED else 128  # Numba warns of smaller grids

_resident: WeakKeyDictionary[SequenceIndex, list[Any]] = WeakKeyDictionary()


def search(
    rows: SequenceIndex, chains: StepChains, min_wait: Words, costs: EditCosts, k: int
) -> NearestRows:
    """Return the k nearest rows of each chain. The first search uploads the index."""
    if rows not in _resident:
        arrays = rows.arrays() | {"counts": _compute_signatures(rows)}
        _resident[rows] = [_upload(array) for array in arrays.values()]
    lengths = np.diff(chains.offsets)
    order = np.argsort(-lengths.astype(np.int16), kind="stable")  # start with the slowest
    requests = np.zeros((2 + len(order), 4), np.int64)
    requests[0], requests[2:, 0] = costs, order
    for column, values in enumerate((chains.offsets, lengths, min_wait), 1):
        requests[2:, column] = values[order]
    blocks = max(MIN_BLOCKS, min(MAX_BLOCKS, len(order)))
    buffers = cuda.device_array((blocks, 1 << (2 * k + STRETCH).bit_length()), np.int64)
    out = cuda.device_array((2, len(order), k), np.int32)
    inputs = map(_upload, (chains.steps, chains.times, requests))
    _search_kernel[blocks, THREADS](*_resident[rows], *inputs, buffers, out)
    return NearestRows(*out.copy_to_host())


def _upload(array: Any) -> Any:
    """Copy an array to the device, as writable, or the kernel would be compiled a second time."""
    return cuda.to_device(np.require(array, requirements=["C", "W"]))


@cached_kernel
def _search_kernel(
    steps: Any,
    place: Any,
    laid: Any,
    by_length: Any,
    heads: Any,
    signatures: Any,
    rows: Any,
    rank: Any,
    wait: Any,
    tile_rank: Any,
    all_steps: Any,
    all_times: Any,
    requests: Any,
    buffers: Any,
    out: Any,
) -> None:
    """Write the k nearest rows of each query to `out`, as [cost or rank, query, k].

    Row 0 of `requests` has the costs, and row 1 counts the queries that blocks have taken. Each
    further row has a query's number, first event, length and minimum wait. `buffers` has a row of
    keys for each block, whose length is a power of two with room for 2k keys and a stretch.
    """
    # The simulator identifies a shared array by its line number, so each needs its own line.
    links = cuda.shared.array(MAX_STEPS, uint32)
    times = cuda.shared.array(MAX_STEPS, uint8)
    masks = cuda.shared.array(MASKS, uint64)
    counts = cuda.shared.array(LETTERS, int32)
    signature = cuda.shared.array(4, uint32)
    counters = cuda.shared.array(4, int32)
    listed = cuda.shared.array(MAX_LISTED, uint32)  # the sequences whose edits are to be counted
    passed = cuda.shared.array(MAX_PASSED, uint32)  # those whose rows are to be aligned
    starts = cuda.shared.array(MAX_PASSED, int64)
    floors = cuda.shared.array(MAX_PASSED, int32)
    total = cuda.shared.array(1, int64)
    cells = cuda.local.array(CELLS, int32), cuda.local.array(MAX_STEPS, uint8)
    carries = cuda.local.array(CARRIES, uint64)
    costs = requests[0, 0], requests[0, 1], requests[0, 2], requests[0, 3]
    thread, keys, k = int64(cuda.threadIdx.x), buffers[cuda.blockIdx.x], out.shape[2]
    edit_cost, longest = min(costs[0], costs[1], costs[2]), len(by_length) - 2
    while True:
        cuda.syncthreads()
        if thread == 0:
            counters[QUERY] = 2 + cuda.atomic.add(requests, (1, 0), 1)
            counters[LISTED] = counters[FOUND] = total[0] = 0
        cuda.syncthreads()
        turn, limit = counters[QUERY], int64(NO_KEY)
        if turn >= len(requests):
            return
        q = requests[turn, 0]
        begin = requests[turn, 1]
        n = requests[turn, 2]
        min_wait = requests[turn, 3]
        for i in range(thread, n, THREADS):
            before = int64(all_steps[begin + i - 1]) if i else NO_STEP
            links[i], times[i] = int64(all_steps[begin + i]) << 16 | before, all_times[begin + i]
        _describe_query(links, n, masks, counts, signature)
        query_bits = signature[0], signature[1], signature[2], signature[3]
        # Each round takes the sequences whose bounds lie above `low`, and up to `high`.
        low = high = int64(-1)
        at = stop = int64(0)
        while True:
            cuda.syncthreads()
            waiting, ready = int64(counters[LISTED]), int64(total[0])
            cuda.syncthreads()
            if ready >= THREADS * ONE_SEQUENCE or (ready and at >= stop and not waiting):
                entries = passed, starts, floors, ready // ONE_SEQUENCE, ready % ONE_SEQUENCE
                query, members = (links, times, n, min_wait), (heads, rows, rank, wait, tile_rank)
                events, buffer = (steps, place, laid), (keys, counters, limit)
                limit = _offer_sequences(entries, query, events, members, costs, cells, buffer, k)
                if thread == 0:
                    total[0] = 0
            elif waiting >= THREADS or (waiting and at >= stop):
                if thread < waiting:
                    s = listed[waiting - 1 - thread]
                    head = load_four(heads, 4 * int64(s))
                    first, m = int64(head[FIRST]), int64(head[LENGTH])
                    max_cost = (limit - 1 - int64(head[RANK])) >> 32
                    if head[WAIT] >= min_wait and max_cost >= 0:
                        allowed = int64(uint32(max_cost) // uint32(edit_cost)) if edit_cost else FAR
                        edits = _count_edits(masks, n, steps, first, m, allowed, carries)
                        bound = _bound_cost(edits, n, m, costs)
                        if bound <= max_cost:
                            before = cuda.atomic.add(total, 0, ONE_SEQUENCE + rows[s + 1] - rows[s])
                            entry = before // ONE_SEQUENCE
                            passed[entry], starts[entry] = s, before % ONE_SEQUENCE
                            floors[entry] = bound
                if thread == 0:
                    counters[LISTED] = max(0, waiting - THREADS)
            elif at < stop:
                wanted = uint32(0)
                for x in range(PER_THREAD):  # without a branch, so that the loads overlap
                    other = load_four(signatures, 4 * min(at + thread + x * THREADS, stop - 1))
                    edits = _bound_edits(query_bits, n, other)
                    within = (edits > int32(low)) & (edits <= int32(high))
                    wanted = uint32(wanted | uint32(within) << x)
                for x in range(PER_THREAD if wanted else 0):
                    if wanted >> x & 1 and at + thread + x * THREADS < stop:
                        listed[cuda.atomic.add(counters, LISTED, 1)] = at + thread + x * THREADS
                at += STRETCH
            elif high < max(n, longest) and (high + 1) * edit_cost <= limit >> 32:
                low, high = high, max(high + 1 + max(high, 0) // 2, n // 16)
                high = min(high, (limit >> 32) // edit_cost) if edit_cost else high
                at = by_length[min(max(n - high, 0), longest + 1)]
                stop = by_length[min(n + high, longest) + 1]
            else:
                break
        trim_buffer(keys, counters, k, limit, 0)
        for i in range(thread, k, THREADS):
            filled = i < counters[FOUND]
            out[0, q, i] = keys[i] >> 32 if filled else -1
            out[1, q, i] = keys[i] & NO_RANK if filled else -1


@device_function
def _describe_query(links: Any, n: int, masks: Any, counts: Any, signature: Any) -> None:
    """Fill the query's bit masks, its counts of letters and its signature."""
    words = (n + 63) >> 6
    cuda.syncthreads()
    for letter in range(cuda.threadIdx.x, LETTERS, THREADS):
        count = 0
        for word in range(words):
            mask = np.uint64(0)
            for i in range(64 * word, min(n, 64 * word + 64)):
                if (links[i] >> 16) & (LETTERS - 1) == letter:
                    mask |= np.uint64(1) << np.uint64(i & 63)
                    count += 1
            masks[letter * words + word] = mask
        counts[letter] = min(count, 255)
    cuda.syncthreads()
    for word in range(cuda.threadIdx.x, 4, THREADS):
        signature[word] = _compute_signature_word(counts, word)
    cuda.syncthreads()


@device_function
def _offer_sequences(
    entries: Any, query: Any, events: Any, members: Any, costs: Any, cells: Any, buffer: Any, k: int
) -> int:
    """Align the rows of the sequences that passed both bounds, and return the new limit.

    Args:
        entries: Those sequences, the number of each one's first row among all their rows, their
            lower bounds, the number of sequences, and the number of rows.
        buffer: The block's keys, its counters, and its limit, which is the k-th best key.
    """
    (passed, starts, floors, count, total), (keys, counters, limit) = entries, buffer
    heads, rows, rank, wait, tile_rank = members
    base = int64(0)
    while base < total:
        entry = _find_entry(starts, count, base)
        end = starts[entry + 1] if entry + 1 < count else total
        s, member, max_cost = passed[entry], base - starts[entry], limit >> 32
        large, skipped = end - base >= STRETCH, int64(0)
        if floors[entry] > max_cost:
            skipped = end - base
        elif large and floors[entry] == max_cost:  # its rows can at best tie with the k-th
            skipped = min(
                end - base, _count_outranked(rows[s] + member, tile_rank, limit, counters)
            )
        if skipped:
            base += skipped
            continue
        if large and heads[s, LENGTH] == query[2] and max_cost < costs[0] + costs[1]:
            row = int64(heads[s, FIRST]), member, rows[s] + member
            _offer_paired(row, query, events, rank, wait, costs, (keys, counters, limit))
            base += STRETCH
        else:
            # Few rows are aligned before there is a limit, which narrows the band.
            stop = min(total, base + (THREADS if limit == NO_KEY else STRETCH))
            current = keys, counters, limit
            _offer_rows(entries, (base, stop), query, events, members, costs, cells, current)
            base = stop
        limit = trim_buffer(keys, counters, k, limit, k - 1 if limit == NO_KEY else 2 * k)
    return trim_buffer(keys, counters, k, limit, k)


@device_function
def _count_outranked(row: int, tile_rank: Any, limit: int, counters: Any) -> int:
    """Count the rows from `row` on that would lose a tie with the limit, judging by their tiles."""
    tile = row // TILE + cuda.threadIdx.x
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        counters[OPEN] = THREADS
    cuda.syncthreads()
    if tile < len(tile_rank) and tile_rank[tile] < limit & NO_RANK:
        cuda.atomic.min(counters, OPEN, cuda.threadIdx.x)
    cuda.syncthreads()
    return max(0, (row // TILE + counters[OPEN]) * TILE - row)


@device_function
def _offer_rows(
    entries: Any,
    span: Any,
    query: Any,
    events: Any,
    members: Any,
    costs: Any,
    cells: Any,
    buffer: Any,
) -> None:
    """Align a range of rows, and add those below the limit to the buffer."""
    (passed, starts, floors, count, _), (heads, rows, rank, wait, _) = entries, members
    (links, times, n, min_wait), (keys, counters, limit) = query, buffer
    for number in range(span[0] + cuda.threadIdx.x, span[1], THREADS):
        entry = _find_entry(starts, count, number)
        s, member = passed[entry], number - starts[entry]
        row, m = rows[s] + member, int64(heads[s, LENGTH])
        max_cost = (limit - 1 - int64(rank[row])) >> 32
        if floors[entry] <= max_cost and rank[row] != NO_RANK and wait[row] >= min_wait:
            at, limits = (int64(heads[s, FIRST]), m, member), (int64(floors[entry]), max_cost)
            cost = _compute_cost((links, times, n), events, at, costs, limits, cells)
            if cost <= max_cost:
                keys[cuda.atomic.add(counters, FOUND, 1)] = cost << 32 | int64(rank[row])


@device_function
def _offer_paired(
    at: Any, query: Any, events: Any, rank: Any, wait: Any, costs: Any, buffer: Any
) -> None:
    """Do as `_offer_rows` for a stretch of one sequence, if no step may be inserted or dropped."""
    (first, member, row), (links, times, n, min_wait) = at, query
    (steps, place, laid), (keys, counters, limit) = events, buffer
    sums, link, fixed = cuda.local.array(PER_THREAD, int32), int64(NO_STEP << 16), int64(0)
    for x in range(PER_THREAD):
        sums[x] = 0
    for i in range(n):
        link = int64(steps[first + i]) << 16 | link >> 16
        if (links[i] ^ link) >> 16:
            fixed += costs[2]
        elif links[i] == link and i:
            start, code = place[first + i] + member + cuda.threadIdx.x, int32(times[i])
            for x in range(PER_THREAD):
                gap = int32(abs(int32(int32(laid[uint64(start + x * THREADS)]) - code)))
                sums[x] += int32(int32(gap * int32(costs[3])) + 255) >> 8
    for x in range(PER_THREAD):
        if sums[x] <= int32((limit >> 32) - fixed):
            thread_row = row + x * THREADS + cuda.threadIdx.x
            key = (fixed + sums[x]) << 32 | int64(rank[thread_row])
            if key < limit and rank[thread_row] != NO_RANK and wait[thread_row] >= min_wait:
                keys[cuda.atomic.add(counters, FOUND, 1)] = key


@device_function
def _find_entry(starts: Any, count: int, number: int) -> int:
    """Return the index of the last of the ascending `starts` that is at most `number`."""
    low, high = int64(0), count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if starts[middle] <= number:
            low = middle
        else:
            high = middle - 1
    return low


def _compute_signatures(rows: SequenceIndex) -> Words:
    """Return the signature of each sequence, as an array of [sequence, 4]."""
    words = np.zeros((4, len(rows.heads)), np.uint32)
    codes = (JOHNSON >> 4 * np.arange(8) & 15).astype(np.uint32)
    for fold in range(min(FOLDS, len(rows.counts))):
        count = rows.counts[fold::FOLDS].sum(axis=0, dtype=np.uint8) & 7
        words[fold // 8] |= codes[count] << 4 * (fold % 8)
    words[3] |= rows.heads[:, LENGTH] << 16
    return np.ascontiguousarray(words.T)


@device_function
def _compute_signature_word(counts: Any, word: int) -> int:
    """Return one word of a query's signature, without the length."""
    bits = 0
    for fold in range(8 * word, min(8 * word + 8, FOLDS)):
        count = 0
        for letter in range(fold, LETTERS, FOLDS):
            count += int(counts[letter])
        bits |= (JOHNSON >> 4 * (count & 7) & 15) << 4 * (fold & 7)
    return bits


@device_function
def _bound_edits(query: Any, n: int, other: Any) -> int:
    """Return a lower bound on the edits between two sequences, from their signatures.

    An edit changes two counts by one, or else one count and the length.
    """
    gaps = (
        _count_bits(query[0] ^ other[0])
        + _count_bits(query[1] ^ other[1])
        + _count_bits(query[2] ^ other[2])
    )
    gaps += _count_bits((query[3] ^ other[3]) & 0xFFFF)
    longer = int32(abs(int32(int32(other[3] >> 16) - n)))
    return max(int32(int32(gaps + longer + 1) >> 1), longer)


if SIMULATED:

    def _count_bits(word: int) -> Any:
        return int(word).bit_count()

else:

    @device_function
    def _count_bits(word: int) -> Any:
        return int32(cuda.popc(uint32(word)))
