"""What a column of attributes may be: dates, numbers with a decimal comma, or just text."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.options import ReadOptions

from .cells import recoded
from .time_formats import ORDERS, looks_like_date
from .times import format_times, readings

AS_WRITTEN = "as written"
DECIMAL_COMMA = "decimal comma"
NO_COMMA = "no comma"
THOUSANDS = "thousands"  # 1,234 may be this as well, and then stays as written

_COMMA_NUMBER = (
    "^[+-]?([0-9]+|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+([eE][+-]?[0-9]+)?)?$"
)
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$"  # 1.2.10 is more often this than a date
_GROUPED = r"^[+-]?([0-9]+|[1-9][0-9]{0,2}([,. \x{a0}\x{202f}][0-9]{3})+)$"


def versions(column: pa.DictionaryArray, options: ReadOptions) -> dict[str, pa.DictionaryArray]:
    """The column under each layout that fits all its values; itself where nothing changes."""
    values = column.dictionary
    first = values[0].as_py()
    pattern = options.time_format if "%" in (options.time_format or "").replace("%s", "") else None
    found = {AS_WRITTEN: column}
    if (
        looks_like_date(first, pattern)
        and not pc.match_substring_regex(values, _VERSION).true_count
    ):
        found |= _dates(column, (*ORDERS, pattern) if pattern else ORDERS, options.timezone)
    elif re.match(_COMMA_NUMBER, first) and _all_match(values, _COMMA_NUMBER):
        found |= _numbers(column)
    return found


def _dates(
    column: pa.DictionaryArray, layouts: tuple[str, ...], timezone: str | None
) -> dict[str, pa.DictionaryArray]:
    found, written = {}, {}
    values = column.dictionary
    for layout, reading in readings(values, layouts[::-1], timezone).items():
        if reading.ok.all():
            if id(reading) not in written:
                names = format_times(reading.us)
                written[id(reading)] = column if names.equals(values) else recoded(column, names)
            found[layout] = written[id(reading)]
    return found


def _numbers(column: pa.DictionaryArray) -> dict[str, pa.DictionaryArray]:
    values = column.dictionary
    if pc.ascii_is_decimal(values).false_count == 0:
        return dict.fromkeys((DECIMAL_COMMA, NO_COMMA, THOUSANDS), column)
    names = pc.replace_substring_regex(values, r"[. \x{a0}\x{202f}]", "")
    names = pc.replace_substring(names, ",", ".")
    found = {DECIMAL_COMMA: column if names.equals(values) else recoded(column, names)}
    if not pc.match_substring(values, ",").true_count:
        found[NO_COMMA] = column
    return found | ({THOUSANDS: column} if _all_match(values, _GROUPED) else {})


def _all_match(values: pa.StringArray, pattern: str) -> bool:
    return bool(pc.match_substring_regex(values, pattern).false_count == 0)
