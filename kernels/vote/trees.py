"""Evaluate boosted trees for many horizons at once, walking each tree once for each query."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled

from . import AnyArray, Floats, Processor

LEAF, AHEAD = -1, -2  # values of `column` for a leaf, and for a test of the horizon

# A GPU's exponential differs from the CPU's in its last bits, so both look the chances up.
_STEPS, _LIMIT = 256, 12  # for each unit of the log odds, and their largest size
_CHANCES = 1 / (1 + np.exp(_LIMIT - (np.arange(2 * _LIMIT * _STEPS) + 0.5) / _STEPS))


class TreeArrays(NamedTuple):
    """The nodes of all trees, as parallel arrays. Each tree's nodes end with its root.

    An inner node sends values up to its `number` to `left`, and larger ones to `right`. A leaf adds
    its `number` to the log odds.
    """

    roots: NDArray[np.int32]
    column: NDArray[np.int32]
    number: Floats
    left: NDArray[np.int32]
    right: NDArray[np.int32]


def predict_survival(
    processor: Processor, trees: TreeArrays, values: AnyArray, offsets: Floats, horizons: Floats
) -> AnyArray:
    """Return the chance of outlasting each horizon, as an array of [query, horizon].

    Args:
        values: The features, as [column, query].
        offsets: For each feature that grows with the horizon, its value at the horizon 0, as
            [j, query]. A node whose column is `AHEAD - j` tests the horizon plus this.
        horizons: In ascending order, so that such a node divides a range of them in two.
    """
    count, leaves = values.shape[1], int(np.diff(trees.roots, prepend=-1).max()) // 2 + 1
    dtypes = np.int32, np.int32, np.float64, np.int32, np.int32
    nodes = tuple(map(processor.send_once, trees, dtypes))
    queries = processor.send(values, np.float64), processor.send(offsets, np.float64)
    tables = processor.send_once(horizons, np.float64), processor.send_once(_CHANCES, np.float64)
    pending = processor.empty((count, 3 * leaves), np.int32)
    out = processor.empty((count, len(horizons)), np.float64)
    processor.run_on_all_cores(walk_trees, count, nodes, queries, tables, pending, out)
    return out


@compiled
def walk_trees(
    first: int, stride: int, nodes: Any, queries: Any, tables: Any, pending: Any, out: Any
) -> None:
    """Add each leaf where its range of horizons starts, subtract it at the end, and sum up.

    `pending` is each query's stack of the branches that are still to be walked.
    """
    roots, column, number, left, right = nodes
    (values, offsets), (horizons, chances) = queries, tables
    width = len(horizons)
    for query in range(first, len(out), stride):
        for j in range(width):
            out[query, j] = 0.0
        for tree in range(len(roots)):
            node, start, stop, top = roots[tree] + 0, 0, width, 0
            while True:
                if column[node] >= 0:
                    is_low = values[column[node], query] <= number[node]
                    node = left[node] if is_low else right[node]
                elif column[node] == LEAF:
                    out[query, start] += number[node]
                    if stop < width:
                        out[query, stop] -= number[node]
                    if not top:
                        break
                    top -= 3
                    node, start = pending[query, top], pending[query, top + 1]
                    stop = pending[query, top + 2]
                else:
                    offset = offsets[AHEAD - column[node], query]
                    cut, size = start, stop - start
                    while size > 1:
                        half = size >> 1
                        cut += half * (offset + horizons[cut + half - 1] <= number[node])
                        size -= half
                    cut += offset + horizons[cut] <= number[node]
                    if start < cut < stop:
                        pending[query, top], pending[query, top + 1] = right[node], cut
                        pending[query, top + 2] = stop
                        stop, top = cut, top + 3
                    node = left[node] if cut > start else right[node]
        log_odds, chance = 0.0, 1.0
        for j in range(width):
            log_odds += out[query, j]
            place = int((log_odds + _LIMIT) * _STEPS)
            chance = min(chance, chances[min(max(place, 0), len(chances) - 1)])
            out[query, j] = chance
