"""Work out whether an attribute holds dates, numbers with a decimal comma, or just text."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    Flags,
    find_duplicates,
    match_pattern,
    to_arrow,
    to_numpy,
    unpack_strings,
)
from cbr.data.options import ReadOptions

from .cells import is_missing, is_no_time, with_dictionary
from .time_formats import ORDERS, UNITS, is_date_only, looks_like_date
from .times import ParsedTimes, format_times, get_time_pattern, parse_in_layouts

AS_WRITTEN = "as written"
DECIMAL_COMMA = "decimal comma"
NO_COMMA = "no comma"
THOUSANDS = "thousands"  # a comma may group digits, as in 1,234, which then stays as written

_CURRENCY = (
    r"(?:[A-Z]{0,2}[$€£¥₹₽₺₩₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|[SDN][EKO]K|PLN|CZK|kr|zł|Kč)"
)
# What may stand before and after the digits of an amount.
AMOUNT_PREFIX = f"^\\(?[-+\u2212]?(?:{_CURRENCY} ?-?)?"
AMOUNT_SUFFIX = f"(?: ?(?:{_CURRENCY}|%))?[-)]?$"
_DIGITS = r"([0-9]+|[1-9][0-9]{0,2}([. ][0-9]{3})+)(,[0-9]+([eE][+-]?[0-9]+)?)?"
_AMOUNT = AMOUNT_PREFIX + _DIGITS + AMOUNT_SUFFIX
_GROUPED = rf"{AMOUNT_PREFIX}([0-9]+|[1-9][0-9]{{0,2}}([,. ][0-9]{{3}})+){AMOUNT_SUFFIX}"
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$"  # 1.2.10 is more often a version than a date


class AttributeVersions(NamedTuple):
    """An attribute's column as read in each layout that fits all its values.

    Attributes:
        by_layout: The rewritten column, or the very same object if a layout changes nothing.
        is_timed: For a column of dates, the dictionary entries that are not words like NULL.
        dates: The times of those entries, in one of the layouts.
    """

    by_layout: dict[str, pa.DictionaryArray]
    is_timed: Flags | None = None
    dates: ParsedTimes | None = None


def read_attribute(column: pa.DictionaryArray, options: ReadOptions) -> AttributeVersions:
    """Read a column in every way that it may be meant. Words like NULL fit any layout."""
    values, pattern = column.dictionary, get_time_pattern(options)
    orders = (*ORDERS, pattern) if pattern else ORDERS
    result = AttributeVersions({AS_WRITTEN: column})
    first = values[0].as_py()
    if not (
        looks_like_date(first, pattern) or re.match(_AMOUNT, first) or is_no_time(values[:1])[0]
    ):
        return result
    timed = ~is_no_time(values)
    dates = _filter(values, timed)
    if not len(dates):
        result = AttributeVersions(result.by_layout | dict.fromkeys(orders, column), timed)
    elif looks_like_date(dates[0].as_py(), pattern) and not _has_version_number(dates):
        return _read_dates(column, timed, orders, options.timezone)
    is_filled = ~is_missing(values)
    if _all_match(_filter(values, is_filled), _AMOUNT):
        result.by_layout.update(_read_numbers(column, is_filled))
    return result


def _read_dates(
    column: pa.DictionaryArray, timed: Flags, layouts: tuple[str, ...], timezone: str | None
) -> AttributeVersions:
    """Rewrite a column of dates to ISO 8601 in UTC, in each layout that fits.

    A date without a clock time stays one, since it means a whole day.
    """
    result, written = AttributeVersions({AS_WRITTEN: column}), {}
    values = _filter(column.dictionary, timed)
    is_day = ~to_numpy(pc.match_substring(values, ":"))
    is_day[is_day] = is_date_only(_filter(values, is_day), layouts[-1])
    wall_times = parse_in_layouts(values, layouts[::-1], None) if is_day.any() else {}
    for layout, reading in parse_in_layouts(values, layouts[::-1], timezone).items():
        if reading.ok.all():
            if id(reading) not in written:
                names = format_times(reading.us)
                if wall_times:
                    dates = pc.utf8_slice_codeunits(format_times(wall_times[layout].us), 0, 10)
                    names = pc.if_else(to_arrow(is_day), dates, names)
                is_distinct = not wall_times and not len(
                    find_duplicates(reading.us.view(np.uint64))
                )
                written[id(reading)] = _rewrite(column, timed, names, is_distinct)
            result.by_layout[layout] = written[id(reading)]
            result = result._replace(is_timed=timed, dates=reading)
    return result


def numbers_to_dates(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Rewrite spreadsheet days and epoch numbers as dates, in a column known to hold times."""
    timed = ~is_no_time(column.dictionary)
    values = _filter(column.dictionary, timed)
    if not len(values) or not _all_match(values, r"^\d+([.,]\d+)?$"):
        return column
    for unit, reading in parse_in_layouts(values, tuple(UNITS), None).items():
        if reading.ok.all():
            names = format_times(reading.us)
            if unit == "excel":  # these are local times, and a whole number is a date
                names = pc.replace_substring_regex(names, "(T00:00:00)?Z$", "")
            return _rewrite(column, timed, names)
    return column


def _read_numbers(column: pa.DictionaryArray, is_filled: Flags) -> dict[str, pa.DictionaryArray]:
    """Return the versions of a column of amounts, by what a comma in it may mean."""
    values = _filter(column.dictionary, is_filled)
    if pc.ascii_is_decimal(values).false_count == 0:
        return dict.fromkeys((DECIMAL_COMMA, NO_COMMA, THOUSANDS), column)
    names = pc.replace_substring_regex(values, r"[. ]([0-9]{3})", r"\1")
    by_layout = {DECIMAL_COMMA: _rewrite(column, is_filled, pc.replace_substring(names, ",", "."))}
    if not pc.match_substring(values, ",").true_count:
        by_layout[NO_COMMA] = column
    return by_layout | ({THOUSANDS: column} if _all_match(values, _GROUPED) else {})


def _rewrite(
    column: pa.DictionaryArray, flags: Flags, names: pa.StringArray, are_distinct: bool = False
) -> pa.DictionaryArray:
    """Replace the flagged entries of a column's dictionary with `names`."""
    names = (
        names if flags.all() else pc.replace_with_mask(column.dictionary, to_arrow(flags), names)
    )
    if names.equals(column.dictionary):
        return column
    if are_distinct:
        return pa.DictionaryArray.from_arrays(column.indices, names, safe=False)
    return with_dictionary(column, names)


def _filter(values: pa.StringArray, flags: Flags) -> pa.StringArray:
    return values if flags.all() else values.filter(to_arrow(flags))


def _has_version_number(values: pa.StringArray) -> bool:
    """Return whether any value looks like a version number."""
    is_short = np.diff(unpack_strings(values)[0]) <= len("10.1.10")
    return bool(match_pattern(_filter(values, is_short), _VERSION).any())


def _all_match(values: pa.StringArray, pattern: str) -> bool:
    return all(match_pattern(part, pattern).all() for part in (values[:1], values))
