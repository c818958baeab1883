"""Find the steps with which the cases of a recognised export usually end, or open again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from cbr.data.columns import Flags, map_values
from cbr.data.log import CATEGORY, SNAPSHOT, EventLog
from cbr.data.profiles.profile import PROFILES
from cbr.data.profiles.vocabulary import (
    Category,
    classify_status,
    is_closing,
    is_reopening,
    parse_category,
)
from cbr.data.text import to_key

MilestonesByProfile = Mapping[str, list[str]]  # including milestones that have no values yet
EndEvidence = Counter[tuple[str, str]]  # counts of events, by finding and activity
_OCCURS, _ENDS, _GOES_ON = "occurs", "ends", "goes on"


def count_end_evidence(products: MilestonesByProfile, log: EventLog) -> EndEvidence:
    """Count how often each activity occurs, ends a case, or is an end that work goes on after.

    The counts for parts of a log can be added up.
    """
    marks = map_values(log.column(CATEGORY), parse_category, Category.UNKNOWN)
    in_history = log.codes(SNAPSHOT) < 0  # the milestones of a list are in `products`
    flagged = {_OCCURS: in_history}
    if any(PROFILES[name].has_tickets for name in products):
        flagged[_ENDS] = in_history & (marks >= Category.RESOLVED)
    type_columns = (
        PROFILES[name].find_column("activity_type", log.attributes) for name in products
    )
    if type_column := next(filter(None, type_columns), None):
        # A subprocess has end events too, but work goes on after them.
        is_end = _ends_with(log, type_column, "endevent")
        is_work = ~is_end & ~_ends_with(log, type_column, "process")
        last_us = np.full(len(log), np.iinfo(np.int64).min)
        np.maximum.at(last_us, log.case[is_work], log.time_us[is_work])
        goes_on = log.time_us < last_us[log.case]
        flagged |= {_ENDS: is_end & ~goes_on, _GOES_ON: is_end & goes_on}
    codes, names = log.codes("activity"), log.names("activity").to_pylist()
    return Counter(
        {
            (finding, name): count
            for finding, flags in flagged.items()
            for name, count in zip(names, np.bincount(codes[flags]).tolist(), strict=False)
            if count
        }
    )


def find_usual_ends(
    products: MilestonesByProfile, counts: EndEvidence, has_tickets: bool
) -> tuple[list[str], list[str]]:
    """Return the steps that end a case, and those that reopen one."""
    milestones = {name for names in products.values() for name in names}
    steps = {name for finding, name in counts if finding == _OCCURS}
    ends = {name for name in steps if counts[_ENDS, name] > counts[_GOES_ON, name]}
    if has_tickets:
        ends |= {name for name in steps if classify_status(name) >= Category.RESOLVED}
    ends |= set(filter(is_closing, milestones))
    return sorted(ends), sorted(filter(is_reopening, steps | milestones))


def _ends_with(log: EventLog, column: str, ending: str) -> Flags:
    """Flag the events whose value in a column has this ending."""
    return map_values(log.column(column), lambda value: to_key(value).endswith(ending), False)
