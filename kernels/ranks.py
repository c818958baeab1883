"""Numbers as bytes, by their place among at most 255 edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled


class Scale(NamedTuple):
    edges: NDArray[np.float64]  # 256, the last of them infinite
    codes: NDArray[np.uint8]  # for each edge: of the values just below it, and of its own

    @staticmethod
    def of(edges: Sequence[float], below: Sequence[int]) -> Scale:
        """`below` has the code of the values below each edge, and then of those above all.
        A value on an edge gets the middle of the codes on its two sides."""
        sides = np.pad(below, (0, 257 - len(below)), "edge")
        codes = np.column_stack([sides[:-1], (sides[:-1] + sides[1:]) // 2]).astype(np.uint8)
        return Scale(np.append(edges, np.full(256 - len(edges), np.inf)), codes)

    def code(self, values: NDArray[np.float64]) -> NDArray[np.uint8]:
        found = np.empty(len(values), np.uint8)
        _code(np.ascontiguousarray(values, np.float64), self.edges, self.codes, found)
        return found


@compiled
def _code(
    values: NDArray[np.float64],
    edges: NDArray[np.float64],
    codes: NDArray[np.uint8],
    found: NDArray[np.uint8],
) -> None:
    """A binary search without branches, which the processor would mostly guess wrong."""
    for row in range(len(values)):
        value, place = values[row], np.uint64(0)
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            place += np.uint64(step * (edges[place + np.uint64(step - 1)] < value))
        found[row] = codes[place, np.uint64(edges[place] == value)]
