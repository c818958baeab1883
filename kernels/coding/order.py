"""The rows of an index, where those of a case are adjacent. They rank as their case does, and then
by their place. Pieces with different cases can be worked on side by side."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.runs import Codes, Ints

Words = NDArray[np.uint32]


@compiled
def count_rows(case: Codes, case_rank: Words, counts: Words) -> None:
    """Add each row to the count at the rank of its case."""
    for row in range(len(case)):
        counts[case_rank[np.uint64(case[row])]] += 1


@compiled
def rank_rows(case: Codes, case_rank: Words, ends: Words) -> Ints:
    """`ends` is the running sum of all counts, and is used up."""
    rank = np.empty(len(case), np.int64)
    for row in range(len(case) - 1, -1, -1):
        at = case_rank[np.uint64(case[row])]
        ends[at] -= 1
        rank[row] = ends[at]
    return rank


@compiled
def longest_rows(case: Codes, wait: Words) -> Ints:
    """For each case that has rows, the first one with its longest wait."""
    found, count = np.empty(len(case), np.int64), 0
    for row in range(len(case)):
        if not row or case[row] != case[row - 1]:
            found[count], count = row, count + 1
        elif wait[row] > wait[found[count - 1]]:
            found[count - 1] = row
    return found[:count]
