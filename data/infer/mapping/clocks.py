"""Find and join times whose date is in one column and whose time of day is in another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, to_arrow, to_numpy, to_strings
from cbr.data.infer.cells import is_missing, is_no_time, to_coded_text, to_plain_text
from cbr.data.infer.time_formats import looks_like_date
from cbr.data.infer.times import format_times, parse_in_layouts
from cbr.data.infer.zones import DAY, SECOND
from cbr.data.text import to_key

from .sample import RowSample

NO_CLOCK = "no clock"
_DATE_WORD = "date|datum|dato|data|fecha|jour|day|tag|dat|dt"
_CLOCK_WORD = (
    "timeofday|timestamp|time|uhrzeit|uzeit|zeit|zet|uhr|clock|hour|heure|hora|orario|ora|tijd|tid"
    "|godzina|czas|tim|tm"
)
_CLOCK = (
    r"^\d\d?[:h]\d\d([:.]\d\d([.,]\d+)?)?( ?[ap]\.? ?m\.?| uhr)?( ?(z|utc|[+-]\d\d:?(\d\d)?))?$"
)
_BARE_CLOCK = r"^(\d{1,6}|0[.,]\d+|\d\d?\.\d\d(\.\d\d)?)$"
_MIDNIGHT = r"(?i)[T ]+(0?0:00(:00(\.0+)?)?Z?|12:00(:00)? ?AM)$"
_DAY_ZERO = (
    r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]"  # dummy dates of systems without a time type
)
_SERIAL = r"^\d{5}$"


class DateClockPair(NamedTuple):
    """A date column and a clock column that are read as one, under the `name` of either."""

    name: str
    date: str
    clock: str


def find_date_clock_pair(
    name: str, sample: RowSample, taken: Sequence[str | None] = ()
) -> DateClockPair | None:
    """Find the other half of a column that holds only dates or only clock times.

    The other half is recognised by its name, and must not be one of the `taken` columns.
    """
    others = [other for other in sample.names if other != name and other not in taken]
    stem = _find_stem(name, _DATE_WORD)
    clocks = [
        other
        for other in others
        if stem is not None and _find_stem(other, _CLOCK_WORD) in _get_matching_stems(stem)
    ]
    clocks += [other for other in others if _find_stem(other, _CLOCK_WORD) == to_key(name)]
    if clocks and holds_dates(sample, name):
        clock = next((other for other in clocks if holds_clocks(sample, other, named=True)), None)
        return DateClockPair(name, name, clock) if clock else None
    stem = _find_stem(name, _CLOCK_WORD)
    wanted = to_key(name) if stem is None else stem
    dates = [
        other
        for other in others
        if _find_stem(other, _DATE_WORD) == wanted or to_key(other) == wanted
    ]
    named = bool(dates) and stem is not None
    if not holds_clocks(sample, name, named):
        return None
    dates = [other for other in dates if holds_dates(sample, other)] or [
        other
        for other in others
        if _find_stem(other, _DATE_WORD) in _GENERAL_STEMS and holds_dates(sample, other)
    ]
    return DateClockPair(name, dates[0], name) if dates else None


_GENERAL_STEMS = ("", "event", "activity", "log")


def _get_matching_stems(stem: str) -> tuple[str, ...]:
    """Return the stems that match this one. General stems like 'event' all match each other."""
    return (stem, *_GENERAL_STEMS) if stem in _GENERAL_STEMS else (stem,)


@lru_cache(maxsize=8192)
def _find_stem(name: str, word_pattern: str) -> str | None:
    """Return a name without its word for a date or a clock time, or None if it has none."""
    match = re.fullmatch(f"(.*?)(?:{word_pattern})|(?:{word_pattern})(.*)", to_key(name))
    return (match[1] or match[2] or "") if match else None


def holds_dates(sample: RowSample, name: str) -> bool:
    """Return whether a column is empty or mostly holds dates, none with a time of day."""
    values = sample.values(name)
    if any(":" in re.sub(_MIDNIGHT, "", value) for value in values.to_pylist()):
        return False
    days = _normalize_dates(values).to_pylist()
    dates = [day for day in days if looks_like_date(day) or re.fullmatch(r"\d{8}", day)]
    return 2 * len(dates) >= len(days)


def holds_clocks(sample: RowSample, name: str, named: bool = False) -> bool:
    """Return whether a column mostly holds times of day.

    Bare digits, or no values at all, count only if the column is `named` like one of clock times.
    """
    values = [re.sub(_DAY_ZERO, "", value) for value in sample.values(name).to_pylist()]
    pattern = f"{_CLOCK}|{_BARE_CLOCK}" if named else _CLOCK
    clocks = [value for value in values if re.match(pattern, value, re.IGNORECASE)]
    return 2 * len(clocks) > len(values) if values else named


def join_dates_and_clocks(
    table: pa.Table, joins: Sequence[DateClockPair], remarks: Counter[str]
) -> pa.Table:
    """Join each pair of columns into one, and count the dates that lack a clock time."""
    joined_columns = {}
    for name, date, clock in joins:
        days = _normalize_dates(_get_text(table, date))
        clocks = _normalize_clocks(_get_text(table, clock))
        has_day = to_numpy(days.is_valid()) & ~is_no_time(days)
        has_clock = to_numpy(clocks.is_valid())
        with_clock = pc.binary_join_element_wise(days, clocks, to_strings([" "])[0])
        joined_columns[name] = pc.if_else(
            to_arrow(has_day & has_clock & ~_matches(days, ":")), with_clock, days
        )
        if sum(other.date == date for other in joins) > 1:  # several clock columns share the date
            joined_columns[name] = pc.if_else(to_arrow(has_clock), joined_columns[name], clocks)
        else:
            remarks[NO_CLOCK] += int(np.count_nonzero(has_day & ~has_clock))
    halves = {half for join in joins for half in join[1:]}
    kept = {name: table[name] for name in table.column_names if name not in halves}
    return pa.table(kept | joined_columns)


def flag_past_midnight(table: pa.Table, start: DateClockPair, end: DateClockPair) -> Flags:
    """Flag the rows with one date and two clock times that end on the next day."""
    first, last = (
        parse_in_layouts(
            pc.binary_replace_slice(
                _normalize_clocks(_get_text(table, join.clock)), 0, 0, "2000-01-01 "
            ),
            ("day-first",),
            None,
        )["day-first"]
        for join in (start, end)
    )
    return first.ok & last.ok & (last.us < first.us)


def without_midnight(values: pa.StringArray) -> pa.StringArray:
    """Remove the time of day from the values in which it is midnight."""
    return pc.replace_substring_regex(values, _MIDNIGHT, "")


def _get_text(table: pa.Table, name: str) -> pa.StringArray:
    if name not in table.column_names:
        return pa.nulls(len(table), pa.string())
    return to_plain_text(table[name])


def _matches(values: pa.StringArray, pattern: str) -> Flags:
    return to_numpy(pc.match_substring_regex(values, pattern, ignore_case=True), False)


def _normalize_dates(values: pa.StringArray) -> pa.StringArray:
    """Normalize dates to text to which a clock time can be appended."""
    column = to_coded_text(values)
    days = without_midnight(column.dictionary)
    if (serial := _matches(days, _SERIAL)).any():
        us = parse_in_layouts(days.filter(to_arrow(serial)), ("excel",), None)["excel"].us
        written = pc.utf8_slice_codeunits(format_times(us), 0, 10)
        days = pc.replace_with_mask(days, to_arrow(serial), written)
    return days.take(column.indices)


def _normalize_clocks(values: pa.StringArray) -> pa.StringArray:
    """Normalize clock times to text with colons. Digits like 93000 may have lost a zero."""
    column = to_coded_text(values)
    clocks = pc.replace_substring_regex(column.dictionary, _DAY_ZERO, "")
    if (digits := _matches(clocks, r"^\d{1,6}$")).any():
        bare = clocks.filter(to_arrow(digits))
        longest = pc.max(pc.utf8_length(bare)).as_py()
        bare = pc.utf8_rpad(pc.utf8_lpad(bare, longest + longest % 2, "0"), 6, "0")
        bare = pc.replace_substring_regex(bare, r"^(..)(..)(..)$", r"\1:\2:\3")
        clocks = pc.replace_with_mask(clocks, to_arrow(digits), bare)
    share = _matches(clocks, r"^0[.,]\d+$")  # a fraction of a day, as in a spreadsheet
    if share.any() and not _matches(clocks, r"^([1-9]|\d\d)\.\d\d$").any():
        part = pc.replace_substring(clocks.filter(to_arrow(share)), ",", ".").cast(pa.float64())
        us = np.rint(to_numpy(part) * DAY / SECOND).astype(np.int64) * SECOND
        written = pc.utf8_slice_codeunits(format_times(us.clip(0, DAY - SECOND)), 11, 19)
        clocks = pc.replace_with_mask(clocks, to_arrow(share), written)
    clocks = pc.if_else(to_arrow(is_missing(clocks)), pa.nulls(len(clocks), pa.string()), clocks)
    return clocks.take(column.indices)
