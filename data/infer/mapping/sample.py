"""The rows of a source from which its columns are mapped."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    FEW_VALUES,
    TEXT,
    Codes,
    encode_text,
    has_column,
    to_arrow,
    to_codes,
    to_strings,
)
from cbr.data.infer.cells import is_no_time, to_coded_text, to_plain_text

_MAX_VALUES = 200


class RowSample:
    """The first rows of a source: one chunk, and more only if the mapping depends on them.

    `sparse` means that a chunk may lack some of the columns.
    """

    def __init__(self, tables: Iterator[pa.Table], sparse: bool = False) -> None:
        self._more, self._tables = tables, list(islice(tables, 1))
        self.sparse = sparse
        self._values: dict[str, pa.StringArray] = {}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for table in self._tables for name in table.column_names))

    def read_more(self, max_bytes: int) -> None:
        """Add chunks until the source ends, or the rows take `max_bytes` of memory."""
        size = sum(table.nbytes for table in self._tables)
        while size < max_bytes and (table := next(self._more, None)) is not None:
            self._tables.append(table)
            size += table.nbytes
        self._values.clear()
        vars(self).pop("names", None)

    def values(self, name: str) -> pa.StringArray:
        """Return some distinct values from the first chunk with any, without words like NULL."""
        if name not in self._values:
            self._values[name] = self._find_values(name)
        return self._values[name]

    def _find_values(self, name: str) -> pa.StringArray:
        for table in self._tables:
            if has_column(table, name):
                column = table[name]
                if column.type == TEXT and column.num_chunks == 1:
                    column = column.chunk(0).dictionary
                column = column.drop_null() if column.null_count else column
                for part in (column[:_MAX_VALUES], column):
                    values = to_plain_text(part)
                    if len(values) <= FEW_VALUES:
                        values = to_strings(
                            [value for value in dict.fromkeys(values.to_pylist()) if value]
                        )
                    else:
                        values = pc.unique(values).drop_null()[:_MAX_VALUES]
                    if not (gaps := is_no_time(values)).all():
                        return values.filter(to_arrow(~gaps)) if gaps.any() else values
        return pa.nulls(0, pa.string())

    def first_cells(self, name: str, count: int) -> pa.StringArray:
        """Return the first cells of a column, as text."""
        table = self._tables[0][:count]
        if not has_column(table, name):
            return pa.nulls(len(table), pa.string())
        return to_plain_text(table[name])

    def codes(self, name: str) -> Codes:
        return to_codes(self.column(name))

    def column(self, name: str) -> pa.DictionaryArray:
        parts = [
            to_coded_text(table[name]) if has_column(table, name) else pa.nulls(len(table), TEXT)
            for table in self._tables
        ]
        return encode_text(pa.chunked_array(parts))

    def count_varying(self, case: str, names: list[str]) -> tuple[int, int]:
        """Return the number of cases whose rows differ in these columns, and of all cases."""
        ids = self.codes(case)
        distinct, first, owner = np.unique(ids, return_index=True, return_inverse=True)
        differs = np.zeros(len(ids), np.bool_)
        if len(distinct) < len(ids):
            for codes in map(self.codes, names):
                differs |= codes != codes[first][owner]
        return len(np.unique(ids[differs & (ids >= 0)])), int(np.count_nonzero(distinct >= 0))
