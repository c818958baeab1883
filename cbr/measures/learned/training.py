"""Train the measure `learned`: find which features matter after each step, and how much."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from cbr.cases.cases import Cases
from cbr.data.columns import Codes, Flags, Floats, Ints
from cbr.measures.columns.candidates import CandidateFeatures, find_features
from cbr.measures.features.prefixes import CATEGORIES, PrefixFeatures
from cbr.measures.features.target_encoding import TargetEncoder, mid_rank
from cbr.measures.measure import Bytes, dormant_after_us, export_window_us

from .encoder import FeatureCoding, LearnedEncoder, PastStates, find_contrasts

PARTITION_CASES = 30
WINDOW_CASES = 50
MAX_PARTITIONS = 200
MAX_ROWS = 4000
MAX_COLUMNS = 16
MAX_CLASSES = 8
LEAF = 20
TOPIC_SHARE = 0.03  # so that precedents are about the same thing


def train_learned(sample: Cases, barred: Mapping[str, str] | None = None) -> LearnedEncoder:
    """Train on the finished cases. Open ones only help to detect hindsight, unless `barred`."""
    return train_on_features(sample.precedents(), find_features(sample, barred))


def train_on_features(
    sample: Cases,
    candidates: CandidateFeatures,
    answers: Codes | None = None,
    with_contrasts: bool = True,
) -> LearnedEncoder:
    """Learn weights that predict the time left, or the class that `answers` gives."""
    vocabulary, features, left_out = candidates
    since_us = _window_us(sample) if answers is None else None
    prefixes, past = PrefixFeatures(sample, vocabulary), PastStates.from_cases(sample, since_us)
    case = sample.log.case[past.rows]
    partition = _partition(prefixes.step[past.rows], case, len(vocabulary.steps))
    encoder = LearnedEncoder(
        vocabulary, features, [], partition, [], left_out, dormant_after_us(sample)
    )
    partitions = encoder.split(prefixes, past.rows)
    target = np.zeros(len(case))
    for at in partitions:
        target[at] = mid_rank(past.remaining_us[at]) - 0.5
    goals = target[:, None]
    if answers is not None:
        classes = commonest_classes(answers[past.rows])
        goals = (answers[past.rows, None] == np.array(classes or [0])) * 1.0
        target = (goals * np.linspace(1, 0, goals.shape[1], endpoint=False)).sum(axis=1)
        for at in partitions:
            target[at] -= target[at].mean() if len(at) else 0
    effects = TargetEncoder(prefixes, past.rows, dict.fromkeys(features, target))
    mature = _is_mature(sample)[case]
    partitions = [at[mature[at]] if mature[at].sum() >= len(at) / 4 else at for at in partitions]
    least = np.array([TOPIC_SHARE * (feature.kind == "topic") for feature in features])
    columns = [
        _weigh_features([effects.out_of_fold(f, past.rows[at]) for f in features], goals[at], least)
        for at in map(_subsample, partitions)
    ]
    contrasts_by_partition = [
        [
            contrast
            for j in (column.feature for column in codings if column.edges)
            if with_contrasts and features[j].kind not in ("text", "topic")
            for contrast in find_contrasts(
                j,
                prefixes[features[j]][past.rows[at]],
                features[j].kind in CATEGORIES,
                case[at],
                past.remaining_us[at],
            )
        ]
        for codings, at in zip(columns, map(_subsample, partitions), strict=True)
    ]
    tables = [effects.encoding(feature) for feature in features]
    return replace(
        encoder,
        columns=columns,
        effects=tables,
        contrasts=contrasts_by_partition,
        since_us=since_us,
    )


def commonest_classes(answers: Codes) -> list[int]:
    """Return the classes to learn weights for. Of two classes, one is enough."""
    counts = np.bincount(answers)
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return ranked[: 1 if len(ranked) == 2 else MAX_CLASSES].tolist()


def _window_us(sample: Cases) -> int | None:
    """Return the start of an export's window, if enough cases lie wholly within it."""
    since_us = export_window_us(sample)
    within = np.count_nonzero(sample.log.time_us[sample.first] >= since_us)
    return since_us if max(WINDOW_CASES, len(sample) / 10) <= within < len(sample) else None


def _is_mature(sample: Cases) -> Flags:
    """Flag the cases that began early enough to have taken long: at least half of all.

    Of the later cases only the quick ones have finished, so any feature that reveals the date would
    seem to matter.
    """
    if not len(sample):
        return np.zeros(0, np.bool_)
    newest_us = np.full(len(sample), sample.log.time_us.max())
    age_us = sample.clocks.read(newest_us) - sample.worked_us[sample.first]
    long_us = np.quantile(sample.duration_us + sample.paused_us[sample.last], 0.95)
    return age_us >= min(long_us, np.median(age_us))


def _partition(step: Codes, case: Codes, steps: int) -> list[int]:
    """Give each common step a partition of its own, and all other steps partition 0."""
    pairs = np.sort(case.astype(np.int64) * steps + step)
    support = np.bincount(pairs[np.diff(pairs, prepend=-2) > 0] % max(1, steps), minlength=steps)
    common = np.argsort(-support, kind="stable")[:MAX_PARTITIONS]
    common = common[support[common] >= PARTITION_CASES]
    partition = np.zeros(steps, np.int64)
    partition[common] = 1 + np.arange(len(common))
    return partition.tolist()


def _subsample(at: Ints) -> Ints:
    return at if len(at) <= MAX_ROWS else at[np.arange(MAX_ROWS) * len(at) // MAX_ROWS]


def _weigh_features(features: list[Floats], goals: Floats, least: Floats) -> list[FeatureCoding]:
    """Choose and weigh one partition's features. Each gets at least its share in `least`."""
    columns, coded = [], []
    for feature, values in enumerate(features if len(goals) else []):
        column = FeatureCoding.from_values(feature, values)
        if np.ptp(codes := column.code(values)):
            columns.append(column)
            coded.append(codes)
    if not columns:
        return [FeatureCoding(0, 255, [], [255])]  # all states are alike
    importance = np.sum([_importance(np.column_stack(coded), goal) for goal in goals.T], axis=0)
    importance = importance if np.any(importance) else np.ones(len(columns))
    importance = np.maximum(importance / importance.sum(), least[[c.feature for c in columns]])
    best = np.argsort(-importance, kind="stable")[:MAX_COLUMNS]
    weights = np.minimum(255, 256 * importance[best] / importance[best].sum()).astype(int)
    return [columns[j]._replace(weight=w) for j, w in zip(best, weights.tolist(), strict=True) if w]


def _importance(codes: Bytes, target: Floats) -> Floats:
    """Boost stumps; a column weighs the spread of what it adds."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    width = codes.shape[1]
    if len(codes) < 2 * LEAF or not np.ptp(target):
        return np.zeros(width)
    bins = codes // 8
    stumps = HistGradientBoostingRegressor(
        learning_rate=0.3, max_iter=60, max_depth=1, min_samples_leaf=LEAF, early_stopping=False
    )
    # One thread, because the order of floating-point sums would depend on their number.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        stumps.fit(bins, target)
    # Stumps add up, so varying one column while the others stand still shows its share.
    probes = np.kron(np.eye(width), np.arange(32)[:, None])
    curves = stumps.predict(probes).reshape(width, 32)
    return np.round(curves[np.arange(width), bins].std(axis=0), 9)


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding them is slow. Call it only once scikit-learn has loaded its own."""
    return ThreadpoolController()
