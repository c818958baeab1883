"""The column `LOCAL`, which says how the times of an event were read that had no offset.

With it, stored times can be read again in another zone, and the two passes of the hour that the
clocks repeat can be told apart once the events of a case come together.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import (
    TEXT,
    TIME,
    Flags,
    Ints,
    by_value,
    codes_of,
    from_codes,
    matching,
    strings,
    text,
    to_arrow,
    to_numpy,
    trimmed,
    with_values,
)
from cbr.data.infer.cells import recoded
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import (
    DAY,
    Kinds,
    TimeKind,
    in_other_zone,
    kinds_of_changes,
    to_utc,
    to_wall,
    zone_named,
)
from cbr.data.log import LOCAL, SNAPSHOT

from .snapshots import NO_VERSION, Versions

_REWRITTEN_TIME = r"^[12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3}|\.\d{6})?Z$"


class LocalMark(NamedTuple):
    """A value of the column `LOCAL`.

    Attributes:
        zone: The zone in which the times were read.
        is_given: Whether that zone came with the source, and not from the base.
        source: A hash of the source's name.
        kind: What kind of time the event's own is.
        attributes: The attributes that held local times, and were rewritten to UTC.
    """

    zone: str
    is_given: bool
    source: str
    kind: TimeKind
    attributes: tuple[str, ...]

    def to_text(self) -> str:
        return json.dumps(self, separators=(",", ":"))


ZoneChoice = Callable[[LocalMark], str | None]  # the zone to read in, or None to change nothing


@lru_cache(maxsize=4096)
def parse_mark(value: str) -> LocalMark:
    """Parse a value of the column `LOCAL`."""
    zone, is_given, source, kind, attributes = json.loads(value)
    return LocalMark(zone, is_given, source, TimeKind(kind), tuple(attributes))


def source_hash(name: str) -> str:
    """Return the short hash by which a mark identifies its source."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def marks_in(table: pa.Table) -> set[LocalMark]:
    """Return the marks in a table's dictionaries, without reading its rows."""
    chunks = table[LOCAL].chunks if LOCAL in table.column_names else []
    return {parse_mark(value) for chunk in chunks for value in text(chunk).dictionary.to_pylist()}


def has_repeated_hour(table: pa.Table) -> bool:
    """Return whether any event may lie in an hour that the clocks repeated."""
    return any(mark.kind >= TimeKind.REPEATED for mark in marks_in(table))


def kinds_in(table: pa.Table) -> Kinds:
    """Return the kind of each event's time."""
    column = text(table[LOCAL]) if LOCAL in table.column_names else pa.nulls(len(table), TEXT)
    kinds = by_value(column, lambda value: parse_mark(value).kind, TimeKind.ABSOLUTE)
    return kinds.astype(np.int8)


def in_repeated_hour(table: pa.Table) -> Flags:
    """Flag the events that lie in an hour that the clocks repeated."""
    if not has_repeated_hour(table):
        return np.zeros(len(table), np.bool_)
    return kinds_in(table) >= TimeKind.REPEATED


def with_times(table: pa.Table, time_us: Ints, kinds: Kinds) -> pa.Table:
    """Return the table with new times, and with new kinds in the marks that it has."""
    column, kind_count = text(table[LOCAL]), len(TimeKind)
    marks, codes = column.dictionary.to_pylist(), codes_of(column)
    pairs, place = np.unique(codes * kind_count + kinds, return_inverse=True)
    names = [
        parse_mark(marks[code])._replace(kind=TimeKind(kind)).to_text() if code >= 0 else ""
        for code, kind in (divmod(pair, kind_count) for pair in pairs.tolist())
    ]
    column = trimmed(
        recoded(from_codes(np.where(codes >= 0, place, -1), strings(names)), strings(names))
    )
    return _with_columns(table, {"time": to_arrow(time_us).view(TIME), LOCAL: column})


def wall_times(table: pa.Table) -> Ints:
    """Return each event's time as it was written in its source."""
    wall_us = to_numpy(table["time"]).copy()
    if LOCAL in table.column_names:
        column, kinds = text(table[LOCAL]), kinds_in(table)
        zones = by_value(column, lambda value: parse_mark(value).zone, "")
        for name in {mark.zone for mark in marks_in(table)}:
            rows, zone = np.flatnonzero((zones == name) & (kinds > 0)), zone_named(name)
            time_us = wall_us[rows]
            wall_us[rows] = to_wall(time_us, zone)
            # A time that the clocks skipped was read with the offset from before the change.
            is_skipped = kinds[rows] == TimeKind.SKIPPED
            wall_us[rows[is_skipped]] = to_wall(time_us[is_skipped] - DAY, zone) + DAY
    return wall_us


def reread(table: pa.Table, choose_zone: ZoneChoice) -> pa.Table:
    """Return events as if their local times had been read in other zones. They are not sorted."""
    if not any(map(choose_zone, marks_in(table))):
        return table
    column, kinds = text(table[LOCAL]), kinds_in(table)
    marks, codes = column.dictionary.to_pylist(), codes_of(column)
    time_us, wall_us = to_numpy(table["time"]).copy(), wall_times(table)
    is_listed = np.zeros(len(table), np.bool_)
    if SNAPSHOT in table.column_names:
        is_listed = codes_of(text(table[SNAPSHOT])) >= 0
    for code, mark in enumerate(map(parse_mark, list(marks))):
        rows = np.flatnonzero(codes == code)
        if not len(rows) or not (zone := choose_zone(mark)):
            continue
        marks[code] = mark._replace(zone=zone).to_text()
        names = [name for name in mark.attributes if name in table.column_names]
        columns = {name: _reread_dates(text(table[name]), rows, mark.zone, zone) for name in names}
        if mark.kind != TimeKind.ABSOLUTE:
            time_us[rows], change_us = to_utc(wall_us[rows], zone_named(zone))
            kinds[rows] = np.where(is_listed[rows], TimeKind.LOCAL, kinds_of_changes(change_us))
            if len(list_rows := rows[is_listed[rows]]):
                columns[SNAPSHOT] = _reread_versions(
                    text(table[SNAPSHOT]), list_rows, mark.zone, zone
                )
        table = _with_columns(table, columns)
    table = _with_columns(table, {LOCAL: from_codes(codes, strings(marks))})
    return with_times(table, time_us, kinds)


def _reread_dates(column: pa.DictionaryArray, rows: Ints, old: str, new: str) -> pa.DictionaryArray:
    """Shift the times in these rows of an attribute. Dates without a clock time stay."""
    rows = rows[
        np.append(matching(column.dictionary, _REWRITTEN_TIME), False)[codes_of(column)[rows]]
    ]
    if not len(rows):
        return column
    dates = trimmed(column.take(to_arrow(rows)))
    time_us = in_other_zone(to_numpy(dates.dictionary.cast(TIME)), old, new)
    return with_values(column, rows, recoded(dates, format_times(time_us)))


def _reread_versions(
    column: pa.DictionaryArray, rows: Ints, old: str, new: str
) -> pa.DictionaryArray:
    versions = Versions.of(column)
    rows = rows[versions.time_us[rows] != NO_VERSION]
    time_us = in_other_zone(versions.time_us[rows], old, new)
    shifted = Versions(time_us, versions.dated[rows], versions.is_change[rows])
    return with_values(column, rows, shifted.to_column()) if len(rows) else column


def _with_columns(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)
