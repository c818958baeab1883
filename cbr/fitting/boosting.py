"""Fit the trees of `Survival`, on finished and open cases.

An example is a moment in a case's life and a horizon; its answer is whether the case outlasted
the horizon. Only examples whose horizon lies in the past are used, whatever their answer, so the
short cases gain no advantage from being the ones that have ended.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from cbr.data.columns import Flags, Floats, Ints
from cbr.data.text import listed
from cbr.kernels.trees import AHEAD, LEAF, TOTAL
from cbr.measures.features.candidates import candidates, stamped_later
from cbr.measures.features.effects import Effects, members, mid_rank
from cbr.measures.features.prefixes import Prefixes, Vocabulary
from cbr.measures.measure import dormant_after_us
from cbr.model.cases import Cases
from cbr.reuse.trees import Survival, with_moment

LEAST_CASES = 200
ABANDONED = 2  # times the idle time of a dormant case
EXAMPLES = 60_000
EXAMPLES_FOR_A_STATE = 20
IDLE_SHARE = 0.5  # of the examples; the others are at events
DEADLINE_SHARE = 0.75  # of the horizons; the others are remaining times
HORIZONS = 64  # at events, and as many at idle moments
SETTINGS = {
    "max_iter": 150,
    "learning_rate": 0.08,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 200,
    "max_features": 0.3,
    "l2_regularization": 10.0,
    "early_stopping": False,
    "random_state": 0,
}
_NO_TREES = Survival(Vocabulary(False, [], [], {}), [], [], [], 0.0, [])


def learn_survival(sample: Cases) -> Survival:
    past = sample.precedents()
    if np.count_nonzero(past.duration_us) < LEAST_CASES:
        return _NO_TREES
    vocabulary, features, _ = candidates(past)
    later = [f for f in features if isinstance(f.of, str) and stamped_later(sample, f.of)]
    if later:
        logging.getLogger("cbr").warning(
            "%s may have been filled in afterwards: it tells open cases from finished ones at "
            "their first event; if so, --ignore it",
            listed([feature.of for feature in later]),
        )
    features = [feature for feature in features if feature not in later]
    lives = _Lives(sample, ABANDONED * (dormant_after_us(past) or 0))
    prefixes, rng = Prefixes(lives.cases, vocabulary), np.random.default_rng(0)
    rows, idle_us = lives.moments(rng)
    left_us = lives.remaining_us[rows] - idle_us
    elapsed_us = lives.cases.elapsed_us[rows] + idle_us
    kinds = 2 * prefixes.step[rows] + (idle_us > 0)
    ahead_us = _horizons(left_us, elapsed_us, kinds, np.sort(past.duration_us), rng)
    seen = lives.cases.reading_us[rows] + idle_us + ahead_us <= lives.now_us
    outlasted = (left_us > ahead_us) | lives.open[rows]
    if len(np.unique(outlasted[seen])) < 2:
        return _NO_TREES

    overall, by_step = lives.ranks(prefixes.step * 0), lives.ranks(prefixes.step)
    targets = {feature: overall if feature.kind == "step" else by_step for feature in features}
    effects = Effects(prefixes, lives.states, targets)
    values = with_moment([effects.unseen(f, rows) for f in features], lives.cases, rows, idle_us)
    values = np.column_stack([values, elapsed_us + ahead_us, ahead_us])
    falling = [0] * (values.shape[1] - 2) + [-1, -1]
    # One thread, because the order of floating-point sums would depend on their number.
    with threadpool_limits(1, "openmp"):
        model = HistGradientBoostingClassifier(monotonic_cst=falling, **SETTINGS)
        model.fit(values[seen], outlasted[seen])
    levels = np.linspace(0, 1, HORIZONS)
    grids = [np.quantile(left_us[kind], levels) for kind in members(idle_us > 0)]
    used, baseline, nodes = exported(model, len(features))
    return Survival(
        vocabulary,
        [features[j] for j in used],
        [effects.of(features[j]) for j in used],
        np.unique(np.round(np.concatenate(grids))).tolist(),
        baseline,
        nodes,
    )


def exported(model: Any, features: int) -> tuple[list[int], float, list[list[Any]]]:
    """Which of the first `features` columns the model uses, its baseline, and its `Trees`.

    scikit-learn has no public view of these trees; a test holds this one to its predictions.
    """
    trees = [tree.nodes for [tree] in model._predictors]
    roots = np.cumsum([0, *map(len, trees[:-1])])
    nodes, root = np.concatenate(trees), np.repeat(roots, list(map(len, trees)))
    leaf, tested = nodes["is_leaf"] > 0, nodes["feature_idx"]
    used = np.unique(tested[~leaf & (tested < features)])
    place = np.arange(model.n_features_in_) - features + len(used)
    place[used], place[-2:] = np.arange(len(used)), (TOTAL, AHEAD)
    arrays = (
        roots,
        np.where(leaf, LEAF, place[tested]),
        np.where(leaf, nodes["value"], nodes["num_threshold"]),
        nodes["left"] + root,
        nodes["right"] + root,
    )
    return used.tolist(), model._baseline_prediction.item(), [a.tolist() for a in arrays]


class _Lives:
    """The sample, watched until its newest event. Abandoned cases are left out."""

    def __init__(self, sample: Cases, abandoned_us: int) -> None:
        newest_us = int(sample.log.time_us.max())
        self.cases = cases = sample.take(sample.idle_us(newest_us) <= abandoned_us)
        # That silence has ended a case shows only later.
        self.now_us = int(cases.rules.clock.read(newest_us)) - (cases.rules.quiet_us or 0)
        idle_us, case = cases.idle_us(newest_us), cases.log.case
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
