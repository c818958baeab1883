"""Boosted trees that give the chance that a case is still running after any time ahead.

Precedents have finished, so they over-represent short cases. The trees also learn from open cases,
and hold a share of the vote under `learned`. The model's self-test sets that share.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats, Ints
from cbr.data.infer.zones import DAY
from cbr.kernels.trees import TreeArrays, sum_trees
from cbr.measures.features.prefixes import Feature, PrefixFeatures, Vocabulary
from cbr.measures.features.target_encoding import FeatureSet
from cbr.sla.clock import since_monday_us

from .queues import QueueModel

TAIL = 10  # the number of proposals beyond the last horizon
_LARGEST = 1e30


class VoteBlend(NamedTuple):
    """How precedents and trees are combined into one vote, and how that is calibrated."""

    share: float = 0.5  # the trees'
    slope: float = 1.0  # multiplies the log odds that a case outlasts any time
    shift: float = 0.0  # is then added to them
    low: float = 0.1  # the quantiles that bound the 80% range
    high: float = 0.9


def recalibrated(chance: Any, slope: float, shift: Any) -> Any:
    """Multiply the log odds of a chance by `slope`, and add `shift`."""
    chance = np.clip(chance, 0, 1)
    odds = np.exp(shift) * chance**slope
    return odds / (odds + (1 - chance) ** slope)


@dataclass(frozen=True)
class SelfTest:
    """How a model trained on earlier cases did on later ones, beside elapsed time alone.

    The Brier scores are for the chance of outlasting various horizons.
    """

    cases: int
    brier: float
    elapsed_brier: float
    beats_elapsed: bool  # beyond chance
    trees_share: float
    groups: dict[str, bool]  # of features, and whether each is in use


@dataclass(frozen=True)
class SurvivalTrees(FeatureSet):
    """The trained trees. If the history is too short, `nodes` is empty and they do not vote."""

    horizons_us: list[float]  # ascending
    baseline: float
    nodes: list[list[Any]]  # the arrays of `TreeArrays`
    pressure: QueueModel | None = None
    blend: VoteBlend = field(default_factory=VoteBlend)
    test: SelfTest | None = None

    def predict_time_left(self, progress: CaseProgress) -> tuple[Floats, Floats]:
        """Return a grid of times that may remain, and each case's chance of each."""
        cases, horizons_us = progress.cases, np.array(self.horizons_us)
        prefixes = PrefixFeatures(cases, self.vocabulary)
        columns = [self.values(prefixes, j, cases.last) for j in range(len(self.features))]
        shifts = horizon_offsets(self.features, columns, cases, cases.last, progress.idle_us)
        values = with_moment_features(columns, cases, cases.last, progress.idle_us)
        score = self.baseline + sum_trees(self._trees, values, shifts, horizons_us)
        running = np.minimum.accumulate(1 / (1 + np.exp(-score)), axis=1)
        edges = np.append(0, horizons_us)
        # No example reached beyond the last horizon. There, the chance falls as one over the time.
        tail_us = horizons_us[-1] * TAIL / (TAIL - 0.5 - np.arange(TAIL))
        tail = running[:, -1:].repeat(TAIL, axis=1) / TAIL
        chance = np.hstack([-np.diff(running, axis=1, prepend=1), tail])
        return np.append((edges[:-1] + edges[1:]) / 2, tail_us), chance

    def to_data(self) -> dict[str, Any]:
        parts = {"pressure": self.pressure, "test": self.test}
        return super().to_data() | {name: part and asdict(part) for name, part in parts.items()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        readers: dict[str, Any] = {
            "pressure": QueueModel.from_data,
            "test": lambda d: SelfTest(**d),
        }
        parts = {name: read(data[name]) for name, read in readers.items() if data[name]}
        return super().from_data(data | parts | {"blend": VoteBlend(*data["blend"])})

    @cached_property
    def _trees(self) -> TreeArrays:
        return TreeArrays._make(map(np.array, self.nodes))


NO_TREES = SurvivalTrees(Vocabulary(False, [], [], {}), [], [], [], 0.0, [])


def horizon_offsets(
    features: list[Feature], columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints
) -> Floats:
    """Return what to add to a horizon to get the features that grow with it.

    Those are the horizon itself, the whole duration, and the time past each due date.
    """
    elapsed_us = cases.elapsed_us[rows] + idle_us
    passed_us = {"until": idle_us, "span": elapsed_us}
    dated = [
        passed_us[feature.kind] - column
        for feature, column in zip(features, columns, strict=True)
        if feature.kind in passed_us
    ]
    values = np.column_stack([np.zeros(len(rows)), elapsed_us, *dated])
    return np.ascontiguousarray(values).clip(-_LARGEST, _LARGEST)


def with_moment_features(columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
    """Append the features of a moment after each event: day, week, idle and elapsed time."""
    time_us = cases.local_after_us(rows, idle_us)
    moment = [time_us % DAY, since_monday_us(time_us), idle_us]
    values = np.column_stack([*columns, *moment, cases.elapsed_us[rows] + idle_us])
    return np.ascontiguousarray(values, np.float64).clip(-_LARGEST, _LARGEST)
