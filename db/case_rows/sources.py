"""Which followed sources have delivered each case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from cbr.db import file


def find(connection: Connection, ids: Sequence[str]) -> dict[str, set[str]]:
    """Return the names of the sources for each of these cases that has any."""
    sources: dict[str, set[str]] = defaultdict(set)
    batch_size = file.most_variables(connection)
    for start in range(0, len(ids), batch_size):
        batch = ids[start : start + batch_size]
        marks = ",".join("?" * len(batch))
        query = f"SELECT case_id, source FROM case_sources WHERE case_id IN ({marks})"
        for case, source in file.rows(connection, query, *batch):
            sources[case].add(source)
    return dict(sources)


def add(connection: Connection, source: str, ids: Sequence[str]) -> None:
    """Record that a source has delivered these cases."""
    if ids:
        rows = [(case, source) for case in ids]
        connection.exec_driver_sql("INSERT OR IGNORE INTO case_sources VALUES (?, ?)", rows)
