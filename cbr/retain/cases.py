"""The `CaseStore` of a case base."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.cycles import to_case_ids
from cbr.data.columns import is_in, to_arrow
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.data.parallel import map_in_order
from cbr.db.snapshot import Blob, SegmentInfo, Snapshot, batch_segments, unpack, without_cases
from cbr.retrieve.cache import Cache, digest
from cbr.sla.clock import FOREVER, now_us
from cbr.sla.rules import Rules
from cbr.stores.models import storage_name
from cbr.stores.training_view import WithTrainingView
from cbr.training.sample import Sample, draw_sample
from cbr.training.stable_sample import checksum, draw_stable_sample, pool_bound

from .pool import read_pool
from .revisions import read_sla_revisions

T = TypeVar("T")


class SqliteCases(WithTrainingView):
    """A base's cases at its newest event or later. Use it only while the snapshot is open.

    Finished cases lie in finished segments, which are many and rarely change. Open segments and
    the inbox hold all the others, including some that have finished since they were stored.
    """

    def __init__(self, snapshot: Snapshot, rules: Rules, at_us: int, cache: Cache) -> None:
        self.snapshot, self.rules, self.at_us, self.cache = snapshot, rules, at_us, cache
        self.revisions = read_sla_revisions(snapshot, rules, at_us)
        self.catalogue = snapshot.get_catalogue()

    def with_rules(self, rules: Rules) -> SqliteCases:
        return SqliteCases(self.snapshot, rules, self.at_us, self.cache)

    @cached_property
    def unindexed(self) -> Cases:
        """The cases of the open segments and the inbox. Some may have finished by now."""
        return Cases.at(self._unindexed_log, self.rules, self.at_us)

    @cached_property
    def open(self) -> Cases:
        return self.unindexed.take(~self.unindexed.finished)

    @cached_property
    def sample(self) -> Sample:
        if self._stable_sample:
            return self._stable_sample
        name, key = storage_name("sample", self.rules), self._finished_key
        if (finished := self.cache.recall(name, key)) is None:
            batches = self.map_finished(lambda cases, *_: cases, self.catalogue.finished)
            finished = self.cache.hold(name, key, draw_sample(batches, self.rules))
        return Sample(draw_sample([finished, self._stored_open()], self.rules))

    def fingerprint(self, with_open_cases: bool) -> str:
        if self._pool_bound and (stable := self._stable_fingerprint()):
            return stable
        # A case in an open segment may have finished under a named SLA, or by inactivity.
        if with_open_cases or self.rules.scope or self.rules.quiet_after:
            return self._finished_key + self._open_key
        return self._finished_key

    def find(self, ids: pa.StringArray) -> Cases:
        if not self.rules.repeats:
            return self.find_cycles(ids)
        cycles = self.find_cycles(to_case_ids(ids).unique())
        return cycles.take(is_in(cycles.log.ids, ids))

    def find_cycles(self, ids: pa.StringArray) -> Cases:
        """Return every cycle of these cases."""
        return Cases.at(self.snapshot.read_cases(ids), self.rules, self.at_us)

    def finished_since(self, since_us: int) -> Cases:
        stored = self._without_inbox(self._read_finished_since(since_us))
        return Cases.concat([stored, self.unindexed.ended_since(since_us)], self.rules)

    def active_since(self, since_us: int) -> Cases:
        # Every forecast may need these. The cached ones serve if they reach back to `since_us`, but
        # at most a week further.
        since_us -= since_us % DAY
        name, key = storage_name("active", self.rules), self._finished_key
        held = self.cache.recall(name, key)  # a time, and the cases that finished since
        if held is None or not since_us - 7 * DAY <= held[0] <= since_us:
            held = self.cache.hold(name, key, (since_us, self._read_finished_since(since_us)))
        return Cases.concat([self._without_inbox(held[1]), self.unindexed], self.rules)

    def ids_with_later_events(self) -> list[str]:
        """Return the cases that have an event after the moment."""
        log = self._unindexed_log
        return log.ids.filter(to_arrow(log.time_us[log.offsets[1:] - 1] > self.at_us)).to_pylist()

    def count_unfinished(self) -> int:
        """Count the open cases, and those that are yet to begin."""
        return len(self._unindexed_log) - int(self.unindexed.finished.sum())

    def map_finished(
        self,
        work: Callable[[Cases, pa.StringArray, list[SegmentInfo]], T],
        infos: list[SegmentInfo],
    ) -> Iterator[T]:
        """Call `work` on finished segments, a few at a time and on all cores.

        It gets their cases, all their ids (even those that the SLA does not cover), and the
        segments.
        """

        def run(job: tuple[list[SegmentInfo], list[Blob]]) -> T:
            log = unpack(*job[1])
            return work(Cases.at(log, self.rules, FOREVER), log.ids, job[0])

        read = self.snapshot.read_blobs
        jobs = ((chunk, read([info.id for info in chunk])) for chunk in batch_segments(infos))
        return map_in_order(run, jobs)

    @cached_property
    def _open_segments(self) -> EventLog:
        # They stay decoded, since a monitor asks for them many times a second.
        if (stored := self.cache.recall("open", self._open_key)) is None:
            numbers = ([info.id for info in chunk] for chunk in batch_segments(self.catalogue.open))
            blobs = map(self.snapshot.read_blobs, numbers)
            logs = list(map_in_order(lambda batch: unpack(*batch), blobs))
            stored = self.cache.hold("open", self._open_key, EventLog.concat(logs))
        return stored

    @cached_property
    def _unindexed_log(self) -> EventLog:
        pending = self.snapshot.pending
        return EventLog.concat([without_cases(self._open_segments, pending.ids), pending])

    @cached_property
    def _open_key(self) -> str:
        return digest([info.stamp for info in self.catalogue.open])

    @cached_property
    def _finished_key(self) -> str:
        return digest(self.rules.training_settings(), self.catalogue.finished_digest)

    @cached_property
    def _stored_us(self) -> int:
        """The time of the newest event in a segment. Models are not trained on the inbox."""
        return self.snapshot.find_newest_us(now_us()) or 0

    def _stored_open(self) -> Cases:
        """Return the cases of the open segments as of `_stored_us`. Some may have finished."""
        if self.at_us == self._stored_us and not len(self.snapshot.pending):
            return self.unindexed
        return Cases.at(self._open_segments, self.rules, self._stored_us)

    @cached_property
    def _pool_bound(self) -> int | None:
        return pool_bound(self.catalogue.cases)

    @cached_property
    def _stable_sample(self) -> Sample | None:
        if not (bound := self._pool_bound):
            return None
        pool, stored = read_pool(self.snapshot, self.cache, bound), self._stored_open()
        still_open = stored.take(~stored.finished)
        return draw_stable_sample(pool, bound, self.rules, self._stored_us, still_open)

    def _stable_fingerprint(self) -> str:
        """Return a digest of the stable sample, or "" if there is none. It is cached."""
        name = storage_name("fingerprint", self.rules)
        key = self._finished_key + self._open_key
        if (known := self.cache.recall(name, key) or self.cache.read(name, key)) is None:
            sample = self._stable_sample
            known = digest(self.rules.training_settings(), checksum(sample)) if sample else "", {}
            self.cache.write(name, key, *known)
        return str(self.cache.hold(name, key, known)[0])

    def _read_finished_since(self, since_us: int) -> Cases:
        infos = [info for info in self.catalogue.finished if info.last_us >= since_us]
        batches = self.map_finished(lambda cases, *_: cases.ended_since(since_us), infos)
        return Cases.concat(list(batches), self.rules)

    def _without_inbox(self, cases: Cases) -> Cases:
        """Drop the cases that have newer events in the inbox."""
        return cases.take(~is_in(cases.case_ids, self.snapshot.pending.ids))
