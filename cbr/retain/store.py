"""A case base as a source of precedents.

Its index is a main part on disk, plus small parts for what has changed since.
"""

from __future__ import annotations

import logging
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, tee
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, among, to_arrow
from cbr.data.infer.zones import DAY
from cbr.data.log import EventLog
from cbr.db.snapshot import Snapshot, chunks, unpack, without
from cbr.fitting.fits import LEARNERS, fit_name, learn_aside
from cbr.fitting.memory import MemoryPrecedents
from cbr.fitting.sample import SAMPLE_CASES, sample_of
from cbr.kernels.threads import threads
from cbr.measures.measure import Fit
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.rules import Rules
from cbr.retrieve.cache import Cache, digest
from cbr.retrieve.index import Coded, Part, build, index_key, most_arrays
from cbr.retrieve.source import LocalPrecedents, also_masked

from .finished import FinishedSegments
from .settings import kept_key, rules_of

SMALL_CASES = 3000  # a smaller part is built again with the next cases
MOST_PARTS = 4
ASIDE_CASES = 1000  # a fit on fewer is not worth a thread
_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class SqliteStore:
    snapshot: Snapshot
    cache: Cache
    thorough: bool = True

    @cached_property
    def rules(self) -> Rules:
        return rules_of(self.snapshot)

    def attributes(self) -> list[str]:
        names = [*self.snapshot.names("attributes"), *self.snapshot.pending.attributes]
        return list(dict.fromkeys(names))

    def default_deadline_us(self) -> int | None:
        return self.snapshot.setting("default_deadline_us")

    def newest_us(self) -> int | None:
        return self.snapshot.newest_us(now_us())

    def some(self) -> EventLog:
        return next(self.snapshot.current(self.snapshot.segment_infos()))

    def source(self, rules: Rules, at_us: int) -> SqlitePrecedents | MemoryPrecedents:
        snapshot = self.snapshot
        present = (self.newest_us(), snapshot.setting("judged_us"))
        if all(time_us is None or time_us <= at_us for time_us in present):
            return SqlitePrecedents(snapshot, rules, at_us, self.cache, self.thorough)
        seen = [Cases.at(log, rules, at_us) for log in snapshot.current(snapshot.segment_infos())]
        return MemoryPrecedents(seen, rules, snapshot.revisions())

    def finished_cases(self) -> int:
        """In segments."""
        return sum(info.cases for info in self.snapshot.segment_infos() if info.finished)

    def present(self, at_us: int | None = None, sla: str | None = None) -> SqlitePrecedents:
        """The history with the base's own fits and index; by default at its newest event."""
        at_us = self.newest_us() if at_us is None else at_us
        at_us = now_us() if at_us is None else at_us
        return SqlitePrecedents(
            self.snapshot, self.rules.under(sla), at_us, self.cache, self.thorough
        )


class SqlitePrecedents(LocalPrecedents):
    """A base at its newest event or later. Use it within the snapshot.

    Unless it is `thorough`, it only adds small parts, and leaves their merging to one that is.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        rules: Rules,
        at_us: int,
        cache: Cache,
        thorough: bool = True,
    ) -> None:
        self.snapshot, self.rules, self.at_us = snapshot, rules, at_us
        self.cache, self.thorough, self.revisions = cache, thorough, snapshot.revisions()
        self._catalogue = snapshot.catalogue()
        self._finished = FinishedSegments(snapshot, rules)
        self._open = self._catalogue.open
        self._active: tuple[int, Cases] | None = None
        self._fits: dict[str, tuple[str, Any]] = {}
        self._begun: dict[str, Future[Any]] = {}
        self._parts: dict[str, list[tuple[Part, Flags]]] = {}

    @cached_property
    def unindexed(self) -> Cases:
        """The cases of open segments and of the inbox. Some may have finished by now."""
        return Cases.at(self._unindexed_log, self.rules, self.at_us)

    @cached_property
    def _unindexed_log(self) -> EventLog:
        """The open segments stay decoded, since a monitor asks for them many times a second."""
        key, pending = digest([info.stamp for info in self._open]), self.snapshot.pending
        if (stored := self.cache.recall("open", key)) is None:
            numbers = ([info.id for info in chunk] for chunk in chunks(self._open))
            logs = [unpack(*self.snapshot.blobs(some)) for some in numbers]
            stored = self.cache.hold("open", key, EventLog.concat(logs))
        return EventLog.concat([without(stored, pending.ids), pending])

    def ahead(self) -> list[str]:
        """The cases with an event after the moment."""
        log = self._unindexed_log
        return log.ids.filter(to_arrow(log.time_us[log.offsets[1:] - 1] > self.at_us)).to_pylist()

    def unfinished(self) -> int:
        """The open cases, and those that are yet to begin."""
        return len(self._unindexed_log) - int(self.unindexed.finished.sum())

    @cached_property
    def open(self) -> Cases:
        return self.unindexed.take(~self.unindexed.finished)

    def fit(self, name: str) -> Any:
        """The fit that the base holds, or else the one that follows from its segments."""
        if name not in self._fits:
            own = self.own(name)
            pinned = kept_key(self.snapshot, own)
            key = pinned or self.fit_key(name)
            fit = self.cache.recall(f"{own}.fit", key)
            if fit is None and pinned:
                fit = LEARNERS[name].from_data(self.snapshot.setting(f"fit:{own}"))
            self._fits[name] = key, self.cache.hold(f"{own}.fit", key, fit or self.refit(name))
        return self._fits[name][1]

    def foresee(self, name: str) -> None:
        if name in self._fits or name in self._begun or threads() == 1:
            return
        file, key = f"{self.own(name)}.fit", self.fit_key(name)
        known = self.cache.recall(file, key) or kept_key(self.snapshot, self.own(name))
        if not known and not self.cache.read(file, key) and len(self.sample) >= ASIDE_CASES:
            self._begun[name] = learn_aside(name, self.sample)

    def own(self, name: str) -> str:
        return fit_name(name, self.rules)

    def _sees_open_segments(self, name: str) -> bool:
        """A case there may have finished under a named SLA, or by its silence."""
        rules = self.rules
        return LEARNERS[name].uses_open_cases or bool(rules.scope or rules.quiet_after)

    def fit_key(self, name: str) -> str:
        """Names the fit that `refit` gives."""
        running = [info.stamp for info in self._open if self._sees_open_segments(name)]
        return digest(name, self.rules.shaping(), self._catalogue.finished_digest, running)

    @cached_property
    def sample(self) -> Cases:
        at_us = self.snapshot.newest_us(now_us()) or 0
        logs = (self.snapshot.segment(info.id) for info in self._open)
        name, key = self.own("sample"), self._finished_key
        if (finished := self.cache.recall(name, key)) is None:
            finished = self.cache.hold(name, key, self._finished.sample())
        running = (Cases.at(log, self.rules, at_us) for log in logs)
        return sample_of(chain([finished], running), self.rules)

    @property
    def _finished_key(self) -> str:
        return digest(self.rules.shaping(), self._catalogue.finished_digest)

    def refit(self, name: str) -> Any:
        if cached := self.cache.read(f"{self.own(name)}.fit", self.fit_key(name)):
            return LEARNERS[name].from_data(cached[0])
        sample, begun = self.sample, self._begun.pop(name, None)
        _log.info("fitting %s on %s cases", name, f"{min(len(sample), SAMPLE_CASES):,}")
        fit = begun.result() if begun and not begun.cancel() else LEARNERS[name].learn(sample)
        self.cache.write(f"{self.own(name)}.fit", self.fit_key(name), fit.to_data(), {})
        return fit

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        if measure not in self._parts:
            fit = self.fit(measure)
            parts = [
                (part, also_masked(self._outdated(part), part, self.snapshot.pending.ids))
                for part in self.stored_parts(measure)
            ]
            if len(lately := self.unindexed.precedents()):
                parts.append((build(fit, [Coded.of(fit, lately)]), np.zeros(len(lately), np.bool_)))
            self._parts[measure] = parts
        return self._parts[measure]

    def _outdated(self, part: Part) -> Flags:
        return self._finished.outdated(part)

    def stored_parts(self, measure: str) -> list[Part]:
        return self.settled(self.fit(measure), self._fits[measure][0])

    def settled(self, fit: Fit, fit_key: str) -> list[Part]:
        """The parts that cover the finished segments under a fit, the main one first."""
        name, key = f"{self.own(fit.name)}.index", index_key(fit_key, self.rules)
        parts: list[Part] = self.cache.recall(name, key) or []
        if not parts and (cached := self.cache.read(name, key)):
            parts = [Part(cached[1])]
        if not parts or (self.thorough and self._finished.is_stale(parts[0])):
            _log.info("indexing %s finished cases", f"{self._finished.cases:,}")
            groups, kept = tee(self._finished.index(fit, self._finished.infos, self.packing))
            is_written = self.cache.stream(name, key, None, groups, most_arrays(fit))
            cached = self.cache.read(name, key, is_fresh=is_written)
            parts = [Part(cached[1]) if cached else Part.of(kept)]
        if self.thorough and len(parts) > MOST_PARTS:
            parts = parts[:1]
        if self._finished.uncovered(parts):
            parts = [parts[0], *(part for part in parts[1:] if len(part) >= SMALL_CASES)]
            parts.append(Part.of(self._finished.index(fit, self._finished.uncovered(parts), "cpu")))
        return self.cache.hold(name, key, parts)

    def is_untidy(self, measure: str) -> bool:
        """Whether a thorough history would merge the parts in use."""
        key = index_key(kept_key(self.snapshot, self.own(measure)) or "", self.rules)
        parts = self.cache.recall(f"{self.own(self.fit(measure).name)}.index", key)
        return bool(parts) and (len(parts) > MOST_PARTS or self._finished.is_stale(parts[0]))

    def find(self, ids: pa.StringArray) -> Cases:
        return Cases.at(self.snapshot.find(ids), self.rules, self.at_us)

    def active_since(self, since_us: int) -> Cases:
        """What comes from finished segments is held, since every verdict may need it."""
        if self._active and self._active[0] <= since_us:
            return self._active[1]
        since_us -= since_us % DAY
        name, key = self.own("active"), self._finished_key
        held = self.cache.recall(name, key)
        if held is None or not since_us - 7 * DAY <= held[0] <= since_us:
            held = self.cache.hold(name, key, (since_us, self._finished.ended_since(since_us)))
        self._active = held[0], Cases.concat([self._unchanged(held[1]), self.unindexed], self.rules)
        return self._active[1]

    def finished_since(self, since_us: int) -> Cases:
        stored = self._unchanged(self._finished.ended_since(since_us))
        return Cases.concat([stored, self.unindexed.ended_since(since_us)], self.rules)

    def _unchanged(self, cases: Cases) -> Cases:
        return cases.take(~among(cases.log.ids, self.snapshot.pending.ids))
