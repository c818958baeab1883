"""Evaluate boosted trees for many horizons at once, walking each tree once for each query."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled
from .threads import count_threads, map_in_threads

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

LEAF, AHEAD = -1, -2  # values of `column` for a leaf, and for a test of the horizon
_QUERIES_PER_THREAD = 500


class TreeArrays(NamedTuple):
    """The nodes of all trees, as parallel arrays.

    An inner node sends values up to its `number` to `left`, and larger ones to `right`. A leaf adds
    its `number` to the sum.
    """

    roots: Ints
    column: Ints
    number: Floats
    left: Ints
    right: Ints


def sum_trees(trees: TreeArrays, values: Floats, offsets: Floats, horizons: Floats) -> Floats:
    """Return the sum of the trees' leaves, as an array of [query, horizon].

    A node whose column is `AHEAD - j` tests the horizon plus `offsets[query, j]`. The horizons are
    in ascending order, so such a node divides a range of them in two.
    """
    deltas = np.zeros((len(values), len(horizons) + 1))
    parts = max(1, min(count_threads(), len(values) // _QUERIES_PER_THREAD))
    shares = [slice(len(values) * i // parts, len(values) * (i + 1) // parts) for i in range(parts)]
    map_in_threads(
        lambda share: _walk(*trees, values[share], offsets[share], horizons, deltas[share]), shares
    )
    return deltas.cumsum(axis=1)[:, :-1]


@compiled
def _walk(
    roots: Ints, column: Ints, number: Floats, left: Ints, right: Ints,
    values: Floats, offsets: Floats, horizons: Floats, deltas: Floats,
) -> None:  # fmt: skip
    """Add each leaf to `deltas` where its range of horizons starts, and subtract it at the end."""
    pending = np.empty((len(horizons), 3), np.int64)
    for query in range(len(values)):
        for root in roots:
            node, start, stop, depth = root, 0, len(horizons), 0
            while True:
                if column[node] >= 0:
                    node = (
                        left[node] if values[query, column[node]] <= number[node] else right[node]
                    )
                elif column[node] == LEAF:
                    deltas[query, start] += number[node]
                    deltas[query, stop] -= number[node]
                    if not depth:
                        break
                    depth -= 1
                    node, start, stop = pending[depth, 0], pending[depth, 1], pending[depth, 2]
                else:
                    offset = offsets[query, AHEAD - column[node]]
                    cut, size = start, stop - start
                    while size > 1:
                        half = size >> 1
                        cut += half * (offset + horizons[cut + half - 1] <= number[node])
                        size -= half
                    cut += offset + horizons[cut] <= number[node]
                    if start < cut < stop:
                        pending[depth, 0], pending[depth, 1] = right[node], cut
                        pending[depth, 2], stop = stop, cut
                        depth += 1
                    node = left[node] if cut > start else right[node]
