"""The marks on events that come from a ticket list, and a summary of the cases that a list showed.

A row of a list is a snapshot of its case. Each of its events has all the row's values, and:
- in `SNAPSHOT`, the row's *version*: the time as of which those values are known;
- in `STATED`, the columns that the row had, so that an empty cell differs from a missing column;
- until it is merged, a mark in `ROW_BEGINS` if it is the row's first event.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TIME,
    Flags,
    Ints,
    combine_chunks,
    encode_text,
    find_newest_until,
    from_codes,
    match_pattern,
    max_time,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
    with_values,
)
from cbr.data.errors import InputError
from cbr.data.infer.times import format_times
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.text import to_key

ROW_BEGINS = "cbr:row"
NO_VERSION = np.iinfo(np.int64).min
_UPDATED, _LISTED, _CHANGE = "updated ", "listed ", " change"
_last_parsed = threading.local()
_SKIPPED = b"cbr:skipped"


class SnapshotVersions(NamedTuple):
    """The parsed values of the column `SNAPSHOT`.

    Attributes:
        time_us: As of when the event's values are known; `NO_VERSION` if that is not stated.
        dated: Whether that is the row's last update, and not only the newest time in its list.
        is_change: Whether the event stands for the snapshot itself, and not for a milestone.
    """

    time_us: Ints
    dated: Flags
    is_change: Flags

    @staticmethod
    def from_column(column: pa.DictionaryArray) -> SnapshotVersions:
        column = trim_dictionary(column) if len(column.dictionary) > 2 * len(column) else column
        codes = to_codes(column)
        return SnapshotVersions._make(values[codes] for values in _parse_marks(column.dictionary))

    def to_column(self) -> pa.DictionaryArray:
        packed = self.time_us * 4 + self.dated * 2 + self.is_change
        distinct = pc.dictionary_encode(to_arrow(packed))
        packed = to_numpy(distinct.dictionary)
        marks = pc.binary_join_element_wise(
            to_strings([_LISTED, _UPDATED]).take(to_arrow(packed >> 1 & 1)),
            format_times(packed >> 2, decimals=6),
            to_strings(["", _CHANGE]).take(to_arrow(packed & 1)),
            to_strings([""])[0],
        )
        return from_codes(to_codes(distinct), marks)


def _parse_marks(marks: pa.StringArray) -> SnapshotVersions:
    """Parse distinct marks, and append an entry that stands for a missing mark.

    Each thread caches its last result, since every stage of a load asks about the same marks.
    """
    if (last := getattr(_last_parsed, "marks", None)) is not None and last.equals(marks):
        return cast(SnapshotVersions, _last_parsed.versions)
    dated = to_numpy(pc.starts_with(marks, _UPDATED))
    timed = dated | to_numpy(pc.starts_with(marks, _LISTED))
    written = marks if timed.all() else marks.filter(to_arrow(timed))
    written = pc.ascii_rtrim(pc.ascii_ltrim(written, _UPDATED + _LISTED), _CHANGE)
    time_us = np.full(len(marks) + 1, NO_VERSION)
    try:
        time_us[np.flatnonzero(timed)] = to_numpy(written.cast(TIME))
    except pa.ArrowInvalid:
        raise InputError(f"the column {SNAPSHOT!r} is not as cbr exported it") from None
    changes = to_numpy(pc.ends_with(marks, _CHANGE))
    versions = SnapshotVersions(time_us, np.append(dated, False), np.append(changes, False))
    _last_parsed.marks, _last_parsed.versions = marks, versions
    return versions


def is_change(column: pa.DictionaryArray) -> Flags:
    """Flag the marks in `SNAPSHOT` whose event stands for a snapshot, and not a milestone."""
    return np.append(to_numpy(pc.ends_with(column.dictionary, _CHANGE)), False)[to_codes(column)]


def is_snapshot(log: EventLog) -> Flags:
    """Flag the cases that have any event from a ticket list."""
    if SNAPSHOT not in log.events.column_names:
        return np.zeros(len(log), np.bool_)
    return np.bincount(log.case[log.codes(SNAPSHOT) >= 0], minlength=len(log)) > 0


def find_seen_us(events: pa.Table) -> Ints:
    """Return each event's time or the last update of its row, whichever is later."""
    time_us = to_numpy(events["time"])
    if SNAPSHOT not in events.column_names:
        return time_us
    versions = SnapshotVersions.from_column(encode_text(events[SNAPSHOT]))
    return np.where(versions.dated, np.maximum(time_us, versions.time_us), time_us)


def find_last_seen_us(log: EventLog) -> Ints:
    """Return the time of each case's last event or newest snapshot, whichever is later."""
    time_us = np.maximum(log.time_us, SnapshotVersions.from_column(log.column(SNAPSHOT)).time_us)
    return np.maximum.reduceat(time_us, log.offsets[:-1]) if len(log) else time_us


def without_later_updates(log: EventLog) -> EventLog:
    """Return the log without update times that lie after their events, as a replay needs it."""
    if SNAPSHOT not in log.events.column_names:
        return log
    versions = SnapshotVersions.from_column(log.column(SNAPSHOT))
    rows = np.flatnonzero(versions.dated & (versions.time_us > log.time_us))
    undated = SnapshotVersions(
        versions.time_us[rows], np.zeros(len(rows), bool), versions.is_change[rows]
    )
    return log.with_column(SNAPSHOT, with_values(log.column(SNAPSHOT), rows, undated.to_column()))


def find_newest_seen_us(events: pa.Table, now_us: int) -> int | None:
    """Return the newest time of an event or of a row's update that is not in the future."""
    newest_us = find_newest_until(to_numpy(events["time"]), now_us)
    if SNAPSHOT in events.column_names:
        return max_time(newest_us, find_newest_until(find_seen_us(events), now_us))
    return newest_us


def mark_row_beginnings(rows: Ints) -> pa.DictionaryArray:
    """Return the column `ROW_BEGINS` for events that come from these rows."""
    return from_codes((np.diff(rows, prepend=-1) != 0).astype(np.int32) - 1, to_strings(["1"]))


def to_stated_key(name: str) -> str:
    """Spell a column's name as it stands in `STATED`."""
    return ".".join(map(to_key, name.split(".")))


def had_column(stated: pa.DictionaryArray, name: str) -> Flags:
    """Flag the events whose row had this column, or the JSON object around it."""
    parts = to_stated_key(name).split(".")
    keys = "|".join(r"\.".join(parts[: count + 1]) for count in range(len(parts)))
    return np.append(match_pattern(stated.dictionary, f"(^| )({keys})( |$)"), False)[
        to_codes(stated)
    ]


class TicketListing(NamedTuple):
    """The cases that one ticket list showed, so that missing cases can be detected.

    Attributes:
        created_us: The first time in each row.
        version_us: The version of each row.
        unread: The text of the bad rows that were skipped.
        is_cut_off: Whether the last of those was the end of a file that is incomplete.
    """

    name: str
    ids: pa.StringArray
    created_us: Ints
    version_us: Ints
    unread: str = ""
    is_cut_off: bool = False

    @staticmethod
    def from_events(name: str, table: pa.Table) -> TicketListing:
        """Summarise the events of a list, which come row by row."""
        ids = combine_chunks(table["case"]).cast(pa.string())
        firsts = np.flatnonzero(np.append(True, to_numpy(pc.not_equal(ids[1:], ids[:-1]))))
        created_us = np.minimum.reduceat(to_numpy(table["time"]), firsts)
        version_us = np.maximum.reduceat(
            SnapshotVersions.from_column(encode_text(table[SNAPSHOT])).time_us, firsts
        )
        skipped = json.loads((table.schema.metadata or {}).get(_SKIPPED, "[]"))
        return TicketListing(name, ids.take(to_arrow(firsts)), created_us, version_us, *skipped)

    @staticmethod
    def concat(parts: Sequence[TicketListing]) -> TicketListing:
        names, ids, created_us, version_us, unread, are_cut_off = zip(*parts, strict=True)
        times_us = np.concatenate(created_us), np.concatenate(version_us)
        text = "\n".join(filter(None, unread))
        return TicketListing(names[0], pa.concat_arrays(ids), *times_us, text, any(are_cut_off))

    @property
    def newest_us(self) -> int:
        return int(self.version_us.max())


def with_skipped_rows(table: pa.Table, rows: Sequence[str], is_cut_off: bool) -> pa.Table:
    """Attach the skipped rows to a list's events, so that their cases do not count as missing."""
    return table.replace_schema_metadata({_SKIPPED: json.dumps(["\n".join(rows), is_cut_off])})


def is_from_ticket_list(table: pa.Table) -> bool:
    """Return whether these events were read from a ticket list, and not from our own export."""
    return ROW_BEGINS in table.column_names and bool(table.num_rows)
