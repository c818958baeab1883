"""Use the order of a whole file to tell the two passes of the hour that the clocks repeat.

A file that is sorted by time shows where the clocks went back, even for cases that have a single
event in that hour. The order within each case is left to `merge.repeated_hour`.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, codes_of, text, to_numpy
from cbr.data.infer.zones import DAY, Kinds, TimeKind, repeated_length_us, zone_named
from cbr.data.merge.local_times import has_repeated_hour, kinds_in, with_times

_STRAYS = 20  # cases count as sorted if the time falls once in this many rows
_FEW_EVENTS = 30  # so few may be in order of time by chance, in a file that is sorted by case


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
        time_us, kinds = to_numpy(table["time"]).copy(), kinds_in(table)
        case, in_hour = codes_of(text(table["case"])), kinds >= TimeKind.REPEATED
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
        differences = steps_outside_hour(
            np.append(first_us, time_us), np.append(self._is_in_hour, in_hour)
        )
        self._is_sorted &= not (differences < 0).any()
        self._last_us, self._is_in_hour = int(time_us[-1]), bool(in_hour[-1])

    def _set_passes(self, time_us: Ints, kinds: Kinds, previous_us: int | None) -> None:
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
                time_us[hour] += turns * repeated_length_us(time_us[hour], zone_named(self._zone))
                kinds[hour] = TimeKind.FIRST_PASS + turns


def steps_outside_hour(time_us: Ints, in_hour: Flags) -> Ints:
    """Return the differences of successive times, with 0 where both lie in a repeated hour."""
    differences = np.diff(time_us)
    if in_hour.any():
        differences[in_hour[1:] & in_hour[:-1] & (np.abs(differences) < DAY)] = 0
    return differences


def _cases_are_sorted(case: np.ndarray, time_us: Ints, in_hour: Flags) -> bool:
    order = np.argsort(case, kind="stable")
    differences = steps_outside_hour(time_us[order], in_hour[order])[np.diff(case[order]) == 0]
    return bool(np.count_nonzero(differences < 0) * _STRAYS <= len(differences))
