"""Find the steps with which the cases of a recognised export usually end, or open again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from cbr.data.columns import Flags, by_value
from cbr.data.log import CATEGORY, SNAPSHOT, EventLog
from cbr.data.profiles.profile import PROFILES
from cbr.data.profiles.vocabulary import (
    Category,
    category_of,
    is_closing,
    is_reopening,
    marked_category,
)
from cbr.data.text import key

Products = Mapping[str, list[str]]  # including milestones that have no values yet
Evidence = Counter[tuple[str, str]]  # counts of events, by finding and activity
_OCCURS, _ENDS, _GOES_ON = "occurs", "ends", "goes on"


def evidence(products: Products, log: EventLog) -> Evidence:
    """Count how often each activity occurs, ends a case, or is an end that work goes on after.

    The counts for parts of a log can be added up.
    """
    marks = by_value(log.column(CATEGORY), marked_category, Category.UNKNOWN)
    in_history = log.codes(SNAPSHOT) < 0  # the milestones of a list are in `products`
    flagged = {_OCCURS: in_history}
    if any(PROFILES[name].has_tickets for name in products):
        flagged[_ENDS] = in_history & (marks >= Category.RESOLVED)
    type_columns = (PROFILES[name].column("activity_type", log.attributes) for name in products)
    if type_column := next(filter(None, type_columns), None):
        # A subprocess has end events too, but work goes on after them.
        is_end = _is(log, type_column, "endevent")
        is_work = ~is_end & ~_is(log, type_column, "process")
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


def usual_ends(
    products: Products, counts: Evidence, has_tickets: bool
) -> tuple[list[str], list[str]]:
    """Return the steps that end a case, and those that reopen one."""
    milestones = {name for names in products.values() for name in names}
    steps = {name for finding, name in counts if finding == _OCCURS}
    ends = {name for name in steps if counts[_ENDS, name] > counts[_GOES_ON, name]}
    if has_tickets:
        ends |= {name for name in steps if category_of(name) >= Category.RESOLVED}
    ends |= set(filter(is_closing, milestones))
    return sorted(ends), sorted(filter(is_reopening, steps | milestones))


def _is(log: EventLog, column: str, ending: str) -> Flags:
    """Flag the events whose value in a column has this ending."""
    return by_value(log.column(column), lambda value: key(value).endswith(ending), False)
