"""Parse and format columns of times.

A *layout* is one way to read a column: an order such as day-first, a unit such as seconds since
1970, or a strptime pattern. A column is parsed in every layout that the options allow, and the
layouts that do not fit are ruled out later.
"""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import (
    TIME,
    Bytes,
    Flags,
    Ints,
    combine_chunks,
    is_not_null,
    pack_strings,
    to_arrow,
    to_numpy,
    unpack_strings,
)
from cbr.data.errors import InputError, Option
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text

from .swapped_dates import AS_WRITTEN, SWAPPED, DateStyles, find_shape_styles, find_time_styles
from .time_formats import ORDERS, UNITS, compile_strptime, group_by_shape, parse_shape
from .zones import (
    DAY,
    EARLIEST,
    LATEST,
    SECOND,
    TimeKind,
    TimeKinds,
    classify_local_times,
    get_zone,
    to_utc,
)

NO_ZONE = "no zone"
SKIPPED_HOUR = "skipped hour"
REPEATED_HOUR = "repeated hour"


class ParsedTimes(NamedTuple):
    """A column of times, parsed in one layout.

    Attributes:
        us: UTC microseconds, which are valid only where `ok`.
        remarks: Counts of oddities to tell the user about.
        kinds: The `TimeKind` of each time.
    """

    us: Ints
    ok: Flags
    remarks: Counter[str]
    kinds: TimeKinds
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
    """Parse a string or dictionary column to `TIME`, in the layout that reads most values.

    Nulls stay null. An unreadable value is an error if `strict`, and otherwise null. It is always
    an error if day and month cannot be told apart.
    """
    column = combine_chunks(column)
    values = column.cast(pa.string())
    by_layout = parse_in_layouts(
        values, list_layouts(ReadOptions(time_format=time_format)), timezone
    )
    best = max(by_layout.values(), key=lambda reading: reading.ok.sum())
    if strict and (bad := is_not_null(values) & ~best.ok).any():
        value = quote_text(values[int(bad.argmax())].as_py())
        raise InputError(f"cannot read {value} as a time; write it like 2024-05-06T08:00:00Z")
    for layout, other in by_layout.items():
        differs = best.ok & (other.us != best.us)
        if layout != "year-first" and (other.ok == best.ok).all() and differs.any():
            value = quote_text(values[int(differs.argmax())].as_py())
            raise InputError(f"{value} may be day-first or month-first; write it like 2024-05-06")
    return best.to_arrow()


def list_layouts(options: ReadOptions) -> tuple[str, ...]:
    """Return the layouts that the options allow."""
    if options.time_unit:
        if options.time_unit not in UNITS:
            raise InputError(Option("time_unit"), f" is one of {', '.join(UNITS)}")
        return (options.time_unit,)
    if options.time_format == "%s":
        return ("s",)
    if options.time_format and options.time_format not in (SWAPPED, AS_WRITTEN):
        if options.time_format not in ORDERS:
            compile_strptime(options.time_format)
        return (options.time_format,)
    return (*filter(None, [get_time_pattern(options)]), *ORDERS, *UNITS)


def get_time_pattern(options: ReadOptions) -> str | None:
    """Return the strptime pattern that is given, or else the one that was given before."""
    pattern = options.time_format or getattr(options, "usual_format", None) or ""
    return pattern if "%" in pattern.replace("%s", "") else None


def parse_in_layouts(
    values: pa.Array, layouts: tuple[str, ...], timezone: str | None, next_day: Flags | None = None
) -> dict[str, ParsedTimes]:
    """Parse strings or timestamps in each layout. Layouts that agree share one result object.

    The values flagged in `next_day` belong to the day after their date.
    """
    timestamps = values if pa.types.is_timestamp(values.type) else _parse_iso(values, layouts[0])
    if timestamps is not None:
        kind = pa.timestamp("us", timestamps.type.tz)
        us = to_numpy(timestamps if timestamps.type == kind else timestamps.cast(kind, safe=False))
        ok = is_not_null(timestamps) & (us >= EARLIEST) & (us <= LATEST)
        local = ok & (timestamps.type.tz is None)
        styles = DateStyles.NONE if timestamps.type.tz else find_time_styles(us)
        reading = _convert_to_utc(us, ok, local, timezone, next_day)
        return dict.fromkeys(layouts, reading._replace(styles=styles))
    return _parse_by_shape(values, layouts, timezone, next_day)


def _parse_by_shape(
    values: pa.StringArray, layouts: tuple[str, ...], timezone: str | None, next_day: Flags | None
) -> dict[str, ParsedTimes]:
    size = len(values)
    parts = {
        layout: (np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool))
        for layout in layouts
    }
    styles = DateStyles.NONE
    for shape in group_by_shape(values):
        styles |= find_shape_styles(shape)
        for layout, (us, ok, local) in parts.items():
            if written := parse_shape(shape, layout, guessing=len(layouts) > 1):
                us[shape.rows], ok[shape.rows] = written.us * written.ok, written.ok
                local[shape.rows] = written.ok & (not written.zoned)
    by_layout: dict[str, ParsedTimes] = {}
    for layout, part in parts.items():
        twin = next(
            (seen for seen in by_layout if all(map(np.array_equal, parts[seen], part))), None
        )
        by_layout[layout] = (
            by_layout[twin]
            if twin
            else _convert_to_utc(*part, timezone, next_day)._replace(styles=styles)
        )
    return by_layout


def _parse_iso(values: pa.StringArray, layout: str) -> pa.TimestampArray | None:
    """Parse with Arrow if all values are ISO 8601, all with a zone or all without; else None."""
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


def _convert_to_utc(
    us: Ints, ok: Flags, local: Flags, timezone: str | None, next_day: Flags | None
) -> ParsedTimes:
    """Convert the times flagged as `local` to UTC, and count those at a change of the clocks."""
    remarks: Counter[str] = Counter()
    kinds = local.astype(np.int8)
    if next_day is not None:
        us = us + next_day * DAY
    if timezone is None:
        remarks[NO_ZONE] = int(np.count_nonzero(local))
    elif local.any():
        us = us.copy()
        us[local], change_us = to_utc(us[local], get_zone(timezone))
        if change_us.any():
            kinds[local] = classify_local_times(change_us)
            remarks[SKIPPED_HOUR] = int(np.count_nonzero(kinds == TimeKind.SKIPPED))
            remarks[REPEATED_HOUR] = int(np.count_nonzero(kinds == TimeKind.REPEATED))
        us = us.clip(EARLIEST, LATEST)
    return ParsedTimes(us, ok, remarks, kinds)


def format_times(
    us: Ints, decimals: int | None = None, valid: Flags | None = None
) -> pa.StringArray:
    """Format times as ISO 8601 in UTC.

    `decimals` is 0, 3 or 6. By default each value gets the fewest that it needs.
    """
    if not len(us):
        return pa.nulls(0, pa.string())
    day, rest = np.divmod(us if valid is None else us * valid, DAY)
    second, micro = np.divmod(rest, SECOND)
    max_decimals = count_decimals(micro) if decimals is None else decimals
    fraction = [("dot", "S1"), ("milli", "S3"), ("micro", "S3")][
        : max_decimals // 3 + bool(max_decimals)
    ]
    cells = np.empty(len(us), [("date", "S11"), ("clock", "S8"), *fraction, ("zone", "S1")])
    cells["date"], cells["clock"], cells["zone"] = (
        _format_dates(day),
        _get_clock_texts()[second],
        b"Z",
    )
    if max_decimals:
        cells["dot"], cells["milli"] = b".", _get_digit_texts()[micro // 1000]
    if max_decimals > 3:
        cells["micro"] = _get_digit_texts()[micro % 1000]
    data = cells.view(np.uint8)
    if decimals is None and max_decimals:
        return _drop_zero_decimals(data.reshape(len(us), -1), micro, valid)
    return pack_strings(np.arange(len(us) + 1) * cells.itemsize, data, valid)


def count_decimals(us: Ints) -> int:
    """Return how many decimals of a second these times need: 0, 3 or 6."""
    return 0 if not (us % SECOND).any() else 6 if (us % 1000).any() else 3


def _drop_zero_decimals(cells: Bytes, micro: Ints, valid: Flags | None) -> pa.StringArray:
    """Remove the groups of decimals that are zero from times of a fixed width."""
    keep = np.ones(cells.shape, np.bool_)
    keep[micro % 1000 == 0, 23:-1] = False
    keep[micro == 0, 19:-1] = False
    return pack_strings(np.append(0, keep.sum(axis=1).cumsum()), cells[keep], valid)


def _format_dates(day: Ints) -> np.ndarray:
    first, last = int(day.min()), int(day.max())
    if last - first < len(day):
        days, place = np.arange(first, last + 1), day - first
    else:
        days, place = day, np.arange(len(day))
    _, data = unpack_strings(to_arrow(days.astype(np.int32)).view(pa.date32()).cast(pa.string()))
    return np.char.add(data.view("S10"), b"T")[place]


@cache
def _get_clock_texts() -> np.ndarray:
    """Return the text of each second of a day."""
    seconds = to_arrow(np.arange(86_400, dtype=np.int32)).view(pa.time32("s"))
    return unpack_strings(seconds.cast(pa.string()))[1].view("S8")


@cache
def _get_digit_texts() -> np.ndarray:
    """Return the numbers below 1,000 as text of three digits."""
    return np.array([b"%03d" % number for number in range(1000)])
