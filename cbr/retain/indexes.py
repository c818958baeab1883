"""The `IndexStore` of a case base.

An index has a main part, which is cached on disk, and small parts in memory for the cases that
have finished since. Every part records the stamps of the segments that it came from. A segment
gets a new stamp when it changes, and its old rows are then skipped.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, tee

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Flags, Ints, find_positions, is_in, stable_hash, to_strings
from cbr.data.log import to_offsets
from cbr.db.snapshot import SegmentInfo
from cbr.kernels.backends import Backend
from cbr.measures.measure import Encoder
from cbr.retrieve.cache import Arrays
from cbr.retrieve.index import EncodedCases, IndexPart, build_arrays, index_key, max_arrays
from cbr.retrieve.search import LocalIndex
from cbr.stores.models import storage_name
from cbr.stores.protocols import TrainedPart

from .cases import SqliteCases

STALE_CASES = 50_000  # rebuild when more cases than this, and a tenth of all, have changed
SMALL_CASES = 3000  # a smaller part is built again together with the next cases
MAX_PARTS = 4


class SqliteIndexes:
    """Keeps each encoder's index up to date with the base.

    Unless it `may_rebuild`, it only adds small parts. The monitor uses that to leave slow rebuilds
    to a background thread.
    """

    def __init__(self, cases: SqliteCases, may_rebuild: bool) -> None:
        self._cases, self._may_rebuild = cases, may_rebuild

    def load_or_build(self, encoder: TrainedPart[Encoder], backend: Backend) -> LocalIndex:
        parts = [(part, self._outdated_cases(part)) for part in self.load_parts(encoder, backend)]
        return with_unindexed_cases(LocalIndex(parts), encoder.value, self._cases)

    def load_parts(self, encoder: TrainedPart[Encoder], backend: Backend) -> list[IndexPart]:
        """Load or build the parts that cover the finished segments, the main one first."""
        cache, (name, key) = self._cases.cache, self._cache_entry(encoder)
        parts: list[IndexPart] = cache.recall(name, key) or []
        if not parts and (cached := cache.read(name, key)):
            parts = [IndexPart(cached[1])]
        if not parts or (self._may_rebuild and self._is_stale(parts[0])):
            parts = [self._build_main(encoder, backend)]
        if self._may_rebuild and len(parts) > MAX_PARTS:
            parts = parts[:1]
        if self._uncovered(parts):
            parts = [parts[0], *(part for part in parts[1:] if len(part) >= SMALL_CASES)]
            arrays = self._build_arrays(encoder.value, self._uncovered(parts), "cpu")
            parts.append(IndexPart.from_arrays(arrays))
        return cache.hold(name, key, parts)

    def needs_rebuild(self, encoder: TrainedPart[Encoder]) -> bool:
        """Return whether the index in use has too many parts, or too many outdated cases."""
        parts = self._cases.cache.recall(*self._cache_entry(encoder))
        return bool(parts) and (len(parts) > MAX_PARTS or self._is_stale(parts[0]))

    def _cache_entry(self, encoder: TrainedPart[Encoder]) -> tuple[str, str]:
        rules = self._cases.rules
        name, key = storage_name(encoder.value.name, rules), index_key(encoder.key, rules)
        left_out = self._left_out
        return f"{name}.index", key + str(stable_hash(left_out).sum()) * bool(len(left_out))

    @cached_property
    def _left_out(self) -> pa.StringArray:
        """The cases that maintenance has barred. They are many, so the index leaves them out."""
        revisions = self._cases.revisions
        return to_strings([case for case, revision in revisions.items() if revision.bar_reason])

    def _build_main(self, encoder: TrainedPart[Encoder], backend: Backend) -> IndexPart:
        """Build the main part straight into the cache, or in memory if that cannot be written."""
        cache, infos = self._cases.cache, self._cases.catalogue.finished
        count = sum(info.cases for info in infos)
        logging.getLogger("cbr").info("indexing %s finished cases", f"{count:,}")
        name, key = self._cache_entry(encoder)
        groups, in_memory = tee(self._build_arrays(encoder.value, infos, backend))
        is_written = cache.stream(name, key, None, groups, max_arrays(encoder.value))
        cached = cache.read(name, key, is_fresh=is_written)
        return IndexPart(cached[1]) if cached else IndexPart.from_arrays(in_memory)

    def _build_arrays(
        self, encoder: Encoder, infos: list[SegmentInfo], backend: Backend
    ) -> Iterator[Arrays]:
        """Yield a part's arrays, and then each segment's stamp and number of precedents."""

        def encode(
            cases: Cases, ids: pa.StringArray, segments: list[SegmentInfo]
        ) -> tuple[EncodedCases, Ints]:
            past = cases.precedents()
            if len(self._left_out):
                past = past.take(~is_in(past.case_ids, self._left_out))
            counts = np.array([info.cases for info in segments], np.int64)
            if len(past) < len(ids) or cases.rules.repeats:
                segment = to_offsets(counts).searchsorted(
                    find_positions(past.case_ids, ids), "right"
                )
                counts = np.bincount(segment - 1, minlength=len(counts))
            return EncodedCases.from_cases(encoder, past), counts

        if not (pieces := list(self._cases.map_finished(encode, infos))):
            no_cases = Cases.concat([], self._cases.rules)
            pieces = [encode(no_cases, no_cases.log.ids, [])]
        encoded, counts = zip(*pieces, strict=True)
        stamps = np.array([info.stamp for info in infos], np.int64)
        origin = {"stamps": stamps, "stamped": np.concatenate(counts)}
        return chain(build_arrays(encoder, encoded, backend), [origin])

    def _uncovered(self, parts: list[IndexPart]) -> list[SegmentInfo]:
        """Return the finished segments that are in none of these parts."""
        catalogue = self._cases.catalogue
        if np.array_equal(catalogue.finished_stamps, parts[0].arrays["stamps"]):
            return []
        indexed = np.concatenate([part.arrays["stamps"] for part in parts])
        is_covered = np.isin(catalogue.finished_stamps, indexed)
        return [catalogue.finished[i] for i in np.flatnonzero(~is_covered)]

    def _changed_segments(self, part: IndexPart) -> Flags:
        """Flag the segments of a part that have changed since it was built."""
        indexed, current = part.arrays["stamps"], self._cases.catalogue.finished_stamps
        if np.array_equal(indexed, current):
            return np.zeros(len(indexed), np.bool_)
        return ~np.isin(indexed, current)

    def _outdated_cases(self, part: IndexPart) -> Flags:
        if (changed := self._changed_segments(part)).any():
            return np.repeat(changed, part.arrays["stamped"])
        return np.broadcast_to(False, len(part))

    def _is_stale(self, main: IndexPart) -> bool:
        new = sum(info.cases for info in self._uncovered([main]))
        outdated = int(main.arrays["stamped"][self._changed_segments(main)].sum())
        return new + outdated > max(STALE_CASES, len(main) // 10)


def with_unindexed_cases(index: LocalIndex, encoder: Encoder, cases: SqliteCases) -> LocalIndex:
    """Complete an index of finished segments with the inbox, the open segments and any bars."""
    index = index.without(cases.snapshot.pending.ids, cases.rules.repeats)
    if len(just_finished := cases.unindexed.precedents()):
        index = LocalIndex([*index.parts, *LocalIndex.build(encoder, [just_finished]).parts])
    return index.without_barred(cases.revisions, cases.rules.repeats)
