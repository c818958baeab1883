"""Where precedents come from: the cases that had finished by a moment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, among, strings
from cbr.data.log import EventLog
from cbr.data.parallel import in_order
from cbr.db.snapshot import Revision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import choose
from cbr.measures.measure import learn, sample_of, training_cases
from cbr.model.cases import Cases
from cbr.model.rules import Rules

from .index import Coded, Part, build
from .search import EncodedQueries, Precedents, merge, retrieve


class PrecedentSource(Protocol):
    backend_used: str

    @property
    def revisions(self) -> dict[str, Revision]: ...

    @property
    def open(self) -> Cases:
        """The cases that were running at the moment."""

    def fit(self, name: str) -> Any:
        """The `Fit` of a measure, or for `TREES` the `Survival`."""

    def prepare(self, measure: str) -> None:
        """Build the index now, and not on the first question."""

    def precedents(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents: ...

    def find(self, ids: pa.StringArray) -> Cases:
        """Those finished cases, in any order."""


class CaseStore(Protocol):
    """Cases and their rules, in a case base or on a cluster."""

    @property
    def rules(self) -> Rules: ...

    def attributes(self) -> list[str]: ...

    def default_deadline_us(self) -> int | None: ...

    def newest_us(self) -> int | None:
        """The time of the last event that is not in the future."""

    def some(self) -> EventLog:
        """Enough cases to give advice on."""

    def history(self, rules: Rules, at_us: int) -> PrecedentSource:
        """It sees nothing later than the moment, not even in its fits."""


class LocalPrecedents:
    """Retrieval over parts, for the histories that one machine holds."""

    revisions: dict[str, Revision]
    backend_used: str = "cpu"

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        """Each part, and which of its cases are out of date."""
        raise NotImplementedError

    def prepare(self, measure: str) -> None:
        self.parts(measure)

    def precedents(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents:
        parts = self.parts(measure)
        twin = choose(backend, sum(len(part) for part, _ in parts), len(encoded.ids))
        self.backend_used = twin
        barred = strings([case for case, said in self.revisions.items() if said.barred])
        lists = [
            retrieve(part, also_masked(masked, part, barred), encoded, twin)
            for part, masked in parts
        ]
        return merge(lists, encoded)


class MemoryPrecedents(LocalPrecedents):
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
            parts = (training_cases(name, cases) for cases in (*self._past, self.open))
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


def also_masked(masked: Flags, part: Part, ids: pa.StringArray) -> Flags:
    return masked | among(part.finished.ids, ids) if len(ids) else masked
