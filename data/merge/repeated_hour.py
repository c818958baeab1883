"""Place a case's local times in the first or the second pass of the hour that the clocks repeat.

The clocks went back where the time falls from one event to the next, in the order of the log's
sorting column or else of its rows. Copies of an event from several sources get one time, so that
an export which shows less of the hour adds nothing twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Codes, by_value, codes_of, text, to_arrow, to_numpy
from cbr.data.infer.zones import DAY, TimeKind, to_utc, to_wall, zone_named
from cbr.data.log import LOCAL, SNAPSHOT

from .local_times import has_repeated_hour, kinds_in, marks_in, parse_mark, with_times
from .ties import sorting_numbers

_PASSES = {TimeKind.FIRST_PASS: False, TimeKind.SECOND_PASS: True}
_BEFORE, _WITHIN, _AFTER = -1, 0, 1


class _Row(NamedTuple):
    """A row of a case that has events in a repeated hour."""

    place: int
    case: int
    source: int
    step: tuple[int, ...]  # its activity, lifecycle and resource
    time_us: int
    first_us: int  # its time if it lies in the first pass
    length_us: int  # of the repeated hour, and 0 outside it
    day: int  # the local date, which tells one year's hour from another's
    kind: int
    number: float  # in the sorting column


@dataclass(eq=False)
class _Event:
    """An event in the repeated hour, with its copies."""

    rows: list[_Row] = field(default_factory=list)
    is_second: bool | None = None  # None while nothing shows the pass
    has_offset: bool = False

    @staticmethod
    def of(row: _Row) -> _Event:
        if row.kind == TimeKind.ABSOLUTE:
            return _Event([row], row.time_us != row.first_us, has_offset=True)
        return _Event([row], _PASSES.get(TimeKind(row.kind)))

    @property
    def first_us(self) -> int:
        return self.rows[0].first_us

    def is_copy_of(self, other: _Event) -> bool:
        if self.has_offset and other.has_offset and self.is_second != other.is_second:
            return False
        return (self.rows[0].step, self.first_us) == (other.rows[0].step, other.first_us)

    def distance_to(self, other: _Event) -> tuple[bool, bool]:
        """Return a key that is least for the likeliest original, where both passes have one."""
        is_other_pass = bool(self.is_second) != bool(other.is_second)
        return self.rows[0].number != other.rows[0].number, is_other_pass

    def add(self, copy: _Event, may_move: bool) -> None:
        """Add a newer copy. Its pass is adopted if it has an offset, or else if `may_move`."""
        self.rows += copy.rows
        if copy.has_offset or (may_move and copy.is_second is not None and not self.has_offset):
            self.is_second, self.has_offset = copy.is_second, copy.has_offset


def with_passes_settled(table: pa.Table, case: Codes, source: NDArray[Any]) -> pa.Table:
    """Move each case's times in a repeated hour to the pass that they belong to.

    The clocks went back where the time falls from one event to the next, in the order of the log's
    sorting column or else of its rows. Copies of an event from several sources get the same time,
    so that an export that shows less of the hour adds nothing twice.
    """
    if not has_repeated_hour(table):
        return table
    time_us, kinds = to_numpy(table["time"]).copy(), kinds_in(table)
    for zone in {mark.zone for mark in marks_in(table) if mark.kind >= TimeKind.REPEATED}:
        for _, group in groupby(_rows_of_cases(table, case, source, zone), attrgetter("case")):
            rows = list(group)
            for day in {row.day for row in rows if row.kind >= TimeKind.REPEATED}:
                for event in _settle(rows, day):
                    for row in event.rows:
                        if event.is_second is not None and row.kind != TimeKind.ABSOLUTE:
                            time_us[row.place] = row.first_us + event.is_second * row.length_us
                            kinds[row.place] = TimeKind.FIRST_PASS + event.is_second
    return with_times(table, time_us, kinds)


def _rows_of_cases(table: pa.Table, case: Codes, source: NDArray[Any], zone: str) -> list[_Row]:
    """Return the rows of the cases with an event in a zone's repeated hour, by case and source."""
    kinds = kinds_in(table)
    in_zone = by_value(text(table[LOCAL]), lambda value: parse_mark(value).zone == zone, False)
    is_wanted = np.isin(case, case[in_zone & (kinds >= TimeKind.REPEATED)])
    is_wanted &= in_zone | (kinds == TimeKind.ABSOLUTE)
    if SNAPSHOT in table.column_names:  # a newer row replaces the events of a list
        is_wanted &= codes_of(text(table[SNAPSHOT])) < 0
    positions = np.flatnonzero(is_wanted)
    positions = positions[np.lexsort((source[positions], case[positions]))]
    selected = table.take(to_arrow(positions))
    columns = {name: text(selected[name]) for name in selected.column_names if name != "time"}
    time_us = to_numpy(selected["time"])
    wall_us = to_wall(time_us, zone_named(zone))
    first_us, change_us = to_utc(wall_us, zone_named(zone))
    numbers = sorting_numbers(columns)
    steps = (codes_of(columns[name]).tolist() for name in ("activity", "lifecycle", "resource"))
    return list(
        map(
            _Row,
            *(values.tolist() for values in (positions, case[positions], source[positions])),
            zip(*steps, strict=True),
            *(values.tolist() for values in (time_us, first_us, change_us, wall_us // DAY)),
            kinds[positions].tolist(),
            [np.nan] * len(positions) if numbers is None else numbers.tolist(),
        )
    )


def _settle(rows: list[_Row], day: int) -> list[_Event]:
    """Return a case's events in the repeated hour of a day, with their passes where known."""
    start_us = min(row.first_us for row in rows if row.day == day and row.length_us > 0)

    def find_side(row: _Row) -> int:
        if row.day == day and row.length_us > 0:
            return _WITHIN
        return _BEFORE if row.first_us < start_us else _AFTER

    def is_in_order(source_rows: list[_Row]) -> bool:
        return all(before <= after for before, after in pairwise(map(find_side, source_rows)))

    numbered = sorted((row for row in rows if not np.isnan(row.number)), key=attrgetter("number"))
    numbers = [row.number for row in rows if find_side(row) == _WITHIN]
    has_numbers = not np.isnan(numbers).any() and len(set(numbers)) > 1 and is_in_order(numbered)
    sources = [list(group) for _, group in groupby(rows, attrgetter("source"))]
    sources = [source_rows for source_rows in sources if _WITHIN in map(find_side, source_rows)]
    events: list[_Event] = []
    follow_each_other = True  # whether each source goes on where the earlier ones stop
    for source_rows in sources:
        new = [_Event.of(row) for row in source_rows if find_side(row) == _WITHIN]
        shows_order = is_in_order(source_rows) and all(
            row.kind != TimeKind.UNORDERED for row in source_rows
        )
        if (
            shows_order
            and not has_numbers
            and not _follow_order(new)
            and len(new) == len(source_rows)
        ):
            _follow_order(new[::-1])  # nothing outside the hour shows that the newest come first
        follow_each_other &= shows_order and (
            source_rows is sources[0] or find_side(source_rows[0]) != _BEFORE
        )
        follow_each_other &= source_rows is sources[-1] or find_side(source_rows[-1]) != _AFTER
        # A part of the hour alone may have been read in the wrong direction.
        may_move = len(new) < len(source_rows) or len(new) > len(events)
        follow_each_other &= _add_events(events, new, may_move)
    if has_numbers:
        _follow_numbers(events)
    elif follow_each_other:
        _follow_order(events)
    return events


def _add_events(events: list[_Event], new: list[_Event], may_move: bool) -> bool:
    """Add the events of a newer source: a copy to its original, and any other at the end.

    Returns whether that keeps the source's order, which it does if its copies come first.
    """
    count, keeps_order = len(events), True
    originals: dict[int, list[_Event]] = {}
    for event in events:
        originals.setdefault(event.first_us, []).append(event)
    for event in new:
        alike = originals.get(event.first_us, [])
        if copies := [other for other in alike if event.is_copy_of(other)]:
            original = min(copies, key=event.distance_to)
            alike.remove(original)
            original.add(event, may_move)
            keeps_order &= len(events) == count
        else:
            events.append(event)
    return keeps_order


def _follow_numbers(events: list[_Event]) -> None:
    """Set the passes by the sorting column, which overrules the order of rows."""
    events = sorted(events, key=lambda event: (event.rows[-1].number, event.first_us))
    if not _follow_order(events):
        for event in events:
            event.is_second = event.is_second if event.has_offset else None
        _follow_order(events)


def _follow_order(events: list[_Event]) -> bool:
    """Set the passes of events in this order. Return False, and set none, if it is impossible."""
    falls = [i for i in range(1, len(events)) if events[i].first_us < events[i - 1].first_us]
    seconds = [i for i, event in enumerate(events) if event.is_second]
    turn = min([*falls, *seconds, len(events)])
    if set(falls) - {turn} or any(event.is_second is False for event in events[turn:]):
        return False
    for place, event in enumerate(events):
        if falls or place >= turn:
            event.is_second = place >= turn
    return True
