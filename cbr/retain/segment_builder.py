"""Turn whole cases into segments that are ready to store."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases, read_labels
from cbr.cases.deadlines import Deadline
from cbr.cases.endings import find_endings
from cbr.cases.implied_events import with_implied_events
from cbr.cases.survey import CaseSurvey
from cbr.data.columns import Hashes, from_codes, stable_hash, to_strings
from cbr.data.log import EventLog
from cbr.data.reading.read import check_cases
from cbr.db import segments
from cbr.db.segments import NewSegment
from cbr.sla.rules import CLASSES, Rules, naming_sla_in_errors

# Models are trained on the cases with the smallest hashes. Giving these their own segments lets a
# sample be drawn from millions of cases without reading many others.
_SAMPLED_HASH = 2**64 // 40


class BuiltCases(NamedTuple):
    """The segments of some cases, with their survey and the builder that made them."""

    builder: SegmentBuilder
    segments: list[NewSegment]
    survey: CaseSurvey

    @property
    def hashes(self) -> Hashes:
        return np.concatenate([new.hashes for new in self.segments])


class SegmentBuilder(NamedTuple):
    """Sorts whole cases into open and finished segments, as of `at_us`."""

    rules: Rules
    at_us: int

    def build(self, log: EventLog) -> BuiltCases:
        """Check new cases against the limits and the rules, and make their segments."""
        check_cases(log)
        return BuiltCases(self, self.segments(log), self.survey(log))

    def agrees_with(self, other: SegmentBuilder) -> bool:
        """Return whether both builders make the same segments.

        Their moments matter only under `quiet_after`, since neither is earlier than any past event.
        """
        return self.rules == other.rules and (self.at_us == other.at_us or not self.rules.quiet_us)

    def segments(self, log: EventLog) -> list[NewSegment]:
        """Encode whole cases as segments of open, finished and sampled cases."""
        implied = with_implied_events(log, self.rules)
        last, finished, _ = find_endings(implied, self.rules, self.at_us)
        # A case with events still to come stays with the open ones, which every read looks at.
        settled = implied.time_us[implied.offsets[1:] - 1] <= self.at_us
        finished = settled & (finished | (not self.rules.has_ends))
        start_us, end_us = implied.time_us[implied.offsets[:-1]], implied.time_us[last]
        label, new = read_labels(log, self.rules), list[NewSegment]()
        hashes = stable_hash(log.ids)
        is_sampled = finished & (hashes <= _SAMPLED_HASH)
        is_sampled &= log.lengths[is_sampled].sum() >= segments.EVENTS // 4
        groups = (finished & ~is_sampled, True), (is_sampled, True), (~finished, False)
        for chosen, is_finished in groups:
            if chosen.any():
                group, group_hashes = log.take(chosen), hashes[chosen]
                edges, names = _edges(group), from_codes(label[chosen], to_strings(CLASSES))
                times_us = start_us[chosen], end_us[chosen] if is_finished else None
                new += map(
                    NewSegment,
                    segments.encode_ranges(group, edges, is_finished),
                    segments.encode_case_rows(group.ids, *times_us, names, edges),
                    (group_hashes[start:stop] for start, stop in pairwise(edges)),
                )
        return new

    def survey(self, log: EventLog) -> CaseSurvey:
        """Survey the cases, and refuse a bad due date now rather than when it is asked for."""
        cases = Cases.at(log, self.rules, self.at_us)
        deadline, survey = Deadline.parse(self.rules, None), CaseSurvey.from_cases(cases)
        deadline.stated(cases)
        for named in self.rules.for_slas()[1:]:
            with naming_sla_in_errors(named.scope):
                Deadline.parse(named, None).stated(replace(cases, rules=named))
        survey.mapped.update(deadline.values(log))
        return survey


def _edges(log: EventLog) -> list[int]:
    """Cut the cases into runs that are about even and no longer than a segment."""
    count = -(-int(log.offsets[-1]) // segments.EVENTS)
    return np.unique(log.offsets.searchsorted(np.linspace(0, log.offsets[-1], count + 1))).tolist()
