"""Text columns: dictionary-encoded Arrow arrays, and their NumPy side."""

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
FEW = 40  # Python is through with so many values before a call of Arrow has begun
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]


def to_numpy(array: pa.Array | pa.ChunkedArray, null: Any = 0) -> NDArray[Any]:
    """Numbers, times or flags as NumPy values, with `null` in the gaps.

    Reads the buffers, because Arrow's own conversion imports pandas where that is installed.
    """
    array = single(array)
    if pa.types.is_boolean(array.type):
        values = _flags(array, 1)
        return np.where(is_given(array), values, bool(null)) if array.null_count else values
    dtype = _dtype(array.type)
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(is_given(array), values, null) if array.null_count else values


def is_given(array: pa.Array | pa.ChunkedArray) -> Flags:
    """Which entries are not null."""
    if 0 < array.null_count < len(array):
        return _flags(single(array), 0)
    return np.full(len(array), not array.null_count)


def _flags(array: pa.Array, buffer: int) -> Any:
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[buffer] if len(array) else b"", np.uint8)[first:]
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


@cache
def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "i"
    return np.dtype(f"{'u' if pa.types.is_unsigned_integer(kind) else letter}{kind.byte_width}")


def to_arrow(values: NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """The reverse of `to_numpy`; entries that are not `valid` become null."""
    mask = None if valid is None or np.count_nonzero(valid) == len(valid) else _bits(valid)
    if values.dtype == np.bool_:
        return pa.Array.from_buffers(pa.bool_(), len(values), [mask, _bits(values)])
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(_kind(values.dtype), len(values), [mask, data])


_kind = cache(pa.from_numpy_dtype)


def _bits(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def strings(values: Sequence[str]) -> pa.StringArray:
    """Python strings as an Arrow array."""
    encoded = [value.encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    return pa.StringArray.from_buffers(
        len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def single(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array; the dictionaries of chunks are unified."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def has_column(table: pa.Table, name: str | None) -> bool:
    """Whether a table has this column. Listing the names would take long for a wide table."""
    return name is not None and table.schema.get_field_index(name) >= 0


def text(array: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """A string or dictionary column as one `TEXT` array."""
    return single(array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array))


def codes_of(column: pa.DictionaryArray) -> Codes:
    """Each entry's place in the dictionary; -1 for null."""
    return to_numpy(column.indices, -1)


def from_codes(codes: NDArray[Any], names: pa.StringArray) -> pa.DictionaryArray:
    """The reverse of `codes_of`."""
    indices = to_arrow(codes.astype(np.int32, copy=False), codes >= 0)
    return pa.DictionaryArray.from_arrays(indices, names, safe=False)


def with_values(
    column: pa.DictionaryArray, rows: Ints, values: pa.DictionaryArray
) -> pa.DictionaryArray:
    """The column with other values in some of its rows."""
    both, codes = single(pa.chunked_array([column, values])), np.arange(len(column))
    codes[rows] = len(column) + np.arange(len(rows))
    return both.take(to_arrow(codes))


def repeated_text(value: str, count: int) -> pa.DictionaryArray:
    return from_codes(np.zeros(count, np.int32), strings([value]))


def by_value(
    column: pa.DictionaryArray, function: Callable[[str], Any], empty: Any
) -> NDArray[Any]:
    """Apply a function to each distinct value, and return its result for every row."""
    return np.array([*map(function, column.dictionary.to_pylist()), empty])[codes_of(column)]


def places(values: pa.StringArray, among: pa.StringArray) -> Codes:
    """Where each value stands in `among`; -1 if it is absent."""
    if len(values) + len(among) <= FEW:
        place = {value: i for i, value in reversed(list(enumerate(among.to_pylist())))}
        return np.array([place.get(value, -1) for value in values.to_pylist()], np.int32)
    return to_numpy(pc.index_in(values, value_set=among), -1)


def matching(values: pa.StringArray, pattern: str) -> Flags:
    """Where a pattern is found that means the same to Python and RE2, in text that is trimmed."""
    if len(values) <= FEW:  # Arrow compiles its pattern anew each time
        search = re.compile(pattern, re.ASCII).search
        return np.array([x is not None and bool(search(x)) for x in values.to_pylist()], np.bool_)
    return to_numpy(pc.match_substring_regex(values, pattern), False)


def among(values: pa.StringArray, others: pa.StringArray) -> Flags:
    """Which of these distinct values are in `others`. Only the shorter array is hashed."""
    if len(others) <= len(values):
        return places(values, others) >= 0
    found = np.zeros(len(values) + 1, np.bool_)
    found[places(others, values)] = True
    return found[:-1]


def trimmed(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """The same column, with only the dictionary entries that it uses."""
    if len(column.dictionary) <= 64 and not column.null_count:  # a bit for each entry
        codes = to_numpy(column.indices).astype(np.uint64)
        if np.bitwise_or.reduce(np.uint64(1) << codes) == (1 << len(column.dictionary)) - 1:
            return column
    used = pc.dictionary_encode(column.indices)
    names = column.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(used.indices, names, safe=False)


def stable_hash(values: pa.StringArray) -> Hashes:
    """A 64-bit hash of each string that is the same on every machine and in every release."""
    if not len(values):
        return np.empty(0, np.uint64)
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    first, size = offsets[0], offsets[-1] - offsets[0]
    padded = np.zeros(size + 8, np.uint8)
    if size:
        padded[:size] = np.frombuffer(values.buffers()[2], np.uint8, size, first)
    words = np.ndarray(size + 1, "<u8", padded.data, strides=(1,))  # one at every byte
    start, left = offsets[:-1] - first, np.diff(offsets)
    result = _mix(left.astype(np.uint64))
    rows: Any = slice(None)
    while len(left):
        result[rows] = _mix(result[rows] ^ (words[start] & _MASKS[np.minimum(left, 8)]))
        start, left = start + 8, left - 8
        if not (more := left > 0).all():
            rows, start, left = np.arange(len(result))[rows][more], start[more], left[more]
    return result


def repeated(hashes: Hashes) -> Hashes:
    """Return the hashes that occur more than once, in order."""
    ordered = np.sort(hashes)
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def are_among(hashes: Hashes, others: Hashes) -> Flags:
    """Flag the hashes that are in `others`, several times as fast as `np.isin`."""
    if len(others) > 1 << 12 and len(hashes) > 1 << 12:  # a search in order stays in the cache
        ordered, others = np.sort(hashes), np.sort(others)
        others = ordered[are_in_sorted(ordered, others)]
    return are_in_sorted(hashes, np.sort(others))


def are_in_sorted(hashes: Hashes, ordered: Hashes) -> Flags:
    """Flag the hashes that are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(hashes), np.bool_)
    return ordered.take(ordered.searchsorted(hashes), mode="clip") == hashes


_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 step."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def to_python(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Rows as dictionaries, with times as `datetime` in UTC; quicker than Arrow's own way."""
    columns = [
        [None if us is None else moment(us) for us in column.cast(pa.int64()).to_pylist()]
        if column.type == TIME
        else column.to_pylist()
        for column in table.columns
    ]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def newest_until(time_us: Ints, now_us: int) -> int | None:
    """The latest of these times that is not in the future."""
    if len(time_us) and (newest_us := int(time_us.max())) <= now_us:
        return newest_us
    past = time_us[time_us <= now_us]
    return int(past.max()) if len(past) else None


def latest(*times_us: int | None) -> int | None:
    return max((time_us for time_us in times_us if time_us is not None), default=None)


def moment(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time_us))


def microseconds(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)
