"""Rows as CSV on stdout."""

from __future__ import annotations

import csv
import sys
from datetime import datetime

import pyarrow as pa

from cbr.data.columns import strings, to_python
from cbr.data.infer.formulas import guard
from cbr.data.text import plain, printable


def print_csv(table: pa.Table) -> None:
    """A flat Arrow table, in which no text can become a formula."""
    columns = [guard(c) if c.type == pa.string() else c for c in table.columns]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(guard(strings(table.column_names)).to_pylist())
    shown = printable if sys.stdout.isatty() else str
    for row in to_python(pa.table(columns, table.column_names)):
        writer.writerow(
            plain(v) if isinstance(v, datetime) else shown(v) if isinstance(v, str) else v
            for v in row.values()
        )
