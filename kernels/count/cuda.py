"""The CUDA twin of `count_pairs`, with a thread for each event and no sorting.

Each block sums the first pairs that it meets in shared memory, which avoids contention for the
common pairs. All other pairs are added straight to the table in global memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.events import Ints
from cbr.kernels.gpu import SIMULATED, cached_kernel, cuda, device_function

from .pairs import (
    HASH_MULTIPLIER,
    KINDS,
    MAX_PROBES,
    SECOND_US,
    CodedEvents,
    PairCounts,
    PairKind,
    count_in_table,
)

FLOW, TRIPLE, HANDOVER, TOGETHER = range(len(KINDS))
# Numba warns the user of a launch with fewer than 128 blocks.
THREADS, FEWEST_BLOCKS, MOST_BLOCKS, CACHE = (4, 1, 2, 8) if SIMULATED else (256, 128, 2048, 1024)
WORD = 1 << 32


class DeviceEvents:
    """A log's column on the device, which can be counted any number of times."""

    def __init__(self, events: CodedEvents) -> None:
        self.events = events
        self.size = int(events.offsets[-1])
        self.codes = _upload(events.codes)
        self.time_us = _upload(events.time_us)
        self.groups = _upload(events.groups)
        self.case = cuda.device_array(max(self.size, 1), np.int32)
        self.first = cuda.device_array(max(self.size, 1), np.bool_)
        offsets = _upload(events.offsets)
        _number_cases[_count_blocks(len(events.offsets)), THREADS](offsets, self.case)
        cuda.synchronize()

    def count(self, kind: PairKind) -> PairCounts:
        launch = _count_blocks(self.size), THREADS
        timed = kind == "flow" and len(self.events.time_us) > 0
        grouped = len(self.events.groups) > 0
        if kind == "together":
            _mark_first[launch](self.size, self.case, self.codes, self.first)

        def fill(shape: tuple[int, int], hashed: bool) -> Ints | None:
            # An extra last row flags a full table, so that one copy fetches the flag too.
            table = cuda.device_array((shape[0] + 1, shape[1]), np.int64)
            _clear[_count_blocks(shape[0] + 1), THREADS](table)
            _count_kernel[launch](
                KINDS.index(kind), self.size, self.events.n, self.case, self.codes, self.first,
                self.time_us, timed, self.groups, grouped, table, hashed,
            )  # fmt: skip
            filled = table.copy_to_host()
            return None if filled[-1, 0] else filled[:-1]

        return count_in_table(fill, self.events.key_space, self.size, timed)


def _upload(array: Any) -> Any:
    """Copy an array to the device, which accepts neither empty nor read-only arrays."""
    if not len(array):
        array = np.zeros(1, array.dtype)
    device = cuda.device_array(len(array), array.dtype)
    device.copy_to_device(np.ascontiguousarray(array))
    return device


def _count_blocks(items: int) -> int:
    return max(FEWEST_BLOCKS, min(MOST_BLOCKS, items // THREADS + 1))


@cached_kernel
def _number_cases(offsets: Any, case: Any) -> None:
    """Write the number of its case for each event."""
    for number in range(cuda.grid(1), len(offsets) - 1, cuda.gridsize(1)):
        for event in range(offsets[number], offsets[number + 1]):
            case[event] = number


@cached_kernel
def _clear(table: Any) -> None:
    for row in range(cuda.grid(1), table.shape[0], cuda.gridsize(1)):
        for column in range(table.shape[1]):
            table[row, column] = 0


@cached_kernel
def _mark_first(size: int, case: Any, codes: Any, first: Any) -> None:
    """Flag the events at which a code first occurs in its case."""
    for event in range(cuda.grid(1), size, cuda.gridsize(1)):
        code, event_case, before = codes[event], case[event], event - 1
        new = code >= 0
        while new and before >= 0 and case[before] == event_case:
            new = codes[before] != code
            before -= 1
        first[event] = new


@device_function
def _hash(key: int) -> Any:
    return np.int64((np.uint64(key) * HASH_MULTIPLIER) >> np.uint64(32))


@device_function
def _add_to_table(table: Any, hashed: bool, key: int, column: int, amount: int) -> None:
    if not hashed:
        cuda.atomic.add(table, (key, column), amount)
        return
    size, last = table.shape[0] - 1, table.shape[1] - 1
    row = _hash(key)
    for _ in range(MAX_PROBES):
        row = (row + 1) & (size - 1)
        owner = table[row, last]
        if owner == 0:
            owner = cuda.atomic.cas(table, (row, last), 0, key + 1)
        if owner == 0 or owner == key + 1:
            cuda.atomic.add(table, (row, column), amount)
            return
        if table[size, 0]:
            return
    table[size, 0] = 1


@device_function
def _find_cache_slot(owners: Any, key: int) -> int:
    """Find or claim a key's slot in the block's cache. Return -1 if both its slots are taken."""
    slot = _hash(key) & (CACHE - 1)
    for _ in range(2):
        owner = owners[slot]
        if owner == 0:
            owner = cuda.atomic.cas(owners, slot, 0, key + 1)
        if owner == 0 or owner == key + 1:
            return slot
        slot ^= 1
    return -1


@device_function
def _add(
    sums: Any, slot: int, table: Any, hashed: bool, key: int, column: int, amount: int
) -> None:
    """Add to a key's sum in the block's cache, or in the table if it has no slot.

    Shared memory adds only 32 bits quickly, so any overflow goes to the table too.
    """
    if slot >= 0 and amount < WORD:
        before = cuda.atomic.add(sums, (column, slot), np.uint32(amount))
        amount = int(np.int64(before) + amount) & WORD
    if amount:
        _add_to_table(table, hashed, key, column, amount)


@device_function
def _find_source(kind: int, case: Any, codes: Any, event: int) -> int:
    """Return the `a` of the pair (a, b) that ends at this event, or -1 if there is none."""
    before = event - 1
    if kind == HANDOVER:
        while before >= 0 and codes[before] < 0 and case[before] == case[event]:
            before -= 1
    if before < 0 or case[before] != case[event]:
        return -1
    if kind == TRIPLE:
        back = before > 0 and case[before - 1] == case[event] and codes[before - 1] == codes[event]
        if not back or codes[before] == codes[event]:
            return -1
    return int(codes[before])


@cached_kernel
def _count_kernel(
    kind: int, size: int, n: int, case: Any, codes: Any, first: Any,
    time_us: Any, timed: bool, groups: Any, grouped: bool, table: Any, hashed: bool,
) -> None:  # fmt: skip
    owners = cuda.shared.array(CACHE, np.int64)
    sums = cuda.shared.array((3, CACHE), np.uint32)
    for slot in range(cuda.threadIdx.x, CACHE, THREADS):
        owners[slot] = 0
        for column in range(3):
            sums[column, slot] = 0
    cuda.syncthreads()

    for event in range(cuda.grid(1), size, cuda.gridsize(1)):
        b, event_case = int(codes[event]), case[event]
        base = np.int64(groups[event_case]) * n * n if grouped else 0
        if kind == TOGETHER:
            before = event - 1 if first[event] else -1
            while before >= 0 and case[before] == event_case:
                if first[before]:
                    a = int(codes[before])
                    key = base + min(a, b) * n + max(a, b)
                    _add(sums, _find_cache_slot(owners, key), table, hashed, key, 0, 1)
                before -= 1
            continue
        a = _find_source(kind, case, codes, event) if b >= 0 else -1
        if a >= 0:
            key = base + (b * n + a if kind == TRIPLE else a * n + b)
            slot = _find_cache_slot(owners, key)
            _add(sums, slot, table, hashed, key, 0, 1)
            if timed:
                wait_us = time_us[event] - time_us[event - 1]
                wait_s = np.int64(np.uint64(wait_us) // np.uint64(SECOND_US))
                _add(sums, slot, table, hashed, key, 1, wait_s)
                _add(sums, slot, table, hashed, key, 2, wait_us - wait_s * SECOND_US)

    cuda.syncthreads()
    for slot in range(cuda.threadIdx.x, CACHE, THREADS):
        for column in range(3):
            if sums[column, slot]:
                _add_to_table(table, hashed, owners[slot] - 1, column, np.int64(sums[column, slot]))
