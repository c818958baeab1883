"""Fit the trees of `Survival`, on finished and open cases."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.roles import column_named
from cbr.kernels.trees import AHEAD, LEAF
from cbr.measures.columns.candidates import Candidates
from cbr.measures.columns.screening import tells_the_date
from cbr.measures.features.effects import Effects, members
from cbr.measures.features.prefixes import DATES, TEXTS, Feature, Prefixes
from cbr.measures.features.queues import Queues
from cbr.measures.measure import window_us
from cbr.model.cases import Cases
from cbr.model.clock import FOREVER
from cbr.reuse.pressure import Pressure
from cbr.reuse.trees import Survival, offsets, with_moment

from .examples import Examples, Lives
from .pressure import learn_pressure

if TYPE_CHECKING:
    from lightgbm import Booster

LEAST_CASES = 200
EXAMPLES_FOR_A_STATE = 20
HORIZONS = 64  # at events, and as many at idle moments
REACH = 0.99  # of the horizons that were seen; beyond them the trees know nothing
COURSE, MOMENT, TIME = "course", "moment", "time"  # groups of features that are always used
COLUMNS, DATED, TEXT, DATING, QUEUES = (
    "columns",
    "dates",
    "text",
    "columns that tell the date",
    "queues",
)
PACE = 12.0  # the rounds times the learning rate
SETTINGS = {
    "objective": "binary",
    "num_leaves": 12,
    "min_data_in_leaf": 200,
    "feature_fraction_bynode": 0.3,
    "lambda_l2": 10.0,
    "use_missing": False,  # a node of `Trees` has no side for missing values
    "num_threads": 1,  # the order of floating-point sums would depend on their number
    "force_row_wise": True,  # or it would choose by timing both ways
    "deterministic": True,
    "seed": 0,
    "verbosity": -1,
}


class World(NamedTuple):
    """The cases among which queues are counted, and their share of all."""

    cases: Cases
    rate: float


class Training:
    """A sample as examples, with a column for each feature. Trees grow on any groups of these."""

    def __init__(self, sample: Cases, found: Candidates, world: World, size: int) -> None:
        past, self._world = sample.precedents(), world
        self.vocabulary, self.features, _ = found
        lives = Lives(sample, window_us(past))
        if len(lives.states) < LEAST_CASES:  # as where one batch of cases began together
            lives = Lives(sample, -FOREVER)
        prefixes = Prefixes(lives.cases, self.vocabulary)
        overall, by_step = lives.ranks(prefixes.step * 0), lives.ranks(prefixes.step)
        targets = {f: overall if f.kind == "step" else by_step for f in self.features}
        self._effects = effects = Effects(prefixes, lives.states, targets)
        rate = world.rate * min(1, len(sample) / len(world.cases))
        self._queues = Queues.of(past, self.vocabulary, self.features, rate)
        drawn = lives.examples(min(size, EXAMPLES_FOR_A_STATE * len(lives.states)))
        levels = np.linspace(0, 1, HORIZONS)
        grids = [np.quantile(drawn.left_us[kind], levels) for kind in members(drawn.idle_us > 0)]
        self._cases, self.examples = lives.cases, drawn.take(drawn.seen)
        reach_us = np.quantile(self.examples.ahead_us, REACH) if drawn.seen.any() else 0
        grid_us = np.concatenate([*grids, np.quantile(drawn.ahead_us, levels[::2]), [reach_us]])
        self._horizons_us = np.unique(np.round(grid_us[grid_us <= reach_us])).tolist()
        columns = [effects.unseen(f, self.examples.rows) for f in self.features]
        self._own = self._values(self._cases, self.examples, columns)
        own = [_group(sample, feature) for feature in self.features]
        dated = [DATED for feature in self.features if feature.kind in ("until", "span")]
        self.groups = np.array([*own, MOMENT, MOMENT, TIME, TIME, TIME, TIME, *dated])
        self._falling = 2 + len(dated)

    def values(self, cases: Cases, examples: Examples) -> Floats:
        """For cases that it has not learned from."""
        prefixes, scored = (
            Prefixes(cases, self.vocabulary),
            self._survival(range(len(self.features))),
        )
        columns = [scored.values(prefixes, j, examples.rows) for j in range(len(self.features))]
        return self._values(cases, examples, columns)

    def grow(self, groups: Collection[str], rounds: int) -> Booster:
        """The other groups' columns stay in their places, with one value."""
        values = self._own * np.isin(self.groups, list(groups))
        return boosted(values, self.examples.outlasted, self._falling, rounds)

    def queued(self, cases: Cases, rows: Ints, at_us: Ints) -> Floats:
        return self._queues.values(self._world.cases, cases, rows, at_us, self._world.rate)

    def pressure(self, model: Booster) -> Pressure:
        cases, examples = self._cases, self.examples
        scores = np.asarray(model.predict(self._own, raw_score=True, num_threads=1))
        queued = self.queued(cases, examples.rows, examples.at_us)
        return learn_pressure(self._queues, queued, cases, examples, scores)

    def survival(self, model: Booster) -> Survival:
        splits, count = model.feature_importance("split"), len(self.features)
        used = [j for j, f in enumerate(self.features) if splits[j] or f.kind in DATES]
        kept = [*used, *range(count, len(splits) - self._falling)]
        return self._survival(used, exported(model, kept, self._falling))

    def _survival(self, used: Any, nodes: Any = ()) -> Survival:
        features = [self.features[j] for j in used]
        effects = [self._effects.of(feature) for feature in features]
        # LightGBM adds its baseline to the leaves of the first tree.
        return Survival(self.vocabulary, features, effects, self._horizons_us, 0.0, nodes)

    def _values(self, cases: Cases, examples: Examples, columns: list[Any]) -> Floats:
        rows, idle_us = examples.rows, examples.idle_us
        timed = offsets(self.features, columns, cases, rows, idle_us) + examples.ahead_us[:, None]
        return np.hstack([with_moment(columns, cases, rows, idle_us), timed])


def _group(sample: Cases, feature: Feature) -> str:
    if feature.kind not in ("category", "number"):
        return DATED if feature.kind in DATES else TEXT if feature.kind in TEXTS else COURSE
    if any(column_named(name, [feature.of]) for name in sample.rules.use):
        return COURSE
    return DATING if tells_the_date(sample, feature.of) else COLUMNS


def import_learners() -> None:
    """Before threads learn side by side. If two import one package, either may see it half made."""
    import lightgbm  # noqa: F401
    import sklearn.ensemble  # noqa: F401


def boosted(values: Floats, outlasted: Flags, falling: int, rounds: int) -> Booster:
    """The chance falls with so many last columns, each of which grows with the horizon."""
    import lightgbm

    own = {
        "monotone_constraints": [0] * (values.shape[1] - falling) + [-1] * falling,
        "learning_rate": PACE / rounds,
    }
    return lightgbm.train(SETTINGS | own, lightgbm.Dataset(values, outlasted), rounds)


def exported(model: Booster, kept: list[int], falling: int) -> list[list[Any]]:
    """The arrays of its `Trees`, for queries that have the `kept` columns."""
    places = {column: place for place, column in enumerate(kept)}
    places |= {model.num_feature() - falling + j: AHEAD - j for j in range(falling)}
    nodes: list[tuple[int, float, int, int]] = []

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((LEAF, float(node["leaf_value"]), 0, 0))
        else:
            children = add(node["left_child"]), add(node["right_child"])
            nodes.append((places[node["split_feature"]], float(node["threshold"]), *children))
        return len(nodes) - 1

    roots = [add(tree["tree_structure"]) for tree in model.dump_model()["tree_info"]]
    return [roots, *map(list, zip(*nodes, strict=True))]
