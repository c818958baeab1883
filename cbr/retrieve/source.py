"""Where precedents come from: the cases that had finished by a moment."""

from __future__ import annotations

from typing import Any, Protocol

import pyarrow as pa

from cbr.data.columns import Flags, strings
from cbr.data.log import EventLog
from cbr.db.snapshot import Revision
from cbr.kernels.backends import Backend
from cbr.kernels.nearest import start_if_repaid, with_best_twin
from cbr.measures.encode import EncodedQueries
from cbr.model.cases import Cases
from cbr.model.precedents import Precedents
from cbr.model.rules import Rules

from .index import Part
from .search import merge, search


class PrecedentSource(Protocol):
    backend_used: str

    @property
    def revisions(self) -> dict[str, Revision]: ...

    @property
    def open(self) -> Cases:
        """The cases that were running at the moment."""

    @property
    def sample(self) -> Cases:
        """The open and the finished cases that fits learn from."""

    def fit(self, name: str) -> Any:
        """The `Fit` of a measure, or for `TREES` the `Survival`."""

    def foresee(self, name: str) -> None:
        """That fit will be asked for, so it may be learned meanwhile."""

    def prepare(self, measure: str) -> None:
        """Build the index now, and not on the first question."""

    def expect(self, measure: str, queries: int, backend: Backend) -> None:
        """Prepare for so many queries in all, which other threads will bring."""

    def retrieve(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents: ...

    def find(self, ids: pa.StringArray) -> Cases:
        """Those finished cases, in any order."""

    def finished_since(self, since_us: int) -> Cases: ...

    def active_since(self, since_us: int) -> Cases:
        """The open cases, and at least those that have finished since."""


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

    def source(self, rules: Rules, at_us: int) -> PrecedentSource:
        """It sees nothing later than the moment, not even in its fits."""


class LocalPrecedents:
    """Retrieval over parts, for the histories that one machine holds."""

    revisions: dict[str, Revision]
    backend_used: str = "cpu"
    packing: Backend = "cpu"  # for a new index: that of the last question

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        """Each part, and which of its cases are out of date."""
        raise NotImplementedError

    def foresee(self, name: str) -> None:
        return

    def prepare(self, measure: str) -> None:
        self.parts(measure)

    def expect(self, measure: str, queries: int, backend: Backend) -> None:
        parts = self._parts_for(measure, backend)
        start_if_repaid(backend, sum(len(part) for part, _ in parts), queries)

    def retrieve(self, measure: str, encoded: EncodedQueries, backend: Backend) -> Precedents:
        parts = self._parts_for(measure, backend)
        if barred := [case for case, said in self.revisions.items() if said.barred]:
            parts = [(part, also_masked(masked, part, strings(barred))) for part, masked in parts]
        found, self.backend_used = with_best_twin(
            backend,
            sum(len(part) for part, _ in parts),
            len(encoded.ids),
            lambda twin: [search(part, masked, encoded, twin) for part, masked in parts],
        )
        return merge(found, encoded)

    def _parts_for(self, measure: str, backend: Backend) -> list[tuple[Part, Flags]]:
        self.packing = backend
        return self.parts(measure)


def also_masked(masked: Flags, part: Part, ids: pa.StringArray) -> Flags:
    if len(ids) and ((found := part.places(ids)) >= 0).any():
        masked = masked.copy()
        masked[found[found >= 0]] = True
    return masked
