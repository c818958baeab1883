"""The GPU kernel of `align`. A block answers one query at a time, in the stages of `serial`.

Few sequences pass a stage, so those that do wait in shared memory until there is one for each
thread.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int32, int64, uint8, uint32, uint64

from cbr.kernels.gpu import cached_kernel, cuda
from cbr.kernels.nearest.candidates import FOUND, LISTED, device, trim
from cbr.kernels.nearest.ptx import load_four
from cbr.kernels.nearest.rows import NO_RANK

from . import pair
from .passed import EACH, QUERY, STRETCH, THREADS, offer_all
from .sequences import FAR, FIRST, LENGTH, LETTERS, MAX_STEPS, NO_KEY, NO_STEP, RANK, WAIT, WORDS
from .signatures import least_edits, word_of

ONE = 1 << 40  # `total` counts the passed sequences in these, and their rows below
CELLS, CARRIES, MASKS = MAX_STEPS + 1, 2 * WORDS, LETTERS * WORDS
LISTS, PASSES = STRETCH + THREADS, 2 * THREADS

_least_cost, _count_edits = map(device, (pair.least_cost, pair.count_edits))


@cached_kernel
def search(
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
    asked: Any,
    buffers: Any,
    out: Any,
) -> None:
    """`asked` has the costs, a counter of the queries taken, and then for each query its number,
    first event, length and least wait. Each block has a buffer of keys: a power of two of them,
    with room for twice k and a stretch. `out` is [cost or rank, query, k]."""
    links = cuda.shared.array(MAX_STEPS, uint32)  # the simulator tells these apart by their lines
    times = cuda.shared.array(MAX_STEPS, uint8)
    masks = cuda.shared.array(MASKS, uint64)
    counts = cuda.shared.array(LETTERS, int32)
    signature = cuda.shared.array(4, uint32)
    counters = cuda.shared.array(4, int32)
    listed = cuda.shared.array(LISTS, uint32)  # the sequences whose edits are to be counted
    passed = cuda.shared.array(PASSES, uint32)  # those whose rows are to be aligned
    starts = cuda.shared.array(PASSES, int64)
    floors = cuda.shared.array(PASSES, int32)
    total = cuda.shared.array(1, int64)
    cells = cuda.local.array(CELLS, int32), cuda.local.array(MAX_STEPS, uint8)
    carries = cuda.local.array(CARRIES, uint64)
    costs = asked[0, 0], asked[0, 1], asked[0, 2], asked[0, 3]
    me, keys, k = int64(cuda.threadIdx.x), buffers[cuda.blockIdx.x], out.shape[2]
    least, longest = min(costs[0], costs[1], costs[2]), len(by_length) - 2
    while True:
        cuda.syncthreads()
        if me == 0:
            counters[QUERY] = 2 + cuda.atomic.add(asked, (1, 0), 1)
            counters[LISTED] = counters[FOUND] = total[0] = 0
        cuda.syncthreads()
        turn, limit = counters[QUERY], int64(NO_KEY)
        if turn >= len(asked):
            return
        q, begin, n, min_wait = asked[turn, 0], asked[turn, 1], asked[turn, 2], asked[turn, 3]
        for i in range(me, n, THREADS):
            before = int64(all_steps[begin + i - 1]) if i else NO_STEP
            links[i], times[i] = int64(all_steps[begin + i]) << 16 | before, all_times[begin + i]
        _describe(links, n, masks, counts, signature)
        own = signature[0], signature[1], signature[2], signature[3]
        # Each round takes the sequences whose bounds lie above `low`, and up to `high`.
        low = high = int64(-1)
        at = stop = int64(0)
        while True:
            cuda.syncthreads()
            waiting, ready = int64(counters[LISTED]), int64(total[0])
            cuda.syncthreads()
            if ready >= THREADS * ONE or (ready and at >= stop and not waiting):
                entries = passed, starts, floors, ready // ONE, ready % ONE
                query, members = (links, times, n, min_wait), (heads, rows, rank, wait, tile_rank)
                events, found = (steps, place, laid), (keys, counters, limit)
                limit = offer_all(entries, query, events, members, costs, cells, found, k)
                if me == 0:
                    total[0] = 0
            elif waiting >= THREADS or (waiting and at >= stop):
                if me < waiting:
                    s = listed[waiting - 1 - me]
                    head = load_four(heads, 4 * int64(s))
                    first, m = int64(head[FIRST]), int64(head[LENGTH])
                    most = (limit - 1 - int64(head[RANK])) >> 32
                    if head[WAIT] >= min_wait and most >= 0:
                        allowed = int64(uint32(most) // uint32(least)) if least else FAR
                        edits = _count_edits(masks, n, steps, first, m, allowed, carries)
                        bound = _least_cost(edits, n, m, costs)
                        if bound <= most:
                            before = cuda.atomic.add(total, 0, ONE + rows[s + 1] - rows[s])
                            entry = before // ONE
                            passed[entry], starts[entry], floors[entry] = s, before % ONE, bound
                if me == 0:
                    counters[LISTED] = max(0, waiting - THREADS)
            elif at < stop:
                wanted = uint32(0)
                for x in range(EACH):  # without a branch, so that the loads overlap
                    other = load_four(signatures, 4 * min(at + me + x * THREADS, stop - 1))
                    edits = least_edits(own, n, other)
                    within = (edits > int32(low)) & (edits <= int32(high))
                    wanted = uint32(wanted | uint32(within) << x)
                for x in range(EACH if wanted else 0):
                    if wanted >> x & 1 and at + me + x * THREADS < stop:
                        listed[cuda.atomic.add(counters, LISTED, 1)] = at + me + x * THREADS
                at += STRETCH
            elif high < max(n, longest) and (high + 1) * least <= limit >> 32:
                low, high = high, max(high + 1 + max(high, 0) // 2, n // 16)
                high = min(high, (limit >> 32) // least) if least else high
                at = by_length[min(max(n - high, 0), longest + 1)]
                stop = by_length[min(n + high, longest) + 1]
            else:
                break
        trim(keys, counters, k, limit, 0)
        for i in range(me, k, THREADS):
            filled = i < counters[FOUND]
            out[0, q, i] = keys[i] >> 32 if filled else -1
            out[1, q, i] = keys[i] & NO_RANK if filled else -1


@device
def _describe(links: Any, n: int, masks: Any, counts: Any, signature: Any) -> None:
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
        signature[word] = word_of(counts, word)
    cuda.syncthreads()
