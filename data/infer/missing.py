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
    """Which values are words for no value."""
    return _are(values, _WORD)


def is_no_time(values: pa.StringArray) -> Flags:
    """Those words, and dates that no calendar has, like 0000-00-00."""
    pattern, flags = f"{_WORD}|{_NO_DATE}", np.zeros(len(values), np.bool_)
    if len(values) <= _FEW:
        return _are(values, pattern)
    rows = np.flatnonzero(first_bytes(values) != ord("2"))  # as most real times begin
    flags[rows] = _are(values.take(to_arrow(rows)), pattern)
    return flags


def _are(values: pa.StringArray, pattern: str) -> Flags:
    if len(values) <= _FEW:  # Arrow compiles its pattern anew each time
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        return np.array([bool(x and fits(x)) for x in values.to_pylist()], np.bool_)
    return to_numpy(pc.match_substring_regex(values, f"^({pattern})$", ignore_case=True), False)


def is_placeholder(time_us: Ints, ok: Flags) -> Flags:
    """Which times, of those that are `ok`, stand for none, in whatever zone they were written."""
    found = np.zeros(len(time_us), np.bool_)
    at = np.flatnonzero(ok & ((time_us < _1980) | (time_us >= _2099)))
    if not len(at):
        return found
    odd = time_us[at]
    for day in _PLACEHOLDERS:
        found[at] |= (odd >= day - _ZONES) & (odd <= day + DAY + _ZONES)
    found[at] |= odd < EARLIEST
    zero = (np.abs(odd) <= _ZONES) & (odd % (15 * MINUTE) <= 1_000_000)
    # A simulated log begins at zero in earnest, and its other times are near.
    near = (~zero & ~found[at] & (np.abs(odd) < _1980)).any()
    if not near and (np.count_nonzero(ok) > len(at) or len(np.unique(odd[zero])) == 1):
        found[at] |= zero
    return found
