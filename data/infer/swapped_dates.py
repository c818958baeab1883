"""Recognise and undo the swap of day and month by a spreadsheet.

A spreadsheet that expects the other order converts 04/03/2024 to the wrong date, which it then
saves as 2024-04-03 or 3-Apr-24, and leaves 25/03/2024 as text. So the file has dates in two
styles, and no converted date has a day above 12.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from enum import Flag, auto

import numpy as np

from cbr.data.columns import Ints
from cbr.data.errors import InputError, Option
from cbr.data.text import quote_text

from .time_formats import ORDERS, TimeShape, WrittenTimes, looks_like_date, parse_shape
from .zones import DAY

SWAPPED, AS_WRITTEN = "swapped", "as-written"  # values of the option `time_format`
ALL_TIMES = ""  # stands for the columns of event times together
_NUMERIC_DATE = re.compile(r"(00?)[-/.] ?(00?)[-/.] ?(0000|00)")
_SAMPLE_SIZE = 256
_1980, _2099 = 3_652 * DAY, 47_117 * DAY  # other years are placeholders


class DateStyles(Flag):
    """The styles of date that occur in a column."""

    NONE = 0
    UNCONVERTED = auto()  # like 25/03/2024
    SWAPPABLE = auto()  # like 2024-04-03
    UNSWAPPABLE = auto()  # like 2024-03-25


def find_shape_styles(shape: TimeShape) -> DateStyles:
    """Return the styles of date among the values of one shape."""
    if date := _NUMERIC_DATE.match(shape.form):
        first, second, year = (shape.digits(*date.span(field)) for field in (1, 2, 3))
        is_real = (year < 100) | ((year >= 1980) & (year < 2099))
        has_late_day = (is_real & (np.maximum(first, second) > 12)).any()
        return DateStyles.UNCONVERTED if has_late_day else DateStyles.NONE
    written = parse_converted_dates(shape)
    return find_time_styles(written.us[written.ok]) if written else DateStyles.NONE


def parse_converted_dates(shape: TimeShape) -> WrittenTimes | None:
    """Parse values that a spreadsheet may have converted, or return None for others.

    Converted dates leave no doubt about their month, and have no offset.
    """
    if _NUMERIC_DATE.match(shape.form) or not looks_like_date(shape.form):
        return None
    written = parse_shape(shape, ORDERS[0], guessing=False)
    return written if written and not written.zoned else None


def find_time_styles(wall_us: Ints) -> DateStyles:
    """Return the style of dates whose month is unambiguous. A sample mostly settles it."""
    for part_us in (wall_us[:: len(wall_us) // _SAMPLE_SIZE + 1], wall_us):
        day, month = _split_day_and_month(part_us[(part_us >= _1980) & (part_us < _2099)])
        if (day > 12).any():
            return DateStyles.UNSWAPPABLE
    return DateStyles.SWAPPABLE if (day != month).any() else DateStyles.NONE


def swap_day_and_month(wall_us: Ints) -> Ints:
    """Return the times with day and month exchanged, where the day can be a month."""
    day, month = _split_day_and_month(wall_us)
    years = wall_us.astype("datetime64[us]").astype("datetime64[Y]")
    first_days = (years.astype("datetime64[M]") + (day - 1)).astype("datetime64[D]")
    swapped_us = (first_days.view(np.int64) + month - 1) * DAY + wall_us % DAY
    return np.where(day <= 12, swapped_us, wall_us)


def count_styles(styles: Counter[tuple[str, DateStyles]], column: str, new: DateStyles) -> None:
    """Count a chunk's styles for a column, so that chunks can be added up."""
    styles.update((column, style) for style in new)


def check_not_swapped(styles: Iterable[tuple[str, DateStyles]]) -> None:
    """Refuse a source in which a column has the styles that a swap leaves."""
    by_column: dict[str, DateStyles] = {}
    for column, style in styles:
        by_column[column] = by_column.get(column, DateStyles.NONE) | style
    for column in sorted(by_column, reverse=True):
        if by_column[column] == DateStyles.UNCONVERTED | DateStyles.SWAPPABLE:
            raise InputError(
                f"a spreadsheet seems to have swapped day and month in "
                f"{quote_text(column) if column else 'the times'}: only the dates up to the 12th "
                "are converted to a form like 2024-04-03. Give ",
                Option("time_format", SWAPPED),
                " to swap them back, or ",
                Option("time_format", AS_WRITTEN),
                " if they are right",
            )


def _split_day_and_month(wall_us: Ints) -> tuple[Ints, Ints]:
    days = (wall_us // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return (days - months).astype(np.int64) + 1, months.view(np.int64) % 12 + 1
