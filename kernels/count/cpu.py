"""The serial and CPU twins of `count_pairs`. Each range of cases fills its own table."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.events import Codes, Ints
from cbr.kernels.threads import map_in_threads

from .pairs import (
    HASH_MULTIPLIER,
    MAX_PROBES,
    SECOND_US,
    CodedEvents,
    PairCounts,
    PairKind,
    count_in_table,
    sum_pairs,
)


def count_pairs(kind: PairKind, events: CodedEvents, runs: list[tuple[int, int]]) -> PairCounts:
    """Count each range of cases in a thread, and add up the results."""
    parts = map_in_threads(lambda run: _count_range(kind, events, *run), runs)
    return parts[0] if len(parts) == 1 else sum_pairs(parts)


def _count_range(kind: PairKind, events: CodedEvents, first: int, last: int) -> PairCounts:
    offsets, groups = events.offsets[first : last + 1], events.groups[first:last]
    kernel = {
        "flow": _count_flow,
        "triple": _count_triples,
        "handover": _count_handovers,
        "together": _count_together,
    }[kind]
    extra = (events.time_us,) if kind == "flow" else ()

    def fill(shape: tuple[int, int], hashed: bool) -> Ints | None:
        table = np.zeros(shape, np.int64)
        fits = kernel(offsets, events.codes, events.n, groups, table, hashed, *extra)
        return table if fits else None

    timed = kind == "flow" and len(events.time_us) > 0
    return count_in_table(fill, events.key_space, int(offsets[-1] - offsets[0]), timed)


# The kernels return whether the table had room. Unsigned indices skip Numba's check for negatives.
unsigned = np.uint64


@compiled(inline="always")
def _find_row(table: Ints, key: int) -> int:
    """Find or claim the row of a key in a hash table. Return -1 if the table is full."""
    mask = len(table) - 1
    row: Any = np.int64((np.uint64(key) * HASH_MULTIPLIER) >> np.uint64(32))
    for _ in range(MAX_PROBES):
        row = (row + 1) & mask
        if table[unsigned(row), -1] == 0:
            table[unsigned(row), -1] = key + 1
        if table[unsigned(row), -1] == key + 1:
            return row
    return -1


@compiled
def _count_flow(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool, time_us: Ints
) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        for event in range(offsets[case] + 1, offsets[case + 1]):
            a, b = codes[unsigned(event - 1)], codes[unsigned(event)]
            if a < 0 or b < 0:
                continue
            row = _find_row(table, base + a * n + b) if hashed else base + a * n + b
            if row < 0:
                return False
            table[unsigned(row), 0] += 1
            if len(time_us):
                wait_us = np.uint64(time_us[unsigned(event)] - time_us[unsigned(event - 1)])
                table[unsigned(row), 1] += np.int64(wait_us // np.uint64(SECOND_US))
                table[unsigned(row), 2] += np.int64(wait_us % np.uint64(SECOND_US))
    return True


@compiled
def _count_triples(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool
) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        for event in range(offsets[case] + 2, offsets[case + 1]):
            a, b = codes[unsigned(event)], codes[unsigned(event - 1)]
            if codes[unsigned(event - 2)] != a or a == b or a < 0 or b < 0:
                continue
            row = _find_row(table, base + a * n + b) if hashed else base + a * n + b
            if row < 0:
                return False
            table[unsigned(row), 0] += 1
    return True


@compiled
def _count_handovers(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool
) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        a = -1
        for event in range(offsets[case], offsets[case + 1]):
            b = codes[unsigned(event)]
            if b < 0:
                continue
            if a >= 0:
                row = _find_row(table, base + a * n + b) if hashed else base + a * n + b
                if row < 0:
                    return False
                table[unsigned(row), 0] += 1
            a = b
    return True


@compiled
def _count_together(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool
) -> bool:
    last_case, team = np.full(n, -1, np.int64), np.empty(n, np.int64)
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        size = 0
        for event in range(offsets[case], offsets[case + 1]):
            code = codes[unsigned(event)]
            if code < 0 or last_case[unsigned(code)] == case:
                continue
            for member in range(size):
                key = base + min(team[member], code) * n + max(team[member], code)
                row = _find_row(table, key) if hashed else key
                if row < 0:
                    return False
                table[unsigned(row), 0] += 1
            last_case[unsigned(code)], team[unsigned(size)] = case, code
            size += 1
    return True
