"""Keep the fits and the index fresh in the background, while the engine goes on with the old."""

from __future__ import annotations

import ctypes
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from cbr.data.infer.zones import DAY
from cbr.data.text import first_line
from cbr.db.shared import SharedWriter
from cbr.db.snapshot import Snapshot, reading
from cbr.db.writer import Writer
from cbr.fitting.fits import fit_name
from cbr.measures.registry import LEARNED
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.retain.settings import FITTED, drops, keep_fit, kept_key, rules_of
from cbr.retain.store import SqlitePrecedents, SqliteStore
from cbr.retrieve.cache import Cache
from cbr.reuse.trees import TREES

from .interim import Interim, fits_for

GROWTH, PACED_GROWTH = 1.2, 1.5
RENEW_US = 7 * DAY  # of events, after which a fit is renewed
CASES_FOR_A_SECOND = 2000  # of rest before that, so that catching up is not mostly indexing
_FITTED_AT = "monitor:fitted_us"
RETRY_S = 60


class _Pin(NamedTuple):
    name: str  # with its SLA
    fit: Any
    key: str


class _Fresh(NamedTuple):
    """A cache with an index, and any new fits that it was built for."""

    cache: Cache
    replaces: list[Any]
    fits: list[_Pin]
    cases: int


class Refits:
    """The fits in use are pinned in the base, so that `cbr classify` uses the same."""

    def __init__(self, shared: SharedWriter, measure: str = LEARNED.name) -> None:
        self._shared, self._measure, self._names = shared, measure, fits_for(measure)
        self._worker: threading.Thread | None = None
        self._fresh: _Fresh | None = None
        self._interim: Interim | None = None
        self.error: str | None = None  # of the last refit
        self.count, self.paced, self._fitted_s = 0, False, time.monotonic()

    @property
    def busy(self) -> bool:
        return self._worker is not None

    def sources(self, store: SqliteStore, at_us: int) -> tuple[Rules, list[SqlitePrecedents]]:
        """The rules to judge by, and a source for each of their SLAs. Starts any work that is due.

        A load or a change of rules drops the pins, and the old fits serve until new ones are made.
        """
        interim = self._interim
        if not kept_key(store.snapshot, TREES) and interim and interim.serves(store):
            self._start(store, True)
            return interim.rules, interim.sources(store, at_us)
        sources = [store.present(at_us, one.name) for one in store.rules.each()]
        self._interim = None  # its index takes memory
        self._watch(store, sources)
        self._interim = Interim.of(store, sources, self._measure)
        return store.rules, sources

    def _start(self, store: SqliteStore, refit: bool) -> None:
        if not self._worker:
            job = store.cache.fork(), refit
            self._worker = threading.Thread(target=self._work, args=job, daemon=True)
            self._worker.start()

    def _watch(self, store: SqliteStore, sources: list[SqlitePrecedents]) -> None:
        snapshot = store.snapshot
        if loose := [n for n in self._names if not kept_key(snapshot, fit_name(n, store.rules))]:
            fits = _fits(sources, loose, SqlitePrecedents.fit)
            with self._shared.writing() as writer:
                now = _sources(SqliteStore(writer, store.cache))
                if [one.fit_key(name) for one in now for name in loose] == [f.key for f in fits]:
                    _pin(writer, fits, store.finished_cases())
            for source in sources:
                source.prepare(self._measure)
            _give_back_memory()
        elif not self._worker:
            grown = self._is_due(store)
            if grown or any(source.is_untidy(self._measure) for source in sources):
                self._start(store, grown)

    def _is_due(self, store: SqliteStore) -> bool:
        """A replay waits for each fit, and one for every week of a long log would take hours."""
        snapshot, growth = store.snapshot, PACED_GROWTH if self.paced else GROWTH
        aged = (store.newest_us() or 0) - (snapshot.setting(_FITTED_AT) or 0) > RENEW_US
        grown = store.finished_cases() > growth * (snapshot.setting(FITTED) or 0)
        rested = time.monotonic() - self._fitted_s > store.finished_cases() / CASES_FOR_A_SECOND
        return grown or (aged and rested and not self.paced)

    def start_if_due(self, store: SqliteStore) -> None:
        if not kept_key(store.snapshot, TREES) or self._is_due(store):
            self._start(store, True)

    def install(self, cache: Cache, wait: bool = False) -> Cache:
        """The cache to go on with."""
        if wait and self._worker:
            self._worker.join()
        if self._worker is None or self._worker.is_alive():
            return cache
        fresh, self._fresh, self._worker = self._fresh, None, None
        if fresh is None:
            return cache
        with self._shared.writing() as writer:
            if _pins(writer) != fresh.replaces:  # a load, or `forget`, came between
                cache.clear()
                return cache
            if fresh.fits:
                _pin(writer, fresh.fits, fresh.cases)
                self.count, self._fitted_s = self.count + 1, time.monotonic()
        return fresh.cache

    def _work(self, cache: Cache, grown: bool) -> None:
        try:
            with reading(self._shared.path) as snapshot:
                store = SqliteStore(snapshot, cache)
                fits = []
                for source in _sources(store):
                    if grown:
                        fits += (own := _fits([source], self._names, SqlitePrecedents.refit))
                        source.settled(own[0].fit, own[0].key)
                    else:
                        source.prepare(self._measure)
                self._fresh = _Fresh(cache, _pins(snapshot), fits, store.finished_cases())
            self.error = None
        except Exception as error:
            self.error = first_line(error)
            logging.getLogger("cbr").exception("a refit failed; the old fit stays")
            time.sleep(RETRY_S)
        _give_back_memory()


def _give_back_memory() -> None:
    """Building an index takes far more than using one, and allocators would keep it all."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _sources(store: SqliteStore) -> list[SqlitePrecedents]:
    return [store.present(sla=one.name) for one in store.rules.each()]


def _fits(
    sources: list[SqlitePrecedents], names: list[str], make: Callable[[SqlitePrecedents, str], Any]
) -> list[_Pin]:
    return [
        _Pin(one.own(name), make(one, name), one.fit_key(name)) for one in sources for name in names
    ]


def _pins(snapshot: Snapshot) -> list[Any]:
    usual = fits_for(LEARNED.name)
    return [rules_of(snapshot), drops(snapshot), *(kept_key(snapshot, name) for name in usual)]


def _pin(writer: Writer, fits: list[_Pin], cases: int) -> None:
    for pin in fits:
        keep_fit(writer, *pin)
    writer.remember(FITTED, cases)
    writer.remember(_FITTED_AT, writer.newest_us(now_us()))
