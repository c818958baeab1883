"""The finished segments of a base: their sample, their index, and what an older index misses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, among, stable_hash
from cbr.data.log import offsets_of
from cbr.data.parallel import in_order
from cbr.db.snapshot import SegmentInfo, Snapshot, unpack
from cbr.fitting.sample import POOL_CASES, likely_bound, sample_of
from cbr.kernels.backends import Backend
from cbr.measures.igsl import Igsl
from cbr.measures.measure import Fit
from cbr.model.cases import Cases
from cbr.model.clock import FOREVER
from cbr.model.rules import Rules
from cbr.retrieve.cache import Arrays
from cbr.retrieve.index import Coded, Part, built

from .shares.prepared import Prepared
from .shares.runs import Run, runs

T = TypeVar("T")

STALE_CASES = 50_000  # with more changed cases than this, and a tenth of all, build anew


class FinishedSegments:
    """Each part of an index remembers its segments, so a changed segment masks its old rows."""

    def __init__(self, snapshot: Snapshot, rules: Rules, prepared: Sequence[Prepared] = ()) -> None:
        self._snapshot, self._rules, self._catalogue = snapshot, rules, snapshot.catalogue()
        self.infos, self._prepared = self._catalogue.finished, prepared

    @property
    def cases(self) -> int:
        return sum(info.cases for info in self.infos)

    def sample(self) -> Cases:
        if limit := likely_bound(self.cases):
            limit = min([limit, *(share.limit for share in self._prepared)])
            likely = list(self._each(self.infos, lambda cases, *_: cases, limit, Run.sample))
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

        def finish(run: Run) -> tuple[Coded, Ints]:
            return run.coded(cast(Igsl, fit)), np.diff(run.edges)

        none = Cases.concat([], self._rules)
        pieces = list(self._each(infos, code, None, finish if isinstance(fit, Igsl) else None))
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
        instead: Callable[[Run], T] | None = None,
    ) -> Iterator[T]:
        """Work through segments on all cores, or through their cases whose hashes are within a
        `limit`. `work` also gets the ids, with any that the rules leave out. Those that are
        prepared need no reading, if there is a way `instead`. Only this thread uses the connection.
        """

        def unpacked(own: list[SegmentInfo], blobs: list[Any]) -> T:
            log = unpack(*blobs)
            log = log.take(stable_hash(log.ids) <= limit) if limit else log
            return work(Cases.at(log, self._rules, FOREVER), log.ids, own)

        def job(run: Run | list[SegmentInfo]) -> Callable[[], T]:
            if isinstance(run, Run):
                assert instead
                return partial(instead, run)
            return partial(unpacked, run, self._snapshot.blobs([info.id for info in run]))

        return in_order(call, map(job, runs(infos, self._prepared if instead else ())))
