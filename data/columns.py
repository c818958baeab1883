"""Helpers for Arrow columns: conversion to and from NumPy, dictionary-encoded text, and hashes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TEXT = pa.dictionary(pa.int32(), pa.string())
TIME = pa.timestamp("us", tz="UTC")
FEW_VALUES = 40  # up to this many, plain Python is faster than a call to Arrow
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Bytes = NDArray[np.uint8]


def to_numpy(array: pa.Array | pa.ChunkedArray, null: Any = 0) -> NDArray[Any]:
    """Convert numbers, times or booleans to NumPy, with the value `null` in place of nulls.

    This reads the buffers directly, because Arrow's own conversion imports pandas if it is
    installed.
    """
    array = combine_chunks(array)
    if pa.types.is_boolean(array.type):
        values = _unpack_bits(array, 1)
        return np.where(is_not_null(array), values, bool(null)) if array.null_count else values
    dtype = _to_numpy_type(array.type)
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(is_not_null(array), values, null) if array.null_count else values


def is_not_null(array: pa.Array | pa.ChunkedArray) -> Flags:
    """Flag the entries that are not null."""
    if 0 < array.null_count < len(array):
        return _unpack_bits(combine_chunks(array), 0)
    return np.full(len(array), not array.null_count)


def _unpack_bits(array: pa.Array, buffer: int) -> Any:
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[buffer] if len(array) else b"", np.uint8)[first:]
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


@cache
def _to_numpy_type(arrow_type: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(arrow_type) else "i"
    return np.dtype(
        f"{'u' if pa.types.is_unsigned_integer(arrow_type) else letter}{arrow_type.byte_width}"
    )


def to_arrow(values: NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """Convert a NumPy array to Arrow. Entries that are not `valid` become null."""
    mask = None if valid is None or np.count_nonzero(valid) == len(valid) else _pack_bits(valid)
    if values.dtype == np.bool_:
        return pa.Array.from_buffers(pa.bool_(), len(values), [mask, _pack_bits(values)])
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(_to_arrow_type(values.dtype), len(values), [mask, data])


_to_arrow_type = cache(pa.from_numpy_dtype)


def _pack_bits(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_strings(values: Sequence[str]) -> pa.StringArray:
    """Convert Python strings to an Arrow array."""
    encoded = [value.encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    return pa.StringArray.from_buffers(
        len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one contiguous array. The dictionaries of its chunks are unified."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def has_column(table: pa.Table, name: str | None) -> bool:
    """Return whether a table has this column, without the cost of listing all its names."""
    return name is not None and table.schema.get_field_index(name) >= 0


def encode_text(array: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """Convert a string or dictionary column to one `TEXT` array."""
    return combine_chunks(
        array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array)
    )


def to_codes(column: pa.DictionaryArray) -> Codes:
    """Return each entry's position in the dictionary, or -1 for null."""
    return to_numpy(column.indices, -1)


def from_codes(codes: NDArray[Any], names: pa.StringArray) -> pa.DictionaryArray:
    """Build a text column from positions in `names`. The code -1 becomes null."""
    indices = to_arrow(codes.astype(np.int32, copy=False), codes >= 0)
    return pa.DictionaryArray.from_arrays(indices, names, safe=False)


def with_values(
    column: pa.DictionaryArray, rows: Ints, values: pa.DictionaryArray
) -> pa.DictionaryArray:
    """Return the column with `values` in the given rows."""
    both, codes = combine_chunks(pa.chunked_array([column, values])), np.arange(len(column))
    codes[rows] = len(column) + np.arange(len(rows))
    return both.take(to_arrow(codes))


def repeat_text(value: str, count: int) -> pa.DictionaryArray:
    """Return a text column that holds one value `count` times."""
    return from_codes(np.zeros(count, np.int32), to_strings([value]))


def map_values(
    column: pa.DictionaryArray, function: Callable[[str], Any], empty: Any
) -> NDArray[Any]:
    """Apply a function once to each distinct value, and return its result for every row.

    Rows that are null get the result `empty`.
    """
    return np.array([*map(function, column.dictionary.to_pylist()), empty])[to_codes(column)]


def find_positions(values: pa.StringArray, candidates: pa.StringArray) -> Codes:
    """Return the position of each value in `candidates`, or -1 if it is absent."""
    if len(values) + len(candidates) <= FEW_VALUES:
        positions = {value: i for i, value in reversed(list(enumerate(candidates.to_pylist())))}
        return np.array([positions.get(value, -1) for value in values.to_pylist()], np.int32)
    return to_numpy(pc.index_in(values, value_set=candidates), -1)


def match_pattern(values: pa.StringArray, pattern: str) -> Flags:
    """Flag the values in which a regular expression is found.

    The pattern must mean the same to Python and to RE2, and the values must be trimmed.
    """
    if len(values) <= FEW_VALUES:  # Arrow compiles its pattern anew each time
        search = re.compile(pattern, re.ASCII).search
        return np.array(
            [value is not None and bool(search(value)) for value in values.to_pylist()], np.bool_
        )
    return to_numpy(pc.match_substring_regex(values, pattern), False)


def is_in(values: pa.StringArray, others: pa.StringArray) -> Flags:
    """Flag the distinct `values` that are in `others`. Only the shorter array is hashed."""
    if len(others) <= len(values):
        return find_positions(values, others) >= 0
    is_member = np.zeros(len(values) + 1, np.bool_)
    is_member[find_positions(others, values)] = True
    return is_member[:-1]


def trim_dictionary(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Return the column without the dictionary entries that it does not use."""
    if len(column.dictionary) <= 64 and not column.null_count:  # a bit for each entry
        codes = to_numpy(column.indices).astype(np.uint64)
        if np.bitwise_or.reduce(np.uint64(1) << codes) == (1 << len(column.dictionary)) - 1:
            return column
    used = pc.dictionary_encode(column.indices)
    names = column.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(used.indices, names, safe=False)


def flag_run_starts(*keys: NDArray[Any]) -> Flags:
    """Flag the first row, and each row in which a key differs from the row before."""
    starts = np.zeros(len(keys[0]), np.bool_)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def stable_hash(values: pa.StringArray) -> Hashes:
    """Return a 64-bit hash of each string that is equal on every machine and in every release."""
    if not len(values):
        return np.empty(0, np.uint64)
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    first, size = offsets[0], offsets[-1] - offsets[0]
    padded = np.zeros(size + 8, np.uint8)
    if size:
        padded[:size] = np.frombuffer(values.buffers()[2], np.uint8, size, first)
    words = np.ndarray(size + 1, "<u8", padded.data, strides=(1,))  # a word at every byte
    start, left = offsets[:-1] - first, np.diff(offsets)
    result = _mix(left.astype(np.uint64))
    rows: Any = slice(None)
    while len(left):
        result[rows] = _mix(result[rows] ^ (words[start] & _MASKS[np.minimum(left, 8)]))
        start, left = start + 8, left - 8
        if not (more := left > 0).all():
            rows, start, left = np.arange(len(result))[rows][more], start[more], left[more]
    return result


def find_duplicates(hashes: Hashes) -> Hashes:
    """Return the hashes that occur more than once, in order."""
    ordered = np.sort(hashes)
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def is_in_hashes(hashes: Hashes, others: Hashes) -> Flags:
    """Flag the hashes that are in `others`, several times as fast as `np.isin`."""
    if len(others) > 1 << 12 and len(hashes) > 1 << 12:  # a sorted search stays in the cache
        ordered, others = np.sort(hashes), np.sort(others)
        others = ordered[is_in_sorted(ordered, others)]
    return is_in_sorted(hashes, np.sort(others))


def is_in_sorted(hashes: Hashes, ordered: Hashes) -> Flags:
    """Flag the hashes that are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(hashes), np.bool_)
    return ordered.take(ordered.searchsorted(hashes), mode="clip") == hashes


_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the mixing step of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def to_python(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Convert rows to dictionaries, with times as `datetime` in UTC, faster than Arrow does."""
    columns = [
        [None if us is None else to_datetime(us) for us in column.cast(pa.int64()).to_pylist()]
        if column.type == TIME
        else column.to_pylist()
        for column in table.columns
    ]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def find_newest_until(time_us: Ints, now_us: int) -> int | None:
    """Return the latest time that is not after `now_us`, or None if there is none."""
    if len(time_us) and (newest_us := int(time_us.max())) <= now_us:
        return newest_us
    past = time_us[time_us <= now_us]
    return int(past.max()) if len(past) else None


def max_time(*times_us: int | None) -> int | None:
    """Return the latest of the times that are not None."""
    return max((time_us for time_us in times_us if time_us is not None), default=None)


def to_datetime(time_us: int) -> datetime:
    """Convert microseconds since 1970 to a `datetime` in UTC."""
    return _EPOCH + timedelta(microseconds=int(time_us))


def to_microseconds(when: datetime) -> int:
    """Convert a `datetime` with a zone to microseconds since 1970."""
    return (when - _EPOCH) // timedelta(microseconds=1)


def unpack_strings(values: pa.StringArray) -> tuple[Codes, Bytes]:
    """Return the offsets of a string array, counted from zero, and the bytes they point into."""
    if not len(values):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offsets, data = values.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    first, last = int(offsets[0]), int(offsets[-1])
    data = np.frombuffer(data if last else b"", np.uint8, last - first, first)
    return offsets - first if first else offsets, data


def pack_strings(offsets: NDArray[Any], data: Any, valid: Flags | None = None) -> pa.StringArray:
    """Build a string array from offsets and bytes. Entries that are not `valid` become null."""
    mask = None
    if valid is not None and not valid.all():
        mask = pa.py_buffer(np.packbits(valid, bitorder="little"))
    starts = pa.py_buffer(np.ascontiguousarray(offsets, np.int32))
    return pa.StringArray.from_buffers(len(offsets) - 1, starts, pa.py_buffer(data), mask)


def to_nullable_strings(values: Sequence[str | None]) -> pa.StringArray:
    """Convert Python strings to an Arrow array, with null for None and for empty text."""
    encoded = [value.encode() if value else b"" for value in values]
    offsets = np.cumsum([0, *map(len, encoded)])
    return pack_strings(offsets, b"".join(encoded), offsets[1:] > offsets[:-1])


def get_first_bytes(values: pa.StringArray) -> Bytes:
    """Return the first byte of each value. An empty value gets a byte of its neighbour."""
    offsets, data = unpack_strings(values)
    return data.take(offsets[:-1], mode="clip") if len(data) else np.zeros(len(values), np.uint8)


def count_byte(data: bytes, byte: bytes) -> int:
    """Count a byte several times faster than `bytes` does, and without holding the GIL."""
    view, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(
        int(np.count_nonzero(view[i : i + step] == byte[0])) for i in range(0, len(view), step)
    )
