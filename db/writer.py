"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, delete, insert, update

from cbr.data.columns import strings, to_arrow
from cbr.data.log import EventLog
from cbr.data.parallel import in_order

from . import ledger, schema, segments
from .file import most_variables
from .snapshot import Snapshot, without

ROWS = 500  # for each statement; a row at a time takes over twice as long
WAITING_ROWS = 16_000_000
RUN_SEGMENTS = 128  # sorted together


class PendingSegment(NamedTuple):
    """A segment with the rows of its cases, ready to store. Building one needs no connection."""

    segment: segments.Segment
    rows: pa.Table  # id, start_us, end_us and label
    place: float  # from 0 to 1: about where its ids stand among all that are being stored


class Writer(Snapshot):
    """Cases are taken out of their segments and put into new ones; `sweep` then drops the old
    copies, so that a committed segment never holds a dead case."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._taken: dict[int, list[pa.StringArray]] = defaultdict(list)

    def remember(self, key: str, value: Any) -> None:
        """Store a setting; None removes it."""
        self.connection.execute(delete(schema.settings).where(schema.settings.c.key == key))
        if value is not None:
            self.connection.execute(
                insert(schema.settings), {"key": key, "value": json.dumps(value)}
            )

    def forget_settings(self, prefix: str) -> None:
        named = schema.settings.c.key.startswith(prefix, autoescape=True)
        self.connection.execute(delete(schema.settings).where(named))

    def expect_bulk(self) -> None:
        self.connection.exec_driver_sql("PRAGMA cache_size = -200000")

    def expect_erasing(self) -> None:
        self.connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as dead."""
        for number in self.homes(ids):
            self._taken[number].append(ids)

    def put(self, pending_segments: Iterable[PendingSegment]) -> None:
        """Store cases that are new, released or swept. What people said about them stays.

        Their rows wait, and go in by id: in any other order SQLite takes up to five times as long.
        """
        waiting: list[tuple[float, pa.Table]] = []
        count = 0
        for segment, rows, place in pending_segments:
            number = self.connection.execute(insert(schema.segments), segment._asdict()).lastrowid
            home = to_arrow(np.full(len(rows), number, np.int32))
            waiting.append((place, rows.append_column("segment", home)))
            if (count := count + len(rows)) > WAITING_ROWS:
                self._insert(waiting)
                waiting, count = [], 0
        self._insert(waiting)

    def remove(self, ids: pa.StringArray) -> None:
        """Delete cases altogether."""
        self.release(ids)
        ledger.erase(self.connection, ids)
        for some in self._bindable(ids):
            self.connection.execute(delete(schema.cases).where(schema.cases.c.id.in_(some)))

    def pop(self, number: int) -> EventLog:
        """Delete a segment and return its live cases, which the caller must `put` again."""
        log = self._live(number)
        self.connection.execute(delete(schema.segments).where(schema.segments.c.id == number))
        return log

    def sweep(self) -> None:
        """Rewrite the segments that lost cases."""
        finished = {info.id: info.finished for info in self.segment_infos()}
        for number in list(self._taken):
            log, this = self._live(number), schema.segments.c.id == number
            if len(log):
                row = segments.encode(log, finished[number])._asdict()
                self.connection.execute(update(schema.segments).where(this).values(row))
            else:
                self.connection.execute(delete(schema.segments).where(this))

    def clear_inbox(self) -> None:
        self.connection.execute(delete(schema.inbox))
        for known in ("pending", "_arrived"):
            self.__dict__.pop(known, None)

    def revise(self, case: str, **changes: Any) -> bool:
        """Set fields of `Revision`; False if there is no such case."""
        query = update(schema.cases).where(schema.cases.c.id == case).values(changes)
        return bool(self.connection.execute(query).rowcount)

    def _insert(self, waiting: list[tuple[float, pa.Table]]) -> None:
        tables = [rows for _, rows in sorted(waiting, key=lambda one: one[0])]
        runs = (tables[i : i + RUN_SEGMENTS] for i in range(0, len(tables), RUN_SEGMENTS))
        for rows in in_order(_by_id, runs, 2):
            width, start = rows.num_columns, 0
            values: list[Any] = [None] * (width * len(rows))
            for j, column in enumerate(rows.columns):
                values[j::width] = column.to_pylist()
            most = min(ROWS, most_variables(self.connection) // width)
            while start < len(rows):
                # Few statement sizes, so that each is compiled once.
                size = next(n for n in (most, 64, 8, 1) if n <= min(most, len(rows) - start))
                some = tuple(values[width * start : width * (start + size)])
                self.connection.exec_driver_sql(_upsert(size), some)
                start += size

    def _live(self, number: int) -> EventLog:
        log = self.segment(number)
        for ids in self._taken.pop(number, []):
            log = without(log, ids)
        return log


def _by_id(tables: list[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables).combine_chunks()
    rows = rows.take(pc.sort_indices(rows["id"]))
    status = strings(["open", "finished"]).take(rows["end_us"].is_valid().cast(pa.int8()))
    return rows.append_column("status", status)


@cache
def _upsert(rows: int) -> str:
    return (
        "INSERT OR FAIL INTO cases (id, start_us, end_us, label, segment, status) VALUES "
        + ",".join(["(?,?,?,?,?,?)"] * rows)
        + " ON CONFLICT (id) DO UPDATE SET status = excluded.status, segment = excluded.segment,"
        " start_us = excluded.start_us, end_us = excluded.end_us, label = excluded.label"
    )
