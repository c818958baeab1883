"""From wall-clock times to UTC."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import InputError, Option
from cbr.data.text import quoted

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND

# The years 1 to 9999, less a margin in which a change of zone could leave them.
EARLIEST = -719_160 * DAY
LATEST = 2_932_897 * DAY - 1


@cache
def zone_named(name: str | None) -> tzinfo:
    """A zone by its IANA name or its fixed offset; UTC for None."""
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"unknown time zone {quoted(name)}; ",
            Option("timezone"),
            " takes a name like Europe/Berlin",
        ) from None


def to_utc(wall_us: Ints, zone: tzinfo) -> tuple[Ints, int]:
    """The moments, and how many fall in an hour that the clocks repeated or skipped.

    Those take the offset from before the change.
    """
    if isinstance(zone, timezone):
        return wall_us - zone.utcoffset(None) // timedelta(microseconds=1), 0
    days, day = np.unique(wall_us // DAY, return_inverse=True)
    morning, night = _offsets(days * DAY, zone, 0), _offsets((days + 1) * DAY - 1, zone, 1)
    offsets = morning[day]
    changing = np.flatnonzero((morning != night)[day])
    minutes, minute = np.unique(wall_us[changing] // MINUTE * MINUTE, return_inverse=True)
    before, after = _offsets(minutes, zone, 0), _offsets(minutes, zone, 1)
    offsets[changing] = before[minute]
    return wall_us - offsets, int((before != after)[minute].sum())


def _offsets(wall_us: Ints, zone: tzinfo, fold: int) -> Ints:
    moments = wall_us.astype("datetime64[us]").tolist()
    sizes = [zone.utcoffset(datetime.replace(moment, fold=fold)) for moment in moments]
    return np.array(sizes, "timedelta64[us]").view(np.int64)
