"""Hold what a load has read until it is written: whole cases as segments, the rest in buckets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Hashes, are_in_sorted, latest, repeated, stable_hash
from cbr.data.errors import InputError
from cbr.data.files.spool import Spool
from cbr.data.infer.mapping.ends import Evidence, evidence
from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.log import SNAPSHOT, EventLog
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

_KEPT_PARTS = 8  # of `SAMPLE_PARTS`; a load of some millions of events needs no more


class EndSigns(NamedTuple):
    """What some cases show about their ends: counts of the usual ones, and a sample."""

    evidence: Evidence
    sample: EventLog

    @staticmethod
    def of(log: EventLog, memory: HeaderMemory, parts: int) -> EndSigns:
        if memory.ticket_system and not log.column(SNAPSHOT).null_count:
            return EndSigns(Evidence(), EventLog.empty())  # a list's rows have said it all
        return EndSigns(evidence(memory.products, log), sample_of(parts, log).trimmed())


class StagedChunk(NamedTuple):
    """A chunk's whole cases, ready to store, with the loose events before and after them."""

    source: int
    before: pa.Table
    built: BuiltCases | None
    ends: EndSigns | None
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
        source, before, whole, after = Partition.of(batch)
        built = signs = None
        if len(whole):
            with suppress(InputError):  # it counts only if the cases are really whole
                rules, signs = self._likely_rules(whole, memory)
                built = SegmentBuilder(rules, self.now_us).build(whole)
        if not built:
            before, after = batch.table, after[:0]
        newest_us = newest_seen_us(batch.table, self.now_us)
        summary = len(batch.table), newest_us, marks_in(batch.table)
        return StagedChunk(source, before, built, signs, after, *summary)

    def _likely_rules(self, log: EventLog, memory: HeaderMemory) -> tuple[Rules, EndSigns | None]:
        """Return the rules with the ends that these cases show. Mostly the whole load agrees."""
        signs = cache(partial(EndSigns.of, log, memory, _KEPT_PARTS))
        looks = (lambda: signs().evidence), (lambda: signs().sample)
        changes = with_inferred_ends(
            self.rules, self.changes, memory, *looks, may_refuse=False, quiet=True
        )
        return self.rules.changed(changes), signs() if signs.cache_info().currsize else None


class WholeCases(NamedTuple):
    """The whole cases of a chunk."""

    arrival: Arrival
    hashes: Hashes
    built: Callable[[], BuiltCases]
    ends: Callable[[], EndSigns | None] = lambda: None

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
        shared = np.union1d(repeated(hashes), self._stored_hashes)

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
        hashes = self._stored_hashes

        def shared_events(number: int, log: EventLog) -> tuple[Arrival, pa.Table]:
            shared = log.take(are_in_sorted(stable_hash(log.ids), hashes))
            return Arrival(STORED, number), shared.to_table()

        # New rules may have moved the cases to other segments since they were gathered.
        numbers = np.unique(id_index.find(snapshot.connection, hashes)["segment"]).tolist()
        self.buckets.add(snapshot.each_segment(numbers, shared_events))

    def logs(self) -> Iterator[EventLog]:
        """Yield the new events of all cases, some whole cases at a time."""
        yield from in_order(WholeCases.log, self.whole, self.jobs)
        yield from in_order(self.buckets.log, range(len(self.buckets)), self.buckets.workers)

    def end_signs(self, memory: HeaderMemory) -> EndSigns:
        """Return what the new cases show about their ends, however they were chunked."""
        parts = sampled_parts(self.events)

        def of_chunk(part: WholeCases) -> EndSigns:
            if not (signs := part.ends()) or parts > _KEPT_PARTS:
                return EndSigns.of(part.log(), memory, parts)
            return signs._replace(sample=sample_of(parts, signs.sample).trimmed())

        def of_bucket(number: int) -> EndSigns:
            return EndSigns.of(self.buckets.log(number), memory, parts)

        numbers = range(len(self.buckets))[: None if memory.products else parts]
        signs = [*in_order(of_chunk, self.whole, self.jobs)]
        signs += in_order(of_bucket, numbers, self.buckets.workers)
        counts = sum((each.evidence for each in signs), Evidence())
        return EndSigns(counts, EventLog.concat([each.sample for each in signs]))

    def _loose_events(
        self, chunks: Iterable[Callable[[], StagedChunk]]
    ) -> Iterator[tuple[Arrival, pa.Table]]:
        for number, held in enumerate(chunks):
            source, before, built, _, after, events, newest_us, marks = held()
            self.events, self.newest_us = self.events + events, latest(self.newest_us, newest_us)
            self.marks |= marks
            if built:
                parts = partial(_field, held, "built"), partial(_field, held, "ends")
                self.whole.append(WholeCases(Arrival(source, 3 * number + 1), built.hashes, *parts))
            yield Arrival(source, 3 * number), before
            yield Arrival(source, 3 * number + 2), after


def _field(held: Callable[[], StagedChunk], name: str) -> Any:
    return getattr(held(), name)
