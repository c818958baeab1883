"""Sum boosted trees for many horizons at once, walking each tree once for each query."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import compiled
from .threads import in_threads, threads

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

LEAF, AHEAD = -1, -2  # a node's `column`, where it tests none of the query's own
_QUERIES_FOR_A_THREAD = 500


class Trees(NamedTuple):
    """A node sends a value up to its `number` left, and others right. A leaf adds its `number`."""

    roots: Ints
    column: Ints
    number: Floats
    left: Ints
    right: Ints


def sums(trees: Trees, values: Floats, offsets: Floats, horizons: Floats) -> Floats:
    """[query, horizon]. The column `AHEAD - j` tests the horizon plus `offsets[query, j]`.

    The horizons ascend, so a node that tests one cuts a run of them in two.
    """
    steps = np.zeros((len(values), len(horizons) + 1))
    parts = max(1, min(threads(), len(values) // _QUERIES_FOR_A_THREAD))
    shares = [slice(len(values) * i // parts, len(values) * (i + 1) // parts) for i in range(parts)]
    in_threads(lambda s: _walk(*trees, values[s], offsets[s], horizons, steps[s]), shares)
    return steps.cumsum(axis=1)[:, :-1]


@compiled
def _walk(
    roots: Ints, column: Ints, number: Floats, left: Ints, right: Ints,
    values: Floats, offsets: Floats, horizons: Floats, steps: Floats,
) -> None:  # fmt: skip
    waiting = np.empty((len(horizons), 3), np.int64)
    for query in range(len(values)):
        for root in roots:
            node, start, stop, depth = root, 0, len(horizons), 0
            while True:
                if column[node] >= 0:
                    node = (
                        left[node] if values[query, column[node]] <= number[node] else right[node]
                    )
                elif column[node] == LEAF:
                    steps[query, start] += number[node]
                    steps[query, stop] -= number[node]
                    if not depth:
                        break
                    depth -= 1
                    node, start, stop = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
                else:
                    offset = offsets[query, AHEAD - column[node]]
                    cut, size = start, stop - start
                    while size > 1:
                        half = size >> 1
                        cut += half * (offset + horizons[cut + half - 1] <= number[node])
                        size -= half
                    cut += offset + horizons[cut] <= number[node]
                    if start < cut < stop:
                        waiting[depth, 0], waiting[depth, 1] = right[node], cut
                        waiting[depth, 2], stop = stop, cut
                        depth += 1
                    node = left[node] if cut > start else right[node]
