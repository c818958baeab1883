"""Fill the empty table `cases` of a draft by writing its B-tree, as sqlite.org/fileformat2.html
describes it. SQLite inserts on one core; here all cores lay out pages.

A table without rowids is an index tree: each row is one cell, and the row between two pages stands
in their parent. Rows that would overflow a page are left to SQLite.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from struct import pack_into
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection

from cbr.data import rawtext
from cbr.data.columns import Codes, Ints, codes_of, is_given, single, text, to_arrow, to_numpy
from cbr.data.rawtext import Bytes

from . import statements
from .runs import each_run

LOCK_BYTE = 1 << 30  # the page that holds this offset stays unused
_LEAF, _INTERIOR = 0x0A, 0x02
_NULL, _INT32, _INT64 = 0, 4, 6  # types in a record's header
_COUNTER_AT, _SIZE_AT, _VALID_FOR_AT = 24, 28, 92  # in the file's header


class _Leaves(NamedTuple):
    pages: Bytes
    before: list[bytes]  # the cell before each page
    first: pa.Table  # the row of the first of these
    left: pa.Table  # for SQLite


def fill(connection: Connection, path: Path, tables: Sequence[pa.Table]) -> None:
    """As `statements.insert` would. No transaction is open, and one is when this returns."""
    size, count, root = (
        connection.exec_driver_sql(query).scalar_one()
        for query in (
            "PRAGMA page_size",
            "PRAGMA page_count",
            "SELECT rootpage FROM sqlite_master WHERE name = 'cases'",
        )
    )
    children: list[int] = []
    cells: list[bytes] = []
    left = []
    with path.open("r+b") as file:
        appended = _Appended(file, size, count)
        for leaves in each_run(partial(_leaves, size), tables):
            left += [leaves.left] if children else [leaves.first, leaves.left]
            cells += leaves.before[not children :]
            children += appended.add(leaves.pages)
        while len(children) > 1:
            pages, cells = _parents(children, cells, size)
            children = appended.add(pages)
        if children:
            appended.end_with_root(root)
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    statements.insert(connection, left, known_ids=False)


class _Appended:
    """The pages after the last that SQLite knows of."""

    def __init__(self, file: IO[bytes], size: int, count: int) -> None:
        self._file, self._size, self._numbers = file, size, [count]

    def add(self, pages: Bytes) -> list[int]:
        """Gives their numbers."""
        start, unused = self._numbers[-1] + 1, LOCK_BYTE // self._size + 1
        numbers = [n for n in range(start, start + len(pages) + 1) if n != unused][: len(pages)]
        if start <= unused < start + len(pages):
            pages = np.insert(pages, unused - start, 0, axis=0)
        self._write((start - 1) * self._size, pages.data)
        self._numbers += numbers
        return numbers

    def end_with_root(self, root: int) -> None:
        """The last page moves there. A new change counter makes SQLite read the file afresh."""
        top = self._read((self._numbers.pop() - 1) * self._size, self._size)
        self._write((root - 1) * self._size, top)
        self._file.truncate(self._numbers[-1] * self._size)
        counter = (int.from_bytes(self._read(_COUNTER_AT, 4)) + 1).to_bytes(4)
        self._write(_SIZE_AT, self._numbers[-1].to_bytes(4))
        for at in (_COUNTER_AT, _VALID_FOR_AT):
            self._write(at, counter)

    def _read(self, at: int, size: int) -> bytes:
        self._file.seek(at)
        return self._file.read(size)

    def _write(self, at: int, data: bytes | memoryview) -> None:
        self._file.seek(at)
        self._file.write(data)


def _leaves(size: int, rows: pa.Table) -> _Leaves:
    fits = to_numpy(pc.binary_length(rows["id"])) <= size // 8
    fits &= np.count_nonzero(fits) > 1  # one for the parent, and one for a page
    own, left = (
        (rows, rows[:0]) if fits.all() else (rows.filter(to_arrow(x)) for x in (fits, ~fits))
    )
    if not len(own):
        return _Leaves(np.empty((0, size), np.uint8), [], own, left)
    offsets, data = rawtext.unpack(_cells(own))
    pages, stops = _pages(offsets[1:], data, _LEAF, size)
    cells, edges = data.data, offsets.data
    before = [bytes(cells[edges[i + 1] : edges[i + 2]]) for i in (-1, *stops[:-1])]
    return _Leaves(pages, before, own[:1], left)


def _parents(children: list[int], between: list[bytes], size: int) -> tuple[Bytes, list[bytes]]:
    """The level above these pages, and the cells between its own."""
    cells = [child.to_bytes(4) + cell for child, cell in zip(children, between, strict=False)]
    offsets, data = np.cumsum([0, *map(len, cells)]), np.frombuffer(b"".join(cells), np.uint8)
    pages, stops = _pages(offsets, data, _INTERIOR, size)
    for page, stop in zip(pages, stops, strict=True):
        pack_into(">I", page.data, 8, children[stop])
    return pages, [between[stop] for stop in stops[:-1]]


def _pages(offsets: Codes | Ints, data: Bytes, kind: int, size: int) -> tuple[Bytes, list[int]]:
    """Pages of these cells, and where each stops. The cell there is on none, but for the parent."""
    head, count = 8 if kind == _LEAF else 12, len(offsets) - 1
    # Through memoryviews, since each call of NumPy would queue for the interpreter anew.
    needed = (offsets + 2 * np.arange(count + 1)).data  # a cell, and the pointer to it
    stops = [-1]
    while stops[-1] < count:
        stop = bisect_right(needed, needed[stops[-1] + 1] + size - head) - 1
        stops.append(stop - (stop == count - 1))  # the last page needs a cell too
    starts, stops = [stop + 1 for stop in stops[:-1]], stops[1:]
    pages = np.zeros((len(stops), size), np.uint8)
    shifts = np.repeat(size - offsets[stops].astype(int), np.diff(stops, prepend=-1))[:count]
    pointers = (offsets[:-1] + shifts).astype(">u2").view(np.uint8).data
    out, cells, edges = pages.reshape(-1).data, data.data, offsets[[starts, stops]].tolist()
    for at, start, stop, low, high in zip(range(0, len(out), size), starts, stops, *edges):  # noqa: B905
        pack_into(">BHHH", out, at, kind, 0, stop - start, size - (high - low))
        out[at + head : at + head + 2 * (stop - start)] = pointers[2 * start : 2 * stop]
        out[at + size - (high - low) : at + size] = cells[low:high]
    return pages, stops


def _cells(rows: pa.Table) -> pa.StringArray:
    """Each row's size, its header and its values, as bytes that are no text."""
    ids, label, finished = single(rows["id"]), text(rows["label"]), is_given(rows["end_us"])
    labels = [*label.dictionary.to_pylist(), None]
    shape = to_numpy(pc.binary_length(ids)) * len(labels) + codes_of(label) % len(labels)
    shapes = pc.dictionary_encode(to_arrow(2 * shape + finished))
    frames = [
        _frame(one // 2 // len(labels), labels[one // 2 % len(labels)], bool(one % 2))
        for one in shapes.dictionary.to_pylist()
    ]
    heads, words = (
        rawtext.pack(np.cumsum([0, *map(len, some)]), b"".join(some)).take(shapes.indices)
        for some in zip(*frames, strict=True)
    )

    def number(name: str, width: int) -> pa.StringArray:
        valid = is_given(rows[name])
        values = to_numpy(rows[name].drop_null()).astype(f">i{width}").view(np.uint8)
        return rawtext.pack(width * np.append(0, valid.cumsum()), values)

    parts = heads, ids, number("start_us", 8), number("end_us", 8), words, number("segment", 4)
    return pc.binary_join_element_wise(*parts, rawtext.pack(np.zeros(2), b"")[0])


def _frame(id_bytes: int, label: str | None, finished: bool) -> tuple[bytes, bytes]:
    """What comes before such a row's id, and its words. Its three last columns are null."""
    status, said = b"finished" if finished else b"open", (label or "").encode()
    types = [13 + 2 * id_bytes, _INT64, _INT64 if finished else _NULL, 13 + 2 * len(status)]
    types += [_NULL if label is None else 13 + 2 * len(said), _INT32, _NULL, _NULL, _NULL]
    header = b"".join(map(_varint, types))
    size = 1 + len(header) + id_bytes + 8 + 8 * finished + len(status) + len(said) + 4
    return _varint(size) + _varint(1 + len(header)) + header, status + said


def _varint(value: int) -> bytes:
    """Below 16,384."""
    return bytes([value] if value < 128 else [0x80 | value >> 7, value & 0x7F])
