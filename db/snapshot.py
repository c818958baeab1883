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

from cbr.data.columns import Ints, among, are_among, latest, stable_hash, to_arrow
from cbr.data.log import EventLog, ranges
from cbr.data.merge import extend
from cbr.data.merge.snapshots import newest_seen_us
from cbr.data.parallel import in_order

from . import file, inbox, schema, segments
from .case_rows import id_index, unchecked
from .file import DamagedError, connect, transaction

T = TypeVar("T")
Blob = tuple[int, int, bytes]  # a segment's number, checksum and data

SEGMENTS_STAMP = "segments_stamp"
_MOST_CATALOGUES = 8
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
    """The segments of a base, and what follows from their list alone."""

    def __init__(self, infos: list[SegmentInfo], names: list[str]) -> None:
        self.infos, self._names = infos, names
        self.finished = [info for info in infos if info.finished]
        self.open = [info for info in infos if not info.finished]
        self.last_us = latest(*(info.last_us for info in infos))

    @cached_property
    def names(self) -> dict[str, list[str]]:
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for one in self._names:
            for kind, names in json.loads(one).items():
                found[kind] |= dict.fromkeys(names)
        return {kind: list(names) for kind, names in found.items()}

    @cached_property
    def finished_stamps(self) -> Ints:
        return np.array([info.stamp for info in self.finished], np.int64)

    @cached_property
    def finished_digest(self) -> str:
        return hashlib.sha256(self.finished_stamps.tobytes()).hexdigest()


_catalogues: dict[int, Catalogue] = {}


class Revision(NamedTuple):
    """What people have said about a case."""

    corrected: str | None = None
    note: str | None = None
    barred: bool | None = None


class Snapshot:
    """A case is its events in one segment, if it has been folded yet, plus those in the inbox."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._catalogue: Catalogue | None = None

    def setting(self, key: str) -> Any:
        text = self.setting_text(key)
        return None if text is None else json.loads(text)

    def setting_text(self, key: str) -> str | None:
        found = file.rows(self.connection, "SELECT value FROM settings WHERE key = ?", key)
        return found[0][0] if found else None

    def setting_keys(self, prefix: str) -> list[str]:
        """Return the keys that begin with a prefix, without it."""
        keys = file.rows(self.connection, "SELECT key FROM settings")
        return [key.removeprefix(prefix) for (key,) in keys if key.startswith(prefix)]

    def catalogue(self) -> Catalogue:
        """Listing thousands of segments takes longer than a verdict, so it is done once for each
        state of them, which a random stamp names."""
        if self._catalogue is None:
            stamp = self.setting(SEGMENTS_STAMP)
            self._catalogue = _catalogues.get(stamp) or self._read_catalogue()
            if stamp is not None and stamp not in _catalogues:
                if len(_catalogues) >= _MOST_CATALOGUES:
                    _catalogues.clear()
                _catalogues[stamp] = self._catalogue
        return self._catalogue

    def _read_catalogue(self) -> Catalogue:
        column = schema.segments.c
        query = select(*(column[name] for name in SegmentInfo._fields), column.names)
        found = self.connection.execute(query.order_by(column.id)).all()
        return Catalogue(
            [SegmentInfo(*row[:-1]) for row in found], list(dict.fromkeys(row[-1] for row in found))
        )

    def segment_infos(self) -> list[SegmentInfo]:
        return self.catalogue().infos

    def has_cases(self) -> bool:
        return bool(self.segment_infos())

    def names(self, kind: str) -> list[str]:
        """The segments' "activities", "attributes" or "reserved" columns, as they first appear."""
        return self.catalogue().names.get(kind, [])

    def revisions(self) -> dict[str, Revision]:
        rows = file.rows(self.connection, "SELECT * FROM revisions")
        return {case: Revision(delay, note, bool(barred)) for case, delay, note, barred in rows}

    def blobs(self, numbers: Sequence[int]) -> list[Blob]:
        """Segments' numbers, checksums and bytes; `unpack` reads them, in any thread. One plain
        statement, since this thread must queue for the interpreter after each call of SQLite."""
        among_them = ",".join(str(int(number)) for number in numbers)
        query = f"SELECT id, checksum, data FROM segments WHERE id IN ({among_them})"
        found = {row[0]: (row[0], row[1], row[2]) for row in self.connection.exec_driver_sql(query)}
        if lost := set(numbers) - set(found):
            raise DamagedError(f"segment {min(lost)} of the case base is missing: restore a backup")
        return [found[number] for number in numbers]

    def segment(self, number: int) -> EventLog:
        return unpack(self.blobs([number])[0])

    def first_start_us(self) -> int | None:
        return self.connection.scalar(select(func.min(schema.case_rows.c.first_start_us)))

    def faults(self) -> list[str]:
        """The first things that SQLite finds wrong with the file."""
        said = self.connection.exec_driver_sql("PRAGMA integrity_check(10)").scalars()
        return [line for line in said if line != "ok"]

    def homes(self, ids: pa.StringArray) -> dict[int, pa.StringArray]:
        """Return the segments that may hold any of these cases, each with the ids in question."""
        hashes = stable_hash(ids)
        if not len(ids) or not len(entries := id_index.find(self.connection, hashes)):
            return {}
        known = np.flatnonzero(are_among(hashes, entries["hash"]))
        known = known[np.argsort(hashes[known])]
        entries = entries[np.argsort(entries["segment"], kind="stable")]
        first, stop = (hashes[known].searchsorted(entries["hash"], x) for x in ("left", "right"))
        ids = ids.take(to_arrow(known[ranges(first, stop - first)]))
        numbers, starts = np.unique(np.repeat(entries["segment"], stop - first), return_index=True)
        spans = pairwise([*starts.tolist(), len(ids)])
        return {n: ids[a:b] for n, (a, b) in zip(numbers.tolist(), spans, strict=True)}

    def each_segment(
        self, numbers: Sequence[int], work: Callable[[int, EventLog], T]
    ) -> Iterator[T]:
        """Call `work` with the number and the cases of each of these segments, on all cores."""

        def unpacked(blobs: list[Blob]) -> list[T]:
            return [work(blob[0], unpack(blob)) for blob in blobs]

        step = _SEGMENTS_AT_ONCE
        blobs = (self.blobs(numbers[i : i + step]) for i in range(0, len(numbers), step))
        return chain.from_iterable(in_order(unpacked, blobs))

    def stored(self, ids: pa.StringArray) -> EventLog:
        """Those of these cases that are in segments, without their events in the inbox."""
        homes = self.homes(ids)
        logs = self.each_segment(list(homes), lambda number, log: only(log, homes[number]))
        return EventLog.concat(list(logs))

    @cached_property
    def _arrived(self) -> EventLog:
        return inbox.read(self.connection)

    @cached_property
    def pending(self) -> EventLog:
        """The cases that have events in the inbox, whole."""
        new = self._arrived
        return extend(self.stored(new.ids), new) if len(new) else new

    def find(self, ids: pa.StringArray) -> EventLog:
        """Those of these cases that exist, whole."""
        return extend(self.stored(ids), only(self._arrived, ids))

    def current(self, segment_infos: Sequence[SegmentInfo]) -> Iterator[EventLog]:
        """The cases of these segments and of the inbox, whole, some segments at a time."""
        for chunk in chunks(segment_infos):
            log = unpack(*self.blobs([info.id for info in chunk]))
            yield without(log, self.pending.ids)
        yield self.pending

    def newest_us(self, now_us: int) -> int | None:
        """The time of the last event that is not in the future."""
        catalogue = self.catalogue()
        past_us, future = catalogue.last_us, []
        if past_us is not None and past_us > now_us:
            past_us = latest(*(info.last_us for info in catalogue.infos if info.last_us <= now_us))
            future = [info for info in catalogue.infos if info.last_us > now_us]
        return latest(
            past_us, *(newest_seen_us(log.events, now_us) for log in self.current(future))
        )


class Reader:
    """A connection that stays open, and so can tell when others have written."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def version(self) -> int:
        return int(self._connection.exec_driver_sql("PRAGMA data_version").scalar_one())

    def inbox_size(self) -> int:
        return inbox.size(self._connection)

    def has_unchecked(self) -> bool:
        return unchecked.exist(self._connection)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with transaction(self._connection):
            yield Snapshot(self._connection)


@contextmanager
def reading(path: Path) -> Iterator[Snapshot]:
    with connect(path) as connection, transaction(connection):
        yield Snapshot(connection)


def unpack(*blobs: Blob) -> EventLog:
    for number, checksum, data in blobs:
        if zlib.crc32(data) != checksum:
            raise DamagedError(f"segment {number} of the case base is damaged: restore a backup")
    return segments.decode(*(data for _, _, data in blobs))


def chunks(segment_infos: Iterable[SegmentInfo]) -> Iterator[list[SegmentInfo]]:
    """Runs of segments that are worth one pass of array code."""
    chunk: list[SegmentInfo] = []
    for info in segment_infos:
        chunk.append(info)
        if sum(one.events for one in chunk) >= CHUNK_EVENTS:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def only(log: EventLog, ids: pa.StringArray) -> EventLog:
    return log.take(among(log.ids, ids))


def without(log: EventLog, ids: pa.StringArray) -> EventLog:
    return log.take(~among(log.ids, ids)) if len(ids) else log
