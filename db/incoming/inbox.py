"""The inbox, where live events wait, one in each row, until a writer moves them into segments."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, func, select

from cbr.data.columns import (
    TIME,
    encode_text,
    is_not_null,
    to_arrow,
    to_nullable_strings,
    to_numpy,
    to_strings,
)
from cbr.data.formats.chunks import build_sparse_column
from cbr.data.log import CORE, EventLog
from cbr.data.merge import merge_rows
from cbr.db import file
from cbr.db.schema import inbox

_ROWS_AT_ONCE = 250  # kept small, because the driver caches every distinct statement
_EVERY_ROW = str(select(inbox).order_by(inbox.c.id))


def to_rows(tables: Sequence[pa.Table]) -> list[tuple[Any, ...]]:
    """Convert tables of events, as a batch holds them, to rows of the inbox.

    This is the slow part of appending, and needs no lock.
    """
    rows: list[tuple[Any, ...]] = []
    for table in tables:
        attributes: list[dict[str, str | None]] = [{} for _ in range(table.num_rows)]
        for name, cells in zip(table.column_names, table.columns, strict=True):
            if name not in CORE:
                column = encode_text(cells)
                positions = np.flatnonzero(is_not_null(column))
                values = column.dictionary.to_pylist()
                codes = column.indices.take(to_arrow(positions)).to_pylist()
                for position, code in zip(positions.tolist(), codes, strict=True):
                    attributes[position][name] = values[code]
        columns = [
            to_numpy(table[name]).tolist() if name == "time" else _to_strings(table[name])
            for name in CORE
        ]
        encoded = (json.dumps(cells) if cells else None for cells in attributes)
        rows += zip(*columns, encoded, strict=True)
    return rows


def append(connection: Connection, tables: Sequence[pa.Table]) -> None:
    """Add tables of events from one source."""
    append_rows(connection, to_rows(tables))


def append_rows(connection: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Add the rows of one source.

    Each statement inserts many rows, because this thread must wait for the GIL after every
    statement.
    """
    source, fields = get_last_number(connection) + 1, [column.name for column in inbox.c][1:]
    marks = f"({', '.join('?' * len(fields))})"
    batch_size = min(_ROWS_AT_ONCE, file.get_max_variables(connection) // len(fields))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        values = ", ".join([marks] * len(batch))
        statement = f"INSERT INTO inbox ({', '.join(fields)}) VALUES {values}"
        parameters = tuple(value for row in batch for value in (source, *row))
        connection.exec_driver_sql(statement, parameters)


def read(connection: Connection) -> EventLog:
    """Return the events in the inbox, without duplicates."""
    rows = file.fetch_rows(connection, _EVERY_ROW)
    if not rows:
        return EventLog.empty()
    _, source, case, activity, time_us, resource, lifecycle, attributes = zip(*rows, strict=True)
    columns = {
        "case": to_strings(case),
        "activity": encode_text(to_nullable_strings(activity)),
        "time": to_arrow(np.array(time_us, np.int64)).view(TIME),
        "resource": encode_text(to_nullable_strings(resource)),
        "lifecycle": encode_text(to_nullable_strings(lifecycle)),
    }
    parsed = json.loads(f"[{','.join(encoded or '{}' for encoded in attributes)}]")
    cells: dict[str, dict[int, str]] = defaultdict(dict)  # most may be empty
    for i, event_attributes in enumerate(parsed):
        for name, value in event_attributes.items():
            cells[name][i] = value
    columns |= {
        name: encode_text(build_sparse_column(values, len(rows))) for name, values in cells.items()
    }
    return merge_rows(pa.table(columns), np.array(source))


def count_rows(connection: Connection) -> int:
    """Return the number of rows in the inbox."""
    first = connection.scalar(select(func.min(inbox.c.id)))
    return 0 if first is None else get_last_number(connection) - first + 1


def get_last_number(connection: Connection) -> int:
    """Return the number of the last row, or 0 if there is none. Numbers are never reused."""
    return connection.scalar(select(func.max(inbox.c.id))) or 0


def _to_strings(column: pa.ChunkedArray) -> list[str | None]:
    return column.cast(pa.string()).to_pylist()
