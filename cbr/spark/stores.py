"""The stores for cases and indexes on Spark. Each partition holds one part of the index.

The driver receives only the training cases, the open ones, each part's nearest cases, and those
that it asks for by id or by finishing time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.cases.precedents import Precedents
from cbr.data.columns import is_in
from cbr.data.log import EventLog
from cbr.db.snapshot import CHUNK_EVENTS, CaseRevision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import run_with_cpu_fallback
from cbr.measures.measure import Encoder
from cbr.measures.queries import EncodedQueries
from cbr.retrieve.cache import Arrays, Cache, DamagedCacheError, digest
from cbr.retrieve.index import EncodedCases, IndexPart, build_part, index_key
from cbr.retrieve.search import LocalIndex, merge_results
from cbr.sla.rules import Rules
from cbr.stores.models import storage_name
from cbr.stores.protocols import Stores, TrainedPart
from cbr.stores.training_view import WithTrainingView
from cbr.training.sample import (
    Sample,
    draw_sample,
    hash_bounds,
    merged_hashes,
    smallest_hashes,
    within_bounds,
)
from cbr.training.stable_sample import count_begun, draw_stable_sample, pool_bound, select_pool

from .cluster import Partitions, exporting_errors
from .grouping import pack_log, unpack_log


class SparkCases(WithTrainingView):
    """A `CaseStore` at `at_us`. As in a case base, its sample is as of the newest event.

    `sample_us` is that event's time, or `at_us` if that is earlier.
    """

    def __init__(self, partitions: Partitions, rules: Rules, at_us: int, sample_us: int) -> None:
        self.partitions, self.rules = partitions, rules
        self.at_us, self.sample_us = at_us, sample_us
        self.revisions: dict[str, CaseRevision] = {}
        self.rdd = partitions.logs.map(partial(_cases_at, rules, at_us))
        self._key = digest(partitions.key, rules.training_settings())

    def with_rules(self, rules: Rules) -> SparkCases:
        return SparkCases(self.partitions, rules, self.at_us, self.sample_us)

    @cached_property
    def open(self) -> Cases:
        cache = self.partitions.cache
        name, key = storage_name("open", self.rules), digest(self._key, self.at_us)
        if cached := cache.read(name, key):
            blobs = [array.tobytes() for array in cached[1].values()]
        else:
            open_logs = self.partitions.logs.map(partial(_select_open, self.rules, self.at_us))
            blobs = open_logs.flatMap(pack_log).collect()
            arrays = {str(i): np.frombuffer(blob, np.uint8) for i, blob in enumerate(blobs)}
            cache.write(name, key, None, arrays)
        cases = Cases.at(unpack_log(blobs), self.rules, self.at_us)
        return cases.take(~cases.finished)

    @cached_property
    def sample(self) -> Sample:
        logs, rules, at_us = self.partitions.logs, self.rules, self.sample_us
        if bound := pool_bound(logs.map(partial(count_begun, at_us)).sum()):
            pool = EventLog.concat(logs.map(partial(select_pool, bound)).collect())
            still_open = SparkCases(self.partitions, rules, at_us, at_us).open
            if stable := draw_stable_sample(pool, bound, rules, at_us, still_open):
                return stable
        # The largest sampled hashes are found first, so that no other case is sent to the driver.
        cases = logs.map(partial(_cases_at, rules, at_us))
        bounds = hash_bounds(cases.map(smallest_hashes).treeReduce(merged_hashes))
        return Sample(
            draw_sample(cases.map(partial(within_bounds, bounds=bounds)).collect(), rules)
        )

    def fingerprint(self, with_open_cases: bool) -> str:
        return digest(self._key, self.sample_us)

    def find(self, ids: pa.StringArray) -> Cases:
        return self._collect(lambda cases: cases.take(is_in(cases.log.ids, ids)))

    def finished_since(self, since_us: int) -> Cases:
        return self._collect(lambda cases: cases.ended_since(since_us))

    def active_since(self, since_us: int) -> Cases:
        return Cases.concat([self.open, self.finished_since(since_us)], self.rules)

    def _collect(self, select: Callable[[Cases], Cases]) -> Cases:
        return Cases.concat(self.rdd.map(select).filter(len).collect(), self.rules)


class SparkIndex(NamedTuple):
    """An `Index` whose `parts` are an RDD with the arrays of one part in each partition."""

    parts: Any

    def search(self, queries: EncodedQueries, backend: Backend) -> tuple[Precedents, str]:
        shared = self.parts.context.broadcast(queries)
        try:
            results = self.parts.map(lambda arrays: _search(arrays, shared.value, backend))
            precedents, backends = results.treeReduce(
                lambda a, b: (merge_results([a[0], b[0]], shared.value).compact(), a[1] | b[1])
            )
        finally:
            shared.destroy()
        return precedents, f"spark ({', '.join(sorted(backends))})"

    def expect_queries(self, count: int, backend: Backend) -> int:
        return 0  # each executor chooses its own backend


class SparkIndexes:
    """An `IndexStore` that keeps the parts on the executors, and in the cache's folder if any."""

    def __init__(self, cases: SparkCases) -> None:
        self._cases = cases
        self._built: dict[str, SparkIndex] = {}

    def load_or_build(self, encoder: TrainedPart[Encoder], backend: Backend) -> SparkIndex:
        if encoder.key not in self._built:
            self._built[encoder.key] = SparkIndex(self._load_or_build_parts(encoder))
        return self._built[encoder.key]

    def release(self) -> None:
        """Free the executors' memory."""
        for index in self._built.values():
            index.parts.unpersist()

    def _load_or_build_parts(self, encoder: TrainedPart[Encoder]) -> Any:
        from pyspark import StorageLevel

        partitions, rules = self._cases.partitions, self._cases.rules
        files = _PartFiles(
            partitions.cache.fork(held=False),
            f"{storage_name(encoder.value.name, rules)}.index",
            index_key(digest(encoder.key, self._cases.at_us), rules),
        )
        numbers = partitions.cluster.context.parallelize(range(partitions.count), partitions.count)
        if partitions.cache.folder and all(numbers.map(files.is_intact).collect()):
            return numbers.map(files.read)
        parts = self._cases.rdd.mapPartitionsWithIndex(partial(_build_part, encoder.value, files))
        parts.persist(StorageLevel.MEMORY_AND_DISK).count()
        return parts


class _PartFiles(NamedTuple):
    """The cache files of one index, with one for each partition."""

    cache: Cache
    name: str
    key: str

    def write(self, number: int, arrays: Arrays) -> None:
        self.cache.write(f"{self.name}.{number}", self.key, None, arrays)

    def read(self, number: int) -> Arrays:
        if (cached := self.cache.read(f"{self.name}.{number}", self.key)) is None:
            raise DamagedCacheError(f"{self.name}.{number} has changed in {self.cache.folder}")
        return cached[1]

    def is_intact(self, number: int) -> bool:
        try:
            return bool(list(self.read(number).values()))  # which checks every array
        except DamagedCacheError:
            return False


@exporting_errors()
def _cases_at(rules: Rules, at_us: int, log: EventLog) -> Cases:
    return Cases.at(log, rules, at_us)


def _select_open(rules: Rules, at_us: int, log: EventLog) -> EventLog:
    """Select the open cases, with all their events."""
    cases = _cases_at(rules, at_us, log)
    return log.take(is_in(log.ids, cases.take(~cases.finished).log.ids))


@exporting_errors()
def _build_part(
    encoder: Encoder, files: _PartFiles, number: int, partition: Iterator[Cases]
) -> list[Arrays]:
    past = next(iter(partition)).precedents()
    batches = np.array_split(np.arange(len(past)), 1 + len(past.log.case) // CHUNK_EVENTS)
    pieces = [EncodedCases.from_cases(encoder, past.take(batch)) for batch in batches]
    arrays = build_part(encoder, pieces).arrays
    files.write(number, arrays)
    return [arrays]


@exporting_errors()
def _search(
    arrays: Arrays, queries: EncodedQueries, backend: Backend
) -> tuple[Precedents, set[str]]:
    part = IndexPart(arrays)
    index = LocalIndex([(part, np.zeros(len(part), np.bool_))])

    def run() -> tuple[Precedents, set[str]]:
        precedents, backend_used = index.search(queries, backend)
        return precedents.compact(), {backend_used}

    return run_with_cpu_fallback(backend, run)


@dataclass(frozen=True)
class SparkStores(Stores):
    """Stores on a cluster."""

    cases: SparkCases
    indexes: SparkIndexes
