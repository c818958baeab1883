"""Encode: cases as queries, a byte for each feature or a chain of steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Ints
from cbr.kernels.vote import Grid, similarities
from cbr.model.cases import Cases

from .graph.fit import ChainQueries
from .measure import BlockQueries, Fit, Measure, whole_seconds


class EncodedQueries(NamedTuple):
    """All that a part of the index needs to answer them."""

    ids: pa.StringArray
    rows: Ints  # the event at which each case is asked about
    blocks: list[BlockQueries | ChainQueries]
    min_wait_s: NDArray[np.uint32]
    k: int
    least: int
    top_up_block: int

    def similarity(self, distance: Grid) -> Grid:
        scale = np.ones(len(self.ids))
        for block in self.blocks:
            scale[block.cases] = block.scale
        return similarities(distance, scale)


def encode(
    measure: Measure, fit: Fit, cases: Cases, idle_us: Ints, k: int | None = None
) -> EncodedQueries:
    """No state is a whole case, so among states a finished case stands at its last step but one."""
    k = k or measure.k
    rows = cases.last - (cases.finished & (cases.log.lengths > 1) & measure.by_state)
    blocks, last = list(fit.ask(cases, rows)), len(fit.guides()) - 1
    return EncodedQueries(
        cases.log.ids, rows, blocks, whole_seconds(idle_us), k, min(k, measure.least), last
    )
