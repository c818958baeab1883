"""Retrain the models and rebuild the index in the background, while the monitor uses the old.

The models in use are *pinned*: stored in the base, so that each finished case does not cause a
retraining, and so that `cbr classify` gives the same verdicts as the monitor. A load or a change of
rules unpins them.
"""

from __future__ import annotations

import ctypes
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from cbr.data.infer.zones import DAY
from cbr.data.text import error_text
from cbr.db.snapshot import Snapshot, open_snapshot
from cbr.db.writer import SharedWriter, Writer
from cbr.kernels.backends import Backend
from cbr.measures.measure import Encoder, Measure
from cbr.retain.cases import SqliteCases
from cbr.retain.history import SqliteHistory, SqliteStores
from cbr.retain.indexes import SqliteIndexes, with_unindexed_cases
from cbr.retain.settings import (
    TRAINED_CASES,
    count_erasures,
    count_unpinnings,
    pin_model,
    pinned_key,
    read_rules,
)
from cbr.retrieve.cache import Cache
from cbr.retrieve.index import IndexPart
from cbr.retrieve.search import LocalIndex
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules
from cbr.stores.models import CachedModels, storage_name, training_key
from cbr.stores.protocols import ModelStore, TrainedPart, prepare_encoder
from cbr.training.train import LEARNED_ENCODER, SURVIVAL, WORK, ModelPart, Storable, encoder_part

T = TypeVar("T", bound=Storable)

GROWTH = 1.2  # retrain when the number of finished cases has grown by this factor
REPLAY_GROWTH = 1.5
MAX_AGE_US = 7 * DAY  # or when the events have moved on by this much
CASES_PER_REST_S = 2000  # but then rest first, so that catching up is not mostly indexing
RETRY_S = 60
_TRAINED_AT = "monitor:fitted_us"


class _Pin(NamedTuple):
    """A trained part, and the name under which the base stores it."""

    name: str
    part: TrainedPart[Storable]


class _TrainingResult(NamedTuple):
    """A cache with a new index, any new parts, and the state of the pins that they replace."""

    cache: Cache
    pins: list[_Pin]
    replaces: list[Any]
    finished_cases: int


@dataclass(frozen=True)
class _FrozenSla:
    """One SLA's last models and index, which serve as their own stores until new ones are ready."""

    rules: Rules
    trained: dict[str, TrainedPart[Any]]
    index_parts: list[IndexPart]
    cases: SqliteCases | None = None

    def stores(self, history: SqliteHistory, at_us: int) -> SqliteStores:
        """Return stores with the open cases of now, and the finished ones of then."""
        cases = SqliteCases(history.snapshot, self.rules, at_us, history.cache)
        frozen = replace(self, cases=cases)
        return SqliteStores(cases, frozen, frozen)

    def load_or_train(self, part: ModelPart[T]) -> TrainedPart[T]:
        return self.trained[part.name]

    def start_training(self, part: ModelPart[T]) -> None:
        """Do nothing, since every part is trained."""

    def load_or_build(self, encoder: TrainedPart[Encoder], backend: Backend) -> LocalIndex:
        assert self.cases
        parts = [(part, np.broadcast_to(False, len(part))) for part in self.index_parts]
        return with_unindexed_cases(LocalIndex(parts), encoder.value, self.cases)


class Retrainer:
    """Decides when to retrain, runs that on a thread, and pins the result.

    Attributes:
        count: The number of retrainings so far.
        error: Why the last one failed, if it did.
        is_replay: Whether a replay waits for each retraining, so that they should be rare.
    """

    def __init__(self, shared: SharedWriter, measure: Measure) -> None:
        self._shared, self._encoder = shared, encoder_part(measure)
        parts: list[ModelPart[Storable]] = [self._encoder, LEARNED_ENCODER, SURVIVAL, WORK]
        self._parts = list({part.name: part for part in parts}.values())
        self._worker: threading.Thread | None = None
        self._result: _TrainingResult | None = None
        self._frozen: list[_FrozenSla] = []
        self._frozen_erasures = 0
        self._trained_s = time.monotonic()
        self.count, self.is_replay = 0, False
        self.error: str | None = None

    @property
    def busy(self) -> bool:
        return self._worker is not None

    def stores_for_scoring(
        self, history: SqliteHistory, at_us: int
    ) -> tuple[Rules, list[SqliteStores]]:
        """Return the rules to score by and the stores of their SLAs, and start any work due.

        While the models are unpinned, the last ones go on serving with their rules. They do not
        after an erasure, because a forgotten case must stop being a precedent at once.
        """
        snapshot = history.snapshot
        erasures = count_erasures(snapshot)
        may_go_on = self._frozen and erasures == self._frozen_erasures
        if may_go_on and not pinned_key(snapshot, SURVIVAL.name):
            self._start(history, retrain=True)
            return self._frozen[0].rules, [sla.stores(history, at_us) for sla in self._frozen]
        self._frozen = []  # to free its index before a new one is built
        slas = _stores_of_slas(history, at_us)
        self._pin_or_start(history, slas)
        self._frozen = [self._freeze(history, stores) for stores in slas]
        self._frozen_erasures = erasures
        return history.rules, slas

    def start_if_due(self, history: SqliteHistory) -> None:
        if not pinned_key(history.snapshot, SURVIVAL.name) or self._is_due(history):
            self._start(history, retrain=True)

    def install(self, cache: Cache, wait: bool = False) -> Cache:
        """Pin the result of a finished retraining, and return the cache to use from now on."""
        if wait and self._worker:
            self._worker.join()
        if self._worker is None or self._worker.is_alive():
            return cache
        result, self._result, self._worker = self._result, None, None
        if result is None:
            return cache
        with self._shared.writing() as writer:
            if _state_of_pins(writer) != result.replaces:  # a load or an erasure came in between
                cache.clear()
                return cache
            if result.pins:
                _pin(writer, result.pins, result.finished_cases)
                self.count, self._trained_s = self.count + 1, time.monotonic()
        return result.cache

    def _pin_or_start(self, history: SqliteHistory, slas: list[SqliteStores]) -> None:
        """Train and pin any part that is not pinned, or else start any background work due."""
        names = {part.name: storage_name(part.name, history.rules) for part in self._parts}
        unpinned = [  # a pin that is not in use is of a measure whose function has changed
            part
            for part in self._parts
            if not (key := pinned_key(history.snapshot, names[part.name]))
            or key != slas[0].models.load_or_train(part).key
        ]
        if unpinned:
            pins = [pin for sla in slas for pin in _train_pins(sla.models, sla.cases, unpinned)]
            keys = _current_keys(slas, unpinned)
            with self._shared.writing() as writer:
                now = _stores_of_slas(SqliteHistory(writer, history.cache))
                if _current_keys(now, unpinned) == keys:
                    _pin(writer, pins, history.count_finished())
            for stores in slas:
                self._load_index(history, stores.models, stores.cases)
            _release_memory()
        elif not self._worker:
            retrain = self._is_due(history)
            if retrain or any(map(self._needs_rebuild, slas)):
                self._start(history, retrain)

    def _is_due(self, history: SqliteHistory) -> bool:
        snapshot, finished = history.snapshot, history.count_finished()
        trained_cases = snapshot.get_setting(TRAINED_CASES) or 0
        if self.is_replay:  # retraining for every week of a long log would take hours
            return finished > REPLAY_GROWTH * trained_cases
        is_old = (history.newest_us() or 0) - (snapshot.get_setting(_TRAINED_AT) or 0) > MAX_AGE_US
        has_rested = time.monotonic() - self._trained_s > finished / CASES_PER_REST_S
        return finished > GROWTH * trained_cases or (is_old and has_rested)

    def _needs_rebuild(self, stores: SqliteStores) -> bool:
        encoder = prepare_encoder(stores.models.load_or_train(self._encoder), stores.cases)
        return SqliteIndexes(stores.cases, may_rebuild=False).needs_rebuild(encoder)

    def _load_index(
        self, history: SqliteHistory, models: ModelStore, cases: SqliteCases
    ) -> list[IndexPart]:
        encoder = prepare_encoder(models.load_or_train(self._encoder), cases)
        return SqliteIndexes(cases, history.may_rebuild).load_parts(encoder, "cpu")

    def _freeze(self, history: SqliteHistory, stores: SqliteStores) -> _FrozenSla:
        trained = {part.name: stores.models.load_or_train(part) for part in self._parts}
        index_parts = self._load_index(history, stores.models, stores.cases)
        return _FrozenSla(stores.cases.rules, trained, index_parts)

    def _start(self, history: SqliteHistory, retrain: bool) -> None:
        if not self._worker:
            arguments = history.cache.fork(), retrain
            self._worker = threading.Thread(target=self._work, args=arguments, daemon=True)
            self._worker.start()

    def _work(self, cache: Cache, retrain: bool) -> None:
        """Rebuild the index in this cache, with `retrain` for newly trained models."""
        try:
            with open_snapshot(self._shared.path) as snapshot:
                history, pins = SqliteHistory(snapshot, cache), []
                for stores in _stores_of_slas(history):
                    models = stores.models
                    if retrain:
                        models = CachedModels(stores.cases, cache)  # which ignores the pins
                        pins += _train_pins(models, stores.cases, self._parts)
                    self._load_index(history, models, stores.cases)
                replaces, finished = _state_of_pins(snapshot), history.count_finished()
                self._result = _TrainingResult(cache, pins, replaces, finished)
            self.error = None
        except Exception as error:
            self.error = error_text(error)
            logging.getLogger("cbr").exception("retraining failed, so the old model stays in use")
            time.sleep(RETRY_S)
        _release_memory()


def _stores_of_slas(history: SqliteHistory, at_us: int | None = None) -> list[SqliteStores]:
    return [history.current_stores(at_us, rules.name) for rules in history.rules.for_slas()]


def _train_pins(
    models: ModelStore, cases: SqliteCases, parts: list[ModelPart[Storable]]
) -> list[_Pin]:
    rules = cases.rules.for_training()
    return [_Pin(storage_name(part.name, rules), models.load_or_train(part)) for part in parts]


def _current_keys(slas: list[SqliteStores], parts: list[ModelPart[Storable]]) -> list[str]:
    return [training_key(part, stores.cases) for stores in slas for part in parts]


def _state_of_pins(snapshot: Snapshot) -> list[Any]:
    """Return values that change whenever the models are pinned, unpinned or outdated by rules."""
    keys = [pinned_key(snapshot, part.name) for part in (LEARNED_ENCODER, SURVIVAL)]
    return [read_rules(snapshot), count_unpinnings(snapshot), *keys]


def _pin(writer: Writer, pins: list[_Pin], finished_cases: int) -> None:
    for name, part in dict(pins).items():  # SLAs may share their parts
        pin_model(writer, name, part.value.to_data(), part.key)
    writer.set_setting(TRAINED_CASES, finished_cases)
    writer.set_setting(_TRAINED_AT, writer.find_newest_us(now_us()))


def _release_memory() -> None:
    """Return to the system what building an index took, which allocators would otherwise keep."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
