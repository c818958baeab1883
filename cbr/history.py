"""Where precedents come from: a case base at a moment, or cases in memory.

The index of a base is a main part on disk, plus small parts for what has changed since. The
main part remembers which segment each case came from, so a changed segment masks its old rows.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from .cache import Cache, digest
from .cases import Cases
from .clock import FOREVER, now_us
from .data.columns import Flags, among, strings
from .data.log import EventLog
from .data.parallel import in_order
from .db.snapshot import Entry, Revision, Snapshot, chunks, unpack
from .deadlines import Deadline
from .index import Coded, Part, build
from .kernels.backends import Backend
from .kernels.nearest import choose
from .measures.fit import TREES, Fit, from_data, learn, sample_of, taught
from .retrieve import Precedents, Question, merge, retrieve
from .rules import Rules

T = TypeVar("T")

STALE_CASES = 50_000  # with more changed cases than this, and a tenth of all, build anew
_log = logging.getLogger("cbr")


class History(Protocol):
    backend_used: str

    @property
    def revisions(self) -> dict[str, Revision]: ...

    def fit(self, name: str) -> Any:
        """The `Fit` of a measure, or for `TREES` the `Survival`."""

    def precedents(self, measure: str, question: Question, backend: Backend) -> Precedents: ...

    def find(self, ids: pa.StringArray) -> Cases:
        """Those finished cases, in any order."""


class Parted:
    """Retrieval over parts, for the histories that one machine holds."""

    revisions: dict[str, Revision]
    backend_used: str = "cpu"

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        """Each part, and which of its cases are out of date."""
        raise NotImplementedError

    def precedents(self, measure: str, question: Question, backend: Backend) -> Precedents:
        parts = self.parts(measure)
        twin = choose(backend, sum(len(part) for part, _ in parts), len(question.ids))
        self.backend_used = twin
        barred = strings([case for case, said in self.revisions.items() if said.barred])
        lists = [
            retrieve(part, _also(masked, part, barred), question, twin) for part, masked in parts
        ]
        return merge(lists, question)


class InMemory(Parted):
    """A temporary index on the cases that had finished by a moment."""

    def __init__(
        self, seen: Sequence[Cases], rules: Rules, revisions: dict[str, Revision] | None = None
    ) -> None:
        self.rules, self.revisions = rules, revisions or {}
        self.open = Cases.concat([cases.take(~cases.finished) for cases in seen], rules)
        self._past = [cases.precedents() for cases in seen] or [self.open]
        self._fits: dict[str, Any] = {}
        self._parts: dict[str, Part] = {}

    def fit(self, name: str) -> Any:
        if name not in self._fits:
            parts = (taught(name, cases) for cases in (*self._past, self.open))
            self._fits[name] = learn(name, sample_of(parts, self.rules))
        return self._fits[name]

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        if measure not in self._parts:
            fit = self.fit(measure)
            self._parts[measure] = build(
                fit, list(in_order(lambda c: Coded.of(fit, c), self._past))
            )
        return [(self._parts[measure], np.zeros(len(self._parts[measure]), np.bool_))]

    def find(self, ids: pa.StringArray) -> Cases:
        return Cases.concat([c.take(among(c.log.ids, ids)) for c in self._past], self.rules)


class Stored(Parted):
    """A base at its newest event or later. Use it within the snapshot."""

    def __init__(
        self, snapshot: Snapshot, rules: Rules, at_us: int, cache: Cache, jobs: int | None = None
    ) -> None:
        self.snapshot, self.rules, self.at_us = snapshot, rules, at_us
        self.cache, self.jobs, self.revisions = cache, jobs, snapshot.revisions()
        entries = snapshot.entries()
        self._finished = [entry for entry in entries if entry.finished]
        self._open = [entry for entry in entries if not entry.finished]
        self._fits: dict[str, tuple[str, Any]] = {}
        self._parts: dict[str, list[tuple[Part, Flags]]] = {}

    @cached_property
    def loose(self) -> Cases:
        """The cases of open segments and of the inbox. Some may have finished by now."""
        seen = [Cases.at(log, self.rules, self.at_us) for log in self.snapshot.current(self._open)]
        return Cases.concat(seen, self.rules)

    @cached_property
    def open(self) -> Cases:
        return self.loose.take(~self.loose.finished)

    def fit(self, name: str) -> Any:
        """The fit that the base holds, or else the one that follows from its segments."""
        if name not in self._fits:
            stored = self.snapshot.setting(f"fit:{name}:key")
            key = stored or self.fit_key(name)
            fit = self.cache.recall(f"{name}.fit", key)
            if fit is None and stored:
                fit = from_data(name, self.snapshot.setting(f"fit:{name}"))
            self._fits[name] = key, self.cache.hold(f"{name}.fit", key, fit or self.refit(name))
        return self._fits[name][1]

    def fit_key(self, name: str) -> str:
        """Names the fit that `refit` gives."""
        entries = self._finished + (self._open if name == TREES else [])
        return digest(name, self.rules.shaping(), [entry.stamp for entry in entries])

    def refit(self, name: str) -> Any:
        if cached := self.cache.read(f"{name}.fit", self.fit_key(name)):
            return from_data(name, cached[0])
        parts = self._each(self._finished, lambda cases, _: taught(name, cases))
        if name == TREES:
            at_us = self.snapshot.newest_us(now_us()) or 0
            logs = (self.snapshot.segment(entry.id) for entry in self._open)
            parts = chain(parts, (taught(name, Cases.at(log, self.rules, at_us)) for log in logs))
        sample = sample_of(parts, self.rules)
        _log.info("fitting %s on %s cases", name, f"{len(sample):,}")
        fit = learn(name, sample)
        self.cache.write(f"{name}.fit", self.fit_key(name), fit.to_data(), {})
        return fit

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        if measure not in self._parts:
            fit = self.fit(measure)
            parts = [
                (part, _also(self._outdated(part), part, self.snapshot.pending.ids))
                for part in self.settled(fit, self._fits[measure][0])
            ]
            if len(lately := self.loose.precedents()):
                parts.append((build(fit, [Coded.of(fit, lately)]), np.zeros(len(lately), np.bool_)))
            self._parts[measure] = parts
        return self._parts[measure]

    def settled(self, fit: Fit, fit_key: str) -> list[Part]:
        """The parts that cover the finished segments under a fit: the main one, and any rest."""
        name, column = f"{fit.name}.index", Deadline.parse(self.rules, None).column
        key = digest(fit_key, self.rules.shaping(), column and self.rules.deadline)
        main = self.cache.recall(name, key)
        if main is None and (cached := self.cache.read(name, key)):
            main = Part(cached[1])
        covered = set(main.arrays["stamps"].tolist()) if main is not None else set()
        rest = [entry for entry in self._finished if entry.stamp not in covered]
        if main is None or self._stale(main, rest):
            _log.info("indexing %s finished cases", f"{sum(e.cases for e in self._finished):,}")
            main, rest = self._build(fit, self._finished), []
            self.cache.write(name, key, None, main.arrays)
        self.cache.hold(name, key, main)
        if not rest:
            return [main]
        key = digest(key, [entry.stamp for entry in rest])
        tail = self.cache.recall(f"{name}.rest", key)
        return [main, self.cache.hold(f"{name}.rest", key, tail or self._build(fit, rest))]

    def find(self, ids: pa.StringArray) -> Cases:
        return Cases.at(self.snapshot.find(ids), self.rules, self.at_us)

    def _stale(self, main: Part, rest: list[Entry]) -> bool:
        changed = sum(entry.cases for entry in rest) + int(self._outdated(main).sum())
        return changed > max(STALE_CASES, len(main) // 10)

    def _outdated(self, part: Part) -> Flags:
        live = np.isin(part.arrays["stamps"], [entry.stamp for entry in self._finished])
        return np.repeat(~live, part.arrays["stamped"])

    def _build(self, fit: Fit, entries: list[Entry]) -> Part:
        def code(cases: Cases, chunk: list[Entry]) -> tuple[Coded, Any]:
            segment = np.repeat(np.arange(len(chunk)), [entry.cases for entry in chunk])
            counts = np.bincount(segment[cases.finished & cases.whole], minlength=len(chunk))
            return Coded.of(fit, cases.precedents()), counts

        pieces = list(self._each(entries, code)) or [code(Cases.concat([], self.rules), [])]
        stamped = np.concatenate([counts for _, counts in pieces])
        stamps = np.array([entry.stamp for entry in entries], np.int64)
        arrays = build(fit, [coded for coded, _ in pieces]).arrays
        return Part({**arrays, "stamps": stamps, "stamped": stamped})

    def _each(self, entries: list[Entry], work: Callable[[Cases, list[Entry]], T]) -> Iterator[T]:
        """Work through finished segments on all cores. Only this thread uses the connection."""

        def unpacked(job: tuple[list[Entry], list[Any]]) -> T:
            log = EventLog.concat([unpack(blob) for blob in job[1]])
            return work(Cases.at(log, self.rules, FOREVER), job[0])

        jobs = ((chunk, [self.snapshot.blob(e.id) for e in chunk]) for chunk in chunks(entries))
        return in_order(unpacked, jobs, self.jobs)


def history_at(snapshot: Snapshot, rules: Rules, at_us: int, cache: Cache) -> Stored | InMemory:
    """A moment before the base's newest event must see nothing later, not even in a fit."""
    present = (snapshot.newest_us(now_us()), snapshot.setting("judged_us"))
    if all(time_us is None or time_us <= at_us for time_us in present):
        return Stored(snapshot, rules, at_us, cache)
    seen = [Cases.at(log, rules, at_us) for log in snapshot.current(snapshot.entries())]
    return InMemory(seen, rules, snapshot.revisions())


def _also(masked: Flags, part: Part, ids: pa.StringArray) -> Flags:
    return masked | among(part.finished.ids, ids) if len(ids) else masked
