"""The finished segments of a base: their sample, their index, and what an older index misses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, among, stable_hash
from cbr.data.log import offsets_of
from cbr.data.parallel import in_order
from cbr.db.case_rows import id_index
from cbr.db.snapshot import Blob, SegmentInfo, Snapshot, chunks, unpack
from cbr.fitting.sample import POOL_CASES, likely_bound, sample_of
from cbr.kernels.backends import Backend
from cbr.measures.measure import Fit
from cbr.model.cases import Cases
from cbr.model.clock import FOREVER
from cbr.model.rules import Rules
from cbr.retrieve.cache import Arrays
from cbr.retrieve.index import Coded, Part, built

T = TypeVar("T")

STALE_CASES = 50_000  # with more changed cases than this, and a tenth of all, build anew


class FinishedSegments:
    """Each part of an index remembers its segments, so a changed segment masks its old rows."""

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self._snapshot, self._rules, self._catalogue = snapshot, rules, snapshot.catalogue()
        self.infos = self._catalogue.finished

    @property
    def cases(self) -> int:
        return sum(info.cases for info in self.infos)

    def sample(self) -> Cases:
        if limit := likely_bound(self.cases):
            numbers = id_index.segments_up_to(self._snapshot.connection, limit)
            infos = [info for info in self.infos if info.id in numbers]
            likely = list(self._each(infos, lambda cases, *_: cases, limit))
            hashes = (stable_hash(cases.precedents().log.ids) for cases in likely)
            if sum(np.count_nonzero(some <= limit) for some in hashes) >= POOL_CASES:
                return sample_of([Cases.concat(likely, self._rules)], self._rules)
        return sample_of(self._each(self.infos, lambda cases, *_: cases), self._rules)

    def ended_since(self, since_us: int) -> Cases:
        infos = [info for info in self.infos if info.last_us >= since_us]
        parts = self._each(infos, lambda cases, *_: cases.ended_since(since_us))
        return Cases.concat(list(parts), self._rules)

    def index(self, fit: Fit, infos: list[SegmentInfo], backend: Backend) -> Iterator[Arrays]:
        """The arrays of a part, as `built` gives them."""

        def code(cases: Cases, ids: pa.StringArray, own: list[SegmentInfo]) -> tuple[Coded, Ints]:
            """And how many precedents each segment has."""
            past, counts = cases.precedents(), np.array([info.cases for info in own], np.int64)
            if len(past) < len(ids):
                counts = np.diff(offsets_of(among(ids, past.log.ids))[offsets_of(counts)])
            return Coded.of(fit, past), counts

        none = Cases.concat([], self._rules)
        pieces = list(self._each(infos, code))
        coded, counts = zip(*pieces or [code(none, none.log.ids, [])], strict=True)
        stamps = np.array([info.stamp for info in infos], np.int64)
        return chain(
            built(fit, coded, backend), [{"stamps": stamps, "stamped": np.concatenate(counts)}]
        )

    def uncovered(self, parts: list[Part]) -> list[SegmentInfo]:
        stamps = self._catalogue.finished_stamps
        if np.array_equal(stamps, parts[0].arrays["stamps"]):
            return []
        covered = np.isin(stamps, np.concatenate([part.arrays["stamps"] for part in parts]))
        return [self.infos[i] for i in np.flatnonzero(~covered)]

    def outdated(self, part: Part) -> Flags:
        """For each of its cases."""
        if (dead := self._dead(part)).any():
            return np.repeat(dead, part.arrays["stamped"])
        return np.broadcast_to(False, len(part))

    def is_stale(self, main: Part) -> bool:
        new = sum(info.cases for info in self.uncovered([main]))
        dead = int(main.arrays["stamped"][self._dead(main)].sum())
        return new + dead > max(STALE_CASES, len(main) // 10)

    def _dead(self, part: Part) -> Flags:
        """For each segment that a part came from, whether it has changed since."""
        own, stamps = part.arrays["stamps"], self._catalogue.finished_stamps
        return (
            np.zeros(len(own), np.bool_) if np.array_equal(own, stamps) else ~np.isin(own, stamps)
        )

    def _each(
        self,
        infos: list[SegmentInfo],
        work: Callable[[Cases, pa.StringArray, list[SegmentInfo]], T],
        limit: int | None = None,
    ) -> Iterator[T]:
        """Work through segments on all cores, or through their cases with a hash within `limit`.

        `work` also gets the ids, with any that the rules leave out.
        """

        def unpacked(job: tuple[list[SegmentInfo], list[Blob]]) -> T:
            log = unpack(*job[1])
            log = log.take(stable_hash(log.ids) <= limit) if limit else log
            return work(Cases.at(log, self._rules, FOREVER), log.ids, job[0])

        read = self._snapshot.blobs
        return in_order(unpacked, ((run, read([x.id for x in run])) for run in chunks(infos)))
