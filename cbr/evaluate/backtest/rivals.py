"""What precedents must beat: elapsed time alone, and tuned gradient boosting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags
from cbr.data.infer.zones import DAY
from cbr.measures.columns.candidates import candidates
from cbr.measures.features.prefixes import CATEGORIES, Prefixes
from cbr.measures.features.values import MISSING
from cbr.model.cases import Cases
from cbr.model.clock import since_monday_us
from cbr.reuse.vote import LEVELS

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


def elapsed(train: Trial) -> Method:
    """The outcomes of past moments at about the same share of their deadline."""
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


def boosting(train: Trial, barred: Mapping[str, str]) -> Method:
    """A classifier for this deadline, and a regressor for each quantile of the remaining time.
    They see every feature that `learned` may use, and choose their size on held-out cases."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    design = _Design(train.cases, barred, bool(train.moments.idle_us.any()))
    x = design.matrix(train)
    held = np.random.default_rng(0).random(len(train.cases))[train.case] < 0.2

    def fit(kind: Any, rows: Flags, y: NDArray[Any], **loss: Any) -> Any:
        model = kind(categorical_features=design.categorical, early_stopping=False, **TUNED, **loss)
        inner, outer = rows & ~held, rows & held
        if len(np.unique(y[inner])) > 1 and len(np.unique(y[outer])) > 1:
            model.set_params(early_stopping=True, max_iter=300, n_iter_no_change=15)
            model.fit(x[inner], y[inner], X_val=x[outer], y_val=y[outer])
            trees = max(10, int(np.argmax(model.validation_score_)))
            model.set_params(early_stopping=False, max_iter=trees)
        return model.fit(x[rows], y[rows])

    late, every = train.late[train.undecided], np.ones(len(train), np.bool_)
    classifier = None
    if 0 < late.sum() < len(late):
        classifier = fit(HistGradientBoostingClassifier, train.undecided, train.late)
    losses: list[dict[str, Any]] = [{"loss": "absolute_error"}]
    losses += [{"loss": "quantile", "quantile": level} for level in LEVELS[1:]]
    days = train.left_us / DAY
    regressors = [fit(HistGradientBoostingRegressor, every, days, **loss) for loss in losses]

    def forecast(test: Trial) -> Estimates:
        asked, p_late = design.matrix(test), np.full(len(test), float(late.any()))
        left = np.column_stack([regressor.predict(asked) for regressor in regressors])
        if classifier is not None:
            p_late = classifier.predict_proba(asked)[:, 1]
        return Estimates(p_late, np.maximum(left, 0) * DAY)

    return forecast


class _Design:
    """Features as a matrix. A category is its rank by frequency, with the rare ones pooled."""

    def __init__(self, history: Cases, barred: Mapping[str, str], idle: bool) -> None:
        self._idle = idle
        self.vocabulary, self.features, _ = candidates(history, barred)
        prefixes = Prefixes(history, self.vocabulary)
        self.categorical = [j for j, f in enumerate(self.features) if f.kind in CATEGORIES]
        self._ranks = {}
        for j in self.categorical:
            size = self.vocabulary.size(self.features[j]) + 1
            counts = np.bincount(prefixes[self.features[j]] % size, minlength=size)
            rank = np.argsort(np.argsort(-counts, kind="stable"))
            self._ranks[j] = np.minimum(rank, min(250, int((counts >= 20).sum())))

    def matrix(self, trial: Trial) -> NDArray[np.float32]:
        prefixes, (rows, idle_us) = Prefixes(trial.cases, self.vocabulary), trial.moments
        columns: list[NDArray[Any]] = []
        for j, feature in enumerate(self.features):
            values = prefixes[feature][rows]
            columns.append(self._ranks[j][values] if j in self._ranks else values)
        if self._idle:
            now_us = trial.cases.local_after_us(rows, idle_us)
            columns += [idle_us, trial.elapsed_us, now_us % DAY, since_monday_us(now_us)]
        if trial.deadline.column:
            columns += [trial.deadline_us, trial.deadline_us - trial.elapsed_us]
        matrix = np.column_stack(columns).astype(np.float64)
        return np.clip(np.where(matrix == MISSING, -1, matrix), -1e30, 1e30).astype(np.float32)
