"""The inbox: live events, a row each, until a writer folds them into segments."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, func, select

from cbr.data.columns import TIME, is_given, strings, text, to_arrow, to_numpy
from cbr.data.formats.raw import sparse_column
from cbr.data.log import CORE, EventLog
from cbr.data.merge import merge_rows
from cbr.data.rawtext import from_list

from . import file
from .schema import inbox

_ROWS_AT_ONCE = 250  # the driver keeps each statement that it has seen
_EVERY_ROW = str(select(inbox).order_by(inbox.c.id))


def rows_of(tables: Sequence[pa.Table]) -> list[tuple[Any, ...]]:
    """For tables in the form of `Batch.table`. This is the slow part, and needs no lock."""
    rows: list[tuple[Any, ...]] = []
    for table in tables:
        given: list[dict[str, str | None]] = [{} for _ in range(table.num_rows)]
        for name, cells in zip(table.column_names, table.columns, strict=True):
            if name not in CORE:
                column = text(cells)
                places, values = np.flatnonzero(is_given(column)), column.dictionary.to_pylist()
                codes = column.indices.take(to_arrow(places)).to_pylist()
                for place, code in zip(places.tolist(), codes, strict=True):
                    given[place][name] = values[code]
        columns = [to_numpy(table[n]).tolist() if n == "time" else _values(table[n]) for n in CORE]
        rows += zip(*columns, (json.dumps(one) if one else None for one in given), strict=True)
    return rows


def append(connection: Connection, tables: Sequence[pa.Table]) -> None:
    append_rows(connection, rows_of(tables))


def append_rows(connection: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Add the events of one source. A statement for each row would have this thread queue for the
    interpreter as often."""
    source, fields = newest(connection) + 1, [column.name for column in inbox.c][1:]
    marks = f"({', '.join('?' * len(fields))})"
    most = min(_ROWS_AT_ONCE, file.most_variables(connection) // len(fields))
    for start in range(0, len(rows), most):
        some = rows[start : start + most]
        values = ", ".join([marks] * len(some))
        statement = f"INSERT INTO inbox ({', '.join(fields)}) VALUES {values}"
        connection.exec_driver_sql(statement, tuple(x for row in some for x in (source, *row)))


def read(connection: Connection) -> EventLog:
    """Each event once."""
    rows = file.rows(connection, _EVERY_ROW)
    if not rows:
        return EventLog.empty()
    _, source, case, activity, time_us, resource, lifecycle, attributes = zip(*rows, strict=True)
    columns = {
        "case": strings(case),
        "activity": text(from_list(activity)),
        "time": to_arrow(np.array(time_us, np.int64)).view(TIME),
        "resource": text(from_list(resource)),
        "lifecycle": text(from_list(lifecycle)),
    }
    given = json.loads(f"[{','.join(one or '{}' for one in attributes)}]")
    cells: dict[str, dict[int, str]] = defaultdict(dict)  # most may be empty
    for i, one in enumerate(given):
        for name, value in one.items():
            cells[name][i] = value
    columns |= {name: text(sparse_column(some, len(rows))) for name, some in cells.items()}
    return merge_rows(pa.table(columns), np.array(source))


def size(connection: Connection) -> int:
    first = connection.scalar(select(func.min(inbox.c.id)))
    return 0 if first is None else newest(connection) - first + 1


def newest(connection: Connection) -> int:
    """The number of the last row; 0 if there is none. Numbers are never used again."""
    return connection.scalar(select(func.max(inbox.c.id))) or 0


def _values(column: pa.ChunkedArray) -> list[str | None]:
    return column.cast(pa.string()).to_pylist()
