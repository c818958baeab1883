"""CSV and its kin: find the header, cut the file between records, and parse the blocks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cbr.data import limits
from cbr.data.columns import TEXT, strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.formulas import unguard
from cbr.data.infer.mapping.header import likeliest
from cbr.data.infer.mapping.memory import memory_of
from cbr.data.infer.roles import Roles, usual_roles
from cbr.data.options import ReadOptions
from cbr.data.rawtext import count, from_list
from cbr.data.text import quoted

from .encodings import not_utf8
from .raw import BadRow, Piece, RawTable, column_names
from .records import Record, records
from .streams import Stream

SHORT = "short"
_LAST_LINE_BYTES = 1 << 16
_FIRST_BYTES = 256 << 10  # the first block is parsed before the others, to map the columns
_ONE_CORE_BYTES = 4 << 20  # larger blocks suit threads, but their memory comes fresh each time
_SEPARATORS = (b",", b";", b"\t", b"|")


class Dialect(NamedTuple):
    separator: bytes
    names: list[str]
    roles: Roles | None  # where the names alone tell them; the reader may yet choose others


def pieces(stream: Stream, options: ReadOptions, events: bool = True) -> Iterator[Piece]:
    """The blocks of a UTF-8 stream. Unless it holds `events`, its header need name no roles."""
    dialect, header = dialect_of(stream.peek(1 << 20), options, events)
    stream.notes.append(f"separator {quoted(dialect.separator.decode())}")
    if header.line:
        stream.notes.append(f"header on line {header.line + 1}")
    if options.jobs == 1:
        stream.block_bytes = min(stream.block_bytes, _ONE_CORE_BYTES)
    line = 1 + len(stream.read(header.stop).splitlines())
    for block, regular in _blocks(stream, dialect.separator):
        yield Piece(partial(_parse, block, line, dialect, regular))
        line += count(block, b"\n") or count(block, b"\r")
    if stream.peek(1):
        raise InputError(
            f"line {line}: an unclosed quote, or a row longer than the limit of "
            f"{limits.LINE_BYTES >> 20} MB"
        )


def dialect_of(head: bytes, options: ReadOptions, events: bool = True) -> tuple[Dialect, Record]:
    """And the header's record."""
    separator, header = find_header(head, options)
    try:
        cells = [cell.decode() for cell in header.cells or ()]
    except UnicodeDecodeError:
        raise not_utf8(header.line + 1) from None
    names = column_names(unguard(strings(cells)).to_pylist())
    return Dialect(separator, names, usual_roles(tuple(names), options) if events else None), header


def find_header(head: bytes, options: ReadOptions) -> tuple[bytes, Record]:
    """The separator, and the header's record."""
    separators = [*_SEPARATORS, *map(_given_separator, memory_of(options).values("separator"))]
    if options.separator:
        separators = [_given_separator(options.separator)]
    elif hint := re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[\r\n]', head):
        separators = [hint[1]]

    def rows(separator: bytes) -> Iterator[Record]:
        return (row for row in records(head, separator) if any(row.cells or ()))

    def cells(row: Record) -> list[str]:
        return [cell.decode(errors="replace") for cell in (row.cells or [])[: limits.COLUMNS]]

    ways = {x: map(cells, rows(x)) for x in separators if x in head or x == separators[0]}
    if not (found := likeliest(ways, options)):
        raise InputError("the file is empty" if b'"' not in head else "line 1: an unclosed quote")
    separator, header = found
    if not header.fit:
        raise InputError(
            "not an event log: found no header with several columns (for a CSV file, ",
            Option("separator"),
            " names the character between them)",
        )
    return separator, next(islice(rows(separator), header.place, None))


def _given_separator(text: str) -> bytes:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            Option("separator"), f" takes one ASCII character or 'tab', not {quoted(text)}"
        )
    return separator.encode()


def _blocks(stream: Stream, separator: bytes) -> Iterator[tuple[bytes, bool]]:
    """Whole records, and whether their quotes are regular. Stops short at an endless record."""
    size = min(_FIRST_BYTES, stream.block_bytes)
    while data := stream.read(size):
        rest = stream.peek(_LAST_LINE_BYTES)
        if len(rest) < _LAST_LINE_BYTES and not re.search(rb"[\r\n]", rest):
            data += stream.read(len(rest))  # a cut-off line shows only beside the rows before it
        last = not stream.peek(1)
        stop, regular = _cut(data, separator, last)
        stream.unread(data[stop:])
        if stop:
            yield data[:stop], regular
            size = stream.block_bytes
        elif size >= limits.LINE_BYTES:
            return
        else:
            size *= 2


def _cut(data: bytes, separator: bytes, last: bool) -> tuple[int, bool]:
    """Where the last whole record ends, and whether all quotes up to there are regular."""
    stop = len(data) if last else _last_line_end(data)
    if data.find(b'"', 0, stop) < 0:
        return stop, True
    view = np.frombuffer(data, np.uint8, stop)
    quotes = np.flatnonzero(view == ord('"'))
    edge = np.isin(np.arange(256), list(b'"\r\n' + separator))
    opens, closes = quotes[::2], quotes[1::2]
    if (
        edge[view.take(opens - 1, mode="clip")].all()
        and edge[view.take(closes + 1, mode="clip")].all()
    ):
        if not last and len(quotes) % 2:
            ends = np.flatnonzero((view == ord("\n")) | (view == ord("\r")))
            stop = int(ends[quotes.searchsorted(ends) % 2 == 0].max(initial=-1)) + 1
        return stop, not last or len(quotes) % 2 == 0
    if not last:
        stop = next((row.start for row in records(data[:stop], separator) if row.runs_on), stop)
    return stop, False


def _last_line_end(data: bytes) -> int:
    """A carriage return at the very end does not count, since a line feed may follow it."""
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, -1)) + 1


def _parse(block: bytes, line: int, dialect: Dialect, regular: bool) -> RawTable:
    rows = _parse_somehow(block, line, dialect, regular)
    ends_in_cell = block[-_LAST_LINE_BYTES:].rstrip(b" \t\x1a")[-1:] not in b'\r\n"'
    if (
        ends_in_cell
        and len(rows.table)
        and not (rows.bad and rows.bad[-1].number > rows.numbers()[-1])
    ):
        rows.unterminated_column = dialect.names[-1]
    return rows


def _parse_somehow(block: bytes, line: int, dialect: Dialect, regular: bool) -> RawTable:
    if regular:
        try:
            table = _parse_fast(block, dialect)
        except pa.ArrowInvalid:
            pass
        else:
            return RawTable(table, partial(_lines, block, line, dialect), guarded=True)
    return _parse_carefully(block, line, dialect)


def _parse_fast(block: bytes, dialect: Dialect) -> pa.Table:
    roles = dialect.roles
    plain = (roles.case, roles.time, roles.start_time) if roles else ()
    return pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=dialect.names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator.decode(), newlines_in_values=b'"' in block
        ),
        pyarrow.csv.ConvertOptions(
            column_types={name: pa.string() if name in plain else TEXT for name in dialect.names},
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _lines(block: bytes, line: int, dialect: Dialect) -> list[int]:
    rows = records(block, dialect.separator)
    return [line + row.line for row in rows if block[row.start] not in b"\r\n"]


def _parse_carefully(block: bytes, line: int, dialect: Dialect) -> RawTable:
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
        whole = block[row.stop - 1] in b"\r\n"
        if fault := _fault(row.cells, len(names), needed if whole else len(names)):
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
    if cells is None:
        return "an unclosed quote opens here"
    if len(cells) < needed or b"".join(cells[width:]).strip():
        return f"{len(cells)} cell{'s' * (len(cells) > 1)} where the header has {width}"
    return None
