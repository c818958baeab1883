"""Columns of times, from text and to text."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import TIME, Flags, Ints, is_given, single, to_arrow, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.options import ReadOptions
from cbr.data.rawtext import Bytes, pack, unpack
from cbr.data.text import quoted

from .swapped_dates import AS_WRITTEN, SWAPPED, DateStyles, styles_of_shape, styles_of_times
from .time_formats import ORDERS, UNITS, read_shape, shapes, strptime_pattern
from .zones import (
    DAY,
    EARLIEST,
    LATEST,
    SECOND,
    Kinds,
    TimeKind,
    kinds_of_changes,
    to_utc,
    zone_named,
)

NO_ZONE = "no zone"
SKIPPED_HOUR = "skipped hour"
REPEATED_HOUR = "repeated hour"


class Reading(NamedTuple):
    """A column under one layout: UTC microseconds, which count only where `ok`."""

    us: Ints
    ok: Flags
    remarks: Counter[str]
    kinds: Kinds
    styles: DateStyles = DateStyles.NONE

    def to_arrow(self) -> pa.TimestampArray:
        return to_arrow(self.us, self.ok).view(TIME)


def parse_times(
    column: pa.Array | pa.ChunkedArray,
    timezone: str | None = None,
    time_format: str | None = None,
    *,
    strict: bool = True,
) -> pa.TimestampArray:
    """A string or dictionary column as `TIME`, under the one layout that reads the most values.

    Nulls stay null. An unreadable value is an error if `strict`, and otherwise null. It is always
    an error if day and month cannot be told apart.
    """
    column = single(column)
    values = column.cast(pa.string())
    found = readings(values, layouts_for(ReadOptions(time_format=time_format)), timezone)
    best = max(found.values(), key=lambda reading: reading.ok.sum())
    if strict and (bad := is_given(values) & ~best.ok).any():
        value = quoted(values[int(bad.argmax())].as_py())
        raise InputError(f"cannot read {value} as a time; write it like 2024-05-06T08:00:00Z")
    for layout, other in found.items():
        differs = best.ok & (other.us != best.us)
        if layout != "year-first" and (other.ok == best.ok).all() and differs.any():
            value = quoted(values[int(differs.argmax())].as_py())
            raise InputError(f"{value} may be day-first or month-first; write it like 2024-05-06")
    return best.to_arrow()


def layouts_for(options: ReadOptions) -> tuple[str, ...]:
    """The layouts that the options leave open."""
    if options.time_unit:
        if options.time_unit not in UNITS:
            raise InputError(Option("time_unit"), f" is one of {', '.join(UNITS)}")
        return (options.time_unit,)
    if options.time_format == "%s":
        return ("s",)
    if options.time_format and options.time_format not in (SWAPPED, AS_WRITTEN):
        if options.time_format not in ORDERS:
            strptime_pattern(options.time_format)
        return (options.time_format,)
    return (*filter(None, [pattern_of(options)]), *ORDERS, *UNITS)


def pattern_of(options: ReadOptions) -> str | None:
    """The strptime pattern that is given, or else the one that was given before."""
    pattern = options.time_format or getattr(options, "usual_format", None) or ""
    return pattern if "%" in pattern.replace("%s", "") else None


def readings(
    values: pa.Array, layouts: tuple[str, ...], timezone: str | None, later: Flags | None = None
) -> dict[str, Reading]:
    """Strings or timestamps under each layout. Layouts that agree share one `Reading`.

    The values flagged as `later` belong to the day after their date.
    """
    moments = values if pa.types.is_timestamp(values.type) else _iso(values, layouts[0])
    if moments is not None:
        kind = pa.timestamp("us", moments.type.tz)
        us = to_numpy(moments if moments.type == kind else moments.cast(kind, safe=False))
        ok = is_given(moments) & (us >= EARLIEST) & (us <= LATEST)
        local = ok & (moments.type.tz is None)
        styles = DateStyles.NONE if moments.type.tz else styles_of_times(us)
        reading = _in_utc(us, ok, local, timezone, later)
        return dict.fromkeys(layouts, reading._replace(styles=styles))
    return _by_shape(values, layouts, timezone, later)


def _by_shape(
    values: pa.StringArray, layouts: tuple[str, ...], timezone: str | None, later: Flags | None
) -> dict[str, Reading]:
    size = len(values)
    parts = {
        x: (np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool)) for x in layouts
    }
    styles = DateStyles.NONE
    for shape in shapes(values):
        styles |= styles_of_shape(shape)
        for layout, (us, ok, local) in parts.items():
            if read := read_shape(shape, layout, guessing=len(layouts) > 1):
                us[shape.rows], ok[shape.rows] = read.us * read.ok, read.ok
                local[shape.rows] = read.ok & (not read.zoned)
    found: dict[str, Reading] = {}
    for layout, part in parts.items():
        twin = next((seen for seen in found if all(map(np.array_equal, parts[seen], part))), None)
        found[layout] = (
            found[twin] if twin else _in_utc(*part, timezone, later)._replace(styles=styles)
        )
    return found


def _iso(values: pa.StringArray, layout: str) -> pa.TimestampArray | None:
    """The usual case, at Arrow's speed: all ISO 8601, and all with a zone or all without."""
    if "%" in layout:
        return None
    for kind in (TIME, pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        try:
            if len(values) > 1000:
                values[:16].cast(kind)  # Arrow tries every value before it reports a failure
            return values.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _in_utc(
    us: Ints, ok: Flags, local: Flags, timezone: str | None, later: Flags | None
) -> Reading:
    remarks: Counter[str] = Counter()
    kinds = local.astype(np.int8)
    if later is not None:
        us = us + later * DAY
    if timezone is None:
        remarks[NO_ZONE] = int(np.count_nonzero(local))
    elif local.any():
        us = us.copy()
        us[local], change_us = to_utc(us[local], zone_named(timezone))
        if change_us.any():
            kinds[local] = kinds_of_changes(change_us)
            remarks[SKIPPED_HOUR] = int(np.count_nonzero(kinds == TimeKind.SKIPPED))
            remarks[REPEATED_HOUR] = int(np.count_nonzero(kinds == TimeKind.REPEATED))
        us = us.clip(EARLIEST, LATEST)
    return Reading(us, ok, remarks, kinds)


def format_times(
    us: Ints, decimals: int | None = None, valid: Flags | None = None
) -> pa.StringArray:
    """ISO 8601 in UTC, with 0, 3 or 6 decimals; by default the fewest that each value needs."""
    if not len(us):
        return pa.nulls(0, pa.string())
    day, rest = np.divmod(us if valid is None else us * valid, DAY)
    second, micro = np.divmod(rest, SECOND)
    most = decimals_needed(micro) if decimals is None else decimals
    fraction = [("dot", "S1"), ("milli", "S3"), ("micro", "S3")][: most // 3 + bool(most)]
    cells = np.empty(len(us), [("date", "S11"), ("clock", "S8"), *fraction, ("zone", "S1")])
    cells["date"], cells["clock"], cells["zone"] = _dates(day), _clocks()[second], b"Z"
    if most:
        cells["dot"], cells["milli"] = b".", _thousand()[micro // 1000]
    if most > 3:
        cells["micro"] = _thousand()[micro % 1000]
    data = cells.view(np.uint8)
    if decimals is None and most:
        return _shortened(data.reshape(len(us), -1), micro, valid)
    return pack(np.arange(len(us) + 1) * cells.itemsize, data, valid)


def decimals_needed(us: Ints) -> int:
    return 0 if not (us % SECOND).any() else 6 if (us % 1000).any() else 3


def _shortened(cells: Bytes, micro: Ints, valid: Flags | None) -> pa.StringArray:
    keep = np.ones(cells.shape, np.bool_)
    keep[micro % 1000 == 0, 23:-1] = False
    keep[micro == 0, 19:-1] = False
    return pack(np.append(0, keep.sum(axis=1).cumsum()), cells[keep], valid)


def _dates(day: Ints) -> np.ndarray:
    first, last = int(day.min()), int(day.max())
    if last - first < len(day):
        days, place = np.arange(first, last + 1), day - first
    else:
        days, place = day, np.arange(len(day))
    _, data = unpack(to_arrow(days.astype(np.int32)).view(pa.date32()).cast(pa.string()))
    return np.char.add(data.view("S10"), b"T")[place]


@cache
def _clocks() -> np.ndarray:
    seconds = to_arrow(np.arange(86_400, dtype=np.int32)).view(pa.time32("s"))
    return unpack(seconds.cast(pa.string()))[1].view("S8")


@cache
def _thousand() -> np.ndarray:
    return np.array([b"%03d" % number for number in range(1000)])
