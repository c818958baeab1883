"""What the twins of `count_pairs` share: their input, their table of sums and their result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cbr.kernels.events import Codes, Ints

SECOND_US = 1_000_000
MAX_PROBES = 128  # a hash table in which a key must search further than this counts as full
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


PairKind = Literal["flow", "triple", "handover", "together"]
KINDS: tuple[PairKind, ...] = ("flow", "triple", "handover", "together")


class CodedEvents(NamedTuple):
    """One column of a log, as codes below `n`, or -1 where a value is missing.

    Case `i` owns `codes[offsets[i]:offsets[i + 1]]`. If `time_us` is given, which must ascend
    within each case, the flow also sums its waits. If `groups` gives each case a number below
    `n_groups`, each group is counted separately.
    """

    offsets: Ints
    codes: Codes
    n: int
    time_us: Ints = np.empty(0, np.int64)
    groups: Codes = np.empty(0, np.int32)
    n_groups: int = 1

    @property
    def key_space(self) -> int:
        """The number of possible keys."""
        return self.n_groups * self.n**2


class PairCounts(NamedTuple):
    """The pairs that occur and their counts, sorted by the key `(group * n + a) * n + b`.

    A pair's waits add up to `wait_s` seconds plus `wait_us` microseconds, which are under a
    million. A single int64 of microseconds would overflow at a million waits of four months.
    """

    keys: Ints
    counts: Ints
    wait_s: Ints
    wait_us: Ints


def sum_pairs(parts: Sequence[PairCounts]) -> PairCounts:
    """Add up the counts of equal keys. The parts may be unsorted, and may repeat keys."""
    keys, *sums = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    first = np.flatnonzero(np.diff(keys, prepend=-1))
    return _carry_seconds(keys[first], *(np.add.reduceat(column[order], first) for column in sums))


def count_in_table(
    fill: Callable[[tuple[int, int], bool], Ints | None], key_space: int, events: int, timed: bool
) -> PairCounts:
    """Count into a table, enlarging it until all pairs fit, and return the pairs.

    `fill(shape, hashed)` returns the filled table, or None if it was too small. A row holds a count
    and, if `timed`, the two sums of waits. In a plain table the key is the row's number. In a hash
    table, whose size is a power of two, a last column holds the key plus one.
    """
    size = 1 << min(max(events.bit_length(), 8), 16)
    width = 3 if timed else 1
    while True:
        hashed = key_space > 4 * size
        table = fill((size, width + 1) if hashed else (max(key_space, 1), width), hashed)
        if table is not None:
            break
        size *= 4
    keys = rows = np.flatnonzero(table[:, 0] != 0)
    if hashed:
        rows = rows[np.argsort(table[rows, -1])]
        keys = table[rows, -1] - 1
    if timed:
        return _carry_seconds(keys, table[rows, 0], table[rows, 1], table[rows, 2])
    zeros = np.broadcast_to(np.int64(0), len(keys))
    return PairCounts(keys, table[:, 0][rows], zeros, zeros)


def _carry_seconds(keys: Ints, counts: Ints, wait_s: Ints, wait_us: Ints) -> PairCounts:
    carry, wait_us = np.divmod(wait_us, SECOND_US)
    return PairCounts(keys, counts, wait_s + carry, wait_us)
