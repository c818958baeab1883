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
    """The output buffer for the codes of rows in several blocks, each with its own columns."""

    rows: Ints  # for each row, the index of its value
    block: Codes
    start: Ints  # where each row begins in `codes`
    codes: Bytes


class Scales(NamedTuple):
    """The scales that turn one feature into codes: one for each block that uses the feature."""

    place: Ints  # for each block, the index of its scale, or -1
    column: Ints
    edges: Floats  # [scale, 256], the last of them infinite
    codes: Bytes  # [scale, edge, 2]: for values just below the edge, and for values equal to it

    @staticmethod
    def of(
        blocks: int, scales: Sequence[tuple[int, int, Sequence[float], Sequence[int]]]
    ) -> Scales:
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
        return Scales(place, column, edges, codes.astype(np.uint8))

    def code(self, values: NDArray[Any], cells: Cells) -> None:
        """Write the codes of the values to this feature's columns of `cells`."""
        _code(np.require(values, np.float64, ["C", "W"]), *cells, *self)

    def table(self, values: Floats) -> Bytes:
        """Return the code of each value on each scale, as an array of [scale, value]."""
        blocks = np.flatnonzero(self.place >= 0).astype(np.int32)
        table, rows = np.empty((len(blocks), len(values)), np.uint8), np.arange(len(values))
        start = np.arange(table.size) - self.column[self.place[blocks]].repeat(len(values))
        block = blocks.repeat(len(values))
        self.code(values, Cells(np.tile(rows, len(blocks)), block, start, table.reshape(-1)))
        return table[self.place[blocks].argsort()]

    def look_up(self, table: Bytes, places: Codes, cells: Cells) -> None:
        """Do as `encode`, for values given as columns of a table from `build_table`.

        -1 stands for the last column.
        """
        _look_up(np.require(places, np.int32, ["C", "W"]), *cells, self.place, self.column, table)


@compiled
def _code(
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
