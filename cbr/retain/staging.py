"""Hold what a load has read until it is written: whole cases as segments, the rest in buckets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Hashes, are_in_sorted, latest, repeated, stable_hash
from cbr.data.errors import InputError
from cbr.data.files.spool import Spool
from cbr.data.infer.mapping.ends import evidence
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import EventLog
from cbr.data.merge import Batch
from cbr.data.merge.local_times import LocalMark, marks_in
from cbr.data.merge.partition import Partition, loosened
from cbr.data.merge.snapshots import newest_seen_us
from cbr.data.parallel import in_order
from cbr.db import segments
from cbr.db.case_rows import id_index
from cbr.db.snapshot import Snapshot
from cbr.model.inferred_ends import sample_of, sampled_parts, with_inferred_ends
from cbr.model.rules import Rules

from .buckets import STORED, Arrival, Buckets
from .segment_builder import BuiltCases, SegmentBuilder


class StagedChunk(NamedTuple):
    """A chunk's whole cases, ready to store, with the loose events before and after them."""

    source: int
    before: pa.Table
    built: BuiltCases | None
    after: pa.Table
    events: int
    newest_us: int | None
    marks: set[LocalMark]


@dataclass(frozen=True)
class Stager:
    """A worker's part in a load after reading: partition a chunk, and build its whole cases."""

    rules: Rules  # as stored
    changes: Mapping[str, Any]
    now_us: int

    def __call__(self, batch: Batch, memory: HeaderMemory) -> StagedChunk:
        source, before, whole, _, after = Partition.of(batch)
        built = None
        if len(whole):
            with suppress(InputError):  # it counts only if the cases are really whole
                built = SegmentBuilder(self._likely_rules(whole, memory), self.now_us).build(whole)
        if not built:
            before, after = batch.table, after[:0]
        newest_us = newest_seen_us(batch.table, self.now_us)
        summary = len(batch.table), newest_us, marks_in(batch.table)
        return StagedChunk(source, before, built, after, *summary)

    def _likely_rules(self, log: EventLog, memory: HeaderMemory) -> Rules:
        """Return the rules with the ends that these cases show. Mostly the whole load agrees."""
        counted = partial(evidence, memory.products, log)
        sample = partial(sample_of, sampled_parts(8 * len(log.case)), log)
        changes = with_inferred_ends(
            self.rules, self.changes, memory, counted, sample, may_refuse=False, quiet=True
        )
        return self.rules.changed(changes)


class WholeCases(NamedTuple):
    """The whole cases of a chunk."""

    arrival: Arrival
    hashes: Hashes
    built: Callable[[], BuiltCases]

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
        self._stored = np.empty(0, id_index.ENTRY)
        self.buckets.add(self._loose_events(chunks))

    def gather_shared(self, snapshot: Snapshot) -> None:
        """Move the cases that occur in several chunks, or in the base too, to the buckets."""
        if not self.whole and not snapshot.has_cases():
            return
        hashes = np.concatenate([self.buckets.hashes(), *(part.hashes for part in self.whole)])
        self._stored = id_index.find(snapshot.connection, hashes)
        shared = np.union1d(repeated(hashes), self._stored["hash"])

        def split(part: WholeCases) -> tuple[WholeCases | None, pa.Table | None]:
            if not (is_shared := are_in_sorted(part.hashes, shared)).any():
                return part, None
            log, kept = part.log(), None
            if not is_shared.all():
                built = part.built().builder.build(log.take(~is_shared))
                kept = WholeCases(part.arrival, built.hashes, self._spool.hold(built))
            return kept, loosened(log.take(is_shared))

        def taken_out(parts: list[WholeCases]) -> Iterator[tuple[Arrival, pa.Table]]:
            for part, (kept, table) in zip(parts, in_order(split, parts, self.jobs), strict=True):
                self.whole += [kept] if kept else []
                if table is not None:
                    yield part.arrival, table

        if len(shared):
            parts, self.whole = self.whole, []
            self.buckets.add(taken_out(parts))

    def add_stored(self, snapshot: Snapshot) -> None:
        """Put the stored events of the shared cases in the buckets. Each segment is read once."""
        hashes = np.sort(self._stored["hash"])

        def shared_events(number: int, log: EventLog) -> tuple[Arrival, pa.Table]:
            shared = log.take(are_in_sorted(stable_hash(log.ids), hashes))
            return Arrival(STORED, number), shared.to_table()

        numbers = np.unique(self._stored["segment"]).tolist()
        self.buckets.add(snapshot.each_segment(numbers, shared_events))

    def each_log(
        self, work: Callable[[EventLog], Any], buckets: int | None = None
    ) -> Iterator[Any]:
        """Apply `work` to the new cases on all cores, leaving out all but the first `buckets`."""
        numbers = range(len(self.buckets))[:buckets]
        reads: list[Callable[[], EventLog]]
        reads = [*(x.log for x in self.whole), *(partial(self.buckets.log, n) for n in numbers)]
        return in_order(lambda read: work(read()), reads, self.buckets.workers)

    def _loose_events(
        self, chunks: Iterable[Callable[[], StagedChunk]]
    ) -> Iterator[tuple[Arrival, pa.Table]]:
        for number, held in enumerate(chunks):
            source, before, built, after, events, newest_us, marks = held()
            self.events, self.newest_us = self.events + events, latest(self.newest_us, newest_us)
            self.marks |= marks
            if built:
                arrival = Arrival(source, 3 * number + 1)
                self.whole.append(WholeCases(arrival, built.hashes, partial(_built_of, held)))
            yield Arrival(source, 3 * number), before
            yield Arrival(source, 3 * number + 2), after


def _built_of(held: Callable[[], StagedChunk]) -> BuiltCases:
    built = held().built
    assert built
    return built
