"""Change a case base: within one write transaction, or through a monitor's shared connection."""

from __future__ import annotations

import json
import os
import secrets
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, func, insert, select, update
from sqlalchemy.exc import DBAPIError

from cbr.data.columns import Hashes, is_in, is_in_hashes, stable_hash, to_strings
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.parallel import map_in_order

from . import file, id_index, ledger, schema, segments
from .segments import NewSegment, Segment
from .snapshot import (
    SEGMENTS_STAMP,
    Blob,
    CaseRevision,
    SegmentInfo,
    Snapshot,
    batch_segments,
    open_snapshot,
    unpack,
)

T = TypeVar("T")

_CASE_TABLES = (
    schema.revisions,
    schema.corrections,
    schema.case_sources,
    schema.unchecked,
    schema.listed,
    schema.fetched,
)
_INSERT_SEGMENT = f"INSERT INTO segments VALUES (?{', ?' * len(Segment._fields)})"


class Writer(Snapshot):
    """A snapshot that can also change the base, within one write transaction.

    Cases are stored whole. A case that changes leaves its segment, and goes into a new one.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._released: list[pa.StringArray] = []
        self._removed_entries: list[id_index.Entries] = []

    def set_setting(self, key: str, value: Any) -> None:
        """Store a setting; None removes it."""
        self.connection.execute(delete(schema.settings).where(schema.settings.c.key == key))
        if value is not None:
            self.connection.execute(
                insert(schema.settings), {"key": key, "value": json.dumps(value)}
            )

    def delete_settings(self, prefix: str) -> None:
        """Delete the settings whose keys begin with a prefix."""
        named = schema.settings.c.key.startswith(prefix, autoescape=True)
        self.connection.execute(delete(schema.settings).where(named))

    def enlarge_cache(self) -> None:
        """Enlarge SQLite's page cache, for a large load."""
        self.connection.exec_driver_sql("PRAGMA cache_size = -200000")

    def enable_secure_delete(self) -> None:
        """Make SQLite overwrite the content that it deletes."""
        self.connection.exec_driver_sql("PRAGMA secure_delete = ON")

    def release(self, ids: pa.StringArray) -> None:
        """Mark the stored copies of these cases as outdated. The next `put` drops them."""
        self._released.append(ids)

    def put(self, batches: Iterable[Sequence[NewSegment]]) -> None:
        """Store segments of new or released cases, and drop the released copies."""
        self.get_catalogue()  # read it now, or it might be read in the middle of the change
        added = [entries for batch in filter(None, batches) for entries in self._insert(batch)]
        if self._released:
            self._drop_released()
        if added or self._removed_entries:
            with file.flush_in_background(self.connection):
                id_index.remove(self.connection, _join_entries(self._removed_entries))
                id_index.add(self.connection, _join_entries(added))
            self._removed_entries = []
            self._renew_stamp()

    def rebuild_segments(
        self, infos: Sequence[SegmentInfo], build: Callable[[EventLog], list[NewSegment]]
    ) -> None:
        """Replace segments by those that `build` makes of their cases."""

        def rebuild(blobs: list[Blob]) -> tuple[list[NewSegment], Hashes]:
            log = unpack(*blobs)
            return build(log), stable_hash(log.ids)

        def iter_replacements() -> Iterator[list[NewSegment]]:
            groups = list(batch_segments(infos))
            blobs = (self.read_blobs([info.id for info in group]) for group in groups)
            for group, (new, hashes) in zip(groups, map_in_order(rebuild, blobs), strict=True):
                parts = np.split(hashes, np.cumsum([info.cases for info in group[:-1]], dtype=int))
                for info, part in zip(group, parts, strict=True):
                    self._removed_entries.append(id_index.make_entries(part, info.id))
                    self._delete(info.id)
                yield new

        self.put(iter_replacements())

    def replace_events(self, number: int, segment: Segment) -> None:
        """Replace a segment by one with the same cases. Call `rebuild_segments` on it next."""
        self._update(number, segment)
        self._renew_stamp()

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
        if (revisions := self.read_revisions()).keys() >= {old, new}:
            pairs = zip(CaseRevision._fields, revisions[new], revisions[old], strict=True)
            merged = {name: first or second or None for name, first, second in pairs}
            merged["noted_by"] = revisions[new if revisions[new].note else old].noted_by
            self.revise(new, merged)
        for table in (*_CASE_TABLES, schema.verdicts, schema.peaks, schema.outcomes, schema.alerts):
            is_old = table.c.case_id == old
            renaming = update(table).where(is_old).values(case_id=new)
            self.connection.execute(renaming.prefix_with("OR IGNORE"))
            if table is not schema.alerts:
                self.connection.execute(delete(table).where(is_old))
        self.release(to_strings([old]))

    def clear_inbox(self) -> None:
        self.connection.execute(delete(schema.inbox))
        for cached in ("pending", "_inbox_events"):
            self.__dict__.pop(cached, None)

    def correct(self, case: str, sla: str, cycle_us: int, delay: str | None) -> None:
        """Set or clear a stored case's corrected class under a named SLA."""
        table, key = schema.corrections, {"case_id": case, "sla": sla, "cycle_us": cycle_us}
        self.connection.execute(delete(table).filter_by(**key))
        if delay:
            self.connection.execute(insert(table).values(corrected=delay, **key))

    def revise(self, case: str, changes: dict[str, Any]) -> None:
        """Set fields of a stored case's `CaseRevision`."""
        table = schema.revisions
        is_this = table.c.case_id == case
        self.connection.execute(insert(table).prefix_with("OR IGNORE").values(case_id=case))
        self.connection.execute(update(table).where(is_this).values(changes))
        are_empty = (table.c[name].is_(None) for name in CaseRevision._fields)
        self.connection.execute(delete(table).where(is_this, *are_empty))

    def bar(self, reasons: dict[str, str]) -> int:
        """Bar those of these cases that are stored and not yet barred, and return their number."""
        known, homes = self.read_revisions(), self.locate_cases(to_strings(list(reasons)))
        stored = {case for ids in homes.values() for case in ids.to_pylist()}
        rows = [
            {"case_id": case, **revision._replace(barred=True, bar_reason=reason)._asdict()}
            for case, reason in reasons.items()
            if case in stored and not (revision := known.get(case, CaseRevision())).barred
        ]
        if rows:
            self.connection.execute(insert(schema.revisions).prefix_with("OR REPLACE"), rows)
        return len(rows)

    def lift_bars(self) -> int:
        """Lift the bars that `bar` has set, and return their number."""
        table = schema.revisions
        lifting = update(table).where(table.c.bar_reason.is_not(None))
        count = self.connection.execute(lifting.values(barred=None, bar_reason=None)).rowcount
        are_empty = (table.c[name].is_(None) for name in CaseRevision._fields)
        self.connection.execute(delete(table).where(*are_empty))
        return count

    def _insert(self, batch: Sequence[NewSegment]) -> Iterator[id_index.Entries]:
        first = (self.connection.scalar(select(func.max(schema.segments.c.id))) or 0) + 1
        numbers = range(first, first + len(batch))
        rows = [(number, *new.segment) for number, new in zip(numbers, batch, strict=True)]
        self.connection.exec_driver_sql(_INSERT_SEGMENT, rows)
        segments.insert_case_rows(self.connection, numbers, [new.rows for new in batch])
        return map(id_index.make_entries, (new.hashes for new in batch), numbers)

    def _drop_released(self) -> None:
        """Rewrite the segments that hold released cases. The index lists no newer ones yet."""
        homes, self._released = self.locate_cases(pa.concat_arrays(self._released)), []
        is_finished = {info.id: info.finished for info in self.list_segments()}

        def shrink(number: int, log: EventLog) -> tuple[Any, ...]:
            is_gone = is_in(log.ids, homes[number])
            kept, hashes = log.take(~is_gone), stable_hash(log.ids)
            segment = segments.encode(kept, is_finished[number]) if len(kept) else None
            return number, segment, kept.ids, hashes[~is_in_hashes(hashes, hashes[~is_gone])]

        for number, segment, ids, gone in self.map_segments(list(homes), shrink):
            self._removed_entries.append(id_index.make_entries(gone, number))
            if segment is None:
                self._delete(number)
            else:
                self._update(number, segment)
                segments.keep_case_rows(self.connection, number, ids.to_pylist())

    def _update(self, number: int, segment: Segment) -> None:
        statement = _INSERT_SEGMENT.replace("INSERT", "REPLACE")
        self.connection.exec_driver_sql(statement, (number, *segment))

    def _delete(self, number: int) -> None:
        for column in (schema.segments.c.id, schema.case_rows.c.segment):
            self.connection.execute(delete(column.table).where(column == number))

    def _renew_stamp(self) -> None:
        """Renew the stamp of the segments, which invalidates cached catalogues."""
        self.set_setting(SEGMENTS_STAMP, secrets.randbits(63))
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


def _join_entries(entries: list[id_index.Entries]) -> id_index.Entries:
    return np.concatenate([np.empty(0, id_index.ENTRY), *entries])


if sys.platform != "win32":
    import fcntl

SHARED_WAIT_S = 5.0


class StorageError(InputError):
    """Nothing was stored, and the same request may succeed later."""


class SharedWriter:
    """A monitor's connection to its base, which its threads take turns to write with.

    It keeps other monitors out. It also writes a random number, the seal, into the base, by which
    it notices if the file is replaced.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        with ExitStack() as stack:
            self._connection: Connection = stack.enter_context(file.connect(path, SHARED_WAIT_S))
            stack.enter_context(hold_monitor_lock(path))
            self._seal, self._sealed, self._replaced = secrets.randbits(62), False, False
            self._last_state = _get_file_state(path)
            # A base that is locked or full just now can be served all the same.
            with suppress(StorageError):
                with self.writing() as writer:
                    writer.connection.execute(schema.seal.delete())
                    writer.connection.execute(schema.seal.insert().values(number=self._seal))
                self._connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")
                self._sealed = bool(file.has_seal(path, self._seal))
            self._stack = stack.pop_all()

    def check(self) -> None:
        """Raise `StorageError` if the file has been replaced or removed.

        Writing on would mix the pages of another file with our journal, and corrupt it.
        """
        if not self._replaced and (state := _get_file_state(self.path)) != self._last_state:
            if not state or not self._last_state or state[0] != self._last_state[0]:
                self._replaced = True
            elif (sealed := file.has_seal(self.path, self._seal)) is not None:
                self._replaced = self._sealed and not sealed and state == _get_file_state(self.path)
                if sealed:
                    self._sealed, self._last_state = True, state
        if self._replaced:
            raise StorageError(
                f"{self.path.name} was replaced or removed under the monitor: stop it, "
                "and put a copy in place with `cbr restore`"
            )

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """Yield a snapshot on a separate connection, without waiting for writers."""
        self.check()
        with open_snapshot(self.path) as snapshot:
            yield snapshot

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Yield a writer. If the block raises no error, the change is on the disk."""
        if not self._lock.acquire(timeout=2 * SHARED_WAIT_S):
            raise StorageError(f"{self.path} is busy; nothing changed: try again later")
        try:
            self.check()
            with file.transaction(self._connection, write=True):
                yield Writer(self._connection)
        except DBAPIError as error:
            raise StorageError(str(file.translate_error(error, self.path) or error.orig)) from error
        finally:
            self._lock.release()

    def write(self, work: Callable[[Writer], T]) -> T:
        """Call `work` in one write transaction."""
        with self.writing() as writer:
            return work(writer)

    def close(self) -> None:
        with self._lock:
            self._stack.close()


def _get_file_state(path: Path) -> tuple[int, int, int] | None:
    """Return a file's inode, size and time of change, or None if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


@contextmanager
def hold_monitor_lock(path: Path) -> Iterator[None]:
    """Hold the lock that allows only one monitor on a base, or raise `InputError`.

    It is SQLite's lock on an empty file, which works on every system and ends with the process.
    Where that file can be deleted while it is open, the base's journal is locked too.
    """
    already_running = InputError(f"a monitor is already running on {path}: stop it first")
    name, journal = (Path(f"{path.resolve()}{suffix}") for suffix in (".lock", "-wal"))
    with ExitStack() as stack:
        try:
            if name.is_file() and name.stat().st_size:
                os.truncate(name, 0)
            lock = stack.enter_context(closing(sqlite3.connect(name, 0, check_same_thread=False)))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            if sys.platform != "win32" and journal.exists():
                fcntl.flock(stack.enter_context(journal.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise already_running from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise already_running from None
            raise InputError(f"cannot use the lock file {name}: {error}") from None
        yield
