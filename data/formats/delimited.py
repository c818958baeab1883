"""Read CSV and similar files: find the header, split between records, and parse the blocks.

Arrow parses regular text. A slow parser of our own takes the parts that Arrow would refuse or
misread.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cbr.data import limits
from cbr.data.columns import TEXT, Bytes, Ints, to_nullable_strings, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.cells import unguard_formulas
from cbr.data.infer.mapping.headers import choose_separator, get_memory, with_memory
from cbr.data.infer.roles import Roles, try_find_roles
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text

from .chunks import CUT_OFF, BadRow, ParsedChunk, RawChunk, name_columns
from .encodings import make_utf8_error
from .streams import FIRST_BLOCK_BYTES, ByteStream, OpenQuoteError, TextBlock, split_text_blocks

SHORT_ROW = "short"
_LAST_LINE_BYTES = 1 << 16
_PART_BYTES = 2 << 20  # parsed at a time, so an irregular row slows down only its own part
_SAMPLE_ROWS = 50
_ISO_TIME = re.compile(rb"\d{4}-\d\d-\d\d[T ]")
_SEPARATORS = (b",", b";", b"\t", b"|")
_MAX_REREADS = 20  # how often the same bytes may be searched for a closing quote
_LINE_END = re.compile(rb"\r\n?|\n|\Z")


class CsvDialect(NamedTuple):
    """What the header of a CSV file shows about how to parse its rows."""

    separator: bytes
    names: list[str]
    roles: Roles | None  # if the names alone identify them; the plan may still choose others
    unique: tuple[str, ...] = ()  # columns of ids and times, too slow to dictionary-encode


def split_csv(
    stream: ByteStream, options: ReadOptions, has_events: bool = True
) -> Iterator[RawChunk]:
    """Split a UTF-8 stream of CSV into chunks.

    Without `has_events` it is a table of cases, whose header need not name any roles.
    """
    dialect, header = _detect_dialect(stream.peek(1 << 20), options, has_events)
    stream.notes.append(f"separator {quote_text(dialect.separator.decode())}")
    if header.line:
        stream.notes.append(f"header on line {header.line + 1}")
    line, options = 1 + len(stream.read(header.stop).splitlines()), with_memory(options)
    if options.is_large:
        dialect = dialect._replace(
            unique=_find_unique_columns(stream.peek(FIRST_BLOCK_BYTES), dialect)
        )
    parser = partial(_parse_block, dialect)
    record_start = partial(_find_record_start, dialect.separator)
    for block in split_text_blocks(stream, options.chunk_bytes, record_start, line):
        yield RawChunk.from_text(parser, block)


def _detect_dialect(
    head: bytes, options: ReadOptions, has_events: bool = True
) -> tuple[CsvDialect, CsvRecord]:
    """Return the dialect of a file that begins with `head`, and the record of its header."""
    separator, header = find_header(head, options)
    try:
        cells = [cell.decode() for cell in header.cells or ()]
    except UnicodeDecodeError:
        raise make_utf8_error(header.line + 1) from None
    names = name_columns(unguard_formulas(to_strings(cells)).to_pylist())
    return CsvDialect(
        separator, names, try_find_roles(tuple(names), options) if has_events else None
    ), header


def find_header(head: bytes, options: ReadOptions) -> tuple[bytes, CsvRecord]:
    """Return the separator and the header's record, for a file that begins with `head`."""
    separators = [*_SEPARATORS, *map(_parse_separator, get_memory(options).values("separator"))]
    if options.separator:
        separators = [_parse_separator(options.separator)]
    elif hint := re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[\r\n]', head):
        separators = [hint[1]]

    def filled_rows(separator: bytes) -> Iterator[CsvRecord]:
        return (row for row in parse_records(head, separator) if any(row.cells or ()))

    def decode_cells(row: CsvRecord) -> list[str]:
        return [cell.decode(errors="replace") for cell in (row.cells or [])[: limits.COLUMNS]]

    candidates = {
        separator: map(decode_cells, filled_rows(separator))
        for separator in separators
        if separator in head or separator == separators[0]
    }
    if not (best := choose_separator(candidates, options)):
        raise InputError("the file is empty" if b'"' not in head else "line 1: an unclosed quote")
    separator, header = best
    if not header.fit:
        raise InputError(
            "not an event log: found no header with several columns (for a CSV file, ",
            Option("separator"),
            " names the character between them)",
        )
    return separator, next(islice(filled_rows(separator), header.place, None))


def _parse_separator(text: str) -> bytes:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            Option("separator"), f" takes one ASCII character or 'tab', not {quote_text(text)}"
        )
    return separator.encode()


def _find_unique_columns(head: bytes, dialect: CsvDialect) -> tuple[str, ...]:
    """Return the first column and those of ISO times, if their first cells hardly repeat."""
    rows = (row.cells for row in islice(parse_records(head, dialect.separator), _SAMPLE_ROWS))
    columns = zip(*(row for row in rows if row and len(row) == len(dialect.names)), strict=True)
    return tuple(
        name
        for name, cells in zip(dialect.names, columns, strict=False)
        if len(set(cells)) > 0.8 * _SAMPLE_ROWS
        and (name == dialect.names[0] or _ISO_TIME.match(max(cells)))
    )


def _find_record_start(separator: bytes, text: bytes) -> int:
    """Guess where the first record begins, in text from anywhere in a file.

    The characters around the quotes show whether the text begins inside a quoted cell. If the guess
    is wrong, the block before ends inside quotes, and its parser raises `OpenQuoteError`.
    """
    view = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(view == ord('"'))
    faults = [
        _count_misplaced_quotes(view, quotes[i::2], quotes[1 - i :: 2], separator) for i in (0, 1)
    ]
    is_end = (view[:-1] == ord("\n")) | ((view[:-1] == ord("\r")) & (view[1:] != ord("\n")))
    ends = np.flatnonzero(is_end)
    outside = ends[quotes.searchsorted(ends) % 2 == (faults[1] < faults[0])]
    return int(next(iter(outside), next(iter(ends), -1))) + 1


def _count_misplaced_quotes(text: Bytes, opens: Ints, closes: Ints, separator: bytes) -> int:
    """Count the quotes that do not stand at the edge of a cell."""
    is_edge = np.isin(np.arange(256), list(b'"\r\n' + separator))
    neighbours = text.take(np.append(opens - 1, closes + 1), mode="clip")
    return int(np.count_nonzero(~is_edge[neighbours]))


def _split_block(block: TextBlock, separator: bytes) -> Iterator[tuple[TextBlock, bytes, bool]]:
    """Yield parts of whole records, each with its text and whether its quotes are regular."""
    start, size = 0, _PART_BYTES
    while start < block.size:
        is_rest = start + size + _LAST_LINE_BYTES >= block.size
        part = block.part(start, block.size if is_rest else size)
        length, regular = _find_last_record_end(
            text := part.read(), separator, part.is_last, is_rest
        )
        if length:
            yield part.part(0, length), text[:length], regular
            start, size = start + length, _PART_BYTES
        elif len(text) >= limits.LINE_BYTES:
            raise InputError(
                f"line {part.find_first_line()}: an unclosed quote, or a row longer than the "
                f"limit of {limits.LINE_BYTES >> 20} MB"
            )
        elif is_rest:
            raise OpenQuoteError
        else:
            size *= 2


def _find_last_record_end(
    data: bytes, separator: bytes, last: bool, has_whole_lines: bool
) -> tuple[int, bool]:
    """Return where the last whole record ends, and whether all quotes up to there are regular."""
    stop = len(data) if has_whole_lines else _find_last_line_end(data)
    if data.find(b'"', 0, stop) < 0:
        return stop, True
    view = np.frombuffer(data, np.uint8, stop)
    quotes = np.flatnonzero(view == ord('"'))
    if not _count_misplaced_quotes(view, quotes[::2], quotes[1::2], separator):
        if not last and len(quotes) % 2:
            ends = np.flatnonzero((view == ord("\n")) | (view == ord("\r")))
            stop = int(ends[quotes.searchsorted(ends) % 2 == 0].max(initial=-1)) + 1
        return stop, not last or len(quotes) % 2 == 0
    if not last:
        stop = next(
            (row.start for row in parse_records(data[:stop], separator) if row.ends_inside_quotes),
            stop,
        )
    return stop, False


def _find_last_line_end(data: bytes) -> int:
    """Return where the last whole line ends.

    A carriage return at the very end does not count, since a line feed may follow it.
    """
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, -1)) + 1


def _parse_block(dialect: CsvDialect, block: TextBlock) -> ParsedChunk:
    """Parse a block with Arrow, and use the slow parser for parts that Arrow would get wrong."""
    parts, text = list[ParsedChunk](), b""
    for part, text, regular in _split_block(block, dialect.separator):
        try:
            table = _parse_with_arrow(text, dialect) if regular else None
        except pa.ArrowInvalid:
            table = None
        if table is None:
            parts.append(_parse_slowly(text, part.find_first_line(), dialect))
        else:
            parts.append(ParsedChunk(table, partial(_find_line_numbers, part, dialect)))
    schema = pa.schema(_choose_column_types(dialect))
    rows = ParsedChunk(
        pa.concat_tables(
            [
                part.table if part.table.schema == schema else part.table.cast(schema)
                for part in parts
            ]
            or [schema.empty_table()]  # the file has shrunk, which the reader reports afterwards
        ),
        partial(_concat_line_numbers, [part.numbers for part in parts]),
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


def _concat_line_numbers(parts: list[Callable[[], Sequence[int]]]) -> list[int]:
    return [line for lines in parts for line in lines()]


def _choose_column_types(dialect: CsvDialect) -> dict[str, pa.DataType]:
    roles = dialect.roles
    plain = (roles.case, roles.time, roles.start_time) if roles else dialect.unique
    return {name: pa.string() if name in plain else TEXT for name in dialect.names}


def _parse_with_arrow(block: bytes, dialect: CsvDialect) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=dialect.names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator.decode(), newlines_in_values=b'"' in block
        ),
        pyarrow.csv.ConvertOptions(
            column_types=_choose_column_types(dialect),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _find_line_numbers(block: TextBlock, dialect: CsvDialect) -> list[int]:
    """Return the line number of each row."""
    data, line = block.read(), block.find_first_line()
    rows = parse_records(data, dialect.separator)
    return [line + row.line for row in rows if data[row.start] not in b"\r\n"]


def _parse_slowly(block: bytes, line: int, dialect: CsvDialect) -> ParsedChunk:
    """Parse text with the slow parser, and set its bad rows aside."""
    try:
        block.decode()
    except UnicodeDecodeError as error:
        raise make_utf8_error(line + len((block[: error.start] + b".").splitlines()) - 1) from None
    names, roles = dialect.names, dialect.roles
    needed = 1 + max(names.index(name) for name in roles[:3]) if roles else 1
    good, lines, bad, short = [], [], [], 0
    for row in parse_records(block, dialect.separator):
        if row.cells is not None and not b"".join(row.cells).strip(b" \t\x1a"):
            continue
        # A last line without its line end may have been cut off anywhere.
        is_complete = block[row.stop - 1] in b"\r\n"
        if fault := _describe_fault(row.cells, len(names), needed if is_complete else len(names)):
            bad.append(BadRow(line + row.line, fault, block[row.start : row.stop].decode().strip()))
        elif row.cells:
            short += len(row.cells) < len(names)
            good.append(row.cells)
            lines.append(line + row.line)
    columns = {
        name: to_nullable_strings([cells[i].decode() if i < len(cells) else None for cells in good])
        for i, name in enumerate(names)
    }
    rows = ParsedChunk(pa.table(columns), lambda: lines, guarded=True, bad=bad)
    rows.remarks[SHORT_ROW] = short
    return rows


def _describe_fault(cells: list[bytes] | None, width: int, needed: int) -> str | None:
    """Return why a record is a bad row, or None if it is fine."""
    if cells is None:
        return "an unclosed quote opens here"
    if len(cells) < needed or b"".join(cells[width:]).strip():
        return f"{len(cells)} cell{'s' * (len(cells) > 1)} where the header has {width}"
    return None


class CsvRecord(NamedTuple):
    """One row of a CSV file, as the slow parser found it."""

    line: int  # the number of lines before it in the block
    start: int
    stop: int  # past its line end
    cells: list[bytes] | None  # None if it opens a quote that is never closed
    ends_inside_quotes: bool = False  # the quote is still open where the block ends


def parse_records(data: bytes, separator: bytes) -> Iterator[CsvRecord]:
    """Yield the records of a block. After an unclosed quote, go on with the next line.

    This is the slow parser. It knows line numbers, and copes with padding around quotes and with
    quotes inside unquoted cells.
    """
    start = line = reread = 0
    while start < len(data):
        end = _find_line_end(data, start)
        text = data[start : end.start()]
        if b'"' not in text:
            yield CsvRecord(line, start, end.end(), text.split(separator))
            start, line = end.end(), line + 1
            continue
        cells, stop = _parse_quoted_record(data, start, separator)
        if cells is None:
            reread += stop - start
            if reread > _MAX_REREADS * len(data):
                raise InputError("unclosed quotes on line after line; mend the file's quoting")
            yield CsvRecord(line, start, end.end(), None, stop == len(data))
            start, line = end.end(), line + 1
        else:
            end = _find_line_end(data, stop)
            yield CsvRecord(line, start, end.end(), cells)
            start, line = end.end(), line + len(data[start:stop].splitlines())


def _find_line_end(data: bytes, start: int) -> re.Match[bytes]:
    end = _LINE_END.search(data, start)
    assert end
    return end


def _parse_quoted_record(
    data: bytes, position: int, separator: bytes
) -> tuple[list[bytes] | None, int]:
    """Return the cells of a record with quotes, and where it ends.

    The cells are None if a quote is never closed.
    """
    quoted_cell, bare_cell = _compile_cell_patterns(separator)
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
def _compile_cell_patterns(separator: bytes) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Return the patterns for a quoted cell and for an unquoted one."""
    space = b"[" + b" \t".replace(separator, b"") + b"]*+"
    quoted_cell = re.compile(space + rb'"((?:[^"]++|"")*+)(")?' + space)
    return quoted_cell, re.compile(b"[^\r\n" + re.escape(separator) + b"]*+")
