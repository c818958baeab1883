"""Stores in memory, for a past moment, to which a base's own models and index do not apply."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import is_in
from cbr.data.log import EventLog
from cbr.db.snapshot import CaseRevision
from cbr.kernels.backends import Backend
from cbr.measures.measure import Encoder
from cbr.retrieve.cache import Cache
from cbr.retrieve.search import LocalIndex
from cbr.sla.rules import Rules
from cbr.training.sample import Sample, draw_sample
from cbr.training.stable_sample import count_begun, draw_stable_sample, pool_bound, select_pool

from .models import CachedModels
from .protocols import Stores, TrainedPart
from .training_view import WithTrainingView


def stores_in_memory(
    logs: Iterable[EventLog],
    rules: Rules,
    at_us: int,
    revisions: Mapping[str, CaseRevision],
    cache: Cache | None = None,
) -> Stores:
    """Return stores for these logs as of a moment. Models and indexes are made on first use.

    The SLAs of the same logs at the same moment can share their models through a `cache`.
    """
    cases = MemoryCases(list(logs) or [EventLog.empty()], rules, at_us, revisions)
    return Stores(cases, CachedModels(cases, cache or Cache(None)), MemoryIndexes(cases))


@dataclass(frozen=True)
class MemoryCases(WithTrainingView):
    """A `CaseStore` over one or more logs of different cases."""

    logs: Sequence[EventLog]
    rules: Rules
    at_us: int
    revisions: Mapping[str, CaseRevision]

    def with_rules(self, rules: Rules) -> MemoryCases:
        return replace(self, rules=rules)

    @cached_property
    def batches(self) -> list[Cases]:
        return [Cases.at(log, self.rules, self.at_us) for log in self.logs]

    @cached_property
    def open(self) -> Cases:
        return Cases.concat([cases.take(~cases.finished) for cases in self.batches], self.rules)

    @cached_property
    def sample(self) -> Sample:
        if bound := pool_bound(sum(count_begun(self.at_us, log) for log in self.logs)):
            pool = EventLog.concat([select_pool(bound, log) for log in self.logs])
            if stable := draw_stable_sample(pool, bound, self.rules, self.at_us, self.open):
                return stable
        return Sample(draw_sample(self.batches, self.rules))

    def fingerprint(self, with_open_cases: bool) -> str:
        return "memory"  # the cases never change

    def find(self, ids: pa.StringArray) -> Cases:
        matches = [cases.take(is_in(cases.log.ids, ids)) for cases in self.batches]
        return Cases.concat(matches, self.rules)

    def finished_since(self, since_us: int) -> Cases:
        return Cases.concat([cases.ended_since(since_us) for cases in self.batches], self.rules)

    def active_since(self, since_us: int) -> Cases:
        return Cases.concat([self.open, self.finished_since(since_us)], self.rules)


class MemoryIndexes:
    """An `IndexStore` that builds each index once."""

    def __init__(self, cases: MemoryCases) -> None:
        self._cases = cases
        self._built: dict[str, LocalIndex] = {}

    def load_or_build(self, encoder: TrainedPart[Encoder], backend: Backend) -> LocalIndex:
        if encoder.key not in self._built:
            index = LocalIndex.build(encoder.value, self._cases.batches)
            self._built[encoder.key] = index.without_barred(
                self._cases.revisions, self._cases.rules.repeats
            )
        return self._built[encoder.key]
