"""`EventLog`, the type that holds events everywhere between reading and forecasting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .columns import (
    TEXT,
    TIME,
    Codes,
    Flags,
    Ints,
    combine_chunks,
    from_codes,
    has_column,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
)

CORE = ("case", "activity", "time", "resource", "lifecycle")
# Reserved columns, which are not attributes. `merge.snapshots` explains the first two.
SNAPSHOT = "cbr:snapshot"
STATED = "cbr:stated"
CATEGORY = "cbr:category"  # of the event's status, in lower case, where the export tells it
LOCAL = "cbr:local"  # how times without an offset were read; see `merge.local_times`
# The next two are never stored. They exist only under a named SLA; see `cbr.cases.cycles`.
IMPLIED = "cbr:implied"  # marks an implied creation, and an update that repeats its step
PAUSED = "cbr:paused"  # whether a clock that starts in the middle of a case starts paused
RESERVED = (STATED, CATEGORY, SNAPSHOT, LOCAL, IMPLIED, PAUSED)
# Activities that cbr adds itself.
UPDATE = "(update)"  # changes values, but is not a step
NO_LONGER_LISTED = "(no longer listed)"
CLEARED = "none"  # the value of a field that an update emptied
_MIN_SLICE_CASES = 1000  # runs of this many cases are quicker to slice than to gather


@dataclass(frozen=True, eq=False)
class EventLog:
    """Events grouped by case and ordered by time, then by arrival.

    Case `i` is named `ids[i]` and owns rows `offsets[i]:offsets[i + 1]` of `events`, at least one.
    `events` has the columns activity, time, resource and lifecycle, then the attributes, each as
    one contiguous array. Time is in UTC microseconds. All other columns are `TEXT`, with null for a
    missing value. The model decides whether an attribute is a number, so loading never changes a
    value.
    """

    ids: pa.StringArray
    offsets: Ints
    events: pa.Table

    @staticmethod
    @cache
    def empty() -> EventLog:
        columns = {name: pa.nulls(0, TIME if name == "time" else TEXT) for name in CORE[1:]}
        return EventLog(to_strings([]), np.zeros(1, np.int64), pa.table(columns))

    @staticmethod
    def concat(
        logs: Sequence[EventLog], map_columns: Callable[..., Iterable[Any]] = map
    ) -> EventLog:
        """Concatenate logs of different cases. Pass a parallel `map_columns` to use all cores."""
        logs = [log for log in logs if len(log)]
        if len(logs) < 2:
            return logs[0] if logs else EventLog.empty()
        events = pa.concat_tables([log.events for log in logs], promote_options="default")
        return EventLog(
            pa.concat_arrays([log.ids for log in logs]),
            to_offsets(np.concatenate([log.lengths for log in logs])),
            pa.table(list(map_columns(combine_chunks, events.columns)), events.column_names),
        )

    def __len__(self) -> int:
        """Return the number of cases."""
        return len(self.ids)

    @cached_property
    def attributes(self) -> list[str]:
        """The names of the columns that are neither core nor reserved."""
        return [name for name in self.events.column_names[len(CORE) - 1 :] if name not in RESERVED]

    @cached_property
    def lengths(self) -> Ints:
        """The number of events of each case."""
        return np.diff(self.offsets)

    @cached_property
    def case(self) -> Codes:
        """The number of each event's case."""
        begins = np.zeros(self.offsets[-1], np.int32)  # `np.repeat` would hold the GIL
        begins[self.offsets[1:-1]] = 1
        return np.cumsum(begins, out=begins)

    @cached_property
    def time_us(self) -> Ints:
        return to_numpy(self.events["time"])

    def column(self, name: str) -> pa.DictionaryArray:
        """Return a text column, which is all null if the log lacks it."""
        if not has_column(self.events, name):
            return pa.nulls(self.events.num_rows, TEXT)
        return combine_chunks(self.events[name])

    def codes(self, name: str) -> Codes:
        """Return a text column as positions in `names(name)`, with -1 for a missing value."""
        column = self.column(name)
        return to_codes(column) if len(column.dictionary) else np.full(len(column), -1, np.int32)

    def names(self, name: str) -> pa.StringArray:
        """Return the dictionary of a text column. It is unsorted and may hold unused entries."""
        return self.column(name).dictionary

    def latest_codes(self, name: str) -> Codes:
        """Return for each event the code of its case's latest value so far, or -1 if none.

        An event from a ticket list has all the values of its row, so an empty cell there clears a
        value that came from a list.
        """
        codes = self.codes(name)
        if not self.column(name).null_count:
            return codes
        known = codes >= 0
        known[self.offsets[:-1]] = True
        rows = np.arange(len(codes))
        last_known = np.maximum.accumulate(np.where(known, rows, 0))
        if has_column(self.events, SNAPSHOT):
            is_from_list = self.codes(SNAPSHOT) >= 0
            known |= is_from_list & is_from_list[last_known]
            last_known = np.maximum.accumulate(np.where(known, rows, 0))
        return codes[last_known]

    def with_column(self, name: str, column: pa.Array) -> EventLog:
        """Return the log with a column added or replaced."""
        columns = dict(zip(self.events.column_names, self.events.columns, strict=True))
        return EventLog(self.ids, self.offsets, pa.table(columns | {name: column}))

    def take(self, cases: NDArray[Any]) -> EventLog:
        """Return the cases with these numbers, or those flagged in a mask."""
        if cases.dtype == np.bool_:
            parts = [self] if cases.all() else self.take_slices(cases)
            return parts[0] if len(parts) == 1 else EventLog.concat(parts)
        lengths = self.lengths[cases]
        rows = concat_ranges(self.offsets[cases], lengths)
        events = self.events.take(to_arrow(rows))
        return EventLog(self.ids.take(to_arrow(cases)), to_offsets(lengths), events)

    def take_slices(self, flags: Flags) -> list[EventLog]:
        """Return the flagged cases as slices if they lie in long runs, or else as one copy."""
        if np.count_nonzero(~flags) * _MIN_SLICE_CASES >= len(flags):
            return [self.take(np.flatnonzero(flags))]
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return [self.slice(*run) for run in edges.reshape(-1, 2).tolist()]

    def take_prefixes(self, rows: Ints) -> EventLog:
        """Return each event's case up to and including that event. Ids may then repeat."""
        case = self.case[rows]
        lengths = rows - self.offsets[case] + 1
        events = self.events.take(to_arrow(concat_ranges(self.offsets[case], lengths)))
        return EventLog(self.ids.take(to_arrow(case)), to_offsets(lengths), events)

    def take_ranges(self, ids: pa.StringArray, first: Ints, last: Ints) -> EventLog:
        """Return a case for each range of rows, which lies within one case and includes `last`.

        The attribute values of earlier events carry over to the first event of a range.
        """
        offsets = to_offsets(last - first + 1)
        rows = concat_ranges(first, last - first + 1)
        result = EventLog(ids, offsets, self.events.take(to_arrow(rows)))
        if np.array_equal(first, self.offsets[self.case[first]]):
            return result
        for name in self.attributes:
            if self.column(name).null_count:
                codes = self.codes(name)[rows]
                codes[offsets[:-1]] = self.latest_codes(name)[first]
                result = result.with_column(name, from_codes(codes, self.names(name)))
        return result

    def slice(self, start: int, stop: int) -> EventLog:
        """Return a range of cases, without copying."""
        offsets = self.offsets[start : stop + 1]
        events = self.events.slice(offsets[0], offsets[-1] - offsets[0])
        return EventLog(self.ids[start:stop], offsets - offsets[0], events)

    def split(self, events: int) -> list[EventLog]:
        """Split the log into slices of whole cases, of about that many events each."""
        cuts = np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], events))
        edges = np.unique(np.append(cuts, len(self))).tolist()
        return [self.slice(start, stop) for start, stop in pairwise(edges)]

    def filter(self, keep: Flags) -> EventLog:
        """Return the flagged events. A case that keeps none is dropped."""
        if keep.all():
            return self
        lengths = np.bincount(self.case[keep], minlength=len(self))
        ids = self.ids.filter(to_arrow(lengths > 0))
        return EventLog(ids, to_offsets(lengths[lengths > 0]), self.events.filter(to_arrow(keep)))

    def trim_dictionaries(self) -> EventLog:
        """Return the log without the dictionary entries that its events do not use."""
        names = self.events.column_names
        columns = [
            self.events[name] if name == "time" else trim_dictionary(self.column(name))
            for name in names
        ]
        return EventLog(self.ids, self.offsets, pa.table(columns, names))

    def to_table(self) -> pa.Table:
        """Return a row for each event, with the columns of `CORE` and then the attributes."""
        return self.events.add_column(0, "case", from_codes(self.case, self.ids))

    def to_plain_table(self) -> pa.Table:
        """Return the table that users get: plain strings, and no reserved columns."""
        names = [*CORE, *self.attributes]
        schema = pa.schema((name, TIME if name == "time" else pa.string()) for name in names)
        return self.to_table().select(names).cast(schema)


def to_offsets(lengths: NDArray[Any]) -> Ints:
    """Return where runs of these lengths begin, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concat_ranges(starts: NDArray[Any], lengths: NDArray[Any]) -> Ints:
    """Concatenate `range(starts[i], starts[i] + lengths[i])` for every `i`."""
    offsets = to_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
