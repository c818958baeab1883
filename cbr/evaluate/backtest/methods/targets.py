"""The backtest of another `Target`: precedents beside boosting, and the share of each class."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cbr.data.columns import Floats, Ints, find_positions, to_strings
from cbr.evaluate.backtest.protocol import Split, Trial
from cbr.evaluate.backtest.scores import RESAMPLES, Scores, interval
from cbr.evaluate.scoring import auc
from cbr.kernels.backends import Backend
from cbr.training.targets import TargetPredictor

from .rivals import Design, chances_of, tuned_classifier

MOST_CLASSES = 20  # the commonest count in the AUC, and are told apart by the rivals


def said_of_target(
    ours: Sequence[TargetPredictor],
    past: Split,
    train: Trial,
    test: Trial,
    rivals: Mapping[str, Any],
    backend: Backend,
) -> dict[str, Callable[[], Floats]]:
    """For each method, what gives its chances: [query, class]."""
    question = ours[0]  # they differ only in their measures
    answers, classes = question.target.answers(train.cases)
    answers = find_positions(to_strings(classes), to_strings(question.classes))[
        answers[train.moments.rows]
    ]
    common = np.argsort(-np.bincount(answers[answers >= 0]), kind="stable")[:MOST_CLASSES]
    usable = np.isin(answers, common)

    def rival(fit: Callable[[Design, Any], Any], world: Any) -> Floats:
        if len(np.unique(answers[usable])) < 2:
            return np.tile(question.prior, (len(test), 1))
        design = Design(train, question.barred, world)
        model = fit(design, design.matrix(train))
        chances = np.zeros((len(test), len(question.classes)))
        chances[:, model.classes_] = chances_of(model, design.matrix(test))
        return chances

    def boosted(design: Design, x: Any) -> Any:
        return tuned_classifier(train, design, x, usable, answers)

    def own(estimator: Any) -> Callable[[], Floats]:
        from sklearn.base import clone

        return lambda: rival(
            lambda _, x: clone(estimator).fit(x[usable], answers[usable]), past.world
        )

    def asked(one: TargetPredictor) -> Callable[[], Floats]:
        return lambda: one.predict(test.seen, test.moments.idle_us, None, backend).chances

    return {
        **{one.measure.name: asked(one) for one in ours},
        "prior": lambda: np.tile(question.prior, (len(test), 1)),
        "boosting": lambda: rival(boosted, None),
        "boosting_plus": lambda: rival(boosted, past.world),
    } | {name: own(estimator) for name, estimator in rivals.items()}


def score_target(case: Ints, true: Ints, chances: Floats, classes: list[str]) -> Scores:
    """With over two classes, the AUC is a mean of each against the rest, by how often it is true,
    and the Brier score half the sum over them."""
    hits, said = true[:, None] == np.arange(len(classes)), chances.argmax(axis=1)
    errors = (((chances - hits) ** 2).sum(axis=1)) / 2
    common = np.argsort(-hits.sum(axis=0), kind="stable")[: MOST_CLASSES if len(classes) > 2 else 1]

    def scores(weight: Floats) -> dict[str, Any]:
        each = [(auc(hits[:, c], chances[:, c], weight), weight[hits[:, c]].sum()) for c in common]
        known = np.array([pair for pair in each if pair[0] is not None])
        return {
            "auc": float(np.average(known[:, 0], weights=known[:, 1])) if len(known) else None,
            "brier": float(np.average(errors, weights=weight)),
            "accuracy": float(np.average(said == true, weights=weight)),
        }

    rng, case = np.random.default_rng(0), np.unique(case, return_inverse=True)[1]
    size, main = case.max() + 1, scores(np.ones(len(true)))
    draws = (rng.integers(size, size=size) for _ in range(max(RESAMPLES // len(common), 40)))
    again = [scores(np.bincount(draw, minlength=size)[case].astype(float)) for draw in draws]
    shown = np.sort(np.argsort(-hits.sum(axis=0), kind="stable")[:MOST_CLASSES])
    of_lateness: Any = dict.fromkeys(("mae_s", "coverage", "precision", "recall", "lead_s"))
    return Scores(
        **main,
        **of_lateness,
        intervals={name: interval([one[name] for one in again]) for name in main},
        confusion={
            classes[i]: {classes[j]: int((hits[:, i] & (said == j)).sum()) for j in shown}
            for i in shown
        },
        calibration=[],
        earliness=[],
        queries=len(true),
    )
