"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, insert, update

from cbr.data.columns import among, single, to_arrow
from cbr.data.log import EventLog

from . import case_rows, ledger, schema, segments
from .file import unlocked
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
        self._held: dict[int, pa.Table] | None = None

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

    def put(self, pending_segments: Iterable[PendingSegment]) -> None:
        """Store cases that are new, released or swept. What people said about them stays."""
        waiting: list[pa.Table] = []
        count, known_ids = 0, self.has_cases()
        for pending in pending_segments:
            number = self.add_segment(pending)
            if self._held is not None:
                continue
            waiting.append(_rows_in(number, pending.rows))
            if (count := count + len(pending.rows)) > WAITING_ROWS:
                case_rows.insert(self.connection, waiting, known_ids)
                waiting, count = [], 0
        case_rows.insert(self.connection, waiting, known_ids)

    def hold_rows(self) -> None:
        """In an empty base: store segments alone, until `store_rows`. Meanwhile no case can be
        found by its id, and a case may be in several segments."""
        self._held = {}

    def held_ids(self, number: int) -> pa.StringArray:
        assert self._held
        return single(self._held[number]["id"])

    def store_rows(self, meanwhile: Callable[[Snapshot], None] | None = None) -> None:
        """That keeps one core busy for long. On a draft, another thread may `meanwhile` read all
        but the rows."""
        held, self._held = self._held or {}, None
        tables = [_rows_in(number, held.pop(number)) for number in list(held)]
        if meanwhile is None:
            return case_rows.insert(self.connection, tables, known_ids=False)
        # All are prepared first, so that this thread seldom has to queue for the interpreter.
        statements = deque(case_rows.statements(tables, known_ids=False))
        del tables
        self.connection.commit()
        self.connection.exec_driver_sql("BEGIN IMMEDIATE")
        with unlocked(self._path) as reader, ThreadPoolExecutor(1) as aside:
            done = aside.submit(meanwhile, Snapshot(reader))
            while statements:
                self.connection.exec_driver_sql(*statements.popleft())
            done.result()

    def add_segment(self, pending: PendingSegment) -> int:
        """Store a segment without the rows of its cases, and give its number."""
        self._note_change()
        stored = self.connection.execute(insert(schema.segments), pending.segment._asdict())
        if self._held is not None:
            self._held[stored.lastrowid] = pending.rows
        return stored.lastrowid

    def replace_segment(
        self, number: int, segment: segments.Segment | None, lost: pa.StringArray | None = None
    ) -> None:
        """By one with fewer cases, or by none. Rows that are held need the ids that it `lost`."""
        self._note_change()
        this, rows = schema.segments.c.id == number, self._held.pop(number) if self._held else None
        if segment is None:
            self.connection.execute(delete(schema.segments).where(this))
            return
        self.connection.execute(update(schema.segments).where(this).values(segment._asdict()))
        if rows is not None and self._held is not None:
            self._held[number] = rows.filter(to_arrow(~among(single(rows["id"]), lost)))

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


def _rows_in(segment: int, rows: pa.Table) -> pa.Table:
    return rows.append_column("segment", to_arrow(np.full(len(rows), segment, np.int32)))
