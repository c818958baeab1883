"""Find where a named SLA's clock starts and stops in each case.

One run of the clock is a *cycle*. An SLA with `repeat` can have several in a case, and each is then
treated as a case of its own. The latest has the case's id, and the others have a suffix that users
never see.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Ints, map_values, to_arrow, to_strings
from cbr.data.log import IMPLIED, UPDATE, EventLog
from cbr.sla.conditions import Condition, find_column
from cbr.sla.rules import Sla

from .steps import first_flagged, has_values, is_activity, is_current, is_under_way

_SEPARATOR = "\x1f"  # between a case's id and the number of an earlier cycle


class Cycles(NamedTuple):
    """Runs of a clock, in the order of their cases and times.

    Attributes:
        first: The row that starts each.
        last: The row that stops it, or else its case's last row.
        is_stopped: Whether a `to` has stopped it.
    """

    ids: pa.StringArray
    case: Ints
    first: Ints
    last: Ints
    is_stopped: Flags


def find_cycles(log: EventLog, sla: Sla, finished: Flags) -> Cycles:
    """Return the cycles of an SLA. A case whose clock has not started has none."""
    rows, last = np.arange(len(log.case)), log.offsets[1:] - 1
    stops = flag_stops(log, sla)
    if not sla.repeat:
        first = first_flagged(log, _flag_events(log, sla.begin)) if sla.begin else log.offsets[:-1]
        stop = first_flagged(log, stops & (rows >= first[log.case] + bool(sla.begin)))
        case = np.flatnonzero(first >= 0)
        ids = log.ids if len(case) == len(log) else log.ids.take(to_arrow(case))
        return Cycles(
            ids=ids,
            case=case,
            first=first[case],
            last=np.where(stop < 0, last, stop)[case],
            is_stopped=stop[case] >= 0,
        )
    begins = _flag_events(log, sla.begin)
    begins[last[finished]] = False
    # After any such event, the clock runs if that event is a `from`, even if it is a `to` as well.
    marked = np.flatnonzero(begins | stops)
    was_running = np.roll(begins[marked], 1) & (np.diff(log.case[marked], prepend=-1) == 0)
    first = marked[begins[marked] & (~was_running | stops[marked])]
    stop_rows = np.append(marked[stops[marked] & was_running], len(rows))
    case, stop = log.case[first].astype(np.int64), stop_rows[stop_rows.searchsorted(first, "right")]
    return Cycles(
        ids=_name_cycles(log.ids, case),
        case=case,
        first=first,
        last=np.minimum(stop, last[case]),
        is_stopped=stop <= last[case],
    )


def flag_stops(log: EventLog, sla: Sla) -> Flags:
    """Flag the events that stop the SLA's clock if it is running."""
    stops, under_way = _flag_events(log, sla.to, is_stop=True), is_under_way(log)
    return stops if under_way is None else stops & ~under_way


def to_case_ids(ids: pa.StringArray) -> pa.StringArray:
    """Return the ids of the cases that these cycles belong to."""
    return pc.replace_substring_regex(ids, f"{_SEPARATOR}\\d+$", "")


def _flag_events(log: EventLog, entries: Sequence[str], is_stop: bool = False) -> Flags:
    """Flag the events that match `from` or `to`.

    An update only repeats its step, so it is not that step. An implied creation has the values of
    the event after it, which must not stop the clock early.
    """
    is_update = map_values(log.column(IMPLIED), UPDATE.__eq__, False)
    flags = is_activity(log, entries) & ~is_update
    for entry in (entry for entry in entries if "=" in entry[1:]):
        matches = has_values(log, [entry], needs_value=True) & is_current(log)
        parts = Condition.parse_event(entry, "the rule")
        if all(find_column(part.column, log.attributes) == "activity" for part in parts):
            matches &= ~is_update
        elif is_stop:
            matches &= is_update | (log.codes(IMPLIED) < 0)
        flags |= matches
    return flags


def _name_cycles(ids: pa.StringArray, case: Ints) -> pa.StringArray:
    """Return each cycle's id: its case's, with a numbered suffix unless it is the latest."""
    number = np.arange(len(case)) - case.searchsorted(case) + 1
    is_earlier = np.diff(case, append=-1) == 0
    suffixes = to_arrow(number, is_earlier).cast(pa.string())
    separator = to_strings([_SEPARATOR])[0]
    return pc.binary_join_element_wise(
        ids.take(to_arrow(case)), suffixes, separator, null_handling="skip"
    )
