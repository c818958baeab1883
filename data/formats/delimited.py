"""CSV and its kin: find the header, cut the file between records, and parse the blocks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cbr.data import limits
from cbr.data.columns import TEXT, Ints, strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.formulas import unguard
from cbr.data.infer.mapping.header import likeliest
from cbr.data.infer.mapping.memory import informed, memory_of
from cbr.data.infer.roles import Roles, usual_roles
from cbr.data.options import ReadOptions
from cbr.data.rawtext import Bytes, from_list
from cbr.data.text import quoted

from .encodings import not_utf8
from .raw import CUT_OFF, BadRow, Piece, RawTable, column_names
from .records import Record, records
from .streams import Stream
from .text_blocks import FIRST_BYTES, OpenQuoteError, TextBlock, text_blocks

SHORT = "short"
_LAST_LINE_BYTES = 1 << 16
_PART_BYTES = 2 << 20  # parsed at a time, so an irregular row slows down only its own part
_SAMPLE_ROWS = 50
_ISO_TIME = re.compile(rb"\d{4}-\d\d-\d\d[T ]")
_SEPARATORS = (b",", b";", b"\t", b"|")


class Dialect(NamedTuple):
    """What the header of a CSV file shows about how to parse its rows."""

    separator: bytes
    names: list[str]
    roles: Roles | None  # if the names alone identify them; the plan may still choose others
    unique: tuple[str, ...] = ()  # columns of ids and times, too slow to dictionary-encode


def pieces(stream: Stream, options: ReadOptions, has_events: bool = True) -> Iterator[Piece]:
    """Split a UTF-8 stream of CSV into chunks.

    Without `has_events` it is a table of cases, whose header need not name any roles.
    """
    dialect, header = dialect_of(stream.peek(1 << 20), options, has_events)
    stream.notes.append(f"separator {quoted(dialect.separator.decode())}")
    if header.line:
        stream.notes.append(f"header on line {header.line + 1}")
    line, options = 1 + len(stream.read(header.stop).splitlines()), informed(options)
    if options.is_large:
        dialect = dialect._replace(unique=_unique_columns(stream.peek(FIRST_BYTES), dialect))
    parser = partial(_parse, dialect)
    record_start = partial(_record_start, dialect.separator)
    for block in text_blocks(stream, options.block_bytes, record_start, line):
        yield Piece.of_text(parser, block)


def dialect_of(
    head: bytes, options: ReadOptions, has_events: bool = True
) -> tuple[Dialect, Record]:
    """Return the dialect of a file that begins with `head`, and the record of its header."""
    separator, header = find_header(head, options)
    try:
        cells = [cell.decode() for cell in header.cells or ()]
    except UnicodeDecodeError:
        raise not_utf8(header.line + 1) from None
    names = column_names(unguard(strings(cells)).to_pylist())
    return Dialect(
        separator, names, usual_roles(tuple(names), options) if has_events else None
    ), header


def find_header(head: bytes, options: ReadOptions) -> tuple[bytes, Record]:
    """Return the separator and the header's record, for a file that begins with `head`."""
    separators = [*_SEPARATORS, *map(_given_separator, memory_of(options).values("separator"))]
    if options.separator:
        separators = [_given_separator(options.separator)]
    elif hint := re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[\r\n]', head):
        separators = [hint[1]]

    def filled_rows(separator: bytes) -> Iterator[Record]:
        return (row for row in records(head, separator) if any(row.cells or ()))

    def decode_cells(row: Record) -> list[str]:
        return [cell.decode(errors="replace") for cell in (row.cells or [])[: limits.COLUMNS]]

    candidates = {
        separator: map(decode_cells, filled_rows(separator))
        for separator in separators
        if separator in head or separator == separators[0]
    }
    if not (best := likeliest(candidates, options)):
        raise InputError("the file is empty" if b'"' not in head else "line 1: an unclosed quote")
    separator, header = best
    if not header.fit:
        raise InputError(
            "not an event log: found no header with several columns (for a CSV file, ",
            Option("separator"),
            " names the character between them)",
        )
    return separator, next(islice(filled_rows(separator), header.place, None))


def _given_separator(text: str) -> bytes:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            Option("separator"), f" takes one ASCII character or 'tab', not {quoted(text)}"
        )
    return separator.encode()


def _unique_columns(head: bytes, dialect: Dialect) -> tuple[str, ...]:
    """Return the first column and those of ISO times, if their first cells hardly repeat."""
    rows = (row.cells for row in islice(records(head, dialect.separator), _SAMPLE_ROWS))
    columns = zip(*(row for row in rows if row and len(row) == len(dialect.names)), strict=True)
    return tuple(
        name
        for name, cells in zip(dialect.names, columns, strict=False)
        if len(set(cells)) > 0.8 * _SAMPLE_ROWS
        and (name == dialect.names[0] or _ISO_TIME.match(max(cells)))
    )


def _record_start(separator: bytes, text: bytes) -> int:
    """Guess where the first record begins, in text from anywhere in a file.

    The characters around the quotes show whether the text begins inside a quoted cell. If the guess
    is wrong, the block before ends inside quotes, and its parser raises `OpenQuoteError`.
    """
    view = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(view == ord('"'))
    faults = [_misplaced(view, quotes[i::2], quotes[1 - i :: 2], separator) for i in (0, 1)]
    is_end = (view[:-1] == ord("\n")) | ((view[:-1] == ord("\r")) & (view[1:] != ord("\n")))
    ends = np.flatnonzero(is_end)
    outside = ends[quotes.searchsorted(ends) % 2 == (faults[1] < faults[0])]
    return int(next(iter(outside), next(iter(ends), -1))) + 1


def _misplaced(text: Bytes, opens: Ints, closes: Ints, separator: bytes) -> int:
    """Count the quotes that do not stand at the edge of a cell."""
    is_edge = np.isin(np.arange(256), list(b'"\r\n' + separator))
    neighbours = text.take(np.append(opens - 1, closes + 1), mode="clip")
    return int(np.count_nonzero(~is_edge[neighbours]))


def _parts(block: TextBlock, separator: bytes) -> Iterator[tuple[TextBlock, bytes, bool]]:
    """Yield parts of whole records, each with its text and whether its quotes are regular."""
    start, size = 0, _PART_BYTES
    while start < block.size:
        is_rest = start + size + _LAST_LINE_BYTES >= block.size
        part = block.part(start, block.size if is_rest else size)
        length, regular = _cut(text := part.read(), separator, part.is_last, is_rest)
        if length:
            yield part.part(0, length), text[:length], regular
            start, size = start + length, _PART_BYTES
        elif len(text) >= limits.LINE_BYTES:
            raise InputError(
                f"line {part.first_line()}: an unclosed quote, or a row longer than the limit of "
                f"{limits.LINE_BYTES >> 20} MB"
            )
        elif is_rest:
            raise OpenQuoteError
        else:
            size *= 2


def _cut(data: bytes, separator: bytes, last: bool, has_whole_lines: bool) -> tuple[int, bool]:
    """Return where the last whole record ends, and whether all quotes up to there are regular."""
    stop = len(data) if has_whole_lines else _last_line_end(data)
    if data.find(b'"', 0, stop) < 0:
        return stop, True
    view = np.frombuffer(data, np.uint8, stop)
    quotes = np.flatnonzero(view == ord('"'))
    if not _misplaced(view, quotes[::2], quotes[1::2], separator):
        if not last and len(quotes) % 2:
            ends = np.flatnonzero((view == ord("\n")) | (view == ord("\r")))
            stop = int(ends[quotes.searchsorted(ends) % 2 == 0].max(initial=-1)) + 1
        return stop, not last or len(quotes) % 2 == 0
    if not last:
        stop = next((row.start for row in records(data[:stop], separator) if row.runs_on), stop)
    return stop, False


def _last_line_end(data: bytes) -> int:
    """Return where the last whole line ends.

    A carriage return at the very end does not count, since a line feed may follow it.
    """
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, -1)) + 1


def _parse(dialect: Dialect, block: TextBlock) -> RawTable:
    """Parse a block with Arrow, and use the slow parser for parts that Arrow would get wrong."""
    parts, text = list[RawTable](), b""
    for part, text, regular in _parts(block, dialect.separator):
        try:
            table = _parse_fast(text, dialect) if regular else None
        except pa.ArrowInvalid:
            table = None
        if table is None:
            parts.append(_parse_carefully(text, part.first_line(), dialect))
        else:
            parts.append(RawTable(table, partial(_lines, part, dialect)))
    schema = pa.schema(_column_types(dialect))
    rows = RawTable(
        pa.concat_tables(
            [
                part.table if part.table.schema == schema else part.table.cast(schema)
                for part in parts
            ]
        ),
        partial(_all_lines, [part.numbers for part in parts]),
        guarded=True,
        bad=[row for part in parts for row in part.bad],
        remarks=sum((part.remarks for part in parts), Counter[str]()),
    )
    last_byte = text[-_LAST_LINE_BYTES:].rstrip(b" \t\x1a")[-1:] if block.is_last else b"\n"
    if last_byte not in b"\r\n" and len(rows.table):
        if rows.bad and rows.bad[-1].number > rows.numbers()[-1]:
            rows.remarks[CUT_OFF] = 1
        elif last_byte != b'"':
            rows.unterminated_column = dialect.names[-1]
    return rows


def _all_lines(parts: list[Callable[[], Sequence[int]]]) -> list[int]:
    return [line for lines in parts for line in lines()]


def _column_types(dialect: Dialect) -> dict[str, pa.DataType]:
    roles = dialect.roles
    plain = (roles.case, roles.time, roles.start_time) if roles else dialect.unique
    return {name: pa.string() if name in plain else TEXT for name in dialect.names}


def _parse_fast(block: bytes, dialect: Dialect) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=dialect.names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator.decode(), newlines_in_values=b'"' in block
        ),
        pyarrow.csv.ConvertOptions(
            column_types=_column_types(dialect),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _lines(block: TextBlock, dialect: Dialect) -> list[int]:
    """Return the line number of each row."""
    data, line = block.read(), block.first_line()
    rows = records(data, dialect.separator)
    return [line + row.line for row in rows if data[row.start] not in b"\r\n"]


def _parse_carefully(block: bytes, line: int, dialect: Dialect) -> RawTable:
    """Parse text with the slow parser, and set its bad rows aside."""
    try:
        block.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(line + len((block[: error.start] + b".").splitlines()) - 1) from None
    names, roles = dialect.names, dialect.roles
    needed = 1 + max(names.index(name) for name in roles[:3]) if roles else 1
    good, lines, bad, short = [], [], [], 0
    for row in records(block, dialect.separator):
        if row.cells is not None and not b"".join(row.cells).strip(b" \t\x1a"):
            continue
        # A last line without its line end may have been cut off anywhere.
        is_complete = block[row.stop - 1] in b"\r\n"
        if fault := _fault(row.cells, len(names), needed if is_complete else len(names)):
            bad.append(BadRow(line + row.line, fault, block[row.start : row.stop].decode().strip()))
        elif row.cells:
            short += len(row.cells) < len(names)
            good.append(row.cells)
            lines.append(line + row.line)
    columns = {
        name: from_list([cells[i].decode() if i < len(cells) else None for cells in good])
        for i, name in enumerate(names)
    }
    rows = RawTable(pa.table(columns), lambda: lines, guarded=True, bad=bad)
    rows.remarks[SHORT] = short
    return rows


def _fault(cells: list[bytes] | None, width: int, needed: int) -> str | None:
    """Return why a record is a bad row, or None if it is fine."""
    if cells is None:
        return "an unclosed quote opens here"
    if len(cells) < needed or b"".join(cells[width:]).strip():
        return f"{len(cells)} cell{'s' * (len(cells) > 1)} where the header has {width}"
    return None
