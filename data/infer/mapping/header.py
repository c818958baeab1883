"""Which of a table's first rows is its header, and how they are to be cut into cells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from cbr.data.infer.roles import likeness
from cbr.data.options import ReadOptions

from .memory import memory_of

HEADER_WITHIN = 50  # rows
_SURE = 3
_VALUE = re.compile(r"^[\W\d]*$|\d[-/.:]\w+[-/.]\d|\d:\d\d")  # empty, a number or a time

Way = TypeVar("Way")
Cells = Sequence[str | None]


class Header(NamedTuple):
    """The row that is likeliest to be a table's header.

    Attributes:
        place: Its index among the rows.
        score: How surely its names are those of a log.
        fit: The share of the rows that are as wide, or 0 if most have a single cell.
        words: The number of its cells that are words, and not numbers or times.
    """

    place: int
    score: int
    fit: float
    words: int


def find_header(rows: Iterable[Cells], options: ReadOptions) -> Header | None:
    """Find the header among the first rows, or return None if there are no rows.

    It is the first row with known names. Failing that, it is the first with the most words, since
    any row of data has a time where the header has a word.
    """
    top: list[tuple[int, int, int]] = []
    for place, cells in enumerate(islice(rows, HEADER_WITHIN)):
        filled = [cell for cell in cells if cell]
        word_count = sum(not _VALUE.search(cell) for cell in filled)
        score = _SURE + 1 if memory_of(options).knows(filled) else likeness(filled, options)
        if score >= _SURE:
            return Header(place, score, 1, word_count)
        top.append(
            (score if score > 1 and word_count == len(filled) else 0, word_count, len(cells))
        )
    if not top:
        return None
    place = max(range(len(top)), key=lambda row: top[row][:2])
    score, word_count, width = top[place]
    widths = [row[2] for row in top]
    is_table = width > 1 and widths.count(1) <= max(map(widths.count, set(widths) - {1}))
    return Header(place, score, is_table * widths.count(width) / len(top), word_count)


def likeliest(
    rows_by_separator: Mapping[Way, Iterable[Cells]], options: ReadOptions
) -> tuple[Way, Header] | None:
    """Return the separator that splits a text into the best table, and that table's header."""
    headers = {}
    for separator, rows in rows_by_separator.items():
        if header := find_header(rows, options):
            if header.score >= _SURE:
                return separator, header
            headers[separator] = header
    return max(headers.items(), key=lambda item: (item[1].fit > 0, *item[1][1:]), default=None)
