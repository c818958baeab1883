"""What the alignment twins share: rows grouped by their steps, queries, and costs.

A row is a case up to one of its events. The times of the cases are stored by depth: those of all
first events, then those of all second events, and so on. Within a depth, cases are sorted by their
steps. So the rows of one sequence have each of their times side by side, and can be aligned
together.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled, to_read_only
from cbr.kernels.events import Ints
from cbr.kernels.nearest.rows import NO_RANK, TILE, Codes, Words

MAX_STEPS = 1000  # of one row or query; a pair then costs a million cells at most
MAX_COST = 255
NO_STEP = 2**16 - 1  # the previous step of a first event
LETTERS = 64  # the lower bounds see only a step's letter: its code modulo this
WORDS = -(-MAX_STEPS // 64)
FIRST, LENGTH, RANK, WAIT = range(4)  # the columns of `heads`

# A key is `cost << 32 | rank`, so one comparison orders by both.
FAR = 1 << 24
NO_KEY = FAR << 32

Steps = NDArray[np.uint16]


class EditCosts(NamedTuple):
    """The costs of the edits that turn a query into a row, each from 0 to `MAX_COST`."""

    insert: int
    drop: int
    replace: int
    time: int  # the cost of the largest gap between two time codes


class StepChains(NamedTuple):
    """Cases as steps, each with a code for the time since the previous step, or 0 for the first."""

    offsets: Ints
    steps: Steps
    times: Codes

    def take(self, cases: Ints) -> StepChains:
        lengths = np.diff(self.offsets)[cases]
        offsets = np.append(0, np.cumsum(lengths))
        events = np.arange(offsets[-1]) + np.repeat(self.offsets[cases] - offsets[:-1], lengths)
        return StepChains(offsets, self.steps[events], self.times[events])


class ChainBatch(NamedTuple):
    """A batch of queries, in the form that the CPU kernels read."""

    offsets: Ints
    links: Words  # `step << 16 | previous step`
    times: Codes
    min_wait: Words  # rows that waited less are skipped

    @staticmethod
    def from_chains(chains: StepChains, min_wait: Words) -> ChainBatch:
        links = np.left_shift(chains.steps, 16, dtype=np.uint32)
        links[1:] |= chains.steps[:-1]
        links[chains.offsets[:-1]] |= NO_STEP
        return ChainBatch(*map(to_read_only, (chains.offsets, links, chains.times, min_wait)))


class ChainEvents(NamedTuple):
    """The events of the stored cases, laid out for the search."""

    steps: Steps  # case by case
    place: Words  # for each event, its position in `times`
    times: Codes  # depth by depth


@dataclass(frozen=True, eq=False)
class SequenceIndex:
    """The index: the distinct sequences, shortest first, and their rows. See `group_rows`."""

    steps: Steps
    place: Words
    times: Codes
    by_length: Ints  # where the sequences of each length begin
    heads: Words  # [sequence, 4]: an example's first event, length, lowest rank, longest wait
    counts: Codes  # [letter, sequence], up to 255
    rows: Ints  # where each sequence's rows begin
    rank: Words  # of each row; NO_RANK for a gap between rows
    wait: Words
    tile_rank: Words  # the lowest rank in each TILE of rows

    def __len__(self) -> int:
        return len(self.rank)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by name. They are read-only, so that kernels are compiled only once."""
        return {field.name: to_read_only(getattr(self, field.name)) for field in fields(self)}


def lay_out_chains(chains: StepChains, case_rank: Ints) -> tuple[ChainEvents, NDArray[np.bool_]]:
    """Lay out the events of the cases for the search.

    Also return a flag for each position in `times`, which is set where a new sequence begins.
    """
    offsets, steps, times = chains
    buffers = [None, pa.py_buffer(2 * offsets), pa.py_buffer(steps)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(case_rank), buffers)
    ranks = pa.Array.from_buffers(pa.int64(), len(case_rank), [None, pa.py_buffer(case_rank)])
    order = pc.sort_indices(pa.table([texts, ranks], "ab"), [(name, "ascending") for name in "ab"])
    at_depth = np.bincount(np.diff(offsets), minlength=1)[::-1].cumsum()[::-1][1:]
    events = ChainEvents(steps, np.empty(len(steps), np.uint32), np.empty_like(times))
    begins = np.empty(len(steps), np.bool_)
    cases = np.frombuffer(order.buffers()[1] or b"", np.int64, len(order))
    inputs = to_read_only(offsets), to_read_only(steps), to_read_only(times), to_read_only(cases)
    _lay_out_times(*inputs, at_depth.cumsum() - at_depth, events.place, events.times, begins)
    return events, begins


def group_rows(
    events: ChainEvents,
    begins: NDArray[np.bool_],
    first: Ints,
    length: Any,
    rank: Words,
    wait: Words,
) -> SequenceIndex:
    """Group rows by their sequences. A row is given by its `first` event and its `length`."""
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
    _count_letters(to_read_only(events.steps), heads, counts)
    by_length = heads[:, LENGTH].searchsorted(np.arange(heads[:, LENGTH].max(initial=0) + 2))
    tile_rank = np.minimum.reduceat(ranks, np.arange(0, len(ranks), TILE))
    return SequenceIndex(*events, by_length, heads, counts, rows, ranks, waits, tile_rank)


@compiled(_nrt=False)
def _lay_out_times(
    offsets: Ints,
    steps: Steps,
    times: Codes,
    order: Ints,
    next_free: Ints,
    place: Words,
    laid: Codes,
    begins: NDArray[np.bool_],
) -> None:
    """Store the times by depth. `next_free` has the next free position at each depth."""
    previous = previous_end = 0
    for case in order:
        first, differs = offsets[case], False
        for depth in range(offsets[case + 1] - first):
            event, at = first + depth, next_free[depth]
            differs = (
                differs
                or previous + depth >= previous_end
                or steps[event] != steps[previous + depth]
            )
            place[event], laid[at], begins[at] = at, times[event], differs
            next_free[depth] += 1
        previous, previous_end = first, offsets[case + 1]


@compiled(_nrt=False)
def _count_letters(steps: Steps, heads: Words, counts: Codes) -> None:
    """Count the letters in each sequence, up to 255."""
    for sequence in range(len(heads)):
        first = heads[sequence, FIRST]
        for event in range(first, first + heads[sequence, LENGTH]):
            letter = steps[event] % LETTERS
            counts[letter, sequence] += counts[letter, sequence] < 255
