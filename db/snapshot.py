"""Read a case base, as it stands within one transaction."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, func, select

from cbr.data.columns import Ints, is_in, is_in_hashes, max_time, stable_hash, to_arrow, to_strings
from cbr.data.log import EventLog, concat_ranges
from cbr.data.merge import extend
from cbr.data.merge.snapshots import find_newest_seen_us
from cbr.data.parallel import map_in_order

from . import file, id_index, schema, segments
from .file import DamagedError, connect, transaction
from .incoming import inbox

T = TypeVar("T")
Blob = tuple[int, int, bytes]  # a segment's number, checksum and data

SEGMENTS_STAMP = "segments_stamp"
_MAX_CATALOGUES = 8
CHUNK_EVENTS = 500_000
_SEGMENTS_AT_ONCE = 16


class SegmentInfo(NamedTuple):
    """What is known about a segment without reading it."""

    id: int
    stamp: int
    finished: bool
    cases: int
    events: int
    last_us: int


class Catalogue:
    """The list of a base's segments, and the facts that follow from that list alone."""

    def __init__(self, infos: list[SegmentInfo], names: list[str]) -> None:
        self.infos, self._names = infos, names
        self.finished = [info for info in infos if info.finished]
        self.open = [info for info in infos if not info.finished]
        self.cases = sum(info.cases for info in infos)
        self.last_us = max_time(*(info.last_us for info in infos))

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The names of the activities and columns in all segments, by kind."""
        by_kind: dict[str, dict[str, None]] = defaultdict(dict)
        for encoded in self._names:
            for kind, names in json.loads(encoded).items():
                by_kind[kind] |= dict.fromkeys(names)
        return {kind: list(names) for kind, names in by_kind.items()}

    @cached_property
    def finished_stamps(self) -> Ints:
        return np.array([info.stamp for info in self.finished], np.int64)

    @cached_property
    def finished_digest(self) -> str:
        """A hash that changes whenever the segments of finished cases change."""
        return hashlib.sha256(self.finished_stamps.tobytes()).hexdigest()


_catalogues: dict[int, Catalogue] = {}


class CaseRevision(NamedTuple):
    """What people have recorded about a case: a corrected class, a note, or a bar.

    A barred case is not used as a precedent. Only the bars of `cbr maintain` have a reason.
    """

    corrected: str | None = None
    note: str | None = None
    barred: bool | None = None
    noted_by: str | None = None
    bar_reason: str | None = None


class Snapshot:
    """A consistent view of a case base, for the length of one transaction.

    A case consists of its events in one segment, if it has been stored yet, and its events in the
    inbox.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._catalogue: Catalogue | None = None

    def get_setting(self, key: str) -> Any:
        """Return the value of a setting, or None if it is not set."""
        text = self.get_setting_text(key)
        return None if text is None else json.loads(text)

    def get_setting_text(self, key: str) -> str | None:
        """Return a setting as its JSON text, or None if it is not set."""
        rows = file.fetch_rows(self.connection, "SELECT value FROM settings WHERE key = ?", key)
        return rows[0][0] if rows else None

    def list_setting_keys(self, prefix: str) -> list[str]:
        """Return the keys that begin with a prefix, without it."""
        keys = file.fetch_rows(self.connection, "SELECT key FROM settings")
        return [key.removeprefix(prefix) for (key,) in keys if key.startswith(prefix)]

    def get_catalogue(self) -> Catalogue:
        """Return the list of segments.

        Listing thousands of segments takes longer than scoring a case. So the list is cached in the
        process, by a random stamp that changes whenever the segments do.
        """
        if self._catalogue is None:
            stamp = self.get_setting(SEGMENTS_STAMP)
            self._catalogue = _catalogues.get(stamp) or self._read_catalogue()
            if stamp is not None and stamp not in _catalogues:
                if len(_catalogues) >= _MAX_CATALOGUES:
                    _catalogues.clear()
                _catalogues[stamp] = self._catalogue
        return self._catalogue

    def _read_catalogue(self) -> Catalogue:
        column = schema.segments.c
        query = select(*(column[name] for name in SegmentInfo._fields), column.names)
        rows = self.connection.execute(query.order_by(column.id)).all()
        return Catalogue(
            [SegmentInfo(*row[:-1]) for row in rows], list(dict.fromkeys(row[-1] for row in rows))
        )

    def list_segments(self) -> list[SegmentInfo]:
        return self.get_catalogue().infos

    def has_cases(self) -> bool:
        return bool(self.list_segments())

    def list_names(self, kind: str) -> list[str]:
        """Return the "activities", "attributes" or "reserved" columns of all segments.

        They are in order of first appearance.
        """
        return self.get_catalogue().names.get(kind, [])

    def read_revisions(self) -> dict[str, CaseRevision]:
        """Return the revisions of all cases, with the corrections under the default SLA."""
        rows = file.fetch_rows(self.connection, "SELECT * FROM revisions")
        return {
            case: CaseRevision(delay, note, bool(barred), *rest)
            for case, delay, note, barred, *rest in rows
        }

    def read_corrections(self, sla: str) -> dict[tuple[str, int], str]:
        """Return the corrected classes under a named SLA, by case and cycle."""
        query = "SELECT case_id, cycle_us, corrected FROM corrections WHERE sla = ?"
        rows = file.fetch_rows(self.connection, query, sla)
        return {(case, cycle_us): delay for case, cycle_us, delay in rows}

    def read_blobs(self, numbers: Sequence[int]) -> list[Blob]:
        """Return the numbers, checksums and bytes of segments, for `unpack` in any thread.

        This takes a single statement, because the thread must wait for the GIL after each call to
        SQLite.
        """
        number_list = ",".join(str(int(number)) for number in numbers)
        query = f"SELECT id, checksum, data FROM segments WHERE id IN ({number_list})"
        blobs = {row[0]: (row[0], row[1], row[2]) for row in self.connection.exec_driver_sql(query)}
        if lost := set(numbers) - set(blobs):
            raise DamagedError(f"segment {min(lost)} of the case base is missing: restore a backup")
        return [blobs[number] for number in numbers]

    def read_segment(self, number: int) -> EventLog:
        """Return the cases of one segment."""
        return unpack(self.read_blobs([number])[0])

    def find_first_start_us(self) -> int | None:
        """Return the start of the earliest case in any segment."""
        return self.connection.scalar(select(func.min(schema.case_rows.c.first_start_us)))

    def check_integrity(self) -> list[str]:
        """Return the first problems that SQLite's integrity check finds."""
        lines = self.connection.exec_driver_sql("PRAGMA integrity_check(10)").scalars()
        return [line for line in lines if line != "ok"]

    def locate_cases(self, ids: pa.StringArray) -> dict[int, pa.StringArray]:
        """Return the segments that may hold any of these cases, each with the ids in question."""
        hashes = stable_hash(ids)
        if not len(ids) or not len(entries := id_index.find(self.connection, hashes)):
            return {}
        known = np.flatnonzero(is_in_hashes(hashes, entries["hash"]))
        known = known[np.argsort(hashes[known])]
        entries = entries[np.argsort(entries["segment"], kind="stable")]
        first, stop = (
            hashes[known].searchsorted(entries["hash"], side) for side in ("left", "right")
        )
        ids = ids.take(to_arrow(known[concat_ranges(first, stop - first)]))
        numbers, starts = np.unique(np.repeat(entries["segment"], stop - first), return_index=True)
        spans = pairwise([*starts.tolist(), len(ids)])
        return {
            number: ids[start:end]
            for number, (start, end) in zip(numbers.tolist(), spans, strict=True)
        }

    def map_segments(
        self, numbers: Sequence[int], work: Callable[[int, EventLog], T]
    ) -> Iterator[T]:
        """Call `work` with the number and the cases of each of these segments, on all cores."""

        def unpack_and_work(blobs: list[Blob]) -> list[T]:
            return [work(blob[0], unpack(blob)) for blob in blobs]

        step = _SEGMENTS_AT_ONCE
        blobs = (self.read_blobs(numbers[i : i + step]) for i in range(0, len(numbers), step))
        return chain.from_iterable(map_in_order(unpack_and_work, blobs))

    def read_stored_cases(self, ids: pa.StringArray) -> EventLog:
        """Return those of these cases that are in segments, without their inbox events."""
        homes = self.locate_cases(ids)
        logs = self.map_segments(list(homes), lambda number, log: select_cases(log, homes[number]))
        return EventLog.concat(list(logs))

    @cached_property
    def _inbox_events(self) -> EventLog:
        return inbox.read(self.connection)

    @cached_property
    def pending(self) -> EventLog:
        """The cases that have events in the inbox, with their stored events too."""
        new = self._inbox_events
        return extend(self.read_stored_cases(new.ids), new) if len(new) else new

    def read_cases(self, ids: pa.StringArray) -> EventLog:
        """Return those of these cases that exist, with all their events."""
        return extend(self.read_stored_cases(ids), select_cases(self._inbox_events, ids))

    def iter_cases(self, segment_infos: Sequence[SegmentInfo]) -> Iterator[EventLog]:
        """Yield the complete cases of these segments and of the inbox, a batch at a time."""
        for batch in batch_segments(segment_infos):
            log = unpack(*self.read_blobs([info.id for info in batch]))
            yield without_cases(log, self.pending.ids)
        yield self.pending

    def find_newest_us(self, now_us: int) -> int | None:
        """Return the time of the last event that is not in the future."""
        catalogue = self.get_catalogue()
        past_us, future = catalogue.last_us, []
        if past_us is not None and past_us > now_us:
            past_us = max_time(
                *(info.last_us for info in catalogue.infos if info.last_us <= now_us)
            )
            future = [info for info in catalogue.infos if info.last_us > now_us]
        return max_time(
            past_us, *(find_newest_seen_us(log.events, now_us) for log in self.iter_cases(future))
        )


class PersistentReader:
    """A connection that stays open, and so can tell when others have written."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self._connection.exec_driver_sql("PRAGMA data_version").scalar_one())

    def inbox_size(self) -> int:
        return inbox.count_rows(self._connection)

    def has_unchecked(self) -> bool:
        """Return whether the monitor has cases left to check for breaches."""
        return self._connection.scalar(select(schema.unchecked.c.case_id).limit(1)) is not None

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with transaction(self._connection):
            yield Snapshot(self._connection)


@contextmanager
def open_snapshot(path: Path) -> Iterator[Snapshot]:
    """Open a base, and yield a snapshot of it."""
    with connect(path) as connection, transaction(connection):
        yield Snapshot(connection)


def unpack(*blobs: Blob) -> EventLog:
    """Verify the checksums of segments, and return their cases as one log."""
    for number, checksum, data in blobs:
        if zlib.crc32(data) != checksum:
            raise DamagedError(f"segment {number} of the case base is damaged: restore a backup")
    return segments.decode(*(data for _, _, data in blobs))


def batch_segments(segment_infos: Iterable[SegmentInfo]) -> Iterator[list[SegmentInfo]]:
    """Group segments into batches that are large enough for efficient array code."""
    batch: list[SegmentInfo] = []
    for info in segment_infos:
        batch.append(info)
        if sum(member.events for member in batch) >= CHUNK_EVENTS:
            yield batch
            batch = []
    if batch:
        yield batch


def select_cases(log: EventLog, ids: pa.StringArray) -> EventLog:
    """Return the cases of a log that have these ids."""
    return log.take(is_in(log.ids, ids))


def without_cases(log: EventLog, ids: pa.StringArray) -> EventLog:
    """Return the cases of a log that do not have these ids."""
    return log.take(~is_in(log.ids, ids)) if len(ids) else log


def search_finished_cases(
    connection: Connection, search: str, offset: int, limit: int
) -> tuple[int, list[str]]:
    """Search the ids and notes of finished cases for a text.

    Return the number of matches, and one page of their ids, the latest first. Cases with events in
    the inbox are left out.
    """
    pattern = make_glob(search)
    # Expanding a segment's JSON into rows is slow, so search its text first.
    in_json = make_glob(json.dumps(search, ensure_ascii=False)[1:-1])
    query = """WITH matches AS (
        SELECT id, end_us FROM cases WHERE id GLOB ?1 AND status = 'finished'
            AND segment IN (SELECT segment FROM case_rows WHERE members GLOB ?2)
        UNION SELECT id, end_us FROM cases WHERE note GLOB ?1 AND status = 'finished'
            AND segment IN (SELECT value FROM json_each(?3))
    ) SELECT id, count(*) OVER () FROM matches WHERE id NOT IN (SELECT case_id FROM inbox)
    ORDER BY end_us DESC, id LIMIT ?4"""
    noted = file.fetch_rows(connection, "SELECT case_id FROM revisions WHERE note GLOB ?", pattern)
    homes = list(Snapshot(connection).locate_cases(to_strings([case for (case,) in noted])))
    rows = file.fetch_rows(
        connection, query, pattern, in_json, json.dumps(homes), offset + limit + 1
    )
    return rows[0][1] if rows else 0, [case for case, _ in rows[offset : offset + limit]]


def make_glob(search: str) -> str:
    """Return a GLOB pattern that matches any text containing `search`, in any letter case.

    SQLite's LIKE and lower() ignore case only in ASCII.
    """

    def to_pattern(character: str) -> str:
        forms = "".join(
            form for form in (character, character.lower(), character.upper()) if len(form) == 1
        )
        return f"[{forms}]" if character.isalpha() or character in "*?[" else character

    return f"*{''.join(map(to_pattern, search))}*"
