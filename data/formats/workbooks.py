"""Read Excel workbooks."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from cbr.data.columns import to_nullable_strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.cells import render_value
from cbr.data.infer.mapping.headers import HEADER_SEARCH_ROWS, HeaderRow, find_header, get_memory
from cbr.data.options import ReadOptions
from cbr.data.text import error_text, quote_all, quote_text

from .chunks import ParsedChunk, RawChunk, check_size, name_columns

_CHUNK_ROWS = 20_000
_SHEET_ROWS = 1_048_576  # Excel's own limit

Row = tuple[int, list[str | None]]  # its number and its cells


def split_workbook(
    file: IO[bytes], notes: list[str], options: ReadOptions, has_events: bool
) -> Iterator[RawChunk]:
    """Split the sheet that holds the log into chunks, and add its name to `notes`."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise InputError("workbooks need openpyxl: pip install openpyxl") from None
    try:
        _refuse_entities(zipfile.ZipFile(file))
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not concern us
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet = _choose_sheet(book, options, has_events)
            notes.append(f"sheet {quote_text(sheet.title)}")
            yield from _split_sheet(sheet, options)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets any error of a damaged file through
        raise InputError(f"not a readable xlsx workbook: {error_text(error)}") from None


def _refuse_entities(archive: zipfile.ZipFile) -> None:
    for member in archive.infolist():
        with archive.open(member) as part:
            tail = b""
            while data := part.read(1 << 20):
                tail = tail[-8:] + data.replace(b"\0", b"")
                if b"<!ENTITY" in tail:
                    raise InputError("the workbook declares XML entities, which are never expanded")


def _choose_sheet(book: Any, options: ReadOptions, has_events: bool) -> Any:
    """Choose the sheet that is named, or else the one whose header looks most like a log's."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet:
        if options.sheet not in sheets:
            raise InputError(
                Option("sheet"),
                f" {quote_text(options.sheet)} is not among {quote_all(list(sheets))}",
            )
        return sheets[options.sheet]
    tops = {
        title: list(islice(_read_rows(sheet), HEADER_SEARCH_ROWS))
        for title, sheet in sheets.items()
    }
    scores = {title: _find_sheet_header(top, options).score for title, top in tops.items() if top}
    if not scores:
        raise InputError("the workbook is empty")
    best = [title for title, score in scores.items() if score == max(scores.values())]
    best = [title for title in get_memory(options).values("sheet") if title in best][:1] or best
    if len(best) > 1 and has_events:
        raise InputError(
            f"the log may be in any of the sheets {quote_all(best)}; choose with ", Option("sheet")
        )
    return sheets[best[0]]


def _read_rows(sheet: Any) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    sheet.reset_dimensions()  # some writers state too small a size, which would cut the sheet off
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _SHEET_ROWS:
            raise InputError(f"the sheet has more than {_SHEET_ROWS:,} rows")
        cells = [_to_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            check_size(0, len(cells))
            yield number, cells


def _to_text(cell: Any) -> str | None:
    value = cell.value
    if isinstance(value, str):
        # Excel spells control characters, and the underscore of such a spelling, like _x000D_.
        return re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value).strip()
    if type(value) is int and re.fullmatch("0{2,30}", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # an id that is shown as 007
    is_midnight = isinstance(value, datetime) and value.time() == time()
    if is_midnight and not re.search("h", cell.number_format, re.I):
        return render_value(value.date())  # shown without a clock, so it means the whole day
    return render_value(value)


def _find_sheet_header(top: list[Row], options: ReadOptions) -> HeaderRow:
    header = find_header((cells for _, cells in top), options)
    assert header
    return header


def _split_sheet(sheet: Any, options: ReadOptions) -> Iterator[RawChunk]:
    rows = _read_rows(sheet)
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    if not top:
        raise InputError("the sheet is empty")
    header, *below = top[_find_sheet_header(top, options).place :]
    rows = chain(below, rows)
    while chunk_rows := list(islice(rows, _CHUNK_ROWS)):
        yield RawChunk(partial(_parse_rows, header[1], chunk_rows))


def _parse_rows(header: list[str | None], rows: list[Row]) -> ParsedChunk:
    width = max(len(cells) for _, cells in rows)
    columns = {
        name: to_nullable_strings([cells[i] if i < len(cells) else None for _, cells in rows])
        for i, name in enumerate(name_columns(header + [None] * (width - len(header))))
    }
    return ParsedChunk(pa.table(columns), lambda: [number for number, _ in rows], "row")
