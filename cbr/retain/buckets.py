"""Sort a stream of events into buckets of whole cases, spilling to disk, so that a load of any
size works on a small share of its events at a time."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa

from cbr.data.columns import latest
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.data.merge import Batch, merge, scatter
from cbr.data.merge.local_times import LocalMark, marks_in
from cbr.data.merge.snapshots import newest_seen_us
from cbr.data.parallel import MEMORY_BYTES, in_order
from cbr.data.reading.read import check_cases
from cbr.db.segments import PendingSegments, from_stream, to_stream
from cbr.db.writer import Writer
from cbr.model.survey import Survey

from .segment_builder import SegmentBuilder

COUNT = 64
SMALL_EVENTS = 1_000_000  # up to here, one bucket

_Piece: TypeAlias = pa.Table | tuple[int, int]  # in memory, or its place and size in the spill file


class Buckets:
    """Reads all of `batches` at once. The spill file has no name, so a kill leaves nothing."""

    def __init__(self, batches: Iterable[Batch], folder: Path, jobs: int, now_us: int) -> None:
        self.events = 0
        self.newest_us: int | None = None
        self.marks: set[LocalMark] = set()
        self._now_us, self._folder = now_us, folder
        self._pieces: list[list[tuple[int, _Piece]]] = [[] for _ in range(COUNT)]
        self._held, self._lock = 0, threading.Lock()
        self._file: IO[bytes] | None = None
        stream, first = map(self._counted, batches), []
        for batch in stream:
            first.append(batch)
            if self.events > SMALL_EVENTS:
                break
        else:
            self._pieces = [[(batch.source, batch.table) for batch in first]]
            return
        for part in (first, stream):
            for source, pieces in in_order(self._scatter, part, jobs):
                for bucket, piece in pieces.items():
                    self._pieces[bucket].append((source, piece))

    def __len__(self) -> int:
        return len(self._pieces)

    def log(self, bucket: int) -> EventLog:
        return merge(Batch(source, self._table(piece)) for source, piece in self._pieces[bucket])

    def whole(self, bucket: int) -> EventLog:
        log = self.log(bucket)
        check_cases(log)
        return log

    @property
    def at_once(self) -> int:
        """How many buckets may be worked on together. Each takes several times its size."""
        return max(1, min(len(self), MEMORY_BYTES * len(self) // max(1, 2 * self._held)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _counted(self, batch: Batch) -> Batch:
        self.events += batch.table.num_rows
        self.marks |= marks_in(batch.table)
        newest_us = newest_seen_us(batch.table, self._now_us)
        self.newest_us = latest(self.newest_us, newest_us)
        return batch

    def _scatter(self, batch: Batch) -> tuple[int, dict[int, _Piece]]:
        with self._lock:
            self._held += batch.table.nbytes
            spill = self._held > MEMORY_BYTES
        pieces = scatter(batch.table, COUNT).items()
        return batch.source, {i: self._spill(to_stream(p)) if spill else p for i, p in pieces}

    def _spill(self, data: pa.Buffer) -> tuple[int, int]:
        try:
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                return self._file.seek(0, 2), self._file.write(data)
        except OSError as error:
            raise InputError(
                f"cannot write temporary data in {self._folder} ({error.strerror}); nothing changed"
            ) from error

    def _table(self, piece: _Piece) -> pa.Table:
        if not isinstance(piece, tuple):
            return piece
        assert self._file
        with self._lock:
            self._file.seek(piece[0])
            data = self._file.read(piece[1])
        return from_stream(data)


def store_logs(
    writer: Writer, builder: SegmentBuilder, items: Iterable[Any], read: Any, workers: int
) -> Survey:
    """Store the whole cases that `read` gives for each item, and survey them."""

    def prepare(item: Any) -> tuple[PendingSegments, Survey]:
        log = read(item)
        return builder.pending(log), builder.survey(log)

    def surveyed() -> Iterator[PendingSegments]:
        for pending, survey in in_order(prepare, items, workers):
            total.add(survey)
            yield pending

    total = Survey()
    writer.put(surveyed())
    return total
