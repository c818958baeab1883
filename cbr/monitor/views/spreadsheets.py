"""Lists as CSV files for spreadsheets."""

from __future__ import annotations

import codecs
import io

import pyarrow as pa
import pyarrow.csv

from cbr.data.columns import (
    TIME,
    to_numpy,
    to_strings,
)
from cbr.data.infer.cells import guard_formulas
from cbr.data.infer.times import format_times


def to_csv(table: pa.Table) -> bytes:
    """Return a table as CSV without formulas. A byte order mark makes spreadsheets read UTF-8."""
    file, names = io.BytesIO(), guard_formulas(to_strings(table.column_names)).to_pylist()
    pyarrow.csv.write_csv(pa.table(list(map(_to_cells, table.columns)), names), file)
    return codecs.BOM_UTF8 + file.getvalue()


def _to_cells(column: pa.ChunkedArray) -> pa.Array:
    if column.type == TIME:
        return format_times(to_numpy(column), 0, to_numpy(column.is_valid()))
    return guard_formulas(column) if column.type == pa.string() else column
