"""Boosted trees that give the chance that a case is still running after any time ahead.

Precedents are finished, so they favour short cases. The trees also learn from the open ones, and
hold half of the vote under `learned`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.data.infer.zones import DAY
from cbr.kernels.trees import Trees, sums
from cbr.measures.features.effects import Scored
from cbr.measures.features.prefixes import Prefixes
from cbr.model.cases import Cases
from cbr.model.clock import since_monday_us

TREES = "trees"  # the one fit that is no measure
SHARE = 0.5
_LARGEST = 1e30


@dataclass(frozen=True)
class Survival(Scored):
    """With too short a history there are no trees, and precedents hold the whole vote."""

    name: ClassVar[str] = TREES

    horizons_us: list[float]  # ascending
    baseline: float
    nodes: list[list[Any]]  # the arrays of `Trees`

    def ballots(self, cases: Cases, idle_us: Ints) -> tuple[Floats, Floats]:
        """Times that may remain, and for each case the chance of each."""
        prefixes, horizons_us = Prefixes(cases, self.vocabulary), np.array(self.horizons_us)
        columns = [self.values(prefixes, j, cases.last) for j in range(len(self.features))]
        values = with_moment(columns, cases, cases.last, idle_us)
        score = self.baseline + sums(self._trees, values, values[:, -1].copy(), horizons_us)
        running = np.minimum.accumulate(1 / (1 + np.exp(-score)), axis=1)
        edges = np.concatenate([[0], horizons_us, horizons_us[-1:]])
        return (edges[:-1] + edges[1:]) / 2, -np.diff(running, axis=1, prepend=1, append=0)

    @cached_property
    def _trees(self) -> Trees:
        return Trees._make(map(np.array, self.nodes))


def with_moment(columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
    """Features of events, then those of a moment after each. The elapsed time comes last."""
    time_us = cases.local_after_us(rows, idle_us)
    moment = [time_us % DAY, since_monday_us(time_us), idle_us]
    values = np.column_stack([*columns, *moment, cases.elapsed_us[rows] + idle_us])
    return np.ascontiguousarray(values, np.float64).clip(-_LARGEST, _LARGEST)
