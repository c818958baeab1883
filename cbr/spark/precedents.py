"""A history at one moment, as a part of the index in each partition. Only each part's top k, the
fit's sample and the open cases ever reach the driver."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import among
from cbr.data.log import EventLog
from cbr.db.snapshot import CHUNK_EVENTS, Revision
from cbr.fitting.fits import LEARNERS, fit_name
from cbr.fitting.sample import bounds_of, merged_hashes, sample_of, smallest_hashes, within
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import with_best_twin
from cbr.measures.encode import EncodedQueries
from cbr.measures.measure import Fit
from cbr.model.cases import Cases
from cbr.model.precedents import Precedents
from cbr.model.rules import Rules
from cbr.retrieve.cache import Cache, DamagedCacheError, digest
from cbr.retrieve.index import Coded, Part, build, index_key
from cbr.retrieve.search import merge, search

from .cluster import carried
from .grouping import packed, unpacked
from .partitions import Partitions


class SparkPrecedents:
    """Cases are seen at `at_us`. Fits see them at `fit_us`, as a case base's would."""

    def __init__(self, partitions: Partitions, rules: Rules, at_us: int, fit_us: int) -> None:
        self._partitions, self.wanted = partitions, (rules, at_us, fit_us)
        self._key = digest(partitions.key, rules.shaping())
        self.revisions: dict[str, Revision] = {}
        self.backend_used = "spark"
        self._cases = partitions.logs.map(partial(_seen, rules, at_us))
        self._fits: dict[str, Any] = {}
        self._parts: dict[str, Any] = {}

    @cached_property
    def open(self) -> Cases:
        rules, at_us, _ = self.wanted
        cache, key = self._partitions.cache, digest(self._key, at_us)
        if cached := cache.read(fit_name("open", rules), key):
            blobs = [array.tobytes() for array in cached[1].values()]
        else:
            blobs = self._cases.flatMap(lambda c: packed(c.log.take(~c.finished))).collect()
            arrays = {str(i): np.frombuffer(blob, np.uint8) for i, blob in enumerate(blobs)}
            cache.write(fit_name("open", rules), key, None, arrays)
        return Cases.at(unpacked(blobs), rules, at_us)

    def fit(self, name: str) -> Any:
        if name not in self._fits:
            data = self._partitions.kept(
                f"{fit_name(name, self.wanted[0])}.fit",
                (self._key, self.wanted[2]),
                partial(self._learn, name),
            )
            self._fits[name] = LEARNERS[name].from_data(data)
        return self._fits[name]

    def foresee(self, name: str) -> None:
        return

    def expect(self, measure: str, queries: int, backend: Backend) -> None:
        self.prepare(measure)

    def prepare(self, measure: str) -> None:
        from pyspark import StorageLevel

        if measure in self._parts:
            return
        partitions, (rules, at_us, fit_us) = self._partitions, self.wanted
        place = (
            partitions.cache.fork(held=False),
            f"{fit_name(self.fit(measure).name, rules)}.index",
        )
        key = index_key(digest(self._key, at_us, fit_us, measure), rules)
        kept = partitions.cluster.context.parallelize(range(partitions.count), partitions.count)
        if partitions.cache.folder and all(kept.map(partial(_is_kept, *place, key)).collect()):
            self._parts[measure] = kept.map(partial(_kept, *place, key))
            return
        code = partial(_coded, self.fit(measure), *place, key)
        self._parts[measure] = self._cases.mapPartitionsWithIndex(code)
        self._parts[measure].persist(StorageLevel.MEMORY_AND_DISK).count()

    def retrieve(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents:
        self.prepare(measure)
        shared = self._partitions.cluster.context.broadcast(encoded)
        try:
            lists = self._parts[measure].map(lambda arrays: _answer(arrays, shared.value, backend))
            found, twins = lists.treeReduce(
                lambda a, b: (merge([a[0], b[0]], shared.value).compact(), a[1] | b[1])
            )
        finally:
            shared.destroy()
        self.backend_used = f"spark ({', '.join(sorted(twins))})"
        return found

    def find(self, ids: pa.StringArray) -> Cases:
        found = self._cases.map(lambda cases: cases.take(among(cases.log.ids, ids)))
        return Cases.concat(found.filter(len).collect(), self.wanted[0])

    def active_since(self, since_us: int) -> Cases:
        return Cases.concat([self.open, self.finished_since(since_us)], self.wanted[0])

    def finished_since(self, since_us: int) -> Cases:
        found = self._cases.map(lambda cases: cases.ended_since(since_us))
        return Cases.concat(found.filter(len).collect(), self.wanted[0])

    def release(self) -> None:
        for parts in self._parts.values():
            parts.unpersist()

    @cached_property
    def sample(self) -> Cases:
        """Its largest hashes are found first, so that no other case travels."""
        rules, _, fit_us = self.wanted
        cases = self._partitions.logs.map(partial(_seen, rules, fit_us))
        bounds = bounds_of(cases.map(smallest_hashes).treeReduce(merged_hashes))
        return sample_of(cases.map(partial(within, bounds=bounds)).collect(), rules)

    def _learn(self, name: str) -> dict[str, Any]:
        return LEARNERS[name].learn(self.sample).to_data()


@carried()
def _seen(rules: Rules, at_us: int, log: EventLog) -> Cases:
    return Cases.at(log, rules, at_us)


@carried()
def _coded(
    fit: Fit, cache: Cache, name: str, key: str, number: int, own: Iterator[Cases]
) -> list[Any]:
    past = next(iter(own)).precedents()
    shares = np.array_split(np.arange(len(past)), 1 + len(past.log.case) // CHUNK_EVENTS)
    arrays = build(fit, [Coded.of(fit, past.take(share)) for share in shares]).arrays
    cache.write(f"{name}.{number}", key, None, arrays)
    return [arrays]


def _kept(cache: Cache, name: str, key: str, number: int) -> Any:
    if (cached := cache.read(f"{name}.{number}", key)) is None:
        raise DamagedCacheError(f"{name}.{number} has changed in {cache.folder}")
    return cached[1]


def _is_kept(cache: Cache, name: str, key: str, number: int) -> bool:
    try:
        return bool(list(_kept(cache, name, key, number).values()))
    except DamagedCacheError:
        return False


@carried()
def _answer(arrays: Any, encoded: EncodedQueries, backend: Backend) -> tuple[Precedents, set[str]]:
    part = Part(arrays)
    work = partial(search, part, np.zeros(len(part), np.bool_), encoded)
    found, twin = with_best_twin(backend, len(part), len(encoded.ids), lambda t: work(t).compact())
    return found, {twin}
