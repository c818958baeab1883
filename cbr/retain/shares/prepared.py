"""What the worker on a share can do for the `igsl` index, while its cases are in memory: all but
the codes, which need a fit on a sample of every share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Ints, stable_hash
from cbr.data.log import offsets_of
from cbr.db.segments import PendingSegments
from cbr.fitting.sample import likely_bound
from cbr.measures.igsl import Courses
from cbr.model.cases import Cases
from cbr.model.precedents import Finished


class Prepared(NamedTuple):
    """The precedents of some finished segments."""

    stamps: list[int]
    edges: Ints  # where each segment's precedents begin, and where the last ends
    finished: Finished
    hashes: NDArray[np.uint64]
    courses: Courses
    limit: int  # of the hashes in `sample`
    sample: Cases
    sampled: Ints  # their places among the precedents

    @staticmethod
    def of(cases: Cases, pending: PendingSegments, part: float) -> Prepared:
        """`cases` are those of the finished segments, and about that `part` of all."""
        segments, past = [one for one in pending.segments if one.finished], cases.precedents()
        edges = offsets_of(cases.whole)[offsets_of(np.array([x.cases for x in segments], np.int64))]
        hashes = stable_hash(past.log.ids)
        limit = likely_bound(round(len(cases) / part)) or 2**64 - 1
        sampled = np.flatnonzero(hashes <= limit)
        return Prepared(
            [segment.stamp for segment in segments],
            edges,
            Finished.of(past),
            hashes,
            Courses.of(past),
            limit,
            past.take(sampled).trimmed(),
            sampled,
        )
