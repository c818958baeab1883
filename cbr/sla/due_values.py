"""Read the values of a deadline column: as due dates, as durations, or through a map."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Floats, Ints, to_arrow, to_numpy, to_strings, trim_dictionary
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.cells import is_missing, is_no_time, is_placeholder
from cbr.data.infer.time_formats import is_date_only
from cbr.data.infer.times import parse_in_layouts, parse_times
from cbr.data.infer.zones import DAY, LATEST, SECOND, get_zone, to_utc
from cbr.data.log import EventLog
from cbr.data.text import find_near_miss, fold_case, quote_all, quote_text, suggest_name

from .clock import Clock, now_us

_NUMBER = re.compile(r"\d+(\.\d+)?")
_DATE = r"\d[-/.]\d\d?[-/.]\d|\d[- ]?\pL{3,}[-,. ]+\d{4}|^\pL{3,} \d"
_COMPACT_DATE = r"|^(19|20)\d\d[01]\d[0-3]\d$"
_ISO = re.compile(r"P(?:([\d.]+W)?([\d.]+D)?)(?:T([\d.]+H)?([\d.]+M)?([\d.]+S)?)?")
_AS_CLOCK = re.compile(
    r"(?:(\d{1,5})(?: days?,? |[. ]))?(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
)


class DueValues(NamedTuple):
    """What each value says. An empty one is no date, and has the length NaN."""

    is_date: Flags
    due_us: Ints  # on the clock
    length_us: Floats
    unread: Flags


def parse_due_values(
    values: pa.StringArray,
    column: str,
    unit: str | None,
    clock: Clock,
    zone: str,
    all_values: pa.StringArray | None = None,
) -> DueValues:
    """Parse a column's distinct values as due dates or durations.

    A bad value is an error, unless `all_values` has the whole column. Then it is only flagged as
    `unread`, and dates that share no order of day and month are parsed one by one.
    """
    has_value = ~(is_missing(values) if unit else is_no_time(values))
    pattern = _DATE if unit else _DATE + _COMPACT_DATE
    is_date = has_value & to_numpy(pc.match_substring_regex(values, pattern))
    due_us, length_us = np.zeros(len(values), np.int64), np.full(len(values), np.nan)
    unread = np.zeros(len(values), np.bool_)
    others = has_value & ~is_date
    for at, value in zip(
        np.flatnonzero(others), values.filter(to_arrow(others)).to_pylist(), strict=True
    ):
        try:
            length_us[at] = _length_us(value, column, unit, clock)
        except InputError:
            if all_values is None:
                raise
            unread[at] = True

    def read(chosen: Flags, order: str | None) -> None:
        if chosen.any():
            time_us, real = _due_times_us(values.filter(to_arrow(chosen)), zone, order)
            due_us[chosen], is_date[chosen] = clock.read(time_us), real

    try:
        read(is_date.copy(), None)
    except InputError as error:
        if all_values is None:
            raise InputError(
                "the ", Option("deadline"), f" column {column!r}: ", error.message
            ) from None
        left = is_date.copy()
        for order, fits in _orders(values, all_values).items():
            read(left & fits, order)
            left &= ~fits
        unread |= left
    return DueValues(is_date & ~unread, due_us, length_us, unread)


def _orders(values: pa.StringArray, all_values: pa.StringArray) -> dict[str, Flags]:
    """Flag the values to parse in each order of day and month.

    A value that fits two orders follows the other values, if those agree.
    """
    orders = "day-first", "month-first", "year-first"
    by_order = parse_in_layouts(pa.concat_arrays([values, all_values]), orders, None)
    day, month, year = (by_order[order] for order in orders)
    either = day.ok & month.ok & (day.us != month.us)
    by_day, by_month = (day.ok & ~month.ok).any(), (month.ok & ~day.ok).any()
    fits = (
        day.ok & (~either | (by_day and not by_month)),
        month.ok & (~either | (by_month and not by_day)),
        year.ok & ~either,
    )
    return {order: flags[: len(values)] for order, flags in zip(orders, fits, strict=True)}


def _due_times_us(dates: pa.StringArray, zone: str, order: str | None) -> tuple[Ints, Flags]:
    """Parse due dates, and flag those that are not placeholders.

    A date without a time is due at the end of its local day.
    """
    time_us = to_numpy(parse_times(dates, zone, order)).copy()
    with_today = np.append(time_us, now_us())  # beside which 1970 is a placeholder
    real = ~is_placeholder(with_today, np.ones(len(with_today), np.bool_))[:-1]
    if (days := is_date_only(dates) & real).any():
        wall_us = to_numpy(parse_times(dates, None, order))[days] + DAY
        time_us[days] = to_utc(wall_us.clip(max=LATEST - DAY), get_zone(zone))[0]
    return time_us, real


def parse_duration_us(text: str, clock: Clock) -> int | None:
    """Parse a duration like `5d` or `48:00:00`, or return None.

    Spreadsheets write the latter as `2 days, 0:00:00`, so such days have 24 hours under any
    calendar.
    """
    if written := _AS_CLOCK.fullmatch(text.strip()):
        days, hours, minutes, seconds = (float(part or 0) for part in written.groups())
        return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND)
    return clock.duration_us(text)


def _length_us(value: str, column: str, unit: str | None, clock: Clock) -> int:
    if _NUMBER.fullmatch(value):
        if not unit:
            raise InputError(
                f"the column {column!r} holds bare numbers like {value}: name their unit, as in ",
                Option("deadline", f"{column} in hours"),
            )
        value += unit
    elif iso := _ISO.fullmatch(value):
        value = "".join(filter(None, iso.groups()))
    length_us = parse_duration_us(value, clock)
    if length_us is None:
        raise InputError(
            "the ", Option("deadline"), f" column {column!r} holds {value!r}: no duration or date"
        )
    return length_us


def mapped_us(values: pa.StringArray, by_value: Mapping[str, int]) -> Floats:
    """Return each value's duration in a deadline map, or NaN if it has none."""
    lengths = {fold_case(value): length_us for value, length_us in by_value.items()}
    return np.array([lengths.get(fold_case(value), np.nan) for value in values.to_pylist()], float)


def values_in(log: EventLog, column: str | None) -> set[str]:
    """Return the distinct values of a column."""
    return set(trim_dictionary(log.column(column)).dictionary.to_pylist()) if column else set()


def check_map(
    column: str, mapped: Collection[str], values: Collection[str], has_rest: bool, strict: bool
) -> None:
    """Report the values that a deadline map lacks. If `strict`, refuse likely typos."""
    mapped, values = sorted(mapped), sorted(values)
    mapped_keys, keys = set(map(fold_case, mapped)), set(map(fold_case, values))
    gaps = is_missing(to_strings(values))
    unmapped = (x for x, gap in zip(values, gaps, strict=True) if not gap)
    if not (missed := [value for value in unmapped if fold_case(value) not in mapped_keys]):
        return
    if strict and mapped_keys.isdisjoint(keys):
        raise InputError(
            Option("deadline"),
            f" names {quote_all(mapped)}, but the column {column!r} holds {quote_all(missed)}",
            suggest_name(mapped[0], missed),
        )
    for value in mapped if strict else ():
        if fold_case(value) not in keys and (meant := find_near_miss(value, missed)):
            raise InputError(
                Option("deadline"),
                f" {quote_text(value)} never occurs in {quote_text(column)}: "
                f"did you mean {quote_text(meant)}?",
            )
    if strict or not has_rest:
        serves = "'*' serves" if has_rest else "the default deadline serves"
        message = f" gives no duration for {quote_all(missed)} in {column!r}, so {serves}"
        level = logging.INFO if has_rest and mapped_keys <= keys else logging.WARNING
        logging.getLogger("cbr").log(level, Message(Option("deadline"), message))
