"""Grow the boosted trees of `SurvivalTrees` with LightGBM, on finished and open cases."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cbr.cases.cases import Cases
from cbr.cases.steps import encode_column
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.roles import match_column
from cbr.kernels.vote.trees import AHEAD, LEAF
from cbr.measures.columns.candidates import CandidateFeatures, reveals_date
from cbr.measures.features.prefixes import DATES, TEXTS, Feature, PrefixFeatures
from cbr.measures.features.queues import QueueHistory, Queues
from cbr.measures.features.target_encoding import TargetEncoder, group_positions
from cbr.measures.measure import export_window_us
from cbr.reuse.queues import BACKED_UP, SLOWED, QueueModel, queue_figures
from cbr.reuse.trees import SurvivalTrees, horizon_offsets, with_moment_features
from cbr.sla.clock import FOREVER

from .examples import Examples, ObservedCases

if TYPE_CHECKING:
    from lightgbm import Booster

MIN_CASES = 200  # open and finished ones
EXAMPLES_FOR_A_STATE = 20
HORIZONS = 64  # at events, and as many at idle moments
REACH = 0.99  # of the horizons that were seen; beyond them the trees know nothing
COURSE, MOMENT, TIME = "course", "moment", "time"  # groups of features that are always used
COLUMNS = "columns"
DATE_FEATURES = "dates"
TEXT = "text"
START_DATE_PROXIES = "columns that tell the date"
QUEUES = "queues"
TOTAL_LEARNING_RATE = 12.0  # the rounds times the learning rate
REPEATABLE = {
    "num_threads": 1,  # the order of floating-point sums would depend on their number
    "force_row_wise": True,  # or it would choose by timing both ways
    "deterministic": True,
    "seed": 0,
    "verbosity": -1,
}
SETTINGS = REPEATABLE | {
    "objective": "binary",
    "num_leaves": 12,
    "min_data_in_leaf": 200,
    "feature_fraction_bynode": 0.3,
    "lambda_l2": 10.0,
    "use_missing": False,  # a node of `TreeArrays` has no side for missing values
}
ACTIVITIES = 3
LEAST_EXAMPLES = 30  # of a queue
RIDGE = 2e-4  # for each example
STEPS = 8
SETTLED = 1e-4  # the next step would be about its square
PRIOR = 3.0  # a team that has slowed is taken to stay slow, unless the past shows otherwise
BEHIND = 2.0
_LARGEST = 1e30  # LightGBM cannot take the number that stands for a missing value


class QueuePopulation(NamedTuple):
    """The cases among which queues are counted, and their share of all cases."""

    cases: Cases
    rate: float


class TreeTrainer:
    """A sample as training examples, from which trees can be grown on any feature groups."""

    def __init__(
        self, sample: Cases, candidates: CandidateFeatures, population: QueuePopulation, size: int
    ) -> None:
        past, self._population = sample.precedents(), population
        self.vocabulary, self.features, _ = candidates
        observed = ObservedCases(sample, export_window_us(past))
        if len(observed.states) < MIN_CASES:  # as where one batch of cases began together
            observed = ObservedCases(sample, -FOREVER)
        prefixes = PrefixFeatures(observed.cases, self.vocabulary)
        overall, by_step = observed.ranks(prefixes.step * 0), observed.ranks(prefixes.step)
        targets = {f: overall if f.kind == "step" else by_step for f in self.features}
        self._effects = effects = TargetEncoder(prefixes, observed.states, targets)
        rate = population.rate * min(1, len(sample) / len(population.cases))
        self._queues = Queues.from_cases(past, self.vocabulary, self.features, rate)
        self._history: QueueHistory | None = None
        drawn = observed.draw_examples(min(size, EXAMPLES_FOR_A_STATE * len(observed.states)))
        levels = np.linspace(0, 1, HORIZONS)
        grids = [
            np.quantile(drawn.left_us[kind], levels) for kind in group_positions(drawn.idle_us > 0)
        ]
        self._cases, self.examples = observed.cases, drawn.take(drawn.seen)
        reach_us = np.quantile(self.examples.ahead_us, REACH) if drawn.seen.any() else 0
        grid_us = np.concatenate([*grids, np.quantile(drawn.ahead_us, levels[::2]), [reach_us]])
        self._horizons_us = np.unique(np.round(grid_us[grid_us <= reach_us])).tolist()
        columns = [effects.out_of_fold(f, self.examples.rows) for f in self.features]
        self._features_matrix = self._values(self._cases, self.examples, columns)
        groups = [_group(sample, feature) for feature in self.features]
        dated = [DATE_FEATURES for feature in self.features if feature.kind in ("until", "span")]
        self.groups = np.array([*groups, MOMENT, MOMENT, TIME, TIME, TIME, TIME, *dated])
        self._falling = 2 + len(dated)

    def values(self, cases: Cases, examples: Examples) -> Floats:
        """Return the feature matrix for examples from cases outside the training sample."""
        prefixes = PrefixFeatures(cases, self.vocabulary)
        scored = self._survival(range(len(self.features)))
        columns = [scored.values(prefixes, j, examples.rows) for j in range(len(self.features))]
        return self._values(cases, examples, columns)

    def grow(self, groups: Collection[str], rounds: int) -> Booster:
        """Grow trees on some groups of features. The other columns are set to zero."""
        values = self._features_matrix * np.isin(self.groups, list(groups))
        return train_booster(values, self.examples.outlasted, self._falling, rounds)

    def measure_queues(self, cases: Cases, rows: Ints, at_us: Ints) -> Floats:
        """Measure the queues that these events' cases were in at the given times."""
        if self._history is None:
            self._history = self._queues.observe(*self._population)
        return self._history.measure(cases, rows, at_us)

    def train_queue_model(self, model: Booster) -> QueueModel:
        """Train the queue model on what these trees leave unexplained."""
        cases, examples = self._cases, self.examples
        scores = np.asarray(model.predict(self._features_matrix, raw_score=True, num_threads=1))
        queued = self.measure_queues(cases, examples.rows, examples.at_us)
        return train_queue_model(self._queues, queued, cases, examples, scores)

    def export(self, model: Booster) -> SurvivalTrees:
        """Export grown trees, with only the features that they use."""
        splits, count = model.feature_importance("split"), len(self.features)
        used = [j for j, f in enumerate(self.features) if splits[j] or f.kind in DATES]
        kept = [*used, *range(count, len(splits) - self._falling)]
        return self._survival(used, export_trees(model, kept, self._falling))

    def _survival(self, used: Any, nodes: Any = ()) -> SurvivalTrees:
        features = [self.features[j] for j in used]
        effects = [self._effects.encoding(feature) for feature in features]
        return SurvivalTrees(self.vocabulary, features, effects, self._horizons_us, nodes)

    def _values(self, cases: Cases, examples: Examples, columns: list[Any]) -> Floats:
        rows, idle_us = examples.rows, examples.idle_us
        timed = horizon_offsets(self.features, columns, cases, rows, idle_us) + examples.ahead_us
        values = np.vstack([with_moment_features(columns, cases, rows, idle_us), timed])
        return np.asarray(values.clip(-_LARGEST, _LARGEST).T)


def _group(sample: Cases, feature: Feature) -> str:
    """Return the group of features that a feature belongs to."""
    if feature.kind not in ("category", "number"):
        return DATE_FEATURES if feature.kind in DATES else TEXT if feature.kind in TEXTS else COURSE
    if any(match_column(name, [feature.of]) for name in sample.rules.use):
        return COURSE
    return START_DATE_PROXIES if reveals_date(sample, feature.of) else COLUMNS


def import_learners() -> None:
    """Import LightGBM and scikit-learn before threads train side by side.

    If two threads import a package at once, either may see it half initialised.
    """
    import lightgbm  # noqa: F401
    import sklearn.ensemble  # noqa: F401


def train_booster(values: Floats, outlasted: Flags, falling: int, rounds: int) -> Booster:
    """Train LightGBM so that the chance cannot rise with any of the last `falling` columns."""
    import lightgbm

    constraints = {
        "monotone_constraints": [0] * (values.shape[1] - falling) + [-1] * falling,
        "learning_rate": TOTAL_LEARNING_RATE / rounds,
    }
    return lightgbm.train(SETTINGS | constraints, lightgbm.Dataset(values, outlasted), rounds)


def export_trees(model: Booster, kept: list[int], falling: int) -> list[list[Any]]:
    """Convert a booster to the arrays of `TreeArrays`, for inputs with only the `kept` columns."""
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


def train_queue_model(
    queues: Queues, queued: Floats, cases: Cases, examples: Examples, scores: Floats
) -> QueueModel:
    """Fit the queues' weights, given the trees' log odds for the examples in `scores`."""
    from scipy.special import expit

    log, rows, usual = cases.log, examples.rows, []
    for j, column in enumerate(queues.columns):
        queue = log.latest_codes(column)[rows]
        names = log.names(column)
        observed = queue_figures(queued, j)
        known = [
            at for at in group_positions(queue) if queue[at[0]] >= 0 and len(at) >= LEAST_EXAMPLES
        ]
        medians = {names[queue[at[0]]].as_py(): np.median(observed[at], axis=0) for at in known}
        usual.append({name: medians[name].round(4).tolist() for name in sorted(medians)})
    activity, activities = encode_column(log, "activity")
    commonest = np.argsort(-np.bincount(activity[rows]), kind="stable")[:ACTIVITIES]
    draft = QueueModel(queues, usual, [activities[a] for a in commonest], [])
    terms = np.column_stack(
        [draft.terms(queued, cases, rows, examples.idle_us), np.ones(len(rows))]
    )
    prior = PRIOR * (np.arange(terms.shape[1]) == SLOWED)
    weights, ridge = prior.copy(), RIDGE * len(rows)
    with threadpool_limits(1):  # the order of floating-point sums would depend on their number
        for _ in range(STEPS):  # of Newton's method; scikit-learn takes no offset
            chance = expit(scores + terms @ weights)
            slope = terms.T @ (examples.outlasted - chance) - ridge * (weights - prior)
            scaled = terms * np.sqrt(chance * (1 - chance))[:, None]
            bend = scaled.T @ scaled + ridge * np.eye(len(weights))
            step = np.linalg.solve(bend, slope)
            weights += step / max(1, np.abs(step).max())  # a long step may overshoot
            if np.abs(step).max() < SETTLED:
                break
    return replace(draft, weights=weights[:-1].round(4).tolist())


def with_prior_weights(model: QueueModel) -> QueueModel:
    """Return a model with fixed weights, which reacts only to a team that falls behind.

    The length of its queue shows that sooner than its pace, since the slow steps have not ended
    yet.
    """
    weights = [BEHIND * (j in (BACKED_UP, SLOWED)) for j in range(len(model.weights))]
    return replace(model, weights=weights)
