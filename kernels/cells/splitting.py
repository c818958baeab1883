"""Split regular CSV into columns, and give each distinct cell of a column a code.

Separators are found 64 bytes at a time, for some thousands of cells; those are then looked up
column by column, while their bytes are in the cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled

from .bits import LANE, count_bits, equal_bits, lowest_bit, put_word, word_at

Bytes = NDArray[np.uint8]
Codes = NDArray[np.int32]
Slots = NDArray[np.uint64]  # a hash table; a row has two words of a cell, its tag and its code

PADDING = 2 * LANE
CELLS_AT_ONCE = 4096
_FIRST_SLOTS = 1 << 14
_QUOTE, _FEED, _RETURN = b'"\n\r'
_KEPT = np.array([(1 << 8 * min(max(n, 0), 8)) - 1 for n in range(-8, 17)], np.uint64)
_ODD = uint64(0x9E3779B97F4A7C15), uint64(0xBF58476D1CE4E5B9)


def split(
    text: Bytes, separator: int, coded: NDArray[np.bool_]
) -> list[tuple[Codes, Bytes, Codes | None]] | None:
    """For each column its texts, as offsets and bytes; and if it is `coded`, each row's place among
    them, or -1 for an empty cell. Any other column has a text for each row.

    `text` is under 2 GB, and ends with `PADDING` line feeds. Blank lines are skipped. The result is
    None if a row has another number of cells, or a quote stands anywhere but around a whole cell.
    """
    if not (text[-PADDING:] == _FEED).all() or not PADDING <= len(text) < 2**31:
        raise ValueError("the text must be under 2 GB, and end with its padding")
    width = len(coded)
    most = min(_lines(text), len(text) // width)
    codes, starts, lengths = (np.empty((width, most), np.int32) for _ in range(3))
    counts, ends = np.zeros(width, np.int64), np.empty(CELLS_AT_ONCE + width + 2 * LANE, np.int32)
    rows, doubled = _split(text, separator, coded, ends, codes, starts, lengths, counts)
    if rows < 0:
        return None
    columns = []
    for j, count in enumerate(counts):
        offsets, size = np.empty(count + 1, np.int32), int(lengths[j, :count].sum())
        data = np.empty(size + 8, np.uint8)
        _gather(text, starts[j, :count], lengths[j, :count], doubled, offsets, data)
        columns.append((offsets, data[: offsets[-1]], codes[j, :rows] if coded[j] else None))
    return columns


@compiled
def _lines(text: Bytes) -> int:
    """At least as many as there are rows."""
    count = 0
    for at in range(0, len(text) - LANE, LANE):
        breaks = equal_bits(text, at, _FEED) | equal_bits(text, at, _RETURN)
        count += count_bits(breaks & ~(breaks << uint64(1)))
    return count


@compiled
def _split(
    text: Bytes,
    separator: int,
    coded: NDArray[np.bool_],
    ends: Codes,
    codes: Codes,
    starts: Codes,
    lengths: Codes,
    counts: NDArray[np.int64],
) -> tuple[int, bool]:
    """The number of rows or -1, and whether any cell holds a doubled quote. `ends[0]` is where the
    cell before those at hand ended."""
    width, one, top = len(coded), uint64(1), uint64(63)
    slots = np.zeros((_FIRST_SLOTS, 4), np.uint64)
    ends[0] = -1
    rows = lines = found = known = 0
    inside = after_close = doubled = uint64(0)  # these and the next two carry over from a lane
    after_break = after_edge = one
    for at in range(0, len(text) - LANE, LANE):
        breaks = equal_bits(text, at, _FEED) | equal_bits(text, at, _RETURN)
        quotes, marks = equal_bits(text, at, _QUOTE), equal_bits(text, at, separator) | breaks
        edges = marks | quotes
        if quotes | inside | after_close:
            quoted = quotes
            for step in range(6):
                quoted ^= quoted << uint64(1 << step)
            quoted ^= uint64(0) - inside
            closes = quotes & ~quoted
            closed = closes << one | after_close
            if quotes & quoted & ~(edges << one | after_edge) or closed & ~edges:
                return -1, False
            inside, after_close, doubled = quoted >> top, closes >> top, doubled | closed & quotes
            marks, breaks = marks & ~quoted, breaks & ~quoted
        blank = breaks & (breaks << one | after_break)
        after_break, after_edge, marks = breaks >> top, edges >> top, marks & ~blank
        lines += count_bits(breaks & ~blank)
        place, found = found + 1, found + count_bits(marks)
        while marks:  # in fours, since a loop of a varying length is mostly guessed wrong
            for i in range(4):
                ends[uint64(place + i)] = at + lowest_bit(marks)
                marks &= marks - one
            place += 4
        if found < CELLS_AT_ONCE + width and at + 2 * LANE < len(text):
            continue
        some = found // width
        if rows + some > codes.shape[1]:
            return -1, False
        for row in range(1, some + 1):
            if text[uint64(ends[uint64(row * width)])] == separator:
                return -1, False
        while len(slots) < 2 * (known + found):
            slots = _grown(slots)
        for j in range(width):
            own = codes[j, rows : rows + some], starts[j], lengths[j]
            count = _look_up(
                text, ends, width, j, coded[j], slots, own[0], own[1], own[2], counts[j]
            )
            known += (count - counts[j]) * coded[j]
            counts[j] = count
        rows, found = rows + some, found - some * width
        for i in range(found + 1):
            ends[i] = ends[some * width + i]
    return (-1 if inside or found or lines != rows else rows), doubled != 0


@compiled
def _look_up(
    text: Bytes,
    ends: Codes,
    width: int,
    column: int,
    coded: bool,
    slots: Slots,
    codes: Codes,
    starts: Codes,
    lengths: Codes,
    count: Any,
) -> int:
    """Code a column's cells at hand. Gives the number of its texts so far."""
    before = uint64(0), uint64(0), uint64(0), -1  # most columns mostly repeat the row before
    for row in range(len(codes)):
        start = int64(ends[uint64(row * width + column)]) + 1
        while not column and (text[uint64(start)] == _FEED or text[uint64(start)] == _RETURN):
            start += 1
        quoted = int64(text[uint64(start)] == _QUOTE)
        start += quoted
        length, code = ends[uint64(row * width + column + 1)] - quoted - start, count
        if coded:
            # Up to 16 bytes, the two words are the cell. Of a longer one, the second is a hash.
            first = word_at(text, start) & _KEPT[uint64(min(length, 8) + 8)]
            second = word_at(text, start + 8) & _KEPT[uint64(min(length, 16))]
            tag = uint64(length << 16 | column)
            if not (first ^ before[0] | second ^ before[1] | tag ^ before[2]) and length <= 16:
                codes[uint64(row)] = before[3]
                continue
            for i in range(16, length, 8):
                second = second * _ODD[0] + (second >> uint64(29))
                second ^= word_at(text, start + min(i, length - 8))
            slot = _home(first, second, tag, len(slots))
            while length and slots[slot, 2]:
                if slots[slot, 0] == first and slots[slot, 1] == second and slots[slot, 2] == tag:
                    differs = uint64(0)
                    for i in range(8, length if length > 16 else 0, 8):
                        at, other = min(i, length - 8), int64(starts[slots[slot, 3]])
                        differs |= word_at(text, start + at) ^ word_at(text, other + at)
                    if not differs:
                        code = int64(slots[slot, 3])
                        break
                slot = (slot + uint64(1)) & uint64(len(slots) - 1)
            if not length:
                code = -1
            elif code == count:
                slots[slot, 0], slots[slot, 1] = first, second
                slots[slot, 2], slots[slot, 3] = tag, code
            codes[uint64(row)], before = code, (first, second, tag, code)
        if code == count:
            starts[uint64(count)], lengths[uint64(count)] = start, length
            count += 1
    return count


@compiled
def _home(first: Any, second: Any, tag: Any, size: int) -> Any:
    mixed = (first + tag) * _ODD[0]
    mixed = (mixed ^ mixed >> uint64(32) ^ second) * _ODD[1]
    return mixed >> uint64(64 - lowest_bit(uint64(size)))


@compiled
def _grown(slots: Slots) -> Slots:
    more = np.zeros((4 * len(slots), 4), np.uint64)
    for old in range(len(slots)):
        if slots[old, 2]:
            slot = _home(slots[old, 0], slots[old, 1], slots[old, 2], len(more))
            while more[slot, 2]:
                slot = (slot + uint64(1)) & uint64(len(more) - 1)
            for i in range(4):
                more[slot, i] = slots[old, i]
    return more


@compiled
def _gather(
    text: Bytes, starts: Codes, lengths: Codes, doubled: bool, offsets: Codes, data: Bytes
) -> None:
    at = offsets[0] = 0
    for cell in range(len(starts)):
        start, stop = int64(starts[cell]), int64(starts[cell]) + lengths[cell]
        if doubled:
            while start < stop:
                data[uint64(at)] = text[uint64(start)]
                at, start = at + 1, start + 1 + (text[uint64(start)] == _QUOTE)
        else:
            for i in range(0, stop - start, 8):
                put_word(data, at + i, word_at(text, start + i))
            at += stop - start
        offsets[cell + 1] = at
