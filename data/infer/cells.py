"""The text of cells: cleaning it, recognising missing values, and guarding against formulas."""

from __future__ import annotations

import json
import re
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data import limits
from cbr.data.columns import (
    FEW_VALUES,
    TEXT,
    Flags,
    Ints,
    combine_chunks,
    from_codes,
    get_first_bytes,
    pack_strings,
    to_arrow,
    to_codes,
    to_nullable_strings,
    to_numpy,
    unpack_strings,
)
from cbr.data.errors import InputError
from cbr.data.text import NO_BREAK

from .times import format_times
from .zones import DAY, EARLIEST, LATEST, MINUTE

# Bytes with which white space can begin and end in UTF-8.
_OPENS_SPACE = np.isin(np.arange(256), [*range(33), 0xC2, 0xE1, 0xE2, 0xE3])
_ENDS_SPACE = np.isin(np.arange(256), [*range(33), *range(0x80, 0xB0)])
_CLEAN = re.compile(r"(?![' ])[ -~]{1,999}(?<! )")
_NO_FRACTION = r"\.0+$"  # a whole decimal may be an id
_MISSING_WORD = (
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
_PLACEHOLDER_DAYS = np.array(
    [
        *("0001-01-01", "1601-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01"),
        *("1901-01-01", "1904-01-01", "2099-12-31", "2999-12-31", "3000-01-01", "4712-12-31"),
        *("9999-01-01", "9999-09-09", "9999-12-31"),
    ],
    "datetime64[us]",
).view(np.int64)
_MAX_PYTHON_MATCHES = 100
_MAX_OFFSET_US = 14 * 60 * MINUTE
_1980, _2099 = 3_652 * DAY, 47_117 * DAY
_FORMULA = r"^[\s']*[=+\-@]|^'*[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MAY_BEGIN_FORMULA = np.isin(np.arange(256), list(b"=+-@' \t\r\n\f"))


def to_plain_text(column: pa.Array | pa.ChunkedArray, guarded: bool = False) -> pa.StringArray:
    """Convert any column to trimmed strings, with null for empty text.

    If it is `guarded`, the apostrophes that guard against formulas are removed.
    """
    column = combine_chunks(column)
    if pa.types.is_dictionary(column.type):
        return to_plain_text(column.dictionary, guarded).take(column.indices)
    return _clean(_render_column(column), guarded)


def to_coded_text(column: pa.Array | pa.ChunkedArray, guarded: bool = False) -> pa.DictionaryArray:
    """Convert any column to trimmed `TEXT`. Each distinct value is cleaned only once."""
    column = combine_chunks(column)
    if not pa.types.is_dictionary(column.type):
        if not pa.types.is_string(column.type):
            column = _render_column(column)
        column = pc.dictionary_encode(column)
    names = column.dictionary
    if not len(names):
        return pa.nulls(len(column), TEXT)
    clean = to_plain_text(names, guarded)
    if clean is names and not clean.null_count and column.type == TEXT:
        return column
    return with_dictionary(column, clean)


def with_dictionary(column: pa.DictionaryArray, names: pa.StringArray) -> pa.DictionaryArray:
    """Replace a column's dictionary with `names`, which may repeat or be null."""
    distinct = pc.dictionary_encode(names)
    new_codes = np.append(to_codes(distinct), np.int32(-1))
    return from_codes(
        new_codes[to_codes(column.cast(pa.dictionary(pa.int32(), column.type.value_type)))],
        distinct.dictionary,
    )


def render_value(value: Any) -> str | None:
    """Convert one Python value to the text that it would have in a typed column."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if value != value else repr(value).removesuffix(".0")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, list | dict | tuple):
        return json.dumps(value, ensure_ascii=False, default=render_value)
    if isinstance(value, Decimal):
        return re.sub(_NO_FRACTION, "", format(value, "f"))
    return str(value)


def _render_column(column: pa.Array) -> pa.StringArray:
    """Convert a column of any type to strings."""
    arrow_type = column.type
    if pa.types.is_string(arrow_type):
        return column
    if pa.types.is_timestamp(arrow_type):
        us = to_numpy(column.cast(pa.timestamp("us", arrow_type.tz), safe=False))
        valid = to_numpy(column.is_valid()) & (us >= EARLIEST) & (us <= LATEST)
        written = format_times(us, valid=valid)
        return written if arrow_type.tz else pc.utf8_rtrim(written, "Z")
    if pa.types.is_floating(arrow_type):
        return _render_numbers(column)
    if pa.types.is_decimal(arrow_type):
        return pc.replace_substring_regex(_render_numbers(column, Decimal), _NO_FRACTION, "")
    if pa.types.is_duration(arrow_type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[arrow_type.unit]
        ticks = column.view(pa.int64()).to_pylist()
        return to_nullable_strings(
            [tick if tick is None else render_value(tick / per_second) for tick in ticks]
        )
    if not isinstance(arrow_type, pa.BaseExtensionType):
        try:
            return column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return to_nullable_strings([render_value(value) for value in column.to_pylist()])


def _render_numbers(column: pa.Array, number: type = float) -> pa.StringArray:
    """Format numbers as their shortest exact text. Whole ones below 1e16 get no exponent."""
    written = column.cast(pa.string())
    is_special = pc.match_substring_regex(written, "[eEn]")
    if not is_special.true_count:
        return written
    reformatted = [render_value(number(value)) for value in written.filter(is_special).to_pylist()]
    return pc.replace_with_mask(written, is_special, to_nullable_strings(reformatted))


def _clean(values: pa.StringArray, guarded: bool) -> pa.StringArray:
    """Trim strings, replace no-break spaces, and make empty text null."""
    if 0 < len(values) <= FEW_VALUES and all(
        value and _CLEAN.fullmatch(value) for value in values.to_pylist()
    ):
        return values
    offsets, data = unpack_strings(values)
    if not len(data):
        return pa.nulls(len(values), pa.string())
    if len(data) > limits.CELL_BYTES and np.diff(offsets).max() > limits.CELL_BYTES:
        raise InputError(f"a cell is longer than the limit of {limits.CELL_BYTES >> 20} MB")
    firsts, lasts = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    if guarded and (firsts == ord("'")).any():
        return _clean(unguard_formulas(values), False)
    if data.max() > 127 and pc.match_substring_regex(values, NO_BREAK).true_count:
        return _clean(pc.replace_substring_regex(values, NO_BREAK, " "), False)
    if _OPENS_SPACE[firsts].any() or _ENDS_SPACE[lasts].any():
        values = pc.utf8_trim_whitespace(values)
        offsets, data = unpack_strings(values)
    filled = offsets[1:] > offsets[:-1]
    if not values.null_count and filled.all():
        return values
    return pack_strings(offsets, data, filled & to_numpy(values.is_valid()))


class JsonNumber(str):
    """A JSON number, kept as the text with which it was written."""

    __slots__ = ()


def to_json_text(value: Any, depth: int = 0) -> str:
    """Serialize a parsed JSON value, with its numbers exactly as they were written."""
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, list):
        return f"[{', '.join(to_json_text(item, depth + 1) for item in value)}]"
    if isinstance(value, dict):
        pairs = (
            f"{to_json_text(name)}: {to_json_text(item, depth + 1)}" for name, item in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    return value if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False)


def is_missing(values: pa.StringArray) -> Flags:
    """Flag the values that are words for a missing value, like NULL or n/a."""
    return _match_fully(values, _MISSING_WORD)


def is_no_time(values: pa.StringArray) -> Flags:
    """Flag the words for a missing value, and impossible dates like 0000-00-00."""
    pattern, flags = f"{_MISSING_WORD}|{_NO_DATE}", np.zeros(len(values), np.bool_)
    if len(values) <= _MAX_PYTHON_MATCHES:
        return _match_fully(values, pattern)
    rows = np.flatnonzero(get_first_bytes(values) != ord("2"))  # most real times begin with 2
    flags[rows] = _match_fully(values.take(to_arrow(rows)), pattern)
    return flags


def _match_fully(values: pa.StringArray, pattern: str) -> Flags:
    """Flag the values that match a pattern in full, in any letter case."""
    if len(values) <= _MAX_PYTHON_MATCHES:  # Arrow compiles its pattern anew each time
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
    for day in _PLACEHOLDER_DAYS:
        flags[rows] |= (outliers_us >= day - _MAX_OFFSET_US) & (
            outliers_us <= day + DAY + _MAX_OFFSET_US
        )
    flags[rows] |= outliers_us < EARLIEST
    is_epoch = (np.abs(outliers_us) <= _MAX_OFFSET_US) & (outliers_us % (15 * MINUTE) <= 1_000_000)
    # A simulated log may really begin in 1970, but then its other times are near that too.
    has_nearby_times = (~is_epoch & ~flags[rows] & (np.abs(outliers_us) < _1980)).any()
    if not has_nearby_times and (
        np.count_nonzero(ok) > len(rows) or len(np.unique(outliers_us[is_epoch])) == 1
    ):
        flags[rows] |= is_epoch
    return flags


def guard_formulas(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Keep spreadsheets from running the values of a text column as formulas.

    Text that begins like a formula gets a leading apostrophe, and so does text that looks guarded
    already. Reading a CSV file takes one off again, so every value survives the round trip. Signed
    numbers stay as they are.
    """
    column = combine_chunks(column)
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(
            column.indices, guard_formulas(column.dictionary), safe=False
        )
    column = column.cast(pa.string())
    if not _MAY_BEGIN_FORMULA[get_first_bytes(column)].any():
        return column
    risky = to_numpy(pc.match_substring_regex(column, _FORMULA), False)
    risky = risky & ~to_numpy(pc.match_substring_regex(column, _NUMBER), False)
    return pc.if_else(to_arrow(risky), pc.binary_replace_slice(column, 0, 0, "'"), column)


def unguard_formulas(values: pa.StringArray) -> pa.StringArray:
    """Remove the apostrophes that `guard_formulas` adds."""
    if not (get_first_bytes(values) == ord("'")).any():
        return values
    rest = pc.utf8_slice_codeunits(values, 1)
    guarded = pc.and_(pc.starts_with(values, "'"), pc.match_substring_regex(rest, _FORMULA))
    return pc.if_else(guarded, rest, values)
