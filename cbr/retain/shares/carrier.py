"""A worker's part in a load: from the bytes of a share to its segments and its part of an index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data import limits
from cbr.data.columns import among, is_given, stable_hash, strings
from cbr.data.errors import InputError
from cbr.data.infer.mapping.memory import HeaderMemory, InformedOptions
from cbr.data.merge import merge
from cbr.data.reading.notices import Findings
from cbr.data.reading.shares import IrregularError, Share
from cbr.db.segments import PendingSegments
from cbr.kernels import cells
from cbr.model.cases import Cases
from cbr.model.survey import Survey
from cbr.retain.segment_builder import SegmentBuilder

from .prepared import Prepared


class Carried(NamedTuple):
    pending: PendingSegments
    survey: Survey
    findings: Findings
    memory: HeaderMemory
    hashes: NDArray[np.uint64]  # of the ids of its rows
    prepared: Prepared | None


class Carrier(NamedTuple):
    builder: SegmentBuilder
    options: InformedOptions
    total_bytes: int
    splitting: bool
    indexing: bool

    def carry(self, share: Share) -> Carried:
        builder = self.builder
        batches, findings, memory = share.read(self.options, cells if self.splitting else None)
        if memory.products and not builder.rules.has_ends:
            raise IrregularError("the ends of a recognised export depend on all of it")
        log = merge(batches)
        if log.offsets[-1] < 2 * len(log) or log.lengths.max() > limits.CASE_EVENTS:
            raise IrregularError("the events of a case lie too far apart")
        # The first and the last case may go on in another share. Alone, they are quick to join.
        edges = batches[0].table["case"][0], batches[-1].table["case"][-1]
        alone = np.flatnonzero(among(log.ids, strings([edge.as_py() for edge in edges])))
        del batches
        try:
            pending = builder.pending(log, alone.tolist())
            cases, prepared = Cases.at(log, builder.rules, builder.at_us), None
            survey = builder.survey(log, cases)
            if self.indexing and len(cases) == len(log):  # none begins in the future
                finished = cases.take(is_given(pending.rows["end_us"]))
                part = share.size / self.total_bytes
                prepared = Prepared.of(finished, pending, part)
        except InputError as error:
            raise IrregularError(str(error)) from None
        return Carried(pending, survey, findings, memory, stable_hash(log.ids), prepared)
