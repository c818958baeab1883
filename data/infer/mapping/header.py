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
    place: int  # among the rows
    score: int  # how surely its names are those of a log
    fit: float  # the share of the rows that are as wide; 0 if most have one cell
    words: int


def find_header(rows: Iterable[Cells], options: ReadOptions) -> Header | None:
    """The first row with known names. Failing that, the first with the most words, since any row
    of data has a time where the header has a word."""
    top: list[tuple[int, int, int]] = []
    for place, cells in enumerate(islice(rows, HEADER_WITHIN)):
        filled = [cell for cell in cells if cell]
        words = sum(not _VALUE.search(cell) for cell in filled)
        score = _SURE + 1 if memory_of(options).knows(filled) else likeness(filled, options)
        if score >= _SURE:
            return Header(place, score, 1, words)
        top.append((score if score > 1 and words == len(filled) else 0, words, len(cells)))
    if not top:
        return None
    place = max(range(len(top)), key=lambda row: top[row][:2])
    score, words, width = top[place]
    widths = [each[2] for each in top]
    is_table = width > 1 and widths.count(1) <= max(map(widths.count, set(widths) - {1}))
    return Header(place, score, is_table * widths.count(width) / len(top), words)


def likeliest(
    ways: Mapping[Way, Iterable[Cells]], options: ReadOptions
) -> tuple[Way, Header] | None:
    """Of several ways to cut a text into rows of cells, the one that gives the best table."""
    found = {}
    for way, rows in ways.items():
        if header := find_header(rows, options):
            if header.score >= _SURE:
                return way, header
            found[way] = header
    return max(found.items(), key=lambda each: (each[1].fit > 0, *each[1][1:]), default=None)
