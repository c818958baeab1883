"""A case base as a `History`, and its `ModelStore`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cbr.data.columns import max_time
from cbr.data.log import EventLog
from cbr.db.snapshot import Snapshot
from cbr.retrieve.cache import Cache
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules
from cbr.stores.memory import stores_in_memory
from cbr.stores.models import CachedModels, storage_name
from cbr.stores.protocols import Stores, TrainedPart
from cbr.training.train import ModelPart, Storable

from .cases import SqliteCases
from .indexes import SqliteIndexes
from .revisions import read_sla_revisions
from .settings import pinned_key, read_pinned, read_rules

T = TypeVar("T", bound=Storable)


class SqliteModels(CachedModels):
    """Prefers the models that a monitor has pinned in the base, so that commands agree with it."""

    _cases: SqliteCases

    def _load(self, part: ModelPart[T]) -> TrainedPart[T] | None:
        snapshot, name = self._cases.snapshot, storage_name(part.name, self._cases.rules)
        key = pinned_key(snapshot, name)
        pinned = self._restore(part, key, lambda: read_pinned(snapshot, name)) if key else None
        return pinned or super()._load(part)


@dataclass(frozen=True)
class SqliteStores(Stores):
    """Stores whose cases are those of a base at present."""

    cases: SqliteCases


@dataclass(frozen=True)
class SqliteHistory:
    """A snapshot of a case base. Use it only while the snapshot is open.

    Attributes:
        may_rebuild: Whether a stale index is rebuilt, rather than only extended.
    """

    snapshot: Snapshot
    cache: Cache
    may_rebuild: bool = True

    @cached_property
    def rules(self) -> Rules:
        return read_rules(self.snapshot)

    def attributes(self) -> list[str]:
        names = [*self.snapshot.list_names("attributes"), *self.snapshot.pending.attributes]
        return list(dict.fromkeys(names))

    def default_deadline_us(self) -> int | None:
        return self.snapshot.get_setting("default_deadline_us")

    def newest_us(self) -> int | None:
        return self.snapshot.find_newest_us(now_us())

    def sample_events(self) -> EventLog:
        return next(self.snapshot.iter_cases(self.snapshot.list_segments()))

    def stores_at(self, rules: Rules, at_us: int) -> Stores:
        snapshot = self.snapshot
        present_us = max_time(self.newest_us(), snapshot.get_setting("judged_us"))
        if present_us is None or present_us <= at_us:
            return self._stores(rules, at_us)
        cache = self._past_models.setdefault(at_us, Cache(None))
        revisions = read_sla_revisions(snapshot, rules, at_us)
        return stores_in_memory(self._all_logs, rules, at_us, revisions, cache)

    def current_stores(self, at_us: int | None = None, sla: str | None = None) -> SqliteStores:
        """Return the base's own stores for an SLA, by default as of the newest event."""
        at_us = self.newest_us() if at_us is None else at_us
        return self._stores(self.rules.for_sla(sla), now_us() if at_us is None else at_us)

    def count_finished(self) -> int:
        """Count the cases in finished segments."""
        return sum(info.cases for info in self.snapshot.list_segments() if info.finished)

    @cached_property
    def _all_logs(self) -> list[EventLog]:
        return list(self.snapshot.iter_cases(self.snapshot.list_segments()))

    @cached_property
    def _past_models(self) -> dict[int, Cache]:
        return {}

    def _stores(self, rules: Rules, at_us: int) -> SqliteStores:
        cases = SqliteCases(self.snapshot, rules, at_us, self.cache)
        models = SqliteModels(cases, self.cache)
        return SqliteStores(cases, models, SqliteIndexes(cases, self.may_rebuild))
