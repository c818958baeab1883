"""A careful, slow CSV parser, for the blocks that Arrow would refuse or misread.

It knows line numbers, and copes with padding around quotes and with quotes inside bare cells.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cbr.data.errors import InputError

_PATIENCE = 20  # how often the same bytes may be searched for a closing quote
_LINE_END = re.compile(rb"\r\n?|\n|\Z")


class Record(NamedTuple):
    """One row of a CSV file, as the slow parser found it."""

    line: int  # the number of lines before it in the block
    start: int
    stop: int  # past its line end
    cells: list[bytes] | None  # None if it opens a quote that is never closed
    runs_on: bool = False  # the quote is still open where the block ends


def records(data: bytes, separator: bytes) -> Iterator[Record]:
    """Yield the records of a block. After an unclosed quote, go on with the next line.

    This is the slow parser. It knows line numbers, and copes with padding around quotes and with
    quotes inside unquoted cells.
    """
    start = line = reread = 0
    while start < len(data):
        end = _line_end(data, start)
        text = data[start : end.start()]
        if b'"' not in text:
            yield Record(line, start, end.end(), text.split(separator))
            start, line = end.end(), line + 1
            continue
        cells, stop = _quoted_record(data, start, separator)
        if cells is None:
            reread += stop - start
            if reread > _PATIENCE * len(data):
                raise InputError("unclosed quotes on line after line; mend the file's quoting")
            yield Record(line, start, end.end(), None, stop == len(data))
            start, line = end.end(), line + 1
        else:
            end = _line_end(data, stop)
            yield Record(line, start, end.end(), cells)
            start, line = end.end(), line + len(data[start:stop].splitlines())


def _line_end(data: bytes, start: int) -> re.Match[bytes]:
    end = _LINE_END.search(data, start)
    assert end
    return end


def _quoted_record(data: bytes, position: int, separator: bytes) -> tuple[list[bytes] | None, int]:
    """Return the cells of a record with quotes, and where it ends.

    The cells are None if a quote is never closed.
    """
    quoted_cell, bare_cell = _patterns(separator)
    cells = []
    while True:
        cell = quoted_cell.match(data, position)
        if cell and cell[2] is None:
            return None, len(data)
        if cell and data[cell.end() : cell.end() + 1] in (separator, b"\r", b"\n", b""):
            cells.append(cell[1].replace(b'""', b'"'))
        elif cell and re.search(b"[\r\n]", cell[1]):
            return None, position  # what seemed to close it opens a cell of a later row
        else:
            cell = bare_cell.match(data, position)
            assert cell
            cells.append(cell[0])
        position = cell.end()
        if data[position : position + 1] != separator:
            return cells, position
        position += 1


@cache
def _patterns(separator: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Return the patterns for a quoted cell and for an unquoted one."""
    space = b"[" + b" \t".replace(separator, b"") + b"]*+"
    quoted_cell = re.compile(space + rb'"((?:[^"]++|"")*+)(")?' + space)
    return quoted_cell, re.compile(b"[^\r\n" + re.escape(separator) + b"]*+")
