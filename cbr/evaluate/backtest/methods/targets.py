"""The backtest of another `Target`: precedents beside boosting, and the share of each class."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, find_positions, to_strings
from cbr.evaluate.backtest.protocol import Trials
from cbr.evaluate.backtest.scores import MOST_CLASSES
from cbr.kernels.backends import Backend
from cbr.training.targets import TargetPredictor

from .rivals import Design, chances_of, fit_tuned


def said_of_target(
    predictors: Sequence[TargetPredictor],
    all_cases: Cases,
    trials: Trials,
    estimators: Mapping[str, Any],
    backend: Backend,
) -> dict[str, Callable[[], Floats]]:
    """Return a function for each method that gives its chances, as [query, class]."""
    from sklearn.base import clone
    from sklearn.ensemble import HistGradientBoostingClassifier

    (train, test, _), main = trials, predictors[0]  # the predictors differ only in their measures
    answers, classes = main.target.answers(train.cases)
    y = find_positions(to_strings(classes), to_strings(main.classes))[answers[train.moments.rows]]
    usable = np.isin(y, np.argsort(-np.bincount(y[y >= 0]), kind="stable")[:MOST_CLASSES])

    def by_precedents(predictor: TargetPredictor) -> Floats:
        return predictor.predict(test.seen, test.moments.idle_us, None, backend).chances

    def by_prior() -> Floats:
        return np.tile(main.prior, (len(test), 1))

    def by_rival(queued: Cases | None, estimator: Any = None) -> Floats:
        if len(np.unique(y[usable])) < 2:
            return by_prior()
        design = Design(train, main.barred, queued)
        if estimator is None:
            model = fit_tuned(HistGradientBoostingClassifier(), design, usable, y)
        else:
            model = clone(estimator).fit(design.x[usable], y[usable])
        chances = np.zeros((len(test), len(main.classes)))
        chances[:, model.classes_] = chances_of(model, design.matrix(test))
        return chances

    return {
        **{ours.measure.name: partial(by_precedents, ours) for ours in predictors},
        "prior": by_prior,
        "boosting": partial(by_rival, None),
        "boosting_plus": partial(by_rival, all_cases),
        **{name: partial(by_rival, all_cases, estimator) for name, estimator in estimators.items()},
    }
