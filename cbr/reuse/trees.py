"""Boosted trees that give the chance that a case is still running after any time ahead.

Precedents are finished, so they favour short cases. The trees also learn from the open ones, and
hold a share of the vote under `learned`. The fit's test of itself sets that share.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.data.infer.zones import DAY
from cbr.kernels.trees import Trees, sums
from cbr.measures.features.effects import Scored
from cbr.measures.features.prefixes import Feature, Prefixes, Vocabulary
from cbr.model.cases import Cases
from cbr.model.clock import since_monday_us
from cbr.model.standing import Standing

from .pressure import Pressure

TREES = "trees"  # the one fit that is no measure
TAIL = 10  # ballots
_LARGEST = 1e30


class Blend(NamedTuple):
    """How precedents and trees make one vote."""

    share: float = 0.5  # the trees'
    slope: float = 1.0  # multiplies the log odds that a case outlasts any time
    shift: float = 0.0  # is then added to them
    low: float = 0.1  # the quantiles that bound the 80% range
    high: float = 0.9


def recalibrated(chance: Any, slope: float, shift: Any) -> Any:
    chance = np.clip(chance, 0, 1)
    odds = np.exp(shift) * chance**slope
    return odds / (odds + (1 - chance) ** slope)


@dataclass(frozen=True)
class SelfTest:
    """How a fit on the earlier cases did on the later ones, beside elapsed time alone. The Brier
    scores are of the chance to outlast various horizons."""

    cases: int
    brier: float
    elapsed_brier: float
    beats_elapsed: bool  # beyond chance
    trees_share: float
    groups: dict[str, bool]  # of features, and whether each is in use


@dataclass(frozen=True)
class Survival(Scored):
    """With too short a history there are no trees, and precedents hold the whole vote."""

    name: ClassVar[str] = TREES

    horizons_us: list[float]  # ascending
    baseline: float
    nodes: list[list[Any]]  # the arrays of `Trees`
    pressure: Pressure | None = None
    blend: Blend = field(default_factory=Blend)
    test: SelfTest | None = None

    def ballots(self, standing: Standing) -> tuple[Floats, Floats]:
        """Times that may remain, and for each case the chance of each."""
        cases, horizons_us = standing.cases, np.array(self.horizons_us)
        prefixes = Prefixes(cases, self.vocabulary)
        columns = [self.values(prefixes, j, cases.last) for j in range(len(self.features))]
        shifts = offsets(self.features, columns, cases, cases.last, standing.idle_us)
        values = with_moment(columns, cases, cases.last, standing.idle_us)
        score = self.baseline + sums(self._trees, values, shifts, horizons_us)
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
        readers: dict[str, Any] = {"pressure": Pressure.from_data, "test": lambda d: SelfTest(**d)}
        parts = {name: read(data[name]) for name, read in readers.items() if data[name]}
        return super().from_data(data | parts | {"blend": Blend(*data["blend"])})

    @cached_property
    def _trees(self) -> Trees:
        return Trees._make(map(np.array, self.nodes))


NO_TREES = Survival(Vocabulary(False, [], [], {}), [], [], [], 0.0, [])


def offsets(
    features: list[Feature], columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints
) -> Floats:
    """What turns a horizon into itself, the whole duration, and the time past each date."""
    elapsed_us = cases.elapsed_us[rows] + idle_us
    passed_us = {"until": idle_us, "span": elapsed_us}
    dated = [
        passed_us[feature.kind] - column
        for feature, column in zip(features, columns, strict=True)
        if feature.kind in passed_us
    ]
    found = np.column_stack([np.zeros(len(rows)), elapsed_us, *dated])
    return np.ascontiguousarray(found).clip(-_LARGEST, _LARGEST)


def with_moment(columns: list[Any], cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
    """Features of events, then those of a moment after each. The elapsed time comes last."""
    time_us = cases.local_after_us(rows, idle_us)
    moment = [time_us % DAY, since_monday_us(time_us), idle_us]
    values = np.column_stack([*columns, *moment, cases.elapsed_us[rows] + idle_us])
    return np.ascontiguousarray(values, np.float64).clip(-_LARGEST, _LARGEST)
