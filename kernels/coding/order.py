"""The ranks of the rows of an index."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled
from cbr.kernels.runs import Codes, Ints

Words = NDArray[np.uint32]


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
def longest_rows(case: Codes, wait: Words) -> Ints:
    """Return, for each case that has rows, the first row with its longest wait."""
    rows, count = np.empty(len(case), np.int64), 0
    for row in range(len(case)):
        if not row or case[row] != case[row - 1]:
            rows[count], count = row, count + 1
        elif wait[row] > wait[rows[count - 1]]:
            rows[count - 1] = row
    return rows[:count]
