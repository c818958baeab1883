"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, func, insert, select, update

from cbr.data.columns import strings, to_arrow, to_numpy
from cbr.data.log import EventLog

from . import ledger, schema, segments
from .case_rows import statements
from .segments import PendingSegments
from .snapshot import SEGMENTS_STAMP, Catalogue, Revision, Snapshot, unpack, without

WAITING_ROWS = 16_000_000
_SEGMENTS_AT_ONCE = 100  # some builds of SQLite bind only 999 values
_CASE_COLUMNS = schema.case_sources.c.case_id, schema.unchecked.c.case_id, schema.listed.c.case_id
_OLD = schema.cases.alias("old")
_INSERT_SEGMENTS = f"INSERT INTO segments (id, {', '.join(segments.Segment._fields)}) VALUES "


class Writer(Snapshot):
    """Cases are taken out of their segments and put into new ones; `sweep` then drops the old
    copies, so that a committed segment never holds a dead case."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._changed = False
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

    @property
    def folder(self) -> Path:
        """Where the base lies."""
        return self._path.parent

    @property
    def _path(self) -> Path:
        return Path(self.connection.exec_driver_sql("PRAGMA database_list").all()[0][2])

    def expect_bulk(self) -> None:
        self.connection.exec_driver_sql("PRAGMA cache_size = -200000")

    def expect_erasing(self) -> None:
        self.connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as dead."""
        for number in self.homes(ids):
            self._taken[number].append(ids)

    def put(self, pending: Iterable[PendingSegments]) -> None:
        """Store cases that are new, released or swept. What people said about them stays."""
        waiting: list[pa.Table] = []
        known_ids = self.has_cases()
        for some in pending:
            waiting.append(self._add(some))
            if sum(map(len, waiting)) > WAITING_ROWS:
                statements.insert(self.connection, waiting, known_ids)
                waiting = []
        statements.insert(self.connection, waiting, known_ids)

    def _add(self, pending: PendingSegments) -> pa.Table:
        """Store the segments, and give the rows with their numbers. Many go in one statement,
        since this thread must queue for the interpreter after each."""
        numbers = self._numbers(len(pending.segments))
        rows = [(n, *one) for n, one in zip(numbers, pending.segments, strict=True)]
        for at in range(0, len(rows), _SEGMENTS_AT_ONCE):
            self._note_change()
            some = rows[at : at + _SEGMENTS_AT_ONCE]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.connection.exec_driver_sql(_INSERT_SEGMENTS + marks, tuple(chain(*some)))
        homes = to_arrow(to_numpy(pending.rows["segment"]) + np.int32(numbers.start))
        return pending.rows.drop_columns("segment").append_column("segment", homes)

    def _numbers(self, count: int) -> range:
        first = (self.connection.scalar(select(func.max(schema.segments.c.id))) or 0) + 1
        return range(first, first + count)

    def replace_segment(self, number: int, segment: segments.Segment | None) -> None:
        """By one with fewer cases, or by none."""
        self._note_change()
        this = schema.segments.c.id == number
        if segment is None:
            self.connection.execute(delete(schema.segments).where(this))
        else:
            self.connection.execute(update(schema.segments).where(this).values(segment._asdict()))

    def catalogue(self) -> Catalogue:
        return self._read_catalogue()  # it changes within a transaction

    def _note_change(self) -> None:
        if not self._changed:
            self.remember(SEGMENTS_STAMP, secrets.randbits(63))
            self._changed = True

    def remove(self, ids: pa.StringArray) -> None:
        """Delete cases altogether."""
        self.release(ids)
        ledger.erase(self.connection, ids)
        for some in self._bindable(ids):
            for column in (schema.cases.c.id, *_CASE_COLUMNS):
                self.connection.execute(delete(column.table).where(column.in_(some)))

    def rename(self, old: str, new: str) -> None:
        """Give a case's notes, alerts and sources to another id, and delete the old one.

        The caller stores the events under the new id.
        """
        cases = schema.cases.c
        remarks = {
            name: func.coalesce(
                cases[name], select(_OLD.c[name]).where(_OLD.c.id == old).scalar_subquery()
            )
            for name in Revision._fields
        }
        self.connection.execute(update(schema.cases).where(cases.id == new).values(remarks))
        tables = schema.verdicts, schema.outcomes, schema.alerts
        for column in (*_CASE_COLUMNS, *(table.c.case_id for table in tables)):
            renaming = update(column.table).where(column == old).values(case_id=new)
            self.connection.execute(renaming.prefix_with("OR IGNORE"))
        self.release(strings([old]))
        for column in (
            cases.id,
            *_CASE_COLUMNS,
            schema.verdicts.c.case_id,
            schema.outcomes.c.case_id,
        ):
            self.connection.execute(delete(column.table).where(column == old))

    def pop(self, numbers: Sequence[int]) -> EventLog:
        """Delete segments and return their live cases, which the caller must `put` again."""
        if self._taken.keys().isdisjoint(numbers):
            log = unpack(*self.blobs(numbers))
        else:
            log = EventLog.concat([self._live(number) for number in numbers])
        for number in numbers:
            self.replace_segment(number, None)
        return log

    def sweep(self) -> None:
        """Rewrite the segments that lost cases."""
        finished = {info.id: info.finished for info in self.segment_infos()}
        for number in list(self._taken):
            log = self._live(number)
            self.replace_segment(
                number, segments.encode(log, finished[number]) if len(log) else None
            )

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
