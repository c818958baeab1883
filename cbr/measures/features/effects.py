"""Turn categories into numbers: each value stands for how long its cases had left."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, stable_hash

from .prefixes import CATEGORIES, Feature, Prefixes, Vocabulary
from .text import loadings

FOLDS = 4
PRIOR_CASES = 10


@dataclass(frozen=True)
class Scored:
    """Features with the effects of their categories: what `Learned` and `Survival` both keep."""

    vocabulary: Vocabulary
    features: list[Feature]
    effects: list[list[float] | None]  # of each value of a category, or each term of a text

    def values(self, prefixes: Prefixes, feature: int, rows: Ints | slice) -> Floats:
        """A feature as numbers."""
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


class Effects:
    """Each value's mean target over some events, shrunk towards 0. A case counts once."""

    def __init__(self, prefixes: Prefixes, rows: Ints, targets: dict[Feature, Floats]) -> None:
        self._prefixes, log = prefixes, prefixes.log
        self._fold = (stable_hash(log.ids) % FOLDS).astype(np.int64)[log.case]
        self._tables = {
            feature: (self._terms if feature.kind == "text" else self._table)(feature, rows, target)
            for feature, target in targets.items()
            if feature.kind in (*CATEGORIES, "text")
        }

    def of(self, feature: Feature) -> list[float] | None:
        """From all cases; the last value is "other". None for a feature that is a number."""
        return self._tables[feature][-1].tolist() if feature in self._tables else None

    def unseen(self, feature: Feature, rows: Ints) -> Floats:
        """The feature at these events, scored without their own fold, as a new case would be."""
        values = self._prefixes[feature][rows]
        if feature not in self._tables:
            return values.astype(np.float64)
        table = self._tables[feature]
        if feature.kind == "text":
            table = (self._prefixes.text(feature.of)[1] @ table.T).T
        return table[self._fold[rows], values]

    def _terms(self, feature: Feature, rows: Ints, target: Floats) -> Floats:
        """As `_table`, for the terms of each case's latest text."""
        (text, held), case = self._prefixes.text(feature.of), self._prefixes.log.case[rows]
        last = np.diff(case, append=-1) != 0
        means = (np.bincount(case, target) / np.maximum(np.bincount(case), 1))[case[last]]
        held, fold = held[text[rows[last]]], self._fold[rows[last]]
        return np.array([loadings(held[fold != f], means[fold != f]) for f in range(FOLDS + 1)])

    def _table(self, feature: Feature, rows: Ints, target: Floats) -> Floats:
        """A row without each fold, and a last one with all."""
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
    """From 0 to 1; ties share the middle."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (2 * counts.cumsum() - counts)[place] / max(1, 2 * len(values))


def members(group: NDArray[Any]) -> list[Ints]:
    """The places of each group that occurs."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
