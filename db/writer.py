"""Change a case base, within one write transaction."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, func, insert, select, update

from cbr.data.columns import Hashes, among, are_among, stable_hash, strings
from cbr.data.log import EventLog
from cbr.data.parallel import in_order

from . import file, ledger, schema, segments
from .case_rows import id_index, view
from .segments import NewSegment, Segment
from .snapshot import SEGMENTS_STAMP, Blob, Revision, SegmentInfo, Snapshot, chunks, unpack

T = TypeVar("T")

_CASE_TABLES = schema.revisions, schema.case_sources, schema.unchecked, schema.listed
_INSERT_SEGMENT = f"INSERT INTO segments VALUES (?{', ?' * len(Segment._fields)})"


class Writer(Snapshot):
    """A snapshot that can also change the base, within one write transaction.

    Cases are stored whole. A case that changes leaves its segment, and goes into a new one.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._released: list[pa.StringArray] = []
        self._removed_entries: list[id_index.Entries] = []

    def remember(self, key: str, value: Any) -> None:
        """Store a setting; None removes it."""
        self.connection.execute(delete(schema.settings).where(schema.settings.c.key == key))
        if value is not None:
            self.connection.execute(
                insert(schema.settings), {"key": key, "value": json.dumps(value)}
            )

    def forget_settings(self, prefix: str) -> None:
        """Delete the settings whose keys begin with a prefix."""
        named = schema.settings.c.key.startswith(prefix, autoescape=True)
        self.connection.execute(delete(schema.settings).where(named))

    def expect_bulk(self) -> None:
        """Enlarge SQLite's page cache, for a large load."""
        self.connection.exec_driver_sql("PRAGMA cache_size = -200000")

    def expect_erasing(self) -> None:
        """Make SQLite overwrite the content that it deletes."""
        self.connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as outdated. The next `put` drops them."""
        self._released.append(ids)

    def put(self, batches: Iterable[Sequence[NewSegment]]) -> None:
        """Store segments of new or released cases, and drop the released copies."""
        self.catalogue()  # read it now, or it might be read in the middle of the change
        added = [entries for batch in filter(None, batches) for entries in self._insert(batch)]
        if self._released:
            self._drop_released()
        if added or self._removed_entries:
            with file.flushing(self.connection):
                id_index.remove(self.connection, _joined(self._removed_entries))
                id_index.add(self.connection, _joined(added))
            self._removed_entries = []
            self._note_change()

    def refile(
        self, infos: Sequence[SegmentInfo], build: Callable[[EventLog], list[NewSegment]]
    ) -> None:
        """Replace segments by those that `build` makes of their cases."""

        def rebuild(blobs: list[Blob]) -> tuple[list[NewSegment], Hashes]:
            log = unpack(*blobs)
            return build(log), stable_hash(log.ids)

        def iter_replacements() -> Iterator[list[NewSegment]]:
            groups = list(chunks(infos))
            blobs = (self.blobs([info.id for info in group]) for group in groups)
            for group, (new, hashes) in zip(groups, in_order(rebuild, blobs), strict=True):
                parts = np.split(hashes, np.cumsum([info.cases for info in group[:-1]], dtype=int))
                for info, part in zip(group, parts, strict=True):
                    self._removed_entries.append(id_index.entries_of(part, info.id))
                    self._delete(info.id)
                yield new

        self.put(iter_replacements())

    def replace_events(self, number: int, segment: Segment) -> None:
        """Replace a segment by one with the same cases. Call `refile` on it next."""
        self._update(number, segment)
        self._note_change()

    def remove(self, ids: pa.StringArray) -> None:
        """Delete cases, and everything that is recorded about them."""
        ledger.erase(self.connection, ids)
        for table in _CASE_TABLES:
            if self.connection.scalar(select(table.c.case_id).limit(1)) is not None:
                statement = f"DELETE FROM {table.name} WHERE case_id = ?"
                self.connection.exec_driver_sql(statement, [(case,) for case in ids.to_pylist()])
        self.release(ids)
        self.put([])

    def rename(self, old: str, new: str) -> None:
        """Give a case's notes, alerts and sources to another id, and release the old one.

        The caller stores the events under the new id.
        """
        if (revisions := self.revisions()).keys() >= {old, new}:
            pairs = zip(Revision._fields, revisions[new], revisions[old], strict=True)
            self._revise(new, {name: first or second or None for name, first, second in pairs})
        for table in (*_CASE_TABLES, schema.verdicts, schema.outcomes, schema.alerts):
            is_old = table.c.case_id == old
            renaming = update(table).where(is_old).values(case_id=new)
            self.connection.execute(renaming.prefix_with("OR IGNORE"))
            if table is not schema.alerts:
                self.connection.execute(delete(table).where(is_old))
        self.release(strings([old]))

    def clear_inbox(self) -> None:
        self.connection.execute(delete(schema.inbox))
        for cached in ("pending", "_inbox_events"):
            self.__dict__.pop(cached, None)

    def revise(self, case: str, **changes: Any) -> bool:
        """Set fields of a case's `Revision`. Return False if no segment holds the case."""
        if is_stored := bool(len(self.stored(strings([case])))):
            self._revise(case, changes)
        return is_stored

    def _revise(self, case: str, changes: dict[str, Any]) -> None:
        table = schema.revisions
        is_this = table.c.case_id == case
        self.connection.execute(insert(table).prefix_with("OR IGNORE").values(case_id=case))
        self.connection.execute(update(table).where(is_this).values(changes))
        are_empty = (table.c[name].is_(None) for name in Revision._fields)
        self.connection.execute(delete(table).where(is_this, *are_empty))

    def _insert(self, batch: Sequence[NewSegment]) -> Iterator[id_index.Entries]:
        first = (self.connection.scalar(select(func.max(schema.segments.c.id))) or 0) + 1
        numbers = range(first, first + len(batch))
        rows = [(number, *new.segment) for number, new in zip(numbers, batch, strict=True)]
        self.connection.exec_driver_sql(_INSERT_SEGMENT, rows)
        view.insert(self.connection, numbers, [new.rows for new in batch])
        return map(id_index.entries_of, (new.hashes for new in batch), numbers)

    def _drop_released(self) -> None:
        """Rewrite the segments that hold released cases. The index lists no newer ones yet."""
        homes, self._released = self.homes(pa.concat_arrays(self._released)), []
        is_finished = {info.id: info.finished for info in self.segment_infos()}

        def shrink(number: int, log: EventLog) -> tuple[Any, ...]:
            is_gone = among(log.ids, homes[number])
            kept, hashes = log.take(~is_gone), stable_hash(log.ids)
            segment = segments.encode(kept, is_finished[number]) if len(kept) else None
            return number, segment, kept.ids, hashes[~are_among(hashes, hashes[~is_gone])]

        for number, segment, ids, gone in self.each_segment(list(homes), shrink):
            self._removed_entries.append(id_index.entries_of(gone, number))
            if segment is None:
                self._delete(number)
            else:
                self._update(number, segment)
                view.keep_only(self.connection, number, ids.to_pylist())

    def _update(self, number: int, segment: Segment) -> None:
        statement = _INSERT_SEGMENT.replace("INSERT", "REPLACE")
        self.connection.exec_driver_sql(statement, (number, *segment))

    def _delete(self, number: int) -> None:
        for column in (schema.segments.c.id, schema.case_rows.c.segment):
            self.connection.execute(delete(column.table).where(column == number))

    def _note_change(self) -> None:
        """Renew the stamp of the segments, which invalidates cached catalogues."""
        self.remember(SEGMENTS_STAMP, secrets.randbits(63))
        self._catalogue = None


def write(path: Path, work: Callable[[Writer], T], create: bool = False) -> T:
    """Call `work` in one write transaction. With `create`, a missing base is created first."""
    if create and file.is_absent(path):
        try:
            with file.create(path) as connection:
                return work(Writer(connection))
        except FileExistsError:
            pass  # another process created it meanwhile, so add to that one
    with file.connect(path) as connection, file.transaction(connection, write=True):
        return work(Writer(connection))


def _joined(entries: list[id_index.Entries]) -> id_index.Entries:
    return np.concatenate([np.empty(0, id_index.ENTRY), *entries])
