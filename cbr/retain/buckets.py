"""Sort loose events into buckets by their case, so that merging works on a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data import parallel
from cbr.data.columns import Hashes
from cbr.data.files.spool import Spool
from cbr.data.log import EventLog
from cbr.data.merge import Batch, merge, scatter
from cbr.data.merge.partition import hashes_in
from cbr.data.parallel import in_order
from cbr.db.segments import from_stream, to_stream
from cbr.model.inferred_ends import SAMPLE_PARTS

COUNT = SAMPLE_PARTS  # so that a sample of the cases is the first buckets
SMALL_EVENTS = 1_000_000  # up to here, there is one bucket
STORED = -1  # the source of the events that the base has already


class Arrival(NamedTuple):
    """Where events stand in a load, which orders those of a case that share a time."""

    source: int
    place: int


_Piece = tuple[Arrival, Callable[[], pa.Table]]


class Buckets:
    """Events by the hash of their case's id."""

    def __init__(self, spool: Spool, jobs: int) -> None:
        self._spool, self._jobs = spool, jobs
        self._pieces: list[list[_Piece]] = [[]]
        self._events = self._bytes = 0

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, tables: Iterable[tuple[Arrival, pa.Table]]) -> None:
        pieces = (self._counted(*each) for each in tables if len(each[1]))
        if len(self) == 1:
            for piece in pieces:
                self._pieces[0].append(piece)
                if self._events > SMALL_EVENTS:
                    break
            else:
                return
            pieces = chain(self._pieces[0], pieces)  # type: ignore[assignment]
            self._pieces = [[] for _ in range(COUNT)]
        for scattered in in_order(self._scattered, pieces, self._jobs):
            for bucket, piece in scattered.items():
                self._pieces[bucket].append(piece)

    def log(self, bucket: int, stored: bool = False) -> EventLog:
        """Return a bucket's new events, or else its stored ones, each once."""
        pieces = sorted(self._pieces[bucket], key=lambda piece: piece[0])
        return merge(
            Batch(arrival.source, table())
            for arrival, table in pieces
            if (arrival.source == STORED) == stored
        )

    def hashes(self) -> Hashes:
        """Return the distinct hashes of the cases."""

        def of_bucket(pieces: list[_Piece]) -> Hashes:
            hashes = (hashes_in(table()) for _, table in pieces)
            return np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))

        return np.concatenate(list(in_order(of_bucket, self._pieces, self._jobs)))

    @property
    def workers(self) -> int:
        """How many buckets may be worked on at once. Each takes several times its size."""
        room = parallel.MEMORY_BYTES * len(self) // max(1, 2 * self._bytes)
        return max(1, min(self._jobs, room))

    def _counted(self, arrival: Arrival, table: pa.Table) -> _Piece:
        self._events += len(table)
        self._bytes += table.nbytes
        return arrival, lambda: table

    def _scattered(self, piece: _Piece) -> dict[int, _Piece]:
        arrival, table = piece
        return {n: (arrival, self._held(part)) for n, part in scatter(table(), COUNT).items()}

    def _held(self, table: pa.Table) -> Callable[[], pa.Table]:
        data = self._spool.hold(to_stream(table).to_pybytes())
        return lambda: from_stream(data())
