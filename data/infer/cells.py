"""From a column as a file has it to clean text."""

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
from cbr.data.columns import FEW, TEXT, codes_of, from_codes, single, to_numpy
from cbr.data.errors import InputError
from cbr.data.rawtext import from_list, pack, unpack
from cbr.data.text import NO_BREAK

from .formulas import unguard
from .times import format_times
from .zones import EARLIEST, LATEST

# Bytes with which white space can begin and end in UTF-8.
_OPENS_SPACE = np.isin(np.arange(256), [*range(33), 0xC2, 0xE1, 0xE2, 0xE3])
_ENDS_SPACE = np.isin(np.arange(256), [*range(33), *range(0x80, 0xB0)])
_CLEAN = re.compile(r"(?![' ])[ -~]{1,999}(?<! )")
_NO_FRACTION = r"\.0+$"  # a whole decimal may be an id


def plain_text(column: pa.Array | pa.ChunkedArray, guarded: bool = False) -> pa.StringArray:
    """Convert any column to trimmed strings, with null for empty text.

    If it is `guarded`, the apostrophes that guard against formulas are removed.
    """
    column = single(column)
    if pa.types.is_dictionary(column.type):
        return plain_text(column.dictionary, guarded).take(column.indices)
    return _cleaned(_rendered(column), guarded)


def coded_text(column: pa.Array | pa.ChunkedArray, guarded: bool = False) -> pa.DictionaryArray:
    """Convert any column to trimmed `TEXT`. Each distinct value is cleaned only once."""
    column = single(column)
    if not pa.types.is_dictionary(column.type):
        if not pa.types.is_string(column.type):
            column = _rendered(column)
        column = pc.dictionary_encode(column)
    names = column.dictionary
    if not len(names):
        return pa.nulls(len(column), TEXT)
    clean = plain_text(names, guarded)
    if clean is names and not clean.null_count and column.type == TEXT:
        return column
    return recoded(column, clean)


def recoded(column: pa.DictionaryArray, names: pa.StringArray) -> pa.DictionaryArray:
    """Replace a column's dictionary with `names`, which may repeat or be null."""
    distinct = pc.dictionary_encode(names)
    new_codes = np.append(codes_of(distinct), np.int32(-1))
    return from_codes(
        new_codes[codes_of(column.cast(pa.dictionary(pa.int32(), column.type.value_type)))],
        distinct.dictionary,
    )


def render(value: Any) -> str | None:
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
        return json.dumps(value, ensure_ascii=False, default=render)
    if isinstance(value, Decimal):
        return re.sub(_NO_FRACTION, "", format(value, "f"))
    return str(value)


def _rendered(column: pa.Array) -> pa.StringArray:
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
        return _numbers(column)
    if pa.types.is_decimal(arrow_type):
        return pc.replace_substring_regex(_numbers(column, Decimal), _NO_FRACTION, "")
    if pa.types.is_duration(arrow_type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[arrow_type.unit]
        ticks = column.view(pa.int64()).to_pylist()
        return from_list([tick if tick is None else render(tick / per_second) for tick in ticks])
    if not isinstance(arrow_type, pa.BaseExtensionType):
        try:
            return column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return from_list([render(value) for value in column.to_pylist()])


def _numbers(column: pa.Array, number: type = float) -> pa.StringArray:
    """Format numbers as their shortest exact text. Whole ones may be ids, and get no exponent."""
    written = column.cast(pa.string())
    is_special = pc.match_substring_regex(written, "[eEn]")
    if not is_special.true_count:
        return written
    reformatted = [render(number(value)) for value in written.filter(is_special).to_pylist()]
    return pc.replace_with_mask(written, is_special, from_list(reformatted))


def _cleaned(values: pa.StringArray, guarded: bool) -> pa.StringArray:
    """Trim strings, replace no-break spaces, and make empty text null."""
    if 0 < len(values) <= FEW and all(
        value and _CLEAN.fullmatch(value) for value in values.to_pylist()
    ):
        return values
    offsets, data = unpack(values)
    if not len(data):
        return pa.nulls(len(values), pa.string())
    if len(data) > limits.CELL_BYTES and np.diff(offsets).max() > limits.CELL_BYTES:
        raise InputError(f"a cell is longer than the limit of {limits.CELL_BYTES >> 20} MB")
    firsts, lasts = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    if guarded and (firsts == ord("'")).any():
        return _cleaned(unguard(values), False)
    if data.max() > 127 and pc.match_substring_regex(values, NO_BREAK).true_count:
        return _cleaned(pc.replace_substring_regex(values, NO_BREAK, " "), False)
    if _OPENS_SPACE[firsts].any() or _ENDS_SPACE[lasts].any():
        values = pc.utf8_trim_whitespace(values)
        offsets, data = unpack(values)
    filled = offsets[1:] > offsets[:-1]
    if not values.null_count and filled.all():
        return values
    return pack(offsets, data, filled & to_numpy(values.is_valid()))
