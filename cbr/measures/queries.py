"""Encode cases as queries for an index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.data.columns import Ints
from cbr.kernels.vote import AnyArray, compute_similarities

from .graph import ChainQueries
from .measure import BlockQueries, Encoder, Measure, whole_seconds


class EncodedQueries(NamedTuple):
    """A batch of queries, with all that an index part needs to answer them."""

    ids: pa.StringArray
    rows: Ints  # the event at which each case is asked about
    blocks: list[BlockQueries | ChainQueries]
    min_wait_s: NDArray[np.uint32]
    k: int
    min_precedents: int
    top_up_block: int

    def similarity(self, distance: AnyArray) -> AnyArray:
        """Convert distances of [query, k] to similarities from 0 to 1."""
        scale = np.ones(len(self.ids))
        for block in self.blocks:
            scale[block.cases] = block.scale
        return compute_similarities(distance, scale)


def encode(
    measure: Measure, encoder: Encoder, cases: Cases, idle_us: Ints, k: int | None = None
) -> EncodedQueries:
    """Encode cases that have been idle for `idle_us` as queries for `k` precedents each.

    An index of states has no row for a case's last event, so a finished case is encoded at the
    event before it.
    """
    k = k or measure.k
    rows = cases.last - (cases.finished & (cases.log.lengths > 1) & measure.compares_states)
    blocks, last = list(encoder.encode_queries(cases, rows)), len(encoder.typical_weights()) - 1
    return EncodedQueries(
        cases.log.ids, rows, blocks, whole_seconds(idle_us), k, min(k, measure.min_precedents), last
    )
