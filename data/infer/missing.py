"""What systems write where they have no value: words like NULL, and dates like 1900-01-01."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Ints, to_arrow, to_numpy
from cbr.data.rawtext import first_bytes

from .zones import DAY, EARLIEST, MINUTE

_WORD = (
    r"[(<\[#]?(n[/.]?[av]\.?|null|none|nil|na[nt]|undefined|unknown|missing|blank|empty|not set"
    r"|not available|not applicable|tb[cd]|k\. ?a\.)[)>\]]?|\\n|\?+|[.#]"
    "|[-\u2013\u2014]+"
    r"|#(div/0|value|ref|num|null|wert|zahl)!|#name\?|[-+]?inf(inity)?"
)
_NO_DATE = (
    r"(0{1,4}[-/.]00?[-/.]0{1,4}|0{8}|0{14}|0001[-/.]?01[-/.]?01|0?1[-/.]0?1[-/.]0001"
    r"|1900-01-00|(0?1[-/.]00?|00?[-/.]0?1)[-/.]1900|19000101|9999-?12-?31|9{8})([T ].*)?"
    r"|0"
)
# The first or last days of Windows, SQL Server, Excel and Oracle, and those that people type.
_PLACEHOLDERS = np.array(
    [
        *("0001-01-01", "1601-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01"),
        *("1901-01-01", "1904-01-01", "2099-12-31", "2999-12-31", "3000-01-01", "4712-12-31"),
        *("9999-01-01", "9999-09-09", "9999-12-31"),
    ],
    "datetime64[us]",
).view(np.int64)
_FEW = 100
_ZONES = 14 * 60 * MINUTE
_1980, _2099 = 3_652 * DAY, 47_117 * DAY


def is_missing(values: pa.StringArray) -> Flags:
    """Flag the values that are words for a missing value, like NULL or n/a."""
    return _are(values, _WORD)


def is_no_time(values: pa.StringArray) -> Flags:
    """Flag the words for a missing value, and impossible dates like 0000-00-00."""
    pattern, flags = f"{_WORD}|{_NO_DATE}", np.zeros(len(values), np.bool_)
    if len(values) <= _FEW:
        return _are(values, pattern)
    rows = np.flatnonzero(first_bytes(values) != ord("2"))  # most real times begin with 2
    flags[rows] = _are(values.take(to_arrow(rows)), pattern)
    return flags


def _are(values: pa.StringArray, pattern: str) -> Flags:
    """Flag the values that match a pattern in full, in any letter case."""
    if len(values) <= _FEW:  # Arrow compiles its pattern anew each time
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        return np.array([bool(value and fits(value)) for value in values.to_pylist()], np.bool_)
    return to_numpy(pc.match_substring_regex(values, f"^({pattern})$", ignore_case=True), False)


def is_placeholder(time_us: Ints, ok: Flags) -> Flags:
    """Flag the valid times that stand for no time, like 1900-01-01 in any zone."""
    flags = np.zeros(len(time_us), np.bool_)
    rows = np.flatnonzero(ok & ((time_us < _1980) | (time_us >= _2099)))
    if not len(rows):
        return flags
    outliers_us = time_us[rows]
    for day in _PLACEHOLDERS:
        flags[rows] |= (outliers_us >= day - _ZONES) & (outliers_us <= day + DAY + _ZONES)
    flags[rows] |= outliers_us < EARLIEST
    is_epoch = (np.abs(outliers_us) <= _ZONES) & (outliers_us % (15 * MINUTE) <= 1_000_000)
    # A simulated log may really begin in 1970, but then its other times are near that too.
    has_nearby_times = (~is_epoch & ~flags[rows] & (np.abs(outliers_us) < _1980)).any()
    if not has_nearby_times and (
        np.count_nonzero(ok) > len(rows) or len(np.unique(outliers_us[is_epoch])) == 1
    ):
        flags[rows] |= is_epoch
    return flags
