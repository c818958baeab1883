"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, insert, update

from cbr.data.columns import to_arrow
from cbr.data.log import EventLog

from . import case_rows, ledger, schema, segments
from .snapshot import SEGMENTS_STAMP, Catalogue, Snapshot, without

WAITING_ROWS = 16_000_000


class PendingSegment(NamedTuple):
    """A segment with the rows of its cases, ready to store. Building one needs no connection."""

    segment: segments.Segment
    rows: pa.Table  # id, start_us, end_us and label, in the order of the ids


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
        return Path(self.connection.exec_driver_sql("PRAGMA database_list").all()[0][2]).parent

    def expect_bulk(self) -> None:
        self.connection.exec_driver_sql("PRAGMA cache_size = -200000")

    def expect_erasing(self) -> None:
        self.connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as dead."""
        for number in self.homes(ids):
            self._taken[number].append(ids)

    def put(self, pending_segments: Iterable[PendingSegment]) -> None:
        """Store cases that are new, released or swept. What people said about them stays."""
        waiting: list[pa.Table] = []
        count, known_ids = 0, self.has_cases()
        for pending in pending_segments:
            waiting.append(self.add_segment(pending))
            if (count := count + len(pending.rows)) > WAITING_ROWS:
                self._insert(waiting, known_ids)
                waiting, count = [], 0
        self._insert(waiting, known_ids)

    def _insert(self, rows: list[pa.Table], known_ids: bool) -> None:
        repeated = case_rows.insert(self.connection, rows, known_ids)
        assert not len(repeated), "a case is in two segments"

    def add_segment(self, pending: PendingSegment) -> pa.Table:
        """Store a segment alone, and give the rows that `case_rows.insert` must then store."""
        self._note_change()
        number = self.connection.execute(
            insert(schema.segments), pending.segment._asdict()
        ).lastrowid
        return pending.rows.append_column(
            "segment", to_arrow(np.full(len(pending.rows), number, np.int32))
        )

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
            self.connection.execute(delete(schema.cases).where(schema.cases.c.id.in_(some)))

    def pop(self, number: int) -> EventLog:
        """Delete a segment and return its live cases, which the caller must `put` again."""
        log = self._live(number)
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
