"""Whole cases as segments, ready to store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import from_codes, strings, to_arrow
from cbr.data.log import EventLog
from cbr.data.parallel import in_order
from cbr.db import segments
from cbr.db.case_rows import by_id
from cbr.db.writer import PendingSegment, Writer
from cbr.model.cases import Cases, ending, labels
from cbr.model.deadlines import Deadline
from cbr.model.rules import CLASSES, Rules
from cbr.model.slas import about
from cbr.model.survey import Survey


class SegmentBuilder(NamedTuple):
    """Sorts whole cases into open and finished segments, as of `at_us`."""

    rules: Rules
    at_us: int

    def pending_segments(self, log: EventLog) -> list[PendingSegment]:
        last, finished = ending(log, self.rules, self.at_us)
        # A case with events still to come stays with the open ones, which readers judge anew.
        settled = log.time_us[log.offsets[1:] - 1] <= self.at_us
        finished = settled & (finished | (not self.rules.has_ends))
        label = from_codes(labels(log, self.rules), strings(CLASSES)).cast(pa.string())
        start_us, end_us, pending_segments = log.time_us[log.offsets[:-1]], log.time_us[last], []
        for kind in (True, False):
            cases, done = np.flatnonzero(finished == kind), 0
            for piece in log.take(finished == kind).split(segments.EVENTS):
                at, done = cases[done : done + len(piece)], done + len(piece)
                rows = {
                    "id": piece.ids,
                    "start_us": to_arrow(start_us[at]),
                    "end_us": to_arrow(end_us[at], finished[at]),
                    "label": label.take(to_arrow(at)),
                }
                pending_segments.append(
                    PendingSegment(segments.encode(piece, kind), by_id(pa.table(rows)))
                )
        return pending_segments

    def survey(self, log: EventLog) -> Survey:
        cases = Cases.at(log, self.rules, self.at_us)
        deadline, survey = Deadline.parse(self.rules, None), Survey.of(cases, self.at_us)
        deadline.stated(cases)  # refuse a bad value now, not when asked
        for named in self.rules.each()[1:]:
            with about(named.scope):
                Deadline.parse(named, None).stated(replace(cases, rules=named))
        survey.mapped.update(deadline.values(log))
        return survey


def store_logs(
    writer: Writer, builder: SegmentBuilder, items: Iterable[Any], read: Any, workers: int
) -> Survey:
    """Store the whole cases that `read` gives for each item, and survey them."""

    def prepare(item: Any) -> tuple[list[PendingSegment], Survey]:
        log = read(item)
        return builder.pending_segments(log), builder.survey(log)

    def surveyed() -> Iterator[PendingSegment]:
        for pending_segments, survey in in_order(prepare, items, workers):
            total.add(survey)
            yield from pending_segments

    total = Survey()
    writer.put(surveyed())
    return total
