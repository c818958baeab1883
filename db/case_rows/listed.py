"""The open and the missing tickets that lists have shown, each with the number of its source."""

from __future__ import annotations

from collections.abc import Mapping

from sqlalchemy import Connection

from cbr.db import file

Rows = Mapping[str, tuple[int, bool]]  # by case: its source, and whether it is missing


def read(connection: Connection) -> Rows:
    """Return the source of each listed ticket, and whether the ticket is missing."""
    rows = file.rows(connection, "SELECT case_id, source, missing FROM listed")
    return {case: (source, bool(missing)) for case, source, missing in rows}


def update(connection: Connection, old: Rows, new: Rows) -> None:
    """Change the listed tickets from `old` to `new`, writing only the rows that differ."""
    if gone := [(case,) for case in old if case not in new]:
        connection.exec_driver_sql("DELETE FROM listed WHERE case_id = ?", gone)
    if changed := [(case, *row) for case, row in new.items() if old.get(case) != row]:
        connection.exec_driver_sql("INSERT OR REPLACE INTO listed VALUES (?, ?, ?)", changed)
