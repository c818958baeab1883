"""Target encoding: replace each category by how long its cases typically had left."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, stable_hash

from .prefixes import CATEGORIES, Feature, PrefixFeatures, Vocabulary
from .text import term_effects

FOLDS = 4
PRIOR_CASES = 10


@dataclass(frozen=True)
class FeatureSet:
    """Features with the target encodings of their categories and terms."""

    vocabulary: Vocabulary
    features: list[Feature]
    effects: list[list[float] | None]  # of each value of a category, or each term of a text

    def values(self, prefixes: PrefixFeatures, feature: int, rows: Ints | slice) -> Floats:
        """Return one feature at these events as numbers."""
        values, effects = prefixes[self.features[feature]][rows], self._effects[feature]
        if self.features[feature].kind == "text":
            effects = prefixes.text(self.features[feature].of)[1] @ effects
        return values.astype(np.float64, copy=False) if effects is None else effects[values]

    @cached_property
    def _effects(self) -> list[Floats | None]:
        return [None if table is None else np.array(table) for table in self.effects]

    def to_data(self) -> dict[str, Any]:
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        return data | {"vocabulary": vars(self.vocabulary)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        parsed: dict[str, Any] = {
            "vocabulary": Vocabulary(**data["vocabulary"]),
            "features": [Feature(*feature) for feature in data["features"]],
        }
        return cls(**(data | parsed))


class TargetEncoder:
    """Learns each value's mean target, shrunk towards 0. A case counts once for a value."""

    def __init__(
        self, prefixes: PrefixFeatures, rows: Ints, targets: dict[Feature, Floats]
    ) -> None:
        self._prefixes, log = prefixes, prefixes.log
        self._fold = (stable_hash(log.ids) % FOLDS).astype(np.int64)[log.case]
        self._tables = {
            feature: (self._terms if feature.kind == "text" else self._table)(feature, rows, target)
            for feature, target in targets.items()
            if feature.kind in (*CATEGORIES, "text")
        }

    def encoding(self, feature: Feature) -> list[float] | None:
        """Return a feature's encoding, with a last entry for unknown values; None if numeric."""
        return self._tables[feature][-1].tolist() if feature in self._tables else None

    def out_of_fold(self, feature: Feature, rows: Ints) -> Floats:
        """Encode a feature at these events out of fold, as for cases that were not seen."""
        values = self._prefixes[feature][rows]
        if feature not in self._tables:
            return values.astype(np.float64)
        table = self._tables[feature]
        if feature.kind == "text":
            table = (self._prefixes.text(feature.of)[1] @ table.T).T
        return table[self._fold[rows], values]

    def _terms(self, feature: Feature, rows: Ints, target: Floats) -> Floats:
        """Like `_table`, for the terms in each case's latest text."""
        (text, held), case = self._prefixes.text(feature.of), self._prefixes.log.case[rows]
        last = np.diff(case, append=-1) != 0
        means = (np.bincount(case, target) / np.maximum(np.bincount(case), 1))[case[last]]
        held, fold = held[text[rows[last]]], self._fold[rows[last]]
        return np.array([term_effects(held[fold != f], means[fold != f]) for f in range(FOLDS + 1)])

    def _table(self, feature: Feature, rows: Ints, target: Floats) -> Floats:
        """Return a row of encodings without each fold, and a last row with all folds."""
        size, case = self._prefixes.vocabulary.size(feature) + 1, self._prefixes.log.case[rows]
        keys = case.astype(np.int64) * size + self._prefixes[feature][rows] % size
        pairs, first, pair = np.unique(keys, return_index=True, return_inverse=True)
        means = np.bincount(pair, target) / np.maximum(np.bincount(pair), 1)
        cell = self._fold[rows[first]] * size + pairs % size
        sums = np.bincount(cell, means, FOLDS * size).reshape(FOLDS, size)
        counts = np.bincount(cell, minlength=FOLDS * size).reshape(FOLDS, size)
        sums, counts = (np.vstack([x.sum(0) - x, x.sum(0)]) for x in (sums, counts))
        return np.round(sums / (counts + PRIOR_CASES), 6)


def mid_rank(values: NDArray[Any]) -> Floats:
    """Return each value's rank from 0 to 1. Ties share the middle rank."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (2 * counts.cumsum() - counts)[place] / max(1, 2 * len(values))


def group_positions(group: NDArray[Any]) -> list[Ints]:
    """Return the positions of each distinct value's entries, in the order of the values."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
