"""Order the events whose times alone leave their order open.

Events that share a time follow the log's sorting column. When the clocks go back, an hour occurs
twice, and a local time in it may belong to its first or its second *pass*. The order of the whole
file (`FileOrder`) or of a case's rows (`with_passes_settled`) shows which.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import (
    Codes,
    Flags,
    Floats,
    Ints,
    encode_text,
    map_values,
    to_arrow,
    to_codes,
    to_numpy,
)
from cbr.data.infer.zones import (
    DAY,
    TimeKind,
    TimeKinds,
    get_zone,
    measure_repeat_us,
    to_utc,
    to_wall,
)
from cbr.data.log import LOCAL, SNAPSHOT

from .local_times import collect_marks, get_time_kinds, has_repeated_hour, parse_mark, with_times

# Celonis has _SORTING, UiPath Event_order, ServiceNow sys_mod_count and Camunda SEQUENCE_COUNTER_.
_SORTING = re.compile(
    "sort(ing|ierung)?(order|key|index|column|no|nr|number)?|reihenfolge|sysmodcount"
    "|(event|activity|step)?seq(uence)?(no|nr|num|number|counter|id)?"
    "|(event|activity|step)(order|index|sorting)|event(no|nr|number)"
)
_ROWS_PER_STRAY_FALL = 20  # cases count as sorted if the time falls once in this many rows
_FEW_EVENTS = 30  # so few may be in order of time by chance, in a file that is sorted by case
_PASSES = {TimeKind.FIRST_PASS: False, TimeKind.SECOND_PASS: True}
_BEFORE, _WITHIN, _AFTER = -1, 0, 1


def break_ties(order: Ints, case: Codes, time_us: Ints, columns: dict[str, pa.Array]) -> Ints:
    """Reorder the events of a case that share a time by the log's sorting column, if any.

    If one of the tied events has no number there, they keep their order of arrival.
    """
    if not _find_sorting_column(columns):
        return order
    tied = (np.diff(case[order]) == 0) & (np.diff(time_us[order]) == 0)
    positions = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    if not len(positions):
        return order
    tie = np.cumsum(np.append(True, ~tied)[positions])
    numbers = _parse_sorting_numbers(columns)
    assert numbers is not None
    sort_keys = numbers[order[positions]]
    sort_keys[np.isin(tie, tie[np.isnan(sort_keys)])] = 0
    order[positions] = order[positions][np.lexsort((sort_keys, tie))]
    return order


def _parse_sorting_numbers(columns: dict[str, pa.Array]) -> Floats | None:
    """Return each event's number in the sorting column, or NaN. None if there is no such column."""
    if not (name := _find_sorting_column(columns)):
        return None
    values = columns[name].dictionary
    is_number = pc.match_substring_regex(values, r"^-?[0-9]+(\.[0-9]+)?$")
    numbers = np.full(len(is_number) + 1, np.nan)
    numbers[:-1][to_numpy(is_number)] = to_numpy(values.filter(is_number).cast(pa.float64()))
    return numbers[to_codes(columns[name])]


def _find_sorting_column(columns: dict[str, pa.Array]) -> str | None:
    names = [name for name in columns if _SORTING.fullmatch(re.sub(r"[\W_]", "", name.lower()))]
    return min(names, key=lambda name: ("sort" not in name.lower(), name), default=None)


class FileOrder:
    """The order of a whole file, as evidence for the two passes of a repeated hour.

    A file that is sorted by time shows where the clocks went back, even for cases that have a
    single event in that hour. It takes the tables of one source, from the oldest to the newest.
    """

    def __init__(self, zone: str | None) -> None:
        self._zone = zone
        self._is_sorted = zone is not None  # by time, so far; UTC repeats no hour
        self.needs_earlier = False  # whether earlier tables could have changed the result
        self._events = 0
        self._first: tuple[int, bool] | None = None  # its time, and whether it is in the hour
        self._last_us: int | None = None  # as read, and so in the first pass
        self._is_in_hour = self._is_second = False  # of the last event

    def settle(self, table: pa.Table) -> pa.Table:
        """Move the table's times to the passes that the file's order shows."""
        self._events += len(table)
        if not has_repeated_hour(table):
            if self._is_sorted and len(table):
                self._note_order(to_numpy(table["time"]), np.zeros(len(table), np.bool_))
            return table
        time_us, kinds = to_numpy(table["time"]).copy(), get_time_kinds(table)
        case, in_hour = to_codes(encode_text(table["case"])), kinds >= TimeKind.REPEATED
        previous_us = self._last_us if self._is_in_hour else None
        self._note_order(time_us, in_hour)
        self.needs_earlier = self._is_sorted
        is_by_case = np.count_nonzero(np.diff(case)) < len(np.unique(case))
        if self._is_sorted and not (is_by_case and self._events < _FEW_EVENTS):
            self._set_passes(time_us, kinds, previous_us)
        elif not _cases_are_sorted(case, time_us, in_hour):
            kinds[kinds == TimeKind.REPEATED] = TimeKind.UNORDERED
        return with_times(table, time_us, kinds)

    def follow(self, later: FileOrder) -> None:
        """Advance past later tables that were settled without regard to the earlier ones."""
        self._events += later._events
        self._is_sorted &= later._is_sorted
        if self._is_sorted and later._first:
            self._note_order(*(np.array([value]) for value in later._first))
            self._last_us, self._is_in_hour = later._last_us, later._is_in_hour

    def _note_order(self, time_us: Ints, in_hour: Flags) -> None:
        self._first = self._first or (int(time_us[0]), bool(in_hour[0]))
        first_us = time_us[0] if self._last_us is None else self._last_us
        differences = diff_outside_repeated_hour(
            np.append(first_us, time_us), np.append(self._is_in_hour, in_hour)
        )
        self._is_sorted &= not (differences < 0).any()
        self._last_us, self._is_in_hour = int(time_us[-1]), bool(in_hour[-1])

    def _set_passes(self, time_us: Ints, kinds: TimeKinds, previous_us: int | None) -> None:
        """Move the events after the one fall of the time in each hour to its second pass."""
        rows = np.flatnonzero(kinds == TimeKind.REPEATED)
        for hour in np.split(rows, np.flatnonzero(np.diff(time_us[rows]) > DAY) + 1):
            if not len(hour):
                continue
            first_us = int(time_us[hour[0]])
            goes_on = previous_us is not None and abs(first_us - previous_us) < DAY
            before_us = previous_us if previous_us is not None and goes_on else first_us
            falls = np.diff(np.append(before_us, time_us[hour])) < 0
            turns = np.cumsum(falls) + (goes_on and self._is_second)
            self._is_second = turns[-1] > 0
            if turns[-1] == 1:
                time_us[hour] += turns * measure_repeat_us(time_us[hour], get_zone(self._zone))
                kinds[hour] = TimeKind.FIRST_PASS + turns


def diff_outside_repeated_hour(time_us: Ints, in_hour: Flags) -> Ints:
    """Return the differences of successive times, with 0 where both lie in a repeated hour."""
    differences = np.diff(time_us)
    if in_hour.any():
        differences[in_hour[1:] & in_hour[:-1] & (np.abs(differences) < DAY)] = 0
    return differences


def _cases_are_sorted(case: np.ndarray, time_us: Ints, in_hour: Flags) -> bool:
    order = np.argsort(case, kind="stable")
    differences = diff_outside_repeated_hour(time_us[order], in_hour[order])[
        np.diff(case[order]) == 0
    ]
    return bool(np.count_nonzero(differences < 0) * _ROWS_PER_STRAY_FALL <= len(differences))


class _EventRow(NamedTuple):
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
class _RepeatedHourEvent:
    """An event in the repeated hour, with its copies."""

    rows: list[_EventRow] = field(default_factory=list)
    is_second: bool | None = None  # None while nothing shows the pass
    has_offset: bool = False

    @staticmethod
    def from_row(row: _EventRow) -> _RepeatedHourEvent:
        if row.kind == TimeKind.ABSOLUTE:
            return _RepeatedHourEvent([row], row.time_us != row.first_us, has_offset=True)
        return _RepeatedHourEvent([row], _PASSES.get(TimeKind(row.kind)))

    @property
    def first_us(self) -> int:
        return self.rows[0].first_us

    def is_copy_of(self, other: _RepeatedHourEvent) -> bool:
        if self.has_offset and other.has_offset and self.is_second != other.is_second:
            return False
        return (self.rows[0].step, self.first_us) == (other.rows[0].step, other.first_us)

    def distance_to(self, other: _RepeatedHourEvent) -> tuple[bool, bool]:
        """Return a key that is least for the likeliest original, where both passes have one."""
        is_other_pass = bool(self.is_second) != bool(other.is_second)
        return self.rows[0].number != other.rows[0].number, is_other_pass

    def add(self, copy: _RepeatedHourEvent, may_move: bool) -> None:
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
    time_us, kinds = to_numpy(table["time"]).copy(), get_time_kinds(table)
    for zone in {mark.zone for mark in collect_marks(table) if mark.kind >= TimeKind.REPEATED}:
        for _, group in groupby(_collect_rows(table, case, source, zone), attrgetter("case")):
            rows = list(group)
            for day in {row.day for row in rows if row.kind >= TimeKind.REPEATED}:
                for event in _settle_case(rows, day):
                    for row in event.rows:
                        if event.is_second is not None and row.kind != TimeKind.ABSOLUTE:
                            time_us[row.place] = row.first_us + event.is_second * row.length_us
                            kinds[row.place] = TimeKind.FIRST_PASS + event.is_second
    return with_times(table, time_us, kinds)


def _collect_rows(table: pa.Table, case: Codes, source: NDArray[Any], zone: str) -> list[_EventRow]:
    """Return the rows of the cases with an event in a zone's repeated hour, by case and source."""
    kinds = get_time_kinds(table)
    in_zone = map_values(
        encode_text(table[LOCAL]), lambda value: parse_mark(value).zone == zone, False
    )
    is_wanted = np.isin(case, case[in_zone & (kinds >= TimeKind.REPEATED)])
    is_wanted &= in_zone | (kinds == TimeKind.ABSOLUTE)
    if SNAPSHOT in table.column_names:  # a newer row replaces the events of a list
        is_wanted &= to_codes(encode_text(table[SNAPSHOT])) < 0
    positions = np.flatnonzero(is_wanted)
    positions = positions[np.lexsort((source[positions], case[positions]))]
    selected = table.take(to_arrow(positions))
    columns = {
        name: encode_text(selected[name]) for name in selected.column_names if name != "time"
    }
    time_us = to_numpy(selected["time"])
    wall_us = to_wall(time_us, get_zone(zone))
    first_us, change_us = to_utc(wall_us, get_zone(zone))
    numbers = _parse_sorting_numbers(columns)
    steps = (to_codes(columns[name]).tolist() for name in ("activity", "lifecycle", "resource"))
    return list(
        map(
            _EventRow,
            *(values.tolist() for values in (positions, case[positions], source[positions])),
            zip(*steps, strict=True),
            *(values.tolist() for values in (time_us, first_us, change_us, wall_us // DAY)),
            kinds[positions].tolist(),
            [np.nan] * len(positions) if numbers is None else numbers.tolist(),
        )
    )


def _settle_case(rows: list[_EventRow], day: int) -> list[_RepeatedHourEvent]:
    """Return a case's events in the repeated hour of a day, with their passes where known."""
    start_us = min(row.first_us for row in rows if row.day == day and row.length_us > 0)

    def find_side(row: _EventRow) -> int:
        if row.day == day and row.length_us > 0:
            return _WITHIN
        return _BEFORE if row.first_us < start_us else _AFTER

    def is_in_order(source_rows: list[_EventRow]) -> bool:
        return all(before <= after for before, after in pairwise(map(find_side, source_rows)))

    numbered = sorted((row for row in rows if not np.isnan(row.number)), key=attrgetter("number"))
    numbers = [row.number for row in rows if find_side(row) == _WITHIN]
    has_numbers = not np.isnan(numbers).any() and len(set(numbers)) > 1 and is_in_order(numbered)
    sources = [list(group) for _, group in groupby(rows, attrgetter("source"))]
    sources = [source_rows for source_rows in sources if _WITHIN in map(find_side, source_rows)]
    events: list[_RepeatedHourEvent] = []
    follow_each_other = True  # whether each source goes on where the earlier ones stop
    for source_rows in sources:
        new = [_RepeatedHourEvent.from_row(row) for row in source_rows if find_side(row) == _WITHIN]
        shows_order = is_in_order(source_rows) and all(
            row.kind != TimeKind.UNORDERED for row in source_rows
        )
        if (
            shows_order
            and not has_numbers
            and not _set_passes_by_order(new)
            and len(new) == len(source_rows)
        ):
            _set_passes_by_order(
                new[::-1]
            )  # nothing outside the hour shows that the newest come first
        follow_each_other &= shows_order and (
            source_rows is sources[0] or find_side(source_rows[0]) != _BEFORE
        )
        follow_each_other &= source_rows is sources[-1] or find_side(source_rows[-1]) != _AFTER
        # A part of the hour alone may have been read in the wrong direction.
        may_move = len(new) < len(source_rows) or len(new) > len(events)
        follow_each_other &= _add_events(events, new, may_move)
    if has_numbers:
        _set_passes_by_numbers(events)
    elif follow_each_other:
        _set_passes_by_order(events)
    return events


def _add_events(
    events: list[_RepeatedHourEvent], new: list[_RepeatedHourEvent], may_move: bool
) -> bool:
    """Add the events of a newer source: a copy to its original, and any other at the end.

    Returns whether that keeps the source's order, which it does if its copies come first.
    """
    count, keeps_order = len(events), True
    originals: dict[int, list[_RepeatedHourEvent]] = {}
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


def _set_passes_by_numbers(events: list[_RepeatedHourEvent]) -> None:
    """Set the passes by the sorting column, which overrules the order of rows."""
    events = sorted(events, key=lambda event: (event.rows[-1].number, event.first_us))
    if not _set_passes_by_order(events):
        for event in events:
            event.is_second = event.is_second if event.has_offset else None
        _set_passes_by_order(events)


def _set_passes_by_order(events: list[_RepeatedHourEvent]) -> bool:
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
