"""Learn how much work a case still needs, apart from its time in queues.

The precedents that tell a case's time left mostly share its queue. Those that tell its work are
other ones, so a regression tree sorts the states of past cases into kinds by their work alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.phases import WORKING, find_phases
from cbr.cases.priorities import rank_by_name
from cbr.data.columns import Floats, Ints
from cbr.kernels.queueing import WorkScale
from cbr.measures.columns.candidates import find_features
from cbr.measures.features.prefixes import PrefixFeatures
from cbr.measures.features.target_encoding import FeatureSet, TargetEncoder, group_positions

from .sample import Sample, favour_recent

# A tree needs this number and this share of the finished cases to show work.
LEAST_CASES = 20
LEAST_SHARE = 0.5
LEAST_WAITED = 0.1  # the share of those cases that must also have waited
MOST_STATES = 60_000  # to train on
LEAST_KIND = 15  # the fewest states in a leaf
LEAST_GAIN = 10  # of a split, in variances of the logarithm of the work
DEPTH = 10
# A case that is passed over waits for the larger of these shares of the mean work and of the median
# duration. The second counts where the work is short beside the time in queues.
WAIT_BY_WORK, WAIT_BY_DURATION = 1.5, 0.25
LEVELS = np.linspace(0, 1, 33)
_FEATURE_KINDS = ("step", "previous", "length", "resource", "category", "number", "text")
_LARGEST = 1e30  # the tree takes 32-bit numbers


class WorkQuantiles(NamedTuple):
    """What each kind of state still needed, as [kind, level] at `LEVELS`.

    Attributes:
        work_us: The time in which someone worked on it.
        span_us: The SLA's time from the next start of work to the end, with any later queues.
        span_with_pauses_us: The same with the pauses, which count against a due date.
    """

    work_us: Floats
    span_us: Floats
    span_with_pauses_us: Floats


@dataclass(frozen=True)
class WorkTree(FeatureSet):
    """The kinds of states, and the work that their past cases needed."""

    nodes: list[list[Any]]  # each node's feature, threshold, two children, and kind if it is a leaf
    tables: list[list[list[float]]]  # the arrays of `WorkQuantiles`
    cases: list[int]  # of each kind
    mean_work_us: float  # of a whole case
    wait_us: float  # of a case that is passed over

    @property
    def scale(self) -> WorkScale:
        return WorkScale(self.mean_work_us, self.wait_us)

    @cached_property
    def quantiles(self) -> WorkQuantiles:
        return WorkQuantiles._make(map(np.array, self.tables))

    @cached_property
    def median_work_us(self) -> Floats:
        """Each kind's median work."""
        return self.quantiles.work_us[:, len(LEVELS) // 2].copy()

    def find_kinds(self, cases: Cases, rows: Ints) -> Ints:
        """Return the kind of the state at each of these events."""
        feature, threshold, left, right, kind = map(np.array, self.nodes)
        prefixes, node = PrefixFeatures(cases, self.vocabulary), np.zeros(len(rows), np.int64)
        values = _to_matrix([self.values(prefixes, j, rows) for j in range(len(self.features))])
        while len(inner := np.flatnonzero(kind[node] < 0)):
            parent = node[inner]
            node[inner] = np.where(
                values[feature[parent], inner] <= threshold[parent], left[parent], right[parent]
            )
        return np.asarray(kind[node])

    def estimate_work_us(self, kinds: Ints, done_us: Ints) -> Floats:
        """Return the median work left, after `done_us` of work since the state began."""
        work_us = np.empty(len(kinds))
        for rows in filter(len, group_positions(kinds)):
            table = self.quantiles.work_us[kinds[rows[0]]]
            middle = (np.interp(done_us[rows], table, LEVELS) * (done_us[rows] > 0) + 1) / 2
            work_us[rows] = np.interp(middle, LEVELS, table) - done_us[rows]
        # A case that has outlasted its precedents is unlikely to end at once.
        return np.maximum(work_us, done_us / 10)


@dataclass(frozen=True)
class WorkModel:
    """What the work order needs to know of the history.

    Attributes:
        tree: None if the history cannot tell working from waiting.
        top_rank: The smallest `rank_by_name` of any case.
    """

    tree: WorkTree | None = None
    top_rank: float = 1

    def to_data(self) -> dict[str, Any]:
        return {"tree": self.tree and self.tree.to_data(), "top_rank": self.top_rank}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data["tree"] and WorkTree.from_data(data["tree"]), data["top_rank"])


def train_work(sample: Sample) -> WorkModel:
    """Train the model, with a tree if most finished cases show both their work and a queue."""
    top_rank = float(rank_by_name(sample.cases.log).min(initial=np.inf))
    model = WorkModel(top_rank=top_rank if np.isfinite(top_rank) else 1)
    if not (find_phases(sample.cases) == WORKING).any():
        return model
    past = favour_recent(sample.cases.precedents())
    needs = _measure_needs(past)
    is_worked = needs.work_us[past.first] > 0
    has_waited = is_worked & (needs.work_us[past.first] < past.duration_us)
    if is_worked.sum() < max(LEAST_CASES, LEAST_SHARE * len(past)):
        return model
    if has_waited.sum() < LEAST_WAITED * is_worked.sum():
        return model
    return WorkModel(_grow_tree(sample, past, needs), model.top_rank)


def _measure_needs(past: Cases) -> WorkQuantiles:
    """Return the three lengths of `WorkQuantiles` for each event of finished cases."""
    is_working, last = find_phases(past) == WORKING, past.last[past.log.case]
    worked_us = np.cumsum(past.wait_us * is_working) - past.wait_us * is_working
    starts = np.where(is_working, np.arange(len(last)), last)
    start = np.minimum.accumulate(starts[::-1])[::-1]
    return WorkQuantiles(
        work_us=(worked_us[last] - worked_us).astype(float),
        span_us=(past.reading_us[last] - past.reading_us[start]).astype(float),
        span_with_pauses_us=(past.worked_us[last] - past.worked_us[start]).astype(float),
    )


def _grow_tree(sample: Sample, past: Cases, needs: WorkQuantiles) -> WorkTree:
    """Fit a tree to the logarithm of the work left, and store each leaf's quantiles."""
    from sklearn.tree import DecisionTreeRegressor

    rows = np.flatnonzero(needs.work_us > 0)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_STATES])
    target = np.log(needs.work_us[rows])
    target = target.clip(*np.quantile(target, [0.02, 0.98])) - np.median(target)

    vocabulary, candidates, _ = find_features(favour_recent(sample.cases), sample.barred)
    features = [feature for feature in candidates if feature.kind in _FEATURE_KINDS]
    encoder = TargetEncoder(
        PrefixFeatures(past, vocabulary), rows, dict.fromkeys(features, target - target.mean())
    )
    values = _to_matrix([encoder.out_of_fold(feature, rows) for feature in features]).T
    regressor = DecisionTreeRegressor(
        max_depth=DEPTH,
        min_samples_leaf=max(LEAST_KIND, len(rows) // 400),
        min_impurity_decrease=LEAST_GAIN * target.var() / len(rows),
        random_state=0,
    ).fit(values, target)

    tree, leaves = regressor.tree_, group_positions(regressor.apply(values))
    is_leaf = tree.children_left < 0
    used = np.unique(tree.feature[~is_leaf])
    nodes = [
        used.searchsorted(tree.feature),
        tree.threshold,
        tree.children_left,
        tree.children_right,
        np.where(is_leaf, is_leaf.cumsum() - 1, -1),
    ]
    whole_us = needs.work_us[past.first][needs.work_us[past.first] > 0]
    # A few tickets that were left in progress for months must not set the scale.
    mean_us = float(np.minimum(whole_us, np.quantile(whole_us, 0.95)).mean())
    return WorkTree(
        vocabulary=vocabulary,
        features=[features[j] for j in used],
        effects=[encoder.encoding(features[j]) for j in used],
        nodes=[column.tolist() for column in nodes],
        tables=[
            [np.quantile(need_us[rows[leaf]], LEVELS).round().tolist() for leaf in leaves]
            for need_us in needs
        ],
        cases=[len(np.unique(past.log.case[rows[leaf]])) for leaf in leaves],
        mean_work_us=mean_us,
        wait_us=max(WAIT_BY_WORK * mean_us, WAIT_BY_DURATION * float(np.median(past.duration_us))),
    )


def _to_matrix(columns: list[Floats]) -> Any:
    return np.clip(columns, -_LARGEST, _LARGEST).astype(np.float32)
