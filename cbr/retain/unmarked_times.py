"""Find the zone in which an older release read stored events, from an export that repeats them.

Such events have no mark to say whether their times had an offset, so only a case that the export
repeats by its local times is moved.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import (
    Flags,
    Ints,
    find_positions,
    map_values,
    repeat_text,
    stable_hash,
    with_values,
)
from cbr.data.infer.zones import EARLIEST, TimeKind, get_zone, to_utc, to_wall
from cbr.data.log import LOCAL, SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.merge.local_times import collect_marks, parse_mark, reread_in_zones, to_wall_times

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def event_keys(log: EventLog, time_us: Ints) -> NDArray[np.uint64]:
    """Return a hash of what identifies each event, with these times for its own."""
    keys = stable_hash(log.ids)[log.case]
    for name in ("activity", "lifecycle", "resource"):
        hashes = np.append(stable_hash(log.names(name)), np.uint64(0))
        keys = keys * _MULTIPLIER + hashes[log.codes(name)]
    return keys * _MULTIPLIER + time_us.astype(np.uint64)


def reread_unmarked(stored: EventLog, new: EventLog, former_zones: Sequence[str]) -> EventLog:
    """Return the stored cases that `new` repeats at other instants, read in the zone of `new`."""
    marks = sorted(mark for mark in collect_marks(new.events) if mark.kind != TimeKind.ABSOLUTE)
    if not marks or (stored.codes(LOCAL) >= 0).all():
        return EventLog.empty()
    zone = marks[0].zone
    is_local = map_values(new.column(LOCAL), lambda value: _is_local_in(zone, value), False)
    if not len(new := new.filter(is_local)):
        return EventLog.empty()
    attributes = tuple(sorted({name for mark in marks for name in mark.attributes}))
    marked, column = set(), stored.column(LOCAL)
    is_changed = np.zeros(len(stored), np.bool_)
    for former, flags in _misread_events(stored, new, zone, former_zones).items():
        mark = marks[0]._replace(zone=former, kind=TimeKind.LOCAL, attributes=attributes)
        marked.add(mark := mark._replace(is_given=False, source=f"{mark.source}-earlier"))
        rows = np.flatnonzero(flags)
        column = with_values(column, rows, repeat_text(mark.to_text(), len(rows)))
        is_changed[stored.case[rows]] = True
    if not is_changed.any():
        return EventLog.empty()
    table = stored.with_column(LOCAL, column).take(is_changed).to_table()
    return merge(
        [EventBatch(0, reread_in_zones(table, lambda mark: zone if mark in marked else None))]
    )


def _is_local_in(zone: str, value: str) -> bool:
    mark = parse_mark(value)
    return mark.zone == zone and mark.kind != TimeKind.ABSOLUTE


def _misread_events(
    stored: EventLog, new: EventLog, zone: str, former_zones: Sequence[str]
) -> dict[str, Flags]:
    """Flag the unmarked events that must move, by the zone in which they were read."""
    is_unmarked, new_wall_us = stored.codes(LOCAL) < 0, to_wall_times(new.events)
    new_keys = event_keys(new, new_wall_us)
    walls_us = {name: to_wall(stored.time_us, get_zone(name)) for name in (zone, *former_zones)}
    repeats = {name: np.isin(event_keys(stored, us), new_keys) for name, us in walls_us.items()}
    # An older release put every time of a repeated hour into its first pass.
    is_first_pass = to_utc(walls_us[zone], get_zone(zone))[0] == stored.time_us
    is_same = np.isin(event_keys(stored, stored.time_us), event_keys(new, new.time_us))
    misread = {zone: is_unmarked & repeats[zone] & is_first_pass & ~is_same}
    others = {name: repeats[name] & is_unmarked for name in former_zones if name != zone}
    if not others:
        return misread
    former = max(others, key=lambda name: others[name].sum())
    in_former, in_zone = (
        np.bincount(stored.case[flags], minlength=len(stored))
        for flags in (others[former], repeats[zone])
    )
    wins_ties = in_former.sum() > in_zone.sum()
    is_moved = (in_former > 0) & (in_former + wins_ties > in_zone)
    # A new event may share the local time of a stored one by chance, but not most new events.
    last_wall_us = np.where(is_moved | (in_zone == 0), _latest(stored, walls_us[former]), EARLIEST)
    case = find_positions(new.ids, stored.ids)[new.case]
    expected = np.count_nonzero(new_wall_us <= np.append(last_wall_us, EARLIEST)[case])
    if 2 * in_former[is_moved].sum() <= expected:
        return misread
    until_us = _latest(stored, np.where(others[former], stored.time_us, EARLIEST))
    is_earlier = (stored.time_us <= until_us[stored.case]) | (stored.codes(SNAPSHOT) >= 0)
    misread[former] = is_unmarked & is_moved[stored.case] & is_earlier
    misread[zone] &= ~is_moved[stored.case]
    return misread


def _latest(log: EventLog, time_us: Ints) -> Ints:
    return np.maximum.reduceat(time_us, log.offsets[:-1])
