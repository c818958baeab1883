"""Fit the trees of `Survival`, on finished and open cases.

An example is a moment in a case's life and a horizon; its answer is whether the case outlasted
the horizon. Only examples whose horizon lies in the past are used, whatever their answer, so the
short cases gain no advantage from being the ones that have ended.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cbr.data.columns import Flags, Floats, Ints
from cbr.kernels.trees import AHEAD, LEAF, TOTAL
from cbr.measures.features.candidates import screened
from cbr.measures.features.effects import Effects, members, mid_rank
from cbr.measures.features.prefixes import Prefixes, Vocabulary
from cbr.measures.measure import dormant_after_us
from cbr.model.cases import Cases
from cbr.reuse.trees import Survival, with_moment

if TYPE_CHECKING:
    from lightgbm import Booster

LEAST_CASES = 200
ABANDONED = 2  # times the idle time of a dormant case
EXAMPLES = 60_000
EXAMPLES_FOR_A_STATE = 20
IDLE_SHARE = 0.5  # of the examples; the others are at events
DEADLINE_SHARE = 0.75  # of the horizons; the others are remaining times
HORIZONS = 64  # at events, and as many at idle moments
ROUNDS = 150
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 12,
    "min_data_in_leaf": 200,
    "feature_fraction_bynode": 0.3,
    "lambda_l2": 10.0,
    "use_missing": False,  # a node of `Trees` has no side for missing values
    "num_threads": 1,  # the order of floating-point sums would depend on their number
    "force_col_wise": True,  # or it would choose by timing both ways
    "deterministic": True,
    "seed": 0,
    "verbosity": -1,
}
_NO_TREES = Survival(Vocabulary(False, [], [], {}), [], [], [], 0.0, [])


def learn_survival(sample: Cases) -> Survival:
    past = sample.precedents()
    if np.count_nonzero(past.duration_us) < LEAST_CASES:
        return _NO_TREES
    vocabulary, features, _ = screened(sample)
    lives = _Lives(sample, ABANDONED * (dormant_after_us(past) or 0))
    prefixes, rng = Prefixes(lives.cases, vocabulary), np.random.default_rng(0)
    rows, idle_us = lives.moments(rng)
    left_us = lives.remaining_us[rows] - idle_us
    elapsed_us = lives.cases.elapsed_us[rows] + idle_us
    kinds = 2 * prefixes.step[rows] + (idle_us > 0)
    ahead_us = _horizons(left_us, elapsed_us, kinds, np.sort(past.duration_us), rng)
    seen = idle_us + ahead_us <= lives.watched_us[rows]
    seen &= ~lives.open[rows] | (left_us >= ahead_us)  # a pause may have kept the answer back
    outlasted = (left_us > ahead_us) | lives.open[rows]
    if len(np.unique(outlasted[seen])) < 2:
        return _NO_TREES

    overall, by_step = lives.ranks(prefixes.step * 0), lives.ranks(prefixes.step)
    targets = {feature: overall if feature.kind == "step" else by_step for feature in features}
    effects = Effects(prefixes, lives.states, targets)
    values = with_moment([effects.unseen(f, rows) for f in features], lives.cases, rows, idle_us)
    values = np.column_stack([values, elapsed_us + ahead_us, ahead_us])
    model = boosted(values[seen], outlasted[seen])
    levels = np.linspace(0, 1, HORIZONS)
    grids = [np.quantile(left_us[kind], levels) for kind in members(idle_us > 0)]
    used, nodes = exported(model, len(features))
    return Survival(
        vocabulary,
        [features[j] for j in used],
        [effects.of(features[j]) for j in used],
        np.unique(np.round(np.concatenate(grids))).tolist(),
        0.0,  # LightGBM adds its baseline to the leaves of the first tree
        nodes,
    )


def boosted(values: Floats, outlasted: Flags) -> Booster:
    """The chance falls with the last two columns: the total time, and the horizon."""
    import lightgbm

    falling = {"monotone_constraints": [0] * (values.shape[1] - 2) + [-1, -1]}
    return lightgbm.train(SETTINGS | falling, lightgbm.Dataset(values, outlasted), ROUNDS)


def exported(model: Booster, features: int) -> tuple[list[int], list[list[Any]]]:
    """Which of the first `features` columns the model uses, and the arrays of its `Trees`."""
    splits = model.feature_importance("split")
    used = np.flatnonzero(splits[:features]).tolist()
    kept = [*used, *range(features, len(splits) - 2)]
    places = {column: place for place, column in enumerate(kept)}
    places |= {len(splits) - 2: TOTAL, len(splits) - 1: AHEAD}
    nodes: list[tuple[int, float, int, int]] = []

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((LEAF, float(node["leaf_value"]), 0, 0))
        else:
            children = add(node["left_child"]), add(node["right_child"])
            nodes.append((places[node["split_feature"]], float(node["threshold"]), *children))
        return len(nodes) - 1

    roots = [add(tree["tree_structure"]) for tree in model.dump_model()["tree_info"]]
    return used, [roots, *map(list, zip(*nodes, strict=True))]


class _Lives:
    """The sample, watched until its newest event. Abandoned cases are left out."""

    def __init__(self, sample: Cases, abandoned_us: int) -> None:
        newest_us = int(sample.log.time_us.max())
        self.cases = cases = sample.take(sample.idle_us(newest_us) <= abandoned_us)
        # That silence has ended a case shows only later.
        now_us = cases.clocks.read(np.full(len(cases), newest_us)) - (cases.rules.quiet_us or 0)
        idle_us, case = cases.idle_us(newest_us), cases.log.case
        self.watched_us = now_us[case] - cases.worked_us  # after each event
        self.open: Flags = ~cases.finished[case]
        self.states = np.delete(np.arange(len(case)), cases.last[cases.finished])
        self.remaining_us = (cases.duration_us + idle_us)[case] - cases.elapsed_us  # at least
        self._wait_us = cases.wait_us.astype(np.float64)
        self._wait_us[cases.last] = idle_us

    def moments(self, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Events, and the idle time after each: none, or drawn evenly over all waiting."""
        size = min(EXAMPLES, EXAMPLES_FOR_A_STATE * len(self.states))
        wait_us, waiting = self._wait_us, round(IDLE_SHARE * size)
        idle = rng.choice(len(wait_us), waiting, p=wait_us / wait_us.sum())
        rows = np.concatenate([rng.choice(self.states, size - waiting), idle])
        idle_us = np.append(np.zeros(size - waiting), rng.random(waiting) * wait_us[idle])
        return rows, idle_us.astype(np.int64)

    def ranks(self, group: Any) -> Floats:
        """Each state's centred rank of remaining time in its group. An open case's lies midway
        between the rank that it has reached and the top."""
        rank = np.zeros(len(self.states))
        for at in members(group[self.states]):
            rank[at] = mid_rank(self.remaining_us[self.states[at]])
        return np.where(self.open[self.states], (rank + 1) / 2, rank) - 0.5


def _horizons(
    left_us: Ints, elapsed_us: Ints, kinds: Any, durations_us: Ints, rng: np.random.Generator
) -> Ints:
    """The time to a deadline among the longer durations, or what a like moment had left."""
    others_us = left_us.copy()
    for at in members(kinds):
        others_us[at] = rng.permutation(left_us[at])
    count = len(durations_us)
    first = np.clip(np.searchsorted(durations_us, elapsed_us, "right"), count // 2, count - 1)
    allowed_us = durations_us[rng.integers(first, count)] - elapsed_us
    by_deadline = (rng.random(len(left_us)) < DEADLINE_SHARE) & (allowed_us > 0)
    return np.where(by_deadline, allowed_us, others_us)
