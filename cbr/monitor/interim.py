"""Judge by the old rules, fits and index, while a load or a change of rules brings new ones."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags
from cbr.measures.registry import LEARNED
from cbr.model.rules import Rules
from cbr.retain.settings import erasures
from cbr.retain.store import SqlitePrecedents, SqliteStore
from cbr.retrieve.index import Part
from cbr.reuse.trees import TREES


def fits_for(measure: str) -> list[str]:
    """The fits that a monitor pins: the usual ones, and that of its own measure."""
    return list(dict.fromkeys([measure, LEARNED.name, TREES]))


class _Held(NamedTuple):
    rules: Rules
    fits: dict[str, Any]
    parts: list[Part]


class Interim(NamedTuple):
    """What the last tick with pinned fits judged by."""

    rules: Rules
    erasures: int
    slas: list[_Held]

    @staticmethod
    def of(store: SqliteStore, sources: list[SqlitePrecedents], measure: str) -> Interim:
        held = [
            _Held(one.rules, {n: one.fit(n) for n in fits_for(measure)}, one.stored_parts(measure))
            for one in sources
        ]
        return Interim(store.rules, erasures(store.snapshot), held)

    def serves(self, store: SqliteStore) -> bool:
        """A forgotten case must not be a precedent for one more moment."""
        return self.erasures == erasures(store.snapshot)

    def sources(self, store: SqliteStore, at_us: int) -> list[SqlitePrecedents]:
        return [_Frozen(store, held, at_us) for held in self.slas]


class _Frozen(SqlitePrecedents):
    """The open cases of now, and the finished ones of then."""

    def __init__(self, store: SqliteStore, held: _Held, at_us: int) -> None:
        super().__init__(store.snapshot, held.rules, at_us, store.cache, thorough=False)
        self._held = held

    def fit(self, name: str) -> Any:
        return self._held.fits[name]

    def foresee(self, name: str) -> None:
        return

    def stored_parts(self, measure: str) -> list[Part]:
        return self._held.parts

    def _outdated(self, part: Part) -> Flags:
        return np.broadcast_to(False, len(part))
