"""Keep each event once, and at the right instant, when the zone of its local time changes.

The functions that write change segments in place. Their caller compacts the inbox before, and
files the cases again afterwards.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from cbr.data.columns import Flags, Ints, from_codes, is_in, map_values, to_strings
from cbr.data.infer.zones import TimeKind, reinterpret_in_zone
from cbr.data.log import LOCAL, NO_LONGER_LISTED, SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.merge.local_times import (
    LocalMark,
    ZoneChoice,
    collect_marks,
    hash_source_name,
    parse_mark,
    reread_in_zones,
    to_wall_times,
)
from cbr.data.merge.snapshots import TicketListing
from cbr.db import case_records, segments
from cbr.db.snapshot import Snapshot, without_cases
from cbr.db.writer import Writer

from .settings import keep_headers, read_headers, read_rules
from .tickets import LIST_SOURCES
from .unmarked_times import event_keys, reread_unmarked

_OTHER_ZONES = "other_zones"  # besides the base's, in which sources have been read
_UNMARKED_ZONES = "unmarked_zones"  # only in an upgraded base: the zones that it has had since
_log = logging.getLogger("cbr")


@dataclass
class ZoneCorrections:
    """The right zones of sources, each known by its hash and the zone that it was read in."""

    zones: dict[tuple[str, str], str] = field(default_factory=dict)

    def __call__(self, mark: LocalMark) -> str | None:
        return self.zones.get((mark.source, mark.zone))

    def applied_to(self, listing: TicketListing) -> TicketListing:
        for (source, old), new in self.zones.items():
            if source == hash_source_name(listing.name):
                return listing._replace(
                    created_us=reinterpret_in_zone(listing.created_us, old, new),
                    version_us=reinterpret_in_zone(listing.version_us, old, new),
                )
        return listing


@dataclass
class ZoneClashes:
    """What must change because new events repeat stored ones that were read in another zone."""

    stored: ZoneCorrections = field(default_factory=ZoneCorrections)
    new: ZoneCorrections = field(default_factory=ZoneCorrections)
    unmarked: list[EventLog] = field(default_factory=list)  # older cases, as they are to be stored

    @property
    def changes_base(self) -> bool:
        return bool(self.stored.zones or self.unmarked)


def change_zone(writer: Writer, old: str, new: str) -> None:
    """Read the local times that were read in the base's old zone in its new one."""
    _reread_segments(writer, lambda mark: new if mark.zone == old else None)
    _reread_tombstones(writer, old, new)
    headers = read_headers(writer).headers
    for known in headers:
        if known.given.get("timezone") == old:
            del known.given["timezone"]
    keep_headers(writer, headers)
    if (zones := writer.get_setting(_UNMARKED_ZONES)) is not None and writer.list_segments():
        writer.set_setting(_UNMARKED_ZONES, sorted({*zones, old}))
        _log.info(
            "events that an older release stored do not say whether their times had an offset, "
            f"so they move to {new} when their export is loaded again"
        )


def find_clashes(
    writer: Writer, marks: Collection[LocalMark], logs: Iterable[EventLog], is_live: bool
) -> ZoneClashes:
    """Compare new events with the stored ones by their local times, and note their zones.

    A zone that comes with a source corrects the sources whose events it repeats. A source without
    one takes theirs. `logs` has the events with these `marks`, and is read only if zones can clash.
    """
    clashes, base_zone = ZoneClashes(), read_rules(writer).zone
    zones = {mark.zone for mark in marks}
    others = set(writer.get_setting(_OTHER_ZONES) or ())
    if zones - others - {base_zone}:
        others |= zones - {base_zone}
        writer.set_setting(_OTHER_ZONES, sorted(others))
    former = _zones_of_unmarked(writer, base_zone, is_live)
    has_repeats = any(mark.kind >= TimeKind.REPEATED for mark in marks)
    checks_unmarked = bool(former) and (has_repeats or len(former | zones) > 1)
    if not marks or not (others or checks_unmarked):
        return clashes
    snapshot = Snapshot(writer.connection)
    for log in logs:
        if len(stored := snapshot.read_cases(log.ids)):
            _compare_marked(stored, log, clashes)
            if checks_unmarked and len(moved := reread_unmarked(stored, log, sorted(former))):
                clashes.unmarked.append(moved)
    return clashes


def correct_stored(writer: Writer, clashes: ZoneClashes) -> None:
    """Move the stored events that were read in a wrong zone."""
    if moved := EventLog.concat(clashes.unmarked):
        finished = {info.id: info.finished for info in writer.list_segments()}
        for number in writer.locate_cases(moved.ids):
            log = writer.read_segment(number)
            log = EventLog.concat(
                [without_cases(log, moved.ids), moved.take(is_in(moved.ids, log.ids))]
            )
            writer.replace_events(number, segments.encode(log, finished[number]))
    if clashes.stored.zones:
        _reread_segments(writer, clashes.stored)


def reread_log(log: EventLog, choose_zone: ZoneChoice) -> EventLog:
    """Return the cases with their local times read in other zones, or the log itself if none is."""
    if not any(map(choose_zone, collect_marks(log.events))):
        return log
    # The end of a ticket that a list lacked has the time of that list.
    is_end = map_values(log.column("activity"), NO_LONGER_LISTED.__eq__, False)
    codes = np.where(is_end, log.latest_codes(LOCAL), log.codes(LOCAL))
    log = log.with_column(LOCAL, from_codes(codes, log.names(LOCAL)))
    return merge([EventBatch(0, reread_in_zones(log.to_table(), choose_zone))])


def _zones_of_unmarked(snapshot: Snapshot, base_zone: str, is_live: bool) -> set[str]:
    """Return the zones in which an older release may have read the events that it stored.

    It left them in UTC when a zone was set later. A live batch is too small to show that.
    """
    if (zones := snapshot.get_setting(_UNMARKED_ZONES)) is None:
        return set()
    if is_live:
        return {*zones, base_zone}
    return {*zones, base_zone, "UTC", *read_headers(snapshot).values("timezone")}


def _compare_marked(stored: EventLog, new: EventLog, clashes: ZoneClashes) -> None:
    """Note the sources whose events repeat stored ones, but in another zone."""
    stored_keys, new_keys = (event_keys(log, to_wall_times(log.events)) for log in (stored, new))
    stored_rows, new_rows = (np.flatnonzero(_has_local_time(log)) for log in (stored, new))
    _, in_stored, in_new = np.intersect1d(
        stored_keys[stored_rows], new_keys[new_rows], return_indices=True
    )
    pairs = stored.codes(LOCAL)[stored_rows[in_stored]], new.codes(LOCAL)[new_rows[in_new]]
    for stored_code, new_code in np.unique(np.column_stack(pairs), axis=0).tolist():
        before = parse_mark(stored.names(LOCAL)[stored_code].as_py())
        now = parse_mark(new.names(LOCAL)[new_code].as_py())
        if before.zone != now.zone and now.is_given:
            clashes.stored.zones[before.source, before.zone] = now.zone
        elif before.zone != now.zone:
            clashes.new.zones[now.source, now.zone] = before.zone


def _has_local_time(log: EventLog) -> Flags:
    return map_values(log.column(LOCAL), lambda value: parse_mark(value).kind > 0, False)


def _reread_segments(writer: Writer, choose_zone: ZoneChoice) -> None:
    """Read stored events again, and with them the times at which their lists were last seen."""
    listed_rows = case_records.read_listed(writer.connection)
    sources = writer.get_setting(LIST_SOURCES)
    listed_ids, list_marks, count = to_strings(list(listed_rows)), dict[int, LocalMark](), 0
    for info in writer.list_segments():
        log = writer.read_segment(info.id)
        if (changed := reread_log(log, choose_zone)) is log:
            continue
        writer.replace_events(info.id, segments.encode(changed, info.finished))
        is_moved = _has_local_time(log)
        is_moved &= map_values(log.column(LOCAL), lambda x: bool(choose_zone(parse_mark(x))), False)
        count += int(is_moved.sum())
        is_moved &= (log.codes(SNAPSHOT) >= 0) & is_in(log.ids, listed_ids)[log.case]
        for row in np.flatnonzero(is_moved).tolist():
            source, _ = listed_rows[log.ids[int(log.case[row])].as_py()]
            list_marks[source] = parse_mark(log.column(LOCAL)[row].as_py())
    for place, mark in list_marks.items():
        newest_us = np.array([sources[place]["newest_us"]])
        newest_us = reinterpret_in_zone(newest_us, mark.zone, choose_zone(mark) or mark.zone)
        sources[place]["newest_us"] = int(newest_us[0])
    writer.set_setting(LIST_SOURCES, sources)
    if count:
        _log.info(f"moved {count:,} stored event{'s' * (count != 1)} to the new time zone")


def _reread_tombstones(writer: Writer, old: str, new: str) -> None:
    """Block erased events that were dated in the future at their new times too."""
    table, rows = case_records.read_tombstones(writer), []
    for *row, future in table.rows:
        if future:
            future_us: Ints = np.array(json.loads(future), np.int64)
            future = json.dumps(
                np.union1d(future_us, reinterpret_in_zone(future_us, old, new)).tolist()
            )
        rows.append((*row, future))
    case_records.replace_tombstones(writer, table._replace(rows=rows))
