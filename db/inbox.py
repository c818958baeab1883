"""The inbox: live events, a row each, until a writer folds them into segments."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, func, insert, select

from cbr.data.columns import TIME, from_codes, strings, to_arrow, to_numpy
from cbr.data.log import CORE, EventLog
from cbr.data.merge import merge_rows

from .schema import inbox


def append(connection: Connection, tables: Sequence[pa.Table]) -> None:
    """Add the events of one source, as tables in the form of `Batch.table`."""
    source = newest(connection) + 1
    rows: list[tuple[Any, ...]] = []
    for table in tables:
        names = [name for name in table.column_names if name not in CORE]
        attributes: list[str | None] = [None] * table.num_rows
        for i, values in enumerate(zip(*(_values(table[name]) for name in names), strict=True)):
            given = {n: v for n, v in zip(names, values, strict=True) if v is not None}
            attributes[i] = json.dumps(given) if given else None
        columns = [to_numpy(table[n]).tolist() if n == "time" else _values(table[n]) for n in CORE]
        rows += zip([source] * table.num_rows, *columns, attributes, strict=True)
    if rows:
        fields = [column.name for column in inbox.c][1:]
        statement = insert(inbox).compile(connection, column_keys=fields)
        connection.exec_driver_sql(str(statement), rows)


def read(connection: Connection) -> EventLog:
    """Each event once."""
    rows = connection.execute(select(inbox).order_by(inbox.c.id)).all()
    if not rows:
        return EventLog.empty()
    _, source, case, activity, time_us, resource, lifecycle, attributes = zip(*rows, strict=True)
    columns = {
        "case": strings(case),
        "activity": _text(activity),
        "time": to_arrow(np.array(time_us, np.int64)).view(TIME),
        "resource": _text(resource),
        "lifecycle": _text(lifecycle),
    }
    given = json.loads(f"[{','.join(one or '{}' for one in attributes)}]")
    for name in dict.fromkeys(name for one in given for name in one):
        columns[name] = _text([one.get(name) for one in given])
    return merge_rows(pa.table(columns), np.array(source))


def size(connection: Connection) -> int:
    first = connection.scalar(select(func.min(inbox.c.id)))
    return 0 if first is None else newest(connection) - first + 1


def newest(connection: Connection) -> int:
    """The number of the last row; 0 if there is none. Numbers are never used again."""
    return connection.scalar(select(func.max(inbox.c.id))) or 0


def _values(column: pa.ChunkedArray) -> list[str | None]:
    return column.cast(pa.string()).to_pylist()


def _text(values: Sequence[str | None]) -> pa.DictionaryArray:
    place = {v: i for i, v in enumerate(v for v in dict.fromkeys(values) if v is not None)}
    codes = np.array([-1 if value is None else place[value] for value in values])
    return from_codes(codes, strings(list(place)))
