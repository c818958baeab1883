"""Whole cases as segments, ready to store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import from_codes, strings, to_arrow
from cbr.data.log import EventLog
from cbr.db import segments
from cbr.db.case_rows.runs import by_id
from cbr.db.segments import PendingSegments
from cbr.model.cases import Cases, labels
from cbr.model.deadlines import Deadline
from cbr.model.endings import endings
from cbr.model.implied_events import with_implied_events
from cbr.model.rules import CLASSES, Rules
from cbr.model.slas import about
from cbr.model.survey import Survey


class SegmentBuilder(NamedTuple):
    """Sorts whole cases into open and finished segments, as of `at_us`."""

    rules: Rules
    at_us: int

    def pending(self, log: EventLog, alone: Sequence[int] = ()) -> PendingSegments:
        """The cases with the numbers `alone` get a segment each."""
        implied = with_implied_events(log, self.rules)
        last, finished, _ = endings(implied, self.rules, self.at_us)
        # A case with events still to come stays with the open ones, which readers judge anew.
        settled = implied.time_us[implied.offsets[1:] - 1] <= self.at_us
        finished = settled & (finished | (not self.rules.has_ends))
        found: list[segments.Segment] = []
        place = np.empty(len(log), np.int32)
        for kind in (True, False):
            if (own := finished == kind).any():
                cuts = np.flatnonzero(own).searchsorted([case for case in alone if own[case]])
                edges = _edges(some := log.take(own), [*cuts, *cuts + 1])
                place[own] = np.repeat(len(found) + np.arange(len(edges) - 1), np.diff(edges))
                found += segments.encode_runs(some, edges, kind)
        rows = {
            "id": log.ids,
            "start_us": to_arrow(implied.time_us[implied.offsets[:-1]]),
            "end_us": to_arrow(implied.time_us[last], finished),
            "label": from_codes(labels(log, self.rules), strings(CLASSES)),
            "segment": to_arrow(place),
        }
        return PendingSegments(found, by_id(pa.table(rows)))

    def survey(self, log: EventLog, cases: Cases | None = None) -> Survey:
        """Of the log, whose `cases` may be at hand."""
        cases = cases or Cases.at(log, self.rules, self.at_us)
        deadline, survey = Deadline.parse(self.rules, None), Survey.of(cases, self.at_us)
        deadline.stated(cases)  # refuse a bad value now, not when asked
        for named in self.rules.each()[1:]:
            with about(named.scope):
                Deadline.parse(named, None).stated(replace(cases, rules=named))
        survey.mapped.update(deadline.values(log))
        return survey


def _edges(log: EventLog, cuts: Sequence[int]) -> list[int]:
    """Of runs of cases, with these cuts, that are about even and no longer than a segment."""
    edges = {0}
    for low, high in pairwise(log.offsets[sorted({0, len(log), *cuts})].tolist()):
        events = np.linspace(low, high, -((low - high) // segments.EVENTS) + 1)
        edges.update(log.offsets.searchsorted(events).tolist())
    return sorted(edges)
