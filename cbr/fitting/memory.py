"""Precedents in memory, with fits of their own: for past moments, and for backtests."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, among
from cbr.data.parallel import in_order
from cbr.db.snapshot import Revision
from cbr.model.cases import Cases
from cbr.model.rules import Rules
from cbr.retrieve.index import Coded, Part, build
from cbr.retrieve.source import LocalPrecedents

from .fits import LEARNERS
from .sample import sample_of


class MemoryPrecedents(LocalPrecedents):
    """A temporary index on the cases that had finished by a moment."""

    def __init__(
        self,
        seen: Sequence[Cases],
        rules: Rules,
        revisions: dict[str, Revision] | None = None,
        world: Cases | None = None,
    ) -> None:
        """In a backtest the fit stays as it was, while the queues of the `world` move on."""
        self._world = world
        self.rules, self.revisions = rules, revisions or {}
        self.open = Cases.concat([cases.take(~cases.finished) for cases in seen], rules)
        self._seen = seen
        self._past = [cases.precedents() for cases in seen] or [self.open]
        self._fits: dict[str, Any] = {}
        self._parts: dict[str, Part] = {}

    @cached_property
    def sample(self) -> Cases:
        return sample_of((*self._past, self.open), self.rules)

    def fit(self, name: str) -> Any:
        if name not in self._fits:
            self._fits[name] = LEARNERS[name].learn(self.sample)
        return self._fits[name]

    def with_fit(self, name: str, fit: Any) -> MemoryPrecedents:
        """The same, with another fit under a name that has no index."""
        other = copy(self)
        other._fits = self._fits | {name: fit}
        return other

    def parts(self, measure: str) -> list[tuple[Part, Flags]]:
        if measure not in self._parts:
            fit = self.fit(measure)
            self._parts[measure] = build(
                fit, list(in_order(lambda c: Coded.of(fit, c), self._past))
            )
        return [(self._parts[measure], np.zeros(len(self._parts[measure]), np.bool_))]

    def find(self, ids: pa.StringArray) -> Cases:
        return Cases.concat([c.take(among(c.log.ids, ids)) for c in self._seen], self.rules)

    def active_since(self, since_us: int) -> Cases:
        if self._world is not None:
            return self._world
        return Cases.concat([self.open, self.finished_since(since_us)], self.rules)

    def finished_since(self, since_us: int) -> Cases:
        return Cases.concat([cases.ended_since(since_us) for cases in self._seen], self.rules)
