"""Hold what a load has read until it is written.

Cases that lie whole within a chunk are already segments. All other events are sorted into buckets
by case, so that merging needs only a few buckets in memory at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.inferred_ends import SAMPLE_PARTS, sample_by_hash, sampled_parts, with_inferred_ends
from cbr.data import parallel
from cbr.data.columns import Hashes, find_duplicates, is_in_sorted, max_time, stable_hash
from cbr.data.errors import InputError
from cbr.data.files import Spool
from cbr.data.infer.mapping.ends import EndEvidence, count_end_evidence
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge, split_into_buckets
from cbr.data.merge.local_times import LocalMark, collect_marks
from cbr.data.merge.partition import PartitionedBatch, hash_case_ids, to_loose_events
from cbr.data.merge.snapshots import find_newest_seen_us
from cbr.data.parallel import map_in_order
from cbr.db import id_index, segments
from cbr.db.segments import from_stream, to_stream
from cbr.db.snapshot import Snapshot
from cbr.sla.rules import Rules

from .segment_builder import BuiltCases, SegmentBuilder

_KEPT_PARTS = 8  # of `SAMPLE_PARTS`; a load of some millions of events needs no more
COUNT = SAMPLE_PARTS  # so that a sample of the cases is the first buckets
SMALL_EVENTS = 1_000_000  # up to here, there is one bucket
STORED = -1  # the source of the events that the base has already


class EndSummary(NamedTuple):
    """What some cases show about their ends: counts of the usual ones, and a sample."""

    evidence: EndEvidence
    sample: EventLog

    @staticmethod
    def from_log(log: EventLog, memory: HeaderMemory, parts: int) -> EndSummary:
        if memory.ticket_system and not log.column(SNAPSHOT).null_count:
            return EndSummary(EndEvidence(), EventLog.empty())  # a list's rows have said it all
        return EndSummary(
            count_end_evidence(memory.products, log), sample_by_hash(parts, log).trim_dictionaries()
        )


class StagedChunk(NamedTuple):
    """A chunk's whole cases, ready to store, with the loose events before and after them."""

    source: int
    before: pa.Table
    built: BuiltCases | None
    ends: EndSummary | None
    after: pa.Table
    events: int
    newest_us: int | None
    marks: set[LocalMark]


@dataclass(frozen=True)
class ChunkStager:
    """The work on a chunk after reading: partition it, and build segments of its whole cases."""

    rules: Rules  # as stored
    changes: Mapping[str, Any]
    now_us: int

    def __call__(self, batch: EventBatch, memory: HeaderMemory) -> StagedChunk:
        source, before, whole, after = PartitionedBatch.from_batch(batch)
        built = ends_seen = None
        if len(whole):
            with suppress(InputError):  # it counts only if the cases are really whole
                rules, ends_seen = self._likely_rules(whole, memory)
                built = SegmentBuilder(rules, self.now_us).build(whole)
        if not built:
            before, after = batch.table, after[:0]
        newest_us = find_newest_seen_us(batch.table, self.now_us)
        summary = len(batch.table), newest_us, collect_marks(batch.table)
        return StagedChunk(source, before, built, ends_seen, after, *summary)

    def _likely_rules(self, log: EventLog, memory: HeaderMemory) -> tuple[Rules, EndSummary | None]:
        """Return the rules with the ends that these cases show. Mostly the whole load agrees."""
        ends_seen = cache(partial(EndSummary.from_log, log, memory, _KEPT_PARTS))
        looks = (lambda: ends_seen().evidence), (lambda: ends_seen().sample)
        changes = with_inferred_ends(
            self.rules, self.changes, memory, *looks, may_refuse=False, quiet=True
        )
        return self.rules.with_changes(
            changes
        ), ends_seen() if ends_seen.cache_info().currsize else None


class WholeCases(NamedTuple):
    """The whole cases of a chunk."""

    arrival: Arrival
    hashes: Hashes
    built: Callable[[], BuiltCases]
    ends: Callable[[], EndSummary | None] = lambda: None

    def log(self) -> EventLog:
        return segments.decode(*(new.segment.data for new in self.built().segments))


class StagedCases:
    """All cases of a load. After `gather_shared`, each is in one chunk or in one bucket."""

    def __init__(
        self, chunks: Iterable[Callable[[], StagedChunk]], spool: Spool, jobs: int
    ) -> None:
        self.events = 0
        self.newest_us: int | None = None
        self.marks: set[LocalMark] = set()
        self.whole: list[WholeCases] = []
        self.buckets = Buckets(spool, jobs)
        self._spool, self.jobs = spool, jobs
        self._stored_hashes: Hashes = np.empty(0, np.uint64)
        self.buckets.add(self._loose_events(chunks))

    def gather_shared(self, snapshot: Snapshot) -> None:
        """Move the cases that occur in several chunks, or in the base too, to the buckets."""
        if not self.whole and not snapshot.has_cases():
            return
        hashes = np.concatenate([self.buckets.hashes(), *(part.hashes for part in self.whole)])
        if snapshot.has_cases():
            self._stored_hashes = np.sort(id_index.find(snapshot.connection, hashes)["hash"])
        shared = np.union1d(find_duplicates(hashes), self._stored_hashes)

        def split(part: WholeCases) -> tuple[WholeCases | None, pa.Table | None]:
            if not (is_shared := is_in_sorted(part.hashes, shared)).any():
                return part, None
            log, kept = part.log(), None
            if not is_shared.all():
                built = part.built().builder.build(log.take(~is_shared))
                kept = WholeCases(part.arrival, built.hashes, self._spool.hold(built))
            return kept, to_loose_events(log.take(is_shared))

        def taken_out(parts: list[WholeCases]) -> Iterator[tuple[Arrival, pa.Table]]:
            for part, (kept, table) in zip(
                parts, map_in_order(split, parts, self.jobs), strict=True
            ):
                self.whole += [kept] if kept else []
                if table is not None:
                    yield part.arrival, table

        if len(shared):
            parts, self.whole = self.whole, []
            self.buckets.add(taken_out(parts))

    def add_stored(self, snapshot: Snapshot) -> None:
        """Put the stored events of the shared cases in the buckets. Each segment is read once."""
        hashes = self._stored_hashes

        def shared_events(number: int, log: EventLog) -> tuple[Arrival, pa.Table]:
            shared = log.take(is_in_sorted(stable_hash(log.ids), hashes))
            return Arrival(STORED, number), shared.to_table()

        # New rules may have moved the cases to other segments since they were gathered.
        numbers = np.unique(id_index.find(snapshot.connection, hashes)["segment"]).tolist()
        self.buckets.add(snapshot.map_segments(numbers, shared_events))

    def logs(self) -> Iterator[EventLog]:
        """Yield the new events of all cases, some whole cases at a time."""
        yield from map_in_order(WholeCases.log, self.whole, self.jobs)
        yield from map_in_order(self.buckets.log, range(len(self.buckets)), self.buckets.workers)

    def summarise_ends(self, memory: HeaderMemory) -> EndSummary:
        """Return what the new cases show about their ends, however they were chunked."""
        parts = sampled_parts(self.events)

        def of_chunk(part: WholeCases) -> EndSummary:
            if not (ends_seen := part.ends()) or parts > _KEPT_PARTS:
                return EndSummary.from_log(part.log(), memory, parts)
            return ends_seen._replace(
                sample=sample_by_hash(parts, ends_seen.sample).trim_dictionaries()
            )

        def of_bucket(number: int) -> EndSummary:
            return EndSummary.from_log(self.buckets.log(number), memory, parts)

        numbers = range(len(self.buckets))[: None if memory.products else parts]
        ends_seen = [*map_in_order(of_chunk, self.whole, self.jobs)]
        ends_seen += map_in_order(of_bucket, numbers, self.buckets.workers)
        counts = sum((part.evidence for part in ends_seen), EndEvidence())
        return EndSummary(counts, EventLog.concat([part.sample for part in ends_seen]))

    def _loose_events(
        self, chunks: Iterable[Callable[[], StagedChunk]]
    ) -> Iterator[tuple[Arrival, pa.Table]]:
        for number, held in enumerate(chunks):
            source, before, built, _, after, events, newest_us, marks = held()
            self.events, self.newest_us = self.events + events, max_time(self.newest_us, newest_us)
            self.marks |= marks
            if built:
                parts = partial(_field, held, "built"), partial(_field, held, "ends")
                self.whole.append(WholeCases(Arrival(source, 3 * number + 1), built.hashes, *parts))
            yield Arrival(source, 3 * number), before
            yield Arrival(source, 3 * number + 2), after


def _field(held: Callable[[], StagedChunk], name: str) -> Any:
    return getattr(held(), name)


class Arrival(NamedTuple):
    """Where events stand in a load, which orders those of a case that share a time."""

    source: int
    place: int


_Piece = tuple[Arrival, Callable[[], pa.Table]]


class Buckets:
    """Events divided by the hash of their case's id."""

    def __init__(self, spool: Spool, jobs: int) -> None:
        self._spool, self._jobs = spool, jobs
        self._pieces: list[list[_Piece]] = [[]]
        self._events = self._bytes = 0

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, tables: Iterable[tuple[Arrival, pa.Table]]) -> None:
        """Add events. They stay in one bucket in memory until there are `SMALL_EVENTS`."""
        pieces = (self._counted(*entry) for entry in tables if len(entry[1]))
        if len(self) == 1:
            for piece in pieces:
                self._pieces[0].append(piece)
                if self._events > SMALL_EVENTS:
                    break
            else:
                return
            pieces = chain(self._pieces[0], pieces)  # type: ignore[assignment]
            self._pieces = [[] for _ in range(COUNT)]
        for scattered in map_in_order(self._scattered, pieces, self._jobs):
            for bucket, piece in scattered.items():
                self._pieces[bucket].append(piece)

    def log(self, bucket: int, stored: bool = False) -> EventLog:
        """Return a bucket's new events, or else its stored ones, each once."""
        pieces = sorted(self._pieces[bucket], key=lambda piece: piece[0])
        return merge(
            EventBatch(arrival.source, table())
            for arrival, table in pieces
            if (arrival.source == STORED) == stored
        )

    def hashes(self) -> Hashes:
        """Return the distinct hashes of the cases."""

        def of_bucket(pieces: list[_Piece]) -> Hashes:
            hashes = (hash_case_ids(table()) for _, table in pieces)
            return np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))

        return np.concatenate(list(map_in_order(of_bucket, self._pieces, self._jobs)))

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
        return {
            n: (arrival, self._held(part)) for n, part in split_into_buckets(table(), COUNT).items()
        }

    def _held(self, table: pa.Table) -> Callable[[], pa.Table]:
        data = self._spool.hold(to_stream(table).to_pybytes())
        return lambda: from_stream(data())
