"""What the `align` twins share: rows grouped by their sequence of steps, queries, and costs.

A row is a case up to one of its events. Cases lie in the order of their steps, and their times
depth by depth, so the rows of one sequence have each of their times side by side.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled, read_only
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, Words
from cbr.kernels.runs import Ints

MAX_STEPS = 1000  # of one row or query; a pair then costs a million cells at most
MAX_COST = 255
NO_STEP = 2**16 - 1  # stands before the first one
LETTERS = 64  # the bounds tell steps apart modulo this
WORDS = -(-MAX_STEPS // 64)
FIRST, LENGTH, RANK, WAIT = range(4)  # the columns of `heads`

# A key is `cost << 32 | rank`, so one comparison orders by both.
FAR = 1 << 24
NO_KEY = FAR << 32

Steps = NDArray[np.uint16]


class Costs(NamedTuple):
    """From 0 to `MAX_COST`, for making a row of the query."""

    insert: int
    drop: int
    replace: int
    time: int  # of the widest gap between the codes of two times


class Chains(NamedTuple):
    """Cases as steps, each with a code for the time since the one before; 0 for the first."""

    offsets: Ints
    steps: Steps
    times: Codes

    def take(self, cases: Ints) -> Chains:
        lengths = np.diff(self.offsets)[cases]
        offsets = np.append(0, np.cumsum(lengths))
        events = np.arange(offsets[-1]) + np.repeat(self.offsets[cases] - offsets[:-1], lengths)
        return Chains(offsets, self.steps[events], self.times[events])


class Queries(NamedTuple):
    offsets: Ints
    links: Words  # `step << 16 | the step before`
    times: Codes
    min_wait: Words  # rows that waited less are passed over

    @staticmethod
    def of(chains: Chains, min_wait: Words) -> Queries:
        links = np.left_shift(chains.steps, 16, dtype=np.uint32)
        links[1:] |= chains.steps[:-1]
        links[chains.offsets[:-1]] |= NO_STEP
        return Queries(*map(read_only, (chains.offsets, links, chains.times, min_wait)))


class Events(NamedTuple):
    """Chains, laid out for the search."""

    steps: Steps  # case by case
    place: Words  # for each of those, where its time is
    times: Codes  # depth by depth


@dataclass(frozen=True, eq=False)
class Sequences:
    """Distinct sequences, the shortest first. Made by `group`."""

    steps: Steps
    place: Words
    times: Codes
    by_length: Ints  # where the sequences of each length begin
    heads: Words  # [sequence, 4]: its first row's first event, length, least rank, longest wait
    counts: Codes  # [letter, sequence], up to 255
    rows: Ints  # where each sequence's rows begin
    rank: Words  # of each row; NO_RANK for a gap between rows
    wait: Words
    tile_rank: Words  # the least in each TILE of rows

    def __len__(self) -> int:
        return len(self.rank)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Read-only, as those from a file are, so that a kernel is compiled once."""
        return {one.name: read_only(getattr(self, one.name)) for one in fields(self)}


def lay_out(chains: Chains, case_rank: Ints) -> tuple[Events, NDArray[np.bool_]]:
    """Also gives, for each place, whether another sequence begins there."""
    offsets, steps, times = chains
    buffers = [None, pa.py_buffer(2 * offsets), pa.py_buffer(steps)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(case_rank), buffers)
    ranks = pa.Array.from_buffers(pa.int64(), len(case_rank), [None, pa.py_buffer(case_rank)])
    order = pc.sort_indices(pa.table([texts, ranks], "ab"), [(name, "ascending") for name in "ab"])
    at_depth = np.bincount(np.diff(offsets), minlength=1)[::-1].cumsum()[::-1][1:]
    events = Events(steps, np.empty(len(steps), np.uint32), np.empty_like(times))
    begins = np.empty(len(steps), np.bool_)
    cases = np.frombuffer(order.buffers()[1] or b"", np.int64, len(order))
    given = read_only(offsets), read_only(steps), read_only(times), read_only(cases)
    _lay_out(*given, at_depth.cumsum() - at_depth, events.place, events.times, begins)
    return events, begins


def group(
    events: Events, begins: NDArray[np.bool_], first: Ints, length: Any, rank: Words, wait: Words
) -> Sequences:
    """The rows that begin with these events and have these lengths, by their sequences."""
    row_at = np.full(len(begins), -1, np.int64)
    row_at[events.place[first + length - 1]] = np.arange(len(first))
    place = np.flatnonzero(row_at >= 0)
    row, sequence = row_at[place], np.cumsum(begins, dtype=np.uint32)[place]
    del row_at
    leads = np.flatnonzero(np.diff(sequence, prepend=np.uint32(0)))
    members = np.diff(leads, append=len(row))
    rows = np.append(0, np.cumsum(place[leads + members - 1] - place[leads] + 1))
    slot = place + np.repeat(rows[:-1] - place[leads], members)
    ranks, waits = np.full(rows[-1], NO_RANK, np.uint32), np.zeros(rows[-1], np.uint32)
    ranks[slot], waits[slot] = rank[row], wait[row]
    heads = np.empty((len(leads), 4), np.uint32)
    heads[:, FIRST], heads[:, LENGTH] = first[row[leads]], length[row[leads]]
    heads[:, RANK] = np.minimum.reduceat(ranks, rows[:-1])
    heads[:, WAIT] = np.maximum.reduceat(waits, rows[:-1])
    letters = min(LETTERS, int(events.steps.max(initial=0)) + 1)
    counts = np.zeros((letters, len(leads)), np.uint8)
    _count(read_only(events.steps), heads, counts)
    by_length = heads[:, LENGTH].searchsorted(np.arange(heads[:, LENGTH].max(initial=0) + 2))
    tile_rank = np.minimum.reduceat(ranks, np.arange(0, len(ranks), TILE))
    return Sequences(*events, by_length, heads, counts, rows, ranks, waits, tile_rank)


@compiled(_nrt=False)
def _lay_out(
    offsets: Ints,
    steps: Steps,
    times: Codes,
    order: Ints,
    free: Ints,
    place: Words,
    laid: Codes,
    begins: NDArray[np.bool_],
) -> None:
    other = other_end = 0
    for case in order:
        first, differs = offsets[case], False
        for depth in range(offsets[case + 1] - first):
            event, at = first + depth, free[depth]
            differs = differs or other + depth >= other_end or steps[event] != steps[other + depth]
            place[event], laid[at], begins[at] = at, times[event], differs
            free[depth] += 1
        other, other_end = first, offsets[case + 1]


@compiled(_nrt=False)
def _count(steps: Steps, heads: Words, counts: Codes) -> None:
    for sequence in range(len(heads)):
        first = heads[sequence, FIRST]
        for event in range(first, first + heads[sequence, LENGTH]):
            letter = steps[event] % LETTERS
            counts[letter, sequence] += counts[letter, sequence] < 255
