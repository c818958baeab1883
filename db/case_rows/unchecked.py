"""The cases that changed outside the monitor, and that it has yet to check for breaches."""

from __future__ import annotations

import pyarrow as pa
from sqlalchemy import Connection, select

from cbr.data.columns import strings
from cbr.db.schema import unchecked


def add(connection: Connection, ids: pa.StringArray) -> None:
    """Record that the monitor has yet to check these cases for breaches."""
    if len(ids):
        rows = [(case,) for case in ids.to_pylist()]
        connection.exec_driver_sql("INSERT OR IGNORE INTO unchecked VALUES (?)", rows)


def pop(connection: Connection, limit: int) -> pa.StringArray:
    """Remove and return up to `limit` unchecked ids. Check them in the same transaction."""
    first = select(unchecked.c.case_id).order_by(unchecked.c.case_id).limit(limit)
    ids = connection.scalars(first).all()
    if ids:
        connection.execute(unchecked.delete().where(unchecked.c.case_id <= ids[-1]))
    return strings(ids)
