"""The types that every format's reader produces: a `RawChunk`, which parses to a `ParsedChunk`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import limits
from cbr.data.columns import to_arrow, to_nullable_strings, to_strings
from cbr.data.errors import InputError, Message
from cbr.data.infer.roles import Roles
from cbr.data.text import quote_text, replace_no_break_spaces

from .streams import OpenQuoteError, TextBlock

CHUNK_BYTES = 4 << 20  # unless the sources are large
CHUNK_ROWS = 200_000
CUT_OFF = "cut off"  # a key of `remarks`: the text ends within a bad row


class BadRow(NamedTuple):
    """A row that cannot be read, and the reason."""

    number: int  # of its line or row
    reason: str | Message
    content: str


@dataclass
class ParsedChunk:
    """The rows of a chunk, with the columns that their source gave them, as text or typed.

    Attributes:
        numbers: Returns each row's number in the source. It may be slow, and is only for errors.
        unit: What those numbers count, such as lines or rows.
        roles: The columns' roles, if the format defines them.
        guarded: Whether text may begin with the apostrophe that guards against formulas.
        coded_ids: Whether the case ids should stay dictionary-encoded.
        sparse: Whether each row names its own columns, so that a chunk may lack some.
        traces: The names of the traces, if the format groups its events.
        unterminated_column: The last column, if the text ends in it without a line end.
        has_local_times: Whether the times had no offset, but were already converted to UTC.
        remarks: Counts of oddities to tell the user about.
    """

    table: pa.Table
    numbers: Callable[[], Sequence[int]]
    unit: str = "line"
    roles: Roles | None = None
    guarded: bool = False
    coded_ids: bool = False
    sparse: bool = False
    traces: pa.StringArray | None = None
    unterminated_column: str | None = None
    has_local_times: bool = False
    bad: list[BadRow] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)


class RawChunk(NamedTuple):
    """A part of a source that can be parsed independently of the others.

    Attributes:
        parser: Returns the rows. It takes `text` as its argument, if there is one.
        holds_gil: Whether parsing holds the GIL, and so should always run in a process.
        has_roles: Whether the format defines which column has which role.
        is_on_disk: Whether it only refers to a file, and so is cheap to keep and to send.
    """

    parser: Callable[..., ParsedChunk]
    text: TextBlock | None = None
    holds_gil: bool = False
    has_roles: bool = False
    is_on_disk: bool = False

    @staticmethod
    def from_text(parser: Callable[[TextBlock], ParsedChunk], text: TextBlock) -> RawChunk:
        return RawChunk(parser, text, is_on_disk=not isinstance(text.source, bytes))

    @property
    def is_portable(self) -> bool:
        """Whether another process can parse it."""
        return bool(self.text or self.is_on_disk or self.holds_gil)

    def parse(self) -> ParsedChunk:
        return self.parser(self.text) if self.text else self.parser()

    def concat(self, later: RawChunk) -> RawChunk:
        """Return this chunk of text extended by the next one."""
        assert self.text and later.text
        return self._replace(text=self.text.concat(later.text))


def parse_chunks(chunks: Iterator[RawChunk]) -> Iterator[tuple[RawChunk, ParsedChunk]]:
    """Parse chunks one after another. One that ends inside quotes is joined with the next."""
    for chunk in chunks:
        while True:
            with suppress(OpenQuoteError):
                rows = chunk.parse()
                break
            chunk = chunk.concat(next(chunks))
        yield chunk, rows


def name_columns(header: Iterable[str | None]) -> list[str]:
    """Return a distinct, non-empty name for every cell of a header."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        check_size(0, number)
        name = replace_no_break_spaces(cell or "").replace("\0", "").strip() or f"column {number}"
        names[make_unique(name, names)] = None
    return list(names)


def make_unique(name: str, taken: Mapping[str, object] | set[str]) -> str:
    """Return `name`, with a suffix like `_2` if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that has more columns or cells than the limits allow."""
    if columns > limits.COLUMNS:
        raise InputError(f"more than {limits.COLUMNS:,} columns, which is the limit")
    if rows * columns > limits.CHUNK_CELLS:
        raise InputError(f"{columns:,} attributes on {rows:,} events in a row are over the limit")


def records_to_table(records: Sequence[Mapping[str, str | None]]) -> pa.Table:
    """Convert records, which may each have different keys, to a table of text."""
    cells: dict[str, dict[int, str | None]] = defaultdict(dict)
    for row, record in enumerate(records):
        for name, value in record.items():
            cells[name][row] = value
    check_size(len(records), len(cells))
    try:
        return pa.table(
            {name: build_sparse_column(values, len(records)) for name, values in cells.items()}
        )
    except UnicodeEncodeError as error:
        raise InputError(f"{quote_text(error.object)} holds half of a surrogate pair") from None


def build_sparse_column(cells: Mapping[int, str | None], length: int) -> pa.Array:
    """Return a column with these values in these rows. Its empty cells cost almost nothing."""
    if len(cells) == length:
        return to_nullable_strings(list(cells.values()))
    value_codes = {
        value: code for code, value in enumerate(dict.fromkeys(filter(None, cells.values())))
    }
    rows = [row for row, value in cells.items() if value]
    codes, is_filled = np.zeros(length, np.int32), np.zeros(length, np.bool_)
    codes[rows], is_filled[rows] = [value_codes[value] for value in cells.values() if value], True
    indices = to_arrow(codes, is_filled)
    return pa.DictionaryArray.from_arrays(indices, to_strings(list(value_codes)), safe=False)
