"""The steps with which the cases of a recognised export usually end, or open again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from cbr.data.columns import Flags
from cbr.data.infer.roles import key
from cbr.data.log import EventLog

from .products import PRODUCTS, REOPENS, first_of

Products = Mapping[str, list[str]]  # each one's milestones, some of which may be empty so far
Evidence = Counter[tuple[str, str]]  # events, by what they show and their activity
_OCCURS, _ENDS, _GOES_ON = "occurs", "ends", "goes on"


def evidence(products: Products, log: EventLog) -> Evidence:
    """It adds up over parts of a log."""
    flagged = {_OCCURS: np.ones(len(log.case), np.bool_)}
    kinds = (first_of(one.kind, log.attributes) for one in PRODUCTS if one.name in products)
    if kind := next(filter(None, kinds), None):
        # A subprocess has end events too, but work goes on after them.
        is_end = _is(log, kind, "endevent")
        works = ~is_end & ~_is(log, kind, "process")
        last_us = np.full(len(log), np.iinfo(np.int64).min)
        np.maximum.at(last_us, log.case[works], log.time_us[works])
        goes_on = log.time_us < last_us[log.case]
        flagged |= {_ENDS: is_end & ~goes_on, _GOES_ON: is_end & goes_on}
    codes, names = log.codes("activity"), log.names("activity").to_pylist()
    return Counter(
        {
            (shown, name): count
            for shown, which in flagged.items()
            for name, count in zip(names, np.bincount(codes[which]).tolist(), strict=False)
            if count
        }
    )


def usual_ends(products: Products, seen: Evidence) -> tuple[list[str], list[str]]:
    """The ends, and the steps that reopen."""
    steps = {name for shown, name in seen if shown == _OCCURS}.union(*products.values())
    usual = {name for one in PRODUCTS if one.name in products for name in one.ends.split()}
    ends = [x for x in steps if key(x) in usual or seen[_ENDS, x] > seen[_GOES_ON, x]]
    return sorted(ends), sorted(name for name in steps if key(name) in REOPENS.split())


def _is(log: EventLog, column: str, ending: str) -> Flags:
    found = [key(value).endswith(ending) for value in log.names(column).to_pylist()]
    return np.array([*found, False])[log.codes(column)]
