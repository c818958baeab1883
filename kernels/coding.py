"""Turn cases into the rows of an index: a one-byte code for each feature, and a rank.

A number is coded by its position among at most 255 sorted edges (`QuantileScales`), and the time
spent on a link by its square root (`LinkCoder`). A row's rank breaks ties in a search.

The rows of a case are adjacent. They are ranked by their case's rank, and then by their position.
So ranges of rows that hold different cases can be ranked in parallel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from .compiling import compiled, to_read_only
from .events import Codes, Ints

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]

_SEARCHES_AT_ONCE = 256
Words = NDArray[np.uint32]


class CodeBuffer(NamedTuple):
    """The output buffer for the codes of rows in several blocks, each with its own columns."""

    rows: Ints  # for each row, the index of its value
    block: Codes
    start: Ints  # where each row begins in `codes`
    codes: Bytes


class QuantileScales(NamedTuple):
    """The scales that turn one feature into codes: one for each block that uses the feature."""

    place: Ints  # for each block, the index of its scale, or -1
    column: Ints
    edges: Floats  # [scale, 256], the last of them infinite
    codes: Bytes  # [scale, edge, 2]: for values just below the edge, and for values equal to it

    @staticmethod
    def from_edges(
        blocks: int, scales: Sequence[tuple[int, int, Sequence[float], Sequence[int]]]
    ) -> QuantileScales:
        """Build the arrays from a list of (block, column, edges, codes).

        `codes` has the code of the values below each edge, and then that of the values above all
        edges. A value that equals an edge gets the mean of the codes on its two sides.
        """
        place, column = np.full(blocks, -1), np.empty(len(scales), np.int64)
        edges, sides = np.full((len(scales), 256), np.inf), np.empty((len(scales), 257), np.int64)
        for i, (block, column[i], scale_edges, below) in enumerate(scales):
            place[block], edges[i, : len(scale_edges)] = i, scale_edges
            sides[i], sides[i, : len(below)] = below[-1], below
        codes = np.stack([sides[:, :-1], (sides[:, :-1] + sides[:, 1:]) // 2], axis=2)
        return QuantileScales(place, column, edges, codes.astype(np.uint8))

    def encode(self, values: NDArray[Any], cells: CodeBuffer) -> None:
        """Write the codes of the values to this feature's columns of `cells`."""
        _encode_values(np.require(values, np.float64, ["C", "W"]), *cells, *self)

    def build_table(self, values: Floats) -> Bytes:
        """Return the code of each value on each scale, as an array of [scale, value]."""
        blocks = np.flatnonzero(self.place >= 0).astype(np.int32)
        table, rows = np.empty((len(blocks), len(values)), np.uint8), np.arange(len(values))
        start = np.arange(table.size) - self.column[self.place[blocks]].repeat(len(values))
        block = blocks.repeat(len(values))
        self.encode(values, CodeBuffer(np.tile(rows, len(blocks)), block, start, table.reshape(-1)))
        return table[self.place[blocks].argsort()]

    def look_up(self, table: Bytes, places: Codes, cells: CodeBuffer) -> None:
        """Do as `encode`, for values given as columns of a table from `build_table`.

        -1 stands for the last column.
        """
        _look_up(np.require(places, np.int32, ["C", "W"]), *cells, self.place, self.column, table)


@compiled
def _encode_values(
    values: Floats,
    rows: Ints,
    block: Codes,
    start: Ints,
    out: Bytes,
    places: Ints,
    column: Ints,
    edges: Floats,
    codes: Bytes,
) -> None:
    """Code the values by binary search among the edges.

    The searches have no branches, which the processor would often mispredict. Many searches advance
    together, because each step of one search has to wait for its previous step.
    """
    flat_edges, flat_codes = edges.reshape(-1), codes.reshape(-1)
    value = np.empty(_SEARCHES_AT_ONCE)
    at, cell = np.empty(_SEARCHES_AT_ONCE, np.uint64), np.empty(_SEARCHES_AT_ONCE, np.uint64)
    for first in range(0, len(rows), _SEARCHES_AT_ONCE):
        count = uint64(0)
        for i in range(uint64(first), uint64(min(first + _SEARCHES_AT_ONCE, len(rows)))):
            if places[uint64(block[i])] >= 0:
                scale = uint64(places[uint64(block[i])])
                value[count], cell[count] = values[uint64(rows[i])], start[i] + column[scale]
                at[count], count = scale << uint64(8), count + uint64(1)
        for step in range(7, -1, -1):
            half = uint64(1 << step)
            for i in range(count):
                at[i] += uint64(flat_edges[at[i] + half - uint64(1)] < value[i]) * half
        for i in range(count):
            out[cell[i]] = flat_codes[at[i] + at[i] + uint64(flat_edges[at[i]] == value[i])]


@compiled
def _look_up(
    values: Codes,
    rows: Ints,
    block: Codes,
    start: Ints,
    out: Bytes,
    places: Ints,
    column: Ints,
    table: Bytes,
) -> None:
    for i in range(len(rows)):
        if places[uint64(block[i])] >= 0:
            scale = uint64(places[uint64(block[i])])
            out[uint64(start[i] + column[scale])] = table[scale, values[uint64(rows[i])]]


class LinkTimes(NamedTuple):
    """The time that cases spent on links, as arrays of [case, link]."""

    codes: Bytes  # 0 where the link was not taken
    taken: NDArray[np.bool_]
    spent_us: NDArray[np.float64]  # only the last case's, unless all were asked for


class LinkCoder(NamedTuple):
    """Codes the time that cases spend on a fixed set of links.

    A link that was taken gets the code `floor + (255 - floor) * sqrt(time / scale)`, up to 255.
    """

    steps: Ints  # the steps that occur in any link, ascending
    # [from, to] by position in `steps`, with other steps last: the link's column, or -1.
    columns: NDArray[np.int16]
    floor: NDArray[np.float64]
    scale_us: float

    @staticmethod
    def from_keys(keys: list[int], n: int, floor: NDArray[Any], scale_us: int) -> LinkCoder:
        """Build a coder for these links. The link from step `a` to `b` has the key `a * n + b`."""
        steps, places = np.unique(np.divmod(np.array(keys, np.int64), max(n, 1)), False, True)
        columns = np.full((len(steps) + 1, len(steps) + 1), -1, np.int16)
        columns[tuple(places.reshape(2, -1))] = np.arange(len(keys))
        return LinkCoder(steps, columns, floor.astype(np.float64), float(scale_us))

    def encode(
        self, offsets: Ints, codes: NDArray[Any], step: Codes, time_us: Ints, all_spent: bool
    ) -> LinkTimes:
        """Return the time that each case spent on each link, and its code.

        Case `i` owns the events `offsets[i]:offsets[i + 1]`. `step` maps the events' `codes` to
        steps. `all_spent` asks for the times of all cases, and not only for their codes.
        """
        shape = len(offsets) - 1, len(self.floor)
        spent_us = np.empty((shape[0] if all_spent else 1, shape[1]))
        link_times = LinkTimes(np.empty(shape, np.uint8), np.zeros(shape, np.bool_), spent_us)
        place = self.steps.searchsorted(step)
        place[np.append(self.steps, -2)[place] != step] = len(self.steps)
        _encode_link_times(
            *map(to_read_only, (offsets, codes, time_us)), place, *self[1:], *link_times
        )
        return link_times


@compiled(error_model="numpy")
def _encode_link_times(
    offsets: Ints,
    events: NDArray[Any],
    time_us: Ints,
    place: Ints,
    columns: NDArray[np.int16],
    floor: NDArray[np.float64],
    scale_us: float,
    codes: Bytes,
    taken: NDArray[np.bool_],
    spent_us: NDArray[np.float64],
) -> None:
    for case in range(len(codes)):
        row = uint64(min(case, len(spent_us) - 1))
        for link in range(len(floor)):
            spent_us[row, link] = 0
        for event in range(uint64(offsets[case] + 1), uint64(offsets[case + 1])):
            before = event - uint64(1)
            link = columns[uint64(place[events[before]]), uint64(place[events[event]])]
            if link >= 0:
                spent_us[row, uint64(link)] += time_us[event] - time_us[before]
                taken[case, uint64(link)] = True
        for link in range(len(floor)):
            unit = np.sqrt(min(1.0, spent_us[row, link] / scale_us))
            codes[case, link] = (
                np.rint(unit * (255 - floor[link]) + floor[link]) * taken[case, link]
            )


@compiled
def count_rows(case: Codes, case_rank: Words, counts: Words) -> None:
    """Add the number of rows of each case to `counts`, at the rank of that case."""
    for row in range(len(case)):
        counts[case_rank[np.uint64(case[row])]] += 1


@compiled
def rank_rows(case: Codes, case_rank: Words, ends: Words) -> Ints:
    """Return the rank of each row. `ends`, the cumulative sum of all counts, is overwritten."""
    rank = np.empty(len(case), np.int64)
    for row in range(len(case) - 1, -1, -1):
        at = case_rank[np.uint64(case[row])]
        ends[at] -= 1
        rank[row] = ends[at]
    return rank


@compiled
def find_longest_waits(case: Codes, wait: Words) -> Ints:
    """Return, for each case that has rows, the first row with its longest wait."""
    rows, count = np.empty(len(case), np.int64), 0
    for row in range(len(case)):
        if not row or case[row] != case[row - 1]:
            rows[count], count = row, count + 1
        elif wait[row] > wait[rows[count - 1]]:
            rows[count - 1] = row
    return rows[:count]
