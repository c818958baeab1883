"""What a format's reader hands on: pieces of work, each of which gives a table of rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import strings, to_arrow
from cbr.data.errors import InputError, Message
from cbr.data.infer.roles import Roles
from cbr.data.rawtext import from_list
from cbr.data.text import quoted, spaced

from .text_blocks import OpenQuoteError, TextBlock

BLOCK_BYTES = 4 << 20  # unless the sources are large
BLOCK_ROWS = 200_000
CUT_OFF = "cut off"  # a remark: the text ends within a bad row


class BadRow(NamedTuple):
    number: int  # of its line or row
    reason: str | Message
    content: str


@dataclass
class RawTable:
    """Rows with the columns that their file gave them, as text or typed."""

    table: pa.Table
    numbers: Callable[[], Sequence[int]]  # each row's place in the file; asked only after a fault
    unit: str = "line"
    roles: Roles | None = None  # where the reader knows them
    guarded: bool = False  # text may carry the guard against formulas
    coded_ids: bool = False  # they are a dictionary of this table's own, which is worth keeping
    sparse: bool = False  # each row names its own columns, so a block may lack some
    traces: pa.StringArray | None = None  # their names, where the format groups the events
    unterminated_column: str | None = None  # the text ends in its last cell, with no line end
    has_local_times: bool = False  # the times had no offset, but are in UTC already
    bad: list[BadRow] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)


class Piece(NamedTuple):
    """A part of a source that can be parsed apart from the others.

    Attributes:
        parser: Gives the rows. It takes the `text`, if there is one.
        holds_gil: Whether parsing needs the interpreter, and so is always worth a process.
        has_roles: Whether its format says which column is which.
        is_on_disk: Whether it only refers to a file, and so is quick to keep and to send.
    """

    parser: Callable[..., RawTable]
    text: TextBlock | None = None
    holds_gil: bool = False
    has_roles: bool = False
    is_on_disk: bool = False

    @staticmethod
    def of_text(parser: Callable[[TextBlock], RawTable], text: TextBlock) -> Piece:
        return Piece(parser, text, is_on_disk=not isinstance(text.source, bytes))

    @property
    def is_portable(self) -> bool:
        """Whether another process can parse it."""
        return bool(self.text or self.is_on_disk or self.holds_gil)

    def parse(self) -> RawTable:
        return self.parser(self.text) if self.text else self.parser()

    def joined(self, later: Piece) -> Piece:
        assert self.text and later.text
        return self._replace(text=self.text.joined(later.text))


def parsed(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, RawTable]]:
    """Parse pieces one after another. One that ends inside quotes is joined with the next."""
    for piece in pieces:
        while True:
            with suppress(OpenQuoteError):
                rows = piece.parse()
                break
            piece = piece.joined(next(pieces))
        yield piece, rows


def column_names(header: Iterable[str | None]) -> list[str]:
    """A distinct name for every column."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        check_size(0, number)
        name = spaced(cell or "").replace("\0", "").strip() or f"column {number}"
        names[unused(name, names)] = None
    return list(names)


def unused(name: str, taken: Mapping[str, object] | set[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def check_size(rows: int, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(f"more than {limits.COLUMNS:,} columns, which is the limit")
    if rows * columns > limits.BLOCK_CELLS:
        raise InputError(f"{columns:,} attributes on {rows:,} events in a row are over the limit")


def table_of(records: Sequence[Mapping[str, str | None]]) -> pa.Table:
    """Records, each with keys of its own, as columns of text."""
    cells: dict[str, dict[int, str | None]] = defaultdict(dict)
    for row, record in enumerate(records):
        for name, value in record.items():
            cells[name][row] = value
    check_size(len(records), len(cells))
    try:
        return pa.table({name: sparse_column(some, len(records)) for name, some in cells.items()})
    except UnicodeEncodeError as error:
        raise InputError(f"{quoted(error.object)} holds half of a surrogate pair") from None


def sparse_column(cells: Mapping[int, str | None], length: int) -> pa.Array:
    """Return a column with these values in these rows. Its empty cells cost almost nothing."""
    if len(cells) == length:
        return from_list(list(cells.values()))
    code_of = {
        value: code for code, value in enumerate(dict.fromkeys(filter(None, cells.values())))
    }
    rows = [row for row, value in cells.items() if value]
    codes, is_given = np.zeros(length, np.int32), np.zeros(length, np.bool_)
    codes[rows], is_given[rows] = [code_of[value] for value in cells.values() if value], True
    indices = to_arrow(codes, is_given)
    return pa.DictionaryArray.from_arrays(indices, strings(list(code_of)), safe=False)
