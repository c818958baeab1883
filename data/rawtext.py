"""The bytes behind an Arrow string array, for work that NumPy does faster than a text kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .columns import Codes, Flags

Bytes = NDArray[np.uint8]


def unpack(values: pa.StringArray) -> tuple[Codes, Bytes]:
    """Return the offsets of a string array, counted from zero, and the bytes they point into."""
    if not len(values):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offsets, data = values.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    first, last = int(offsets[0]), int(offsets[-1])
    data = np.frombuffer(data if last else b"", np.uint8, last - first, first)
    return offsets - first if first else offsets, data


def pack(offsets: NDArray[Any], data: Any, valid: Flags | None = None) -> pa.StringArray:
    """Build a string array from offsets and bytes. Entries that are not `valid` become null."""
    mask = None
    if valid is not None and not valid.all():
        mask = pa.py_buffer(np.packbits(valid, bitorder="little"))
    starts = pa.py_buffer(np.ascontiguousarray(offsets, np.int32))
    return pa.StringArray.from_buffers(len(offsets) - 1, starts, pa.py_buffer(data), mask)


def from_list(values: Sequence[str | None]) -> pa.StringArray:
    """Convert Python strings to an Arrow array, with null for None and for empty text."""
    encoded = [value.encode() if value else b"" for value in values]
    offsets = np.cumsum([0, *map(len, encoded)])
    return pack(offsets, b"".join(encoded), offsets[1:] > offsets[:-1])


def first_bytes(values: pa.StringArray) -> Bytes:
    """Return the first byte of each value. An empty value gets a byte of its neighbour."""
    offsets, data = unpack(values)
    return data.take(offsets[:-1], mode="clip") if len(data) else np.zeros(len(values), np.uint8)


def count(data: bytes, byte: bytes) -> int:
    """Count a byte several times faster than `bytes` does, and without holding the GIL."""
    view, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(
        int(np.count_nonzero(view[i : i + step] == byte[0])) for i in range(0, len(view), step)
    )
