"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
from sqlalchemy import Connection, delete, insert, update

from cbr.data.columns import Ints
from cbr.data.log import EventLog

from . import ledger, schema, segments
from .snapshot import VARIABLES, Snapshot, without

ROWS = 500  # for each statement; a row at a time takes over twice as long


class Parcel(NamedTuple):
    """A segment with the rows of its cases, ready to store. Building one needs no connection."""

    segment: segments.Segment
    ids: pa.StringArray
    start_us: Ints
    end_us: Ints | None
    labels: pa.StringArray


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

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as dead."""
        for number in self.homes(ids):
            self._taken[number].append(ids)

    def put(self, parcels: Iterable[Parcel]) -> None:
        """Store cases that are new, released or swept. What people said about them stays."""
        for parcel in parcels:
            result = self.connection.execute(insert(schema.segments), parcel.segment._asdict())
            count = len(parcel.ids)
            status = "finished" if parcel.segment.finished else "open"
            values: list[Any] = [None] * (4 * count)
            values[0::4] = parcel.ids.to_pylist()
            values[1::4] = parcel.start_us.tolist()
            if parcel.end_us is not None:
                values[2::4] = parcel.end_us.tolist()
            if parcel.labels.null_count < count:
                values[3::4] = parcel.labels.to_pylist()
            start = 0
            while start < count:
                # Few statement sizes, so that each is compiled once.
                size = next(n for n in (ROWS, 64, 8, 1) if n <= count - start)
                row = (status, result.lastrowid, *values[4 * start : 4 * (start + size)])
                self.connection.exec_driver_sql(_upsert(size), row)
                start += size

    def remove(self, ids: pa.StringArray) -> None:
        """Delete cases altogether."""
        self.release(ids)
        ledger.erase(self.connection, ids)
        for start in range(0, len(ids), VARIABLES):
            some = ids[start : start + VARIABLES].to_pylist()
            self.connection.execute(delete(schema.cases).where(schema.cases.c.id.in_(some)))

    def pop(self, number: int) -> EventLog:
        """Delete a segment and return its live cases, which the caller must `put` again."""
        log = self._live(number)
        self.connection.execute(delete(schema.segments).where(schema.segments.c.id == number))
        return log

    def sweep(self) -> None:
        """Rewrite the segments that lost cases."""
        finished = {entry.id: entry.finished for entry in self.entries()}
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

    def _live(self, number: int) -> EventLog:
        log = self.segment(number)
        for ids in self._taken.pop(number, []):
            log = without(log, ids)
        return log


@cache
def _upsert(rows: int) -> str:
    return (
        "INSERT INTO cases (status, segment, id, start_us, end_us, label) VALUES "
        + ",".join(["(?1,?2,?,?,?,?)"] * rows)
        + " ON CONFLICT (id) DO UPDATE SET status = excluded.status, segment = excluded.segment,"
        " start_us = excluded.start_us, end_us = excluded.end_us, label = excluded.label"
    )
