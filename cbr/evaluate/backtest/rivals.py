"""The methods that cbr is compared with: elapsed time alone, boosting, or any estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.progress import moments_us
from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import DAY
from cbr.measures.columns.candidates import find_basic_features, find_features
from cbr.measures.features.prefixes import CATEGORIES, PrefixFeatures
from cbr.measures.features.queues import Queues
from cbr.measures.features.values import MISSING
from cbr.reuse.vote import LEVELS
from cbr.sla.clock import since_monday_us

from .protocol import Estimates, Method, Trial

# The prefixes of one case are near copies, which scikit-learn's defaults overfit.
TUNED = {
    "learning_rate": 0.06,
    "max_leaf_nodes": 15,
    "min_samples_leaf": 60,
    "max_features": 0.3,
    "l2_regularization": 10.0,
    "random_state": 0,
}


def train_elapsed(train: Trial) -> Method:
    """Train a method that goes by past moments at about the same share of their deadline."""
    shares = train.elapsed_us / train.deadline_us
    edges = np.unique(np.append(np.quantile(shares, np.arange(1, 30) / 30), 1))
    bands = [np.searchsorted(edges, shares) == band for band in range(len(edges) + 1)]
    prior = train.late[train.undecided].mean() if train.undecided.any() else 0.5
    p_late = np.array([(train.late[alike].sum() + prior) / (alike.sum() + 1) for alike in bands])
    left_us = np.array(
        [np.quantile(train.left_us[alike | ~alike.any()], LEVELS) for alike in bands]
    )

    def forecast(test: Trial) -> Estimates:
        band = np.searchsorted(edges, test.elapsed_us / test.deadline_us)
        return Estimates(p_late[band], left_us[band])

    return forecast


def train_boosting(
    train: Trial, barred: Mapping[str, str], all_cases: Cases | None = None
) -> Method:
    """Train a classifier for lateness, and a regressor for each quantile of the time left."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    design = DesignMatrix(train, barred, all_cases)
    late, every = train.late[train.undecided], np.ones(len(train), np.bool_)
    classifier = None
    if 0 < late.sum() < len(late):
        classifier = fit_tuned(
            HistGradientBoostingClassifier(), design, train.undecided, train.late
        )
    losses: list[dict[str, Any]] = [{"loss": "absolute_error"}]
    losses += [{"loss": "quantile", "quantile": level} for level in LEVELS[1:]]
    days = train.left_us / DAY
    regressors = [
        fit_tuned(HistGradientBoostingRegressor(**loss), design, every, days) for loss in losses
    ]

    def forecast(test: Trial) -> Estimates:
        x, p_late = design.transform(test), np.full(len(test), float(late.any()))
        left = np.column_stack([regressor.predict(x) for regressor in regressors])
        if classifier is not None:
            p_late = classifier.predict_proba(x)[:, 1]
        return Estimates(p_late, np.maximum(left, 0) * DAY)

    return forecast


def train_estimator(
    template: Any, train: Trial, barred: Mapping[str, str], all_cases: Cases
) -> Method:
    """Train a copy of a user's scikit-learn estimator.

    A classifier predicts lateness, and the time left comes from `train_elapsed`. A regressor
    predicts the days left, and its errors on held-out cases give the range and the chance.
    """
    from sklearn.base import clone, is_classifier

    design, naive = DesignMatrix(train, barred, all_cases), train_elapsed(train)
    x, held, days = design.x, design.held_out, train.left_us / DAY
    if is_classifier(template):
        if len(np.unique(late := train.late[train.undecided])) < 2:
            return naive
        model = clone(template).fit(x[train.undecided], late)
        return lambda test: naive(test)._replace(
            p_late=predict_chances(model, design.transform(test))[:, 1]
        )
    held = held if 0 < held.sum() < len(held) else np.arange(len(held)) % 2 == 0
    errors = np.sort(days[held] - clone(template).fit(x[~held], days[~held]).predict(x[held]))
    model = clone(template).fit(x, days)

    def forecast(test: Trial) -> Estimates:
        predicted = model.predict(design.transform(test))
        within = errors.searchsorted(
            (test.deadline_us - test.elapsed_us) / DAY - predicted, "right"
        )
        left = predicted[:, None] + np.append(0, np.quantile(errors, LEVELS[1:]))
        return Estimates(1 - within / len(errors), np.maximum(left, 0) * DAY)

    return forecast


def predict_chances(classifier: Any, x: NDArray[Any]) -> Floats:
    """Return the chances as [row, class], even from a classifier that gives only scores."""
    from scipy.special import softmax

    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(x))
    scores = classifier.decision_function(x)
    return softmax(scores if scores.ndim > 1 else np.column_stack([0 * scores, scores]), axis=1)


def fit_tuned(model: Any, design: DesignMatrix, rows: Flags, y: NDArray[Any]) -> Any:
    """Train a boosting model on some rows, after choosing its size on the held-out cases."""
    model.set_params(categorical_features=design.categorical, early_stopping=False, **TUNED)
    x, inner, outer = design.x, rows & ~design.held_out, rows & design.held_out
    if y.dtype.kind != "f":  # a class that is absent from training cannot be scored
        outer &= np.isin(y, y[inner])
    if len(np.unique(y[inner])) > 1 and len(np.unique(y[outer])) > 1:
        model.set_params(early_stopping=True, max_iter=300, n_iter_no_change=15)
        model.fit(x[inner], y[inner], X_val=x[outer], y_val=y[outer])
        trees = max(10, int(np.argmax(model.validation_score_)))
        model.set_params(early_stopping=False, max_iter=trees)
    return model.fit(x[rows], y[rows])


class DesignMatrix:
    """Turns trials into matrices of features. `x` is that of the training trial.

    A category becomes its rank by frequency, with the rare ones pooled. Given `all_cases` to count
    queues in, it adds the queues and the features of dates and text.
    """

    def __init__(self, train: Trial, barred: Mapping[str, str], all_cases: Cases | None) -> None:
        history = train.cases
        self._has_idle = bool(train.moments.idle_us.any())
        self._all_cases = all_cases
        find = find_basic_features if all_cases is None else find_features
        self.vocabulary, features, _ = find(history, barred)
        self.features = [feature for feature in features if feature.kind != "text"]
        self._queues = Queues.from_cases(history, self.vocabulary, self.features, 1)
        prefixes = PrefixFeatures(history, self.vocabulary)
        self.categorical = [j for j, f in enumerate(self.features) if f.kind in CATEGORIES]
        self._ranks = {}
        for j in self.categorical:
            size = self.vocabulary.size(self.features[j]) + 1
            counts = np.bincount(prefixes[self.features[j]] % size, minlength=size)
            rank = np.argsort(np.argsort(-counts, kind="stable"))
            self._ranks[j] = np.minimum(rank, min(250, int((counts >= 20).sum())))
        self.x = self.transform(train)
        self.held_out: Flags = np.random.default_rng(0).random(len(history))[train.case] < 0.2

    def transform(self, trial: Trial) -> NDArray[np.float32]:
        prefixes, (rows, idle_us) = PrefixFeatures(trial.cases, self.vocabulary), trial.moments
        columns: list[NDArray[Any]] = []
        for j, feature in enumerate(self.features):
            values = prefixes[feature][rows]
            columns.append(self._ranks[j][values] if j in self._ranks else values)
        if self._has_idle:
            now_us = trial.cases.local_after_us(rows, idle_us)
            columns += [idle_us, trial.elapsed_us, now_us % DAY, since_monday_us(now_us)]
        if trial.deadline.column:
            columns += [trial.deadline_us, trial.deadline_us - trial.elapsed_us]
        if self._all_cases is not None:
            at_us = moments_us(trial.cases, rows, idle_us)
            queues = self._queues.measure(self._all_cases, trial.cases, rows, at_us)
            columns += list(queues.reshape(len(rows), -1).T)
        matrix = np.column_stack(columns).astype(np.float64)
        return np.clip(np.where(matrix == MISSING, -1, matrix), -1e30, 1e30).astype(np.float32)
