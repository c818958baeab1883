"""Numbers as bytes, by their place among at most 255 edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.runs import Codes, Ints

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]

_AT_ONCE = 256


class Cells(NamedTuple):
    """Rows that belong to several blocks, each with columns of its own, in one buffer."""

    rows: Ints  # of the values
    block: Codes
    start: Ints  # of each row's codes
    codes: Bytes


class Scales(NamedTuple):
    """Those of one feature, in the blocks that have a column for it."""

    place: Ints  # for each block, that of its scale; -1 if it has none
    column: Ints
    edges: Floats  # [scale, 256], the last of them infinite
    codes: Bytes  # for each edge: of the values just below it, and of its own

    @staticmethod
    def of(
        blocks: int, scales: Sequence[tuple[int, int, Sequence[float], Sequence[int]]]
    ) -> Scales:
        """Each is a block, a column, the edges, and the code of the values below each edge and then
        of those above all. A value on an edge gets the middle of the codes on its two sides."""
        place, column = np.full(blocks, -1), np.empty(len(scales), np.int64)
        edges, sides = np.full((len(scales), 256), np.inf), np.empty((len(scales), 257), np.int64)
        for i, (block, column[i], own, below) in enumerate(scales):
            place[block], edges[i, : len(own)] = i, own
            sides[i], sides[i, : len(below)] = below[-1], below
        codes = np.stack([sides[:, :-1], (sides[:, :-1] + sides[:, 1:]) // 2], axis=2)
        return Scales(place, column, edges, codes.astype(np.uint8))

    def code(self, values: NDArray[Any], cells: Cells) -> None:
        """Fill this feature's columns."""
        _code(np.require(values, np.float64, ["C", "W"]), *cells, *self)

    def table(self, values: Floats) -> Bytes:
        """[scale, value]."""
        blocks = np.flatnonzero(self.place >= 0).astype(np.int32)
        found, rows = np.empty((len(blocks), len(values)), np.uint8), np.arange(len(values))
        start = np.arange(found.size) - self.column[self.place[blocks]].repeat(len(values))
        block = blocks.repeat(len(values))
        self.code(values, Cells(np.tile(rows, len(blocks)), block, start, found.reshape(-1)))
        return found[self.place[blocks].argsort()]

    def look_up(self, table: Bytes, places: Codes, cells: Cells) -> None:
        """As `code`, for values that are given by their places in a `table`; -1 is the last."""
        _look_up(np.require(places, np.int32, ["C", "W"]), *cells, self.place, self.column, table)


@compiled
def _code(
    values: Floats,
    rows: Ints,
    block: Codes,
    start: Ints,
    found: Bytes,
    places: Ints,
    column: Ints,
    edges: Floats,
    codes: Bytes,
) -> None:
    """Binary searches without branches, which the processor would mostly guess wrong; and a step
    of many at a time, since each step of one has to wait for the last."""
    flat_edges, flat_codes = edges.reshape(-1), codes.reshape(-1)
    value = np.empty(_AT_ONCE)
    at, cell = np.empty(_AT_ONCE, np.uint64), np.empty(_AT_ONCE, np.uint64)
    for first in range(0, len(rows), _AT_ONCE):
        count = uint64(0)
        for i in range(uint64(first), uint64(min(first + _AT_ONCE, len(rows)))):
            if places[uint64(block[i])] >= 0:
                scale = uint64(places[uint64(block[i])])
                value[count], cell[count] = values[uint64(rows[i])], start[i] + column[scale]
                at[count], count = scale << uint64(8), count + uint64(1)
        for step in range(7, -1, -1):
            half = uint64(1 << step)
            for i in range(count):
                at[i] += uint64(flat_edges[at[i] + half - uint64(1)] < value[i]) * half
        for i in range(count):
            found[cell[i]] = flat_codes[at[i] + at[i] + uint64(flat_edges[at[i]] == value[i])]


@compiled
def _look_up(
    values: Codes,
    rows: Ints,
    block: Codes,
    start: Ints,
    found: Bytes,
    places: Ints,
    column: Ints,
    table: Bytes,
) -> None:
    for i in range(len(rows)):
        if places[uint64(block[i])] >= 0:
            scale = uint64(places[uint64(block[i])])
            found[uint64(start[i] + column[scale])] = table[scale, values[uint64(rows[i])]]
