"""The survival model: all that votes on an open case beside its precedents, and in which shares.

A forecast starts from the survival curve, which knows only a case's age. The precedents and the
trees move it away from that as far as the self-test has shown them to be worth it.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cbr.cases.precedents import Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import Floats
from cbr.kernels.vote import AnyArray, get_processor
from cbr.kernels.vote.blend import BlendQueries, BlendSettings, CurveArrays, blend

from .queues import QueueModel
from .trees import SurvivalTrees
from .vote import Proposals

HORIZON_STEP = 1.1  # the ratio between horizons, where no trees set them
TAIL_STEP, TAIL_REACH = 1.3, 20  # the same beyond the history, and how many times as far they go
MANY_OUTLAST = 0.15  # of all cases, beyond the longest finished one
LATE_ENDS = 0.35, 0.55  # few and many ends in the last two thirds of the ages
FLAT_TAIL = 0.3  # of the cases that outlast all finished ones, still open at the tail's end


@dataclass(frozen=True)
class SurvivalCurve:
    """The chance that a case lasts beyond any age. The lists are those of `CurveArrays`."""

    ages_us: list[float]
    usual: list[float]
    recent: list[float]
    followed: list[float]
    longest_us: float  # the longest duration of a finished case
    cases: int

    @cached_property
    def arrays(self) -> CurveArrays:
        return CurveArrays._make(np.array(getattr(self, name)) for name in CurveArrays._fields)

    @cached_property
    def youth(self) -> float:
        """How surely the cases that outlast all finished ones will finish too, from 0 to 1.

        It is 1 on a young desk. There, many cases have outlasted them, most ends came at the later
        ages, and the curve goes on falling. A backlog fails the second test or the third.
        """
        longest_us = self.longest_us
        early, outlasting = (float(self.outlasting(0, longest_us / part)) for part in (3, 1))
        late_ends = (early - outlasting) / max(1 - outlasting, 1e-9)
        never = float(self.outlasting(longest_us, TAIL_REACH * longest_us))
        tests = (
            outlasting / MANY_OUTLAST,
            np.interp(late_ends, LATE_ENDS, (0, 1)),
            1 - never / FLAT_TAIL,
        )
        return float(np.clip(tests, 0, 1).prod())

    @cached_property
    def recent_shift(self) -> float:
        """What the recent pace adds to a new case's log odds of outlasting the median case."""
        middle = int(np.abs(self.arrays.usual - 0.5).argmin())
        usual, recent = np.clip([self.usual[middle], self.recent[middle]], 0.01, 0.99)
        return float(np.log(recent / (1 - recent) * (1 - usual) / usual))

    def outlasting(self, age_us: Any, ahead_us: Any, recent: bool = False) -> Floats:
        """Return the chance that cases of these ages are still open after these further times."""
        table = self.recent if recent else self.usual
        now, later = (
            np.interp(age_us + time_us, self.ages_us, table) for time_us in (-1, ahead_us)
        )
        return np.asarray(later / now)


class VoteBlend(NamedTuple):
    """How the curve, the trees and the precedents share the vote."""

    curve: float = 0.35
    trees: float = 0.6  # of the rest, if there are trees
    middle: float = 0.5  # the quantile that is given as the time left
    low: float = 0.1  # the quantiles that bound the 80% range
    high: float = 0.9


@dataclass(frozen=True)
class SelfTest:
    """How models trained on earlier cases did on later ones, beside the survival curve alone.

    The Brier scores are for the chance of outlasting various horizons.
    """

    cases: int
    brier: float
    elapsed_brier: float  # that of the curve, which goes by elapsed time alone
    beats_elapsed: bool  # beyond chance
    trees_share: float
    groups: dict[str, bool]  # of features, and whether each is in use
    curve_share: float


@dataclass(frozen=True)
class SurvivalModel:
    """The curve, and any trees and queue model. Without a finished case there is no curve."""

    curve: SurvivalCurve | None = None
    trees: SurvivalTrees | None = None
    queues: QueueModel | None = None
    blend: VoteBlend = field(default_factory=VoteBlend)
    test: SelfTest | None = None

    @property
    def trees_share(self) -> float:
        """The trees' share of the whole vote."""
        return round((1 - self.blend.curve) * self.blend.trees, 6) if self.trees else 0.0

    def without_recent_pace(self, queue_shifts: Floats) -> Floats:
        """Take from the queues' shifts what the recent curve already shows of the same change."""
        shown = self.curve.recent_shift if self.curve else 0.0
        return np.asarray(queue_shifts - queue_shifts.clip(min(shown, 0), max(shown, 0)))

    def propose(
        self, progress: CaseProgress, precedents: Precedents, weight: AnyArray, queue_shifts: Floats
    ) -> Proposals:
        """Return the proposals of the precedents, which have these weights, and of the rest.

        `queue_shifts` is what the queues add to each case's log odds of lasting longer.
        """
        assert self.curve
        cases, idle_us, processor = progress.cases, progress.idle_us, get_processor(weight)
        by_trees = np.empty((len(cases), 0))
        if self.trees:
            by_trees = self.trees.predict(cases, idle_us, processor)
        settings = BlendSettings(
            self.blend.curve,
            self.trees_share,
            max(0.0, 1 - self.blend.curve - self.trees_share),
            self.curve.longest_us,
            min(weight.shape[1], self.curve.cases),
        )
        weight, duration_us, label, finishing = blend(
            (precedents.case, precedents.remaining_us, weight, precedents.finished.duration_us),
            BlendQueries(cases.duration_us, idle_us, ~cases.finished, np.exp(queue_shifts)),
            by_trees,
            self._horizons_us,
            self.curve.arrays,
            settings,
        )
        finishing = finishing + (1 - finishing) * self.curve.youth
        return Proposals(weight, duration_us, label, None, self.blend[2:], finishing)

    @cached_property
    def _horizons_us(self) -> Floats:
        """The trees' horizons, and then further ones until well beyond the whole history."""
        assert self.curve
        longest_us = self.curve.longest_us
        horizons_us = list(self.trees.horizons_us) if self.trees else [0.0, longest_us / 1000]
        while horizons_us[-1] < TAIL_REACH * longest_us:
            step = HORIZON_STEP if horizons_us[-1] < longest_us else TAIL_STEP
            horizons_us.append(max(horizons_us[-1] * step, longest_us / 1000))
        return np.array(horizons_us)

    def to_data(self) -> dict[str, Any]:
        parts = {"curve": self.curve, "queues": self.queues, "test": self.test}
        data = {name: part and asdict(part) for name, part in parts.items()}
        return data | {"trees": self.trees and self.trees.to_data(), "blend": self.blend}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(
            data["curve"] and SurvivalCurve(**data["curve"]),
            data["trees"] and SurvivalTrees.from_data(data["trees"]),
            data["queues"] and QueueModel.from_data(data["queues"]),
            VoteBlend(*data["blend"]),
            data["test"] and SelfTest(**data["test"]),
        )
