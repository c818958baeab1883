"""The serial and CPU twins of `count_pairs`. Each range of cases fills its own table."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.kernels.compiling import compiled
from cbr.kernels.runs import Codes, Ints
from cbr.kernels.threads import in_threads

from .pairs import GOLDEN, PROBES, SECOND_US, Events, Kind, Pairs, summed, tally


def count(kind: Kind, events: Events, runs: list[tuple[int, int]]) -> Pairs:
    """Count each range of cases in a thread, and add up the results."""
    parts = in_threads(lambda run: _count_run(kind, events, *run), runs)
    return parts[0] if len(parts) == 1 else summed(parts)


def _count_run(kind: Kind, events: Events, first: int, last: int) -> Pairs:
    offsets, groups = events.offsets[first : last + 1], events.groups[first:last]
    kernel = {"flow": _flow, "triple": _triple, "handover": _handover, "together": _together}[kind]
    extra = (events.time_us,) if kind == "flow" else ()

    def fill(shape: tuple[int, int], hashed: bool) -> Ints | None:
        table = np.zeros(shape, np.int64)
        fits = kernel(offsets, events.codes, events.n, groups, table, hashed, *extra)
        return table if fits else None

    timed = kind == "flow" and len(events.time_us) > 0
    return tally(fill, events.key_space, int(offsets[-1] - offsets[0]), timed)


# The kernels return whether the table had room. Unsigned indices skip Numba's check for negatives.
at = np.uint64


@compiled(inline="always")
def _row(table: Ints, key: int) -> int:
    """Find or claim the row of a key in a hash table. Return -1 if the table is full."""
    mask = len(table) - 1
    row: Any = np.int64((np.uint64(key) * GOLDEN) >> np.uint64(32))
    for _ in range(PROBES):
        row = (row + 1) & mask
        if table[at(row), -1] == 0:
            table[at(row), -1] = key + 1
        if table[at(row), -1] == key + 1:
            return row
    return -1


@compiled
def _flow(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool, time_us: Ints
) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        for event in range(offsets[case] + 1, offsets[case + 1]):
            a, b = codes[at(event - 1)], codes[at(event)]
            if a < 0 or b < 0:
                continue
            row = _row(table, base + a * n + b) if hashed else base + a * n + b
            if row < 0:
                return False
            table[at(row), 0] += 1
            if len(time_us):
                wait_us = np.uint64(time_us[at(event)] - time_us[at(event - 1)])
                table[at(row), 1] += np.int64(wait_us // np.uint64(SECOND_US))
                table[at(row), 2] += np.int64(wait_us % np.uint64(SECOND_US))
    return True


@compiled
def _triple(offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        for event in range(offsets[case] + 2, offsets[case + 1]):
            a, b = codes[at(event)], codes[at(event - 1)]
            if codes[at(event - 2)] != a or a == b or a < 0 or b < 0:
                continue
            row = _row(table, base + a * n + b) if hashed else base + a * n + b
            if row < 0:
                return False
            table[at(row), 0] += 1
    return True


@compiled
def _handover(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool
) -> bool:
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        a = -1
        for event in range(offsets[case], offsets[case + 1]):
            b = codes[at(event)]
            if b < 0:
                continue
            if a >= 0:
                row = _row(table, base + a * n + b) if hashed else base + a * n + b
                if row < 0:
                    return False
                table[at(row), 0] += 1
            a = b
    return True


@compiled
def _together(
    offsets: Ints, codes: Codes, n: int, groups: Codes, table: Ints, hashed: bool
) -> bool:
    last_case, team = np.full(n, -1, np.int64), np.empty(n, np.int64)
    for case in range(len(offsets) - 1):
        base = groups[case] * n * n if len(groups) else 0
        size = 0
        for event in range(offsets[case], offsets[case + 1]):
            code = codes[at(event)]
            if code < 0 or last_case[at(code)] == case:
                continue
            for member in range(size):
                key = base + min(team[member], code) * n + max(team[member], code)
                row = _row(table, key) if hashed else key
                if row < 0:
                    return False
                table[at(row), 0] += 1
            last_case[at(code)], team[at(size)] = case, code
            size += 1
    return True
