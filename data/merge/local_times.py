"""The column `LOCAL`, which records how an event's times without an offset were read.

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
    encode_text,
    from_codes,
    map_values,
    match_pattern,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
    with_values,
)
from cbr.data.infer.cells import with_dictionary
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import (
    DAY,
    TimeKind,
    TimeKinds,
    classify_local_times,
    get_zone,
    reinterpret_in_zone,
    to_utc,
    to_wall,
)
from cbr.data.log import LOCAL, SNAPSHOT

from .snapshots import NO_VERSION, SnapshotVersions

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


def hash_source_name(name: str) -> str:
    """Return the short hash by which a mark identifies its source."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def collect_marks(table: pa.Table) -> set[LocalMark]:
    """Return the marks in a table's dictionaries, without reading its rows."""
    chunks = table[LOCAL].chunks if LOCAL in table.column_names else []
    return {
        parse_mark(value) for chunk in chunks for value in encode_text(chunk).dictionary.to_pylist()
    }


def has_repeated_hour(table: pa.Table) -> bool:
    """Return whether any event may lie in an hour that the clocks repeated."""
    return any(mark.kind >= TimeKind.REPEATED for mark in collect_marks(table))


def get_time_kinds(table: pa.Table) -> TimeKinds:
    """Return the kind of each event's time."""
    column = (
        encode_text(table[LOCAL]) if LOCAL in table.column_names else pa.nulls(len(table), TEXT)
    )
    kinds = map_values(column, lambda value: parse_mark(value).kind, TimeKind.ABSOLUTE)
    return kinds.astype(np.int8)


def is_in_repeated_hour(table: pa.Table) -> Flags:
    """Flag the events that lie in an hour that the clocks repeated."""
    if not has_repeated_hour(table):
        return np.zeros(len(table), np.bool_)
    return get_time_kinds(table) >= TimeKind.REPEATED


def with_times(table: pa.Table, time_us: Ints, kinds: TimeKinds) -> pa.Table:
    """Return the table with new times, and with new kinds in the marks that it has."""
    column, kind_count = encode_text(table[LOCAL]), len(TimeKind)
    marks, codes = column.dictionary.to_pylist(), to_codes(column)
    pairs, place = np.unique(codes * kind_count + kinds, return_inverse=True)
    names = [
        parse_mark(marks[code])._replace(kind=TimeKind(kind)).to_text() if code >= 0 else ""
        for code, kind in (divmod(pair, kind_count) for pair in pairs.tolist())
    ]
    column = trim_dictionary(
        with_dictionary(
            from_codes(np.where(codes >= 0, place, -1), to_strings(names)), to_strings(names)
        )
    )
    return _with_columns(table, {"time": to_arrow(time_us).view(TIME), LOCAL: column})


def to_wall_times(table: pa.Table) -> Ints:
    """Return each event's time as it was written in its source."""
    wall_us = to_numpy(table["time"]).copy()
    if LOCAL in table.column_names:
        column, kinds = encode_text(table[LOCAL]), get_time_kinds(table)
        zones = map_values(column, lambda value: parse_mark(value).zone, "")
        for name in {mark.zone for mark in collect_marks(table)}:
            rows, zone = np.flatnonzero((zones == name) & (kinds > 0)), get_zone(name)
            time_us = wall_us[rows]
            wall_us[rows] = to_wall(time_us, zone)
            # A time that the clocks skipped was read with the offset from before the change.
            is_skipped = kinds[rows] == TimeKind.SKIPPED
            wall_us[rows[is_skipped]] = to_wall(time_us[is_skipped] - DAY, zone) + DAY
    return wall_us


def reread_in_zones(table: pa.Table, choose_zone: ZoneChoice) -> pa.Table:
    """Return events as if their local times had been read in other zones. They are not sorted."""
    if not any(map(choose_zone, collect_marks(table))):
        return table
    column, kinds = encode_text(table[LOCAL]), get_time_kinds(table)
    marks, codes = column.dictionary.to_pylist(), to_codes(column)
    time_us, wall_us = to_numpy(table["time"]).copy(), to_wall_times(table)
    is_listed = np.zeros(len(table), np.bool_)
    if SNAPSHOT in table.column_names:
        is_listed = to_codes(encode_text(table[SNAPSHOT])) >= 0
    for code, mark in enumerate(map(parse_mark, list(marks))):
        rows = np.flatnonzero(codes == code)
        if not len(rows) or not (zone := choose_zone(mark)):
            continue
        marks[code] = mark._replace(zone=zone).to_text()
        names = [name for name in mark.attributes if name in table.column_names]
        columns = {
            name: _reread_dates(encode_text(table[name]), rows, mark.zone, zone) for name in names
        }
        if mark.kind != TimeKind.ABSOLUTE:
            time_us[rows], change_us = to_utc(wall_us[rows], get_zone(zone))
            kinds[rows] = np.where(is_listed[rows], TimeKind.LOCAL, classify_local_times(change_us))
            if len(list_rows := rows[is_listed[rows]]):
                columns[SNAPSHOT] = _reread_versions(
                    encode_text(table[SNAPSHOT]), list_rows, mark.zone, zone
                )
        table = _with_columns(table, columns)
    table = _with_columns(table, {LOCAL: from_codes(codes, to_strings(marks))})
    return with_times(table, time_us, kinds)


def _reread_dates(column: pa.DictionaryArray, rows: Ints, old: str, new: str) -> pa.DictionaryArray:
    """Shift the times in these rows of an attribute. Dates without a clock time stay."""
    rows = rows[
        np.append(match_pattern(column.dictionary, _REWRITTEN_TIME), False)[to_codes(column)[rows]]
    ]
    if not len(rows):
        return column
    dates = trim_dictionary(column.take(to_arrow(rows)))
    time_us = reinterpret_in_zone(to_numpy(dates.dictionary.cast(TIME)), old, new)
    return with_values(column, rows, with_dictionary(dates, format_times(time_us)))


def _reread_versions(
    column: pa.DictionaryArray, rows: Ints, old: str, new: str
) -> pa.DictionaryArray:
    versions = SnapshotVersions.from_column(column)
    rows = rows[versions.time_us[rows] != NO_VERSION]
    time_us = reinterpret_in_zone(versions.time_us[rows], old, new)
    shifted = SnapshotVersions(time_us, versions.dated[rows], versions.is_change[rows])
    return with_values(column, rows, shifted.to_column()) if len(rows) else column


def _with_columns(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def build_local_marks(
    kinds: TimeKinds, attributes: dict[str, Flags | None], source: str, options: OptionsWithMemory
) -> pa.DictionaryArray | None:
    """Build the column `LOCAL` for a chunk's events, or return None if no time was local.

    `attributes` has the attributes with local times. If some of an attribute's times had an offset,
    its value flags the events with local ones.
    """
    if not attributes and not kinds.any():
        return None
    mixed = {name: flags for name, flags in attributes.items() if flags is not None}
    if mixed:
        patterns, codes = np.unique(
            np.column_stack([kinds, *mixed.values()]), axis=0, return_inverse=True
        )
    elif kinds.min() == kinds.max():
        patterns, codes = kinds[:1, None], np.zeros(len(kinds), np.int32)
    else:
        distinct = np.flatnonzero(np.bincount(kinds))
        patterns, codes = distinct[:, None], distinct.searchsorted(kinds)
    zone, marks = options.timezone or "UTC", []
    for kind, *are_local in patterns.tolist():
        is_local = dict(zip(mixed, are_local, strict=True))
        names = tuple(sorted(name for name in attributes if is_local.get(name, True)))
        marks.append(
            LocalMark(zone, options.has_own_zone, hash_source_name(source), TimeKind(kind), names)
        )
    return from_codes(codes.ravel(), to_strings([mark.to_text() for mark in marks]))
