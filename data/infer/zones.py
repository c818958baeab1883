"""Convert between wall-clock times and UTC."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from enum import IntEnum
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Ints, to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND

# The years 1 to 9999, less a margin in which a change of zone could leave them.
EARLIEST = -719_160 * DAY
LATEST = 2_932_897 * DAY - 1

TimeKinds = NDArray[np.int8]  # of `TimeKind`


class TimeKind(IntEnum):
    """How a time relates to the clocks of its zone. Bases store these numbers."""

    ABSOLUTE = 0  # it had an offset
    LOCAL = 1
    SKIPPED = 2  # in the hour that the clocks skip
    REPEATED = 3  # in the hour that they repeat; the first pass is assumed for now
    UNORDERED = 4  # likewise, from a file whose order shows nothing
    FIRST_PASS = 5
    SECOND_PASS = 6


@cache
def get_zone(name: str | None) -> tzinfo:
    """Return the zone with this IANA name or fixed offset, or UTC for None."""
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        suggestion = next(
            (zone for zone in available_timezones() if zone.lower() == name.lower()),
            "Europe/Berlin",
        )
        raise InputError(
            f"unknown time zone {quote_text(name)}; ",
            Option("timezone"),
            f" takes a name like {suggestion}",
        ) from None


def to_utc(wall_us: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
    """Convert wall-clock times to UTC, and return how far the clocks went back at each.

    That is positive in a repeated hour, negative in a skipped one, and otherwise 0. Times in such
    hours take the offset from before the change.
    """
    change_us = np.zeros(len(wall_us), np.int64)
    if isinstance(zone, timezone):
        return wall_us - zone.utcoffset(None) // timedelta(microseconds=1), change_us
    days, day = np.unique(wall_us // DAY, return_inverse=True)
    morning = _find_offsets_at_wall(days * DAY, zone, 0)
    night = _find_offsets_at_wall((days + 1) * DAY - 1, zone, 1)
    offsets = morning[day]
    changing = np.flatnonzero((morning != night)[day])
    minutes, minute = np.unique(wall_us[changing] // MINUTE * MINUTE, return_inverse=True)
    before, after = _find_offsets_at_wall(minutes, zone, 0), _find_offsets_at_wall(minutes, zone, 1)
    offsets[changing], change_us[changing] = before[minute], (before - after)[minute]
    return wall_us - offsets, change_us


def to_wall(time_us: Ints, zone: tzinfo) -> Ints:
    """Return what the zone's clocks showed at these instants."""
    days, day = np.unique(time_us // DAY, return_inverse=True)
    morning = _find_offsets_at_utc(days * DAY, zone)
    night = _find_offsets_at_utc((days + 1) * DAY - 1, zone)
    offsets = morning[day]
    changing = np.flatnonzero((morning != night)[day])
    minutes, minute = np.unique(time_us[changing] // MINUTE * MINUTE, return_inverse=True)
    offsets[changing] = _find_offsets_at_utc(minutes, zone)[minute]
    return (time_us + offsets).clip(EARLIEST, LATEST)


def reinterpret_in_zone(time_us: Ints, old: str, new: str) -> Ints:
    """Return the instants at which the new zone's clocks show what the old zone's did at these."""
    return to_utc(to_wall(time_us, get_zone(old)), get_zone(new))[0]


def measure_repeat_us(time_us: Ints, zone: tzinfo) -> Ints:
    """Return how far apart the two passes are, for instants in a repeated hour."""
    return to_utc(to_wall(time_us, zone), zone)[1]


def classify_local_times(change_us: Ints) -> TimeKinds:
    """Return the kinds of local times, given the changes that `to_utc` returns."""
    kinds = np.full(len(change_us), TimeKind.LOCAL, np.int8)
    kinds[change_us < 0], kinds[change_us > 0] = TimeKind.SKIPPED, TimeKind.REPEATED
    return kinds


def _find_offsets_at_utc(time_us: Ints, zone: tzinfo) -> Ints:
    moments = map(to_datetime, time_us.clip(EARLIEST, LATEST - 2 * DAY).tolist())
    sizes = [instant.astimezone(zone).utcoffset() for instant in moments]
    return np.array(sizes, "timedelta64[us]").view(np.int64)


def _find_offsets_at_wall(wall_us: Ints, zone: tzinfo, fold: int) -> Ints:
    moments = wall_us.astype("datetime64[us]").tolist()
    sizes = [zone.utcoffset(datetime.replace(wall, fold=fold)) for wall in moments]
    return np.array(sizes, "timedelta64[us]").view(np.int64)
