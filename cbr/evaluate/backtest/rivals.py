"""What cbr is compared with: elapsed time, Kaplan-Meier, boosting, any estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cbr.cases.cases import Cases
from cbr.cases.progress import moments_us
from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import DAY
from cbr.kernels.threads import run_together
from cbr.measures.columns.candidates import find_basic_features, find_features
from cbr.measures.features.prefixes import CATEGORIES, PrefixFeatures
from cbr.measures.features.queues import Queues
from cbr.measures.features.values import MISSING
from cbr.measures.measure import export_window_us
from cbr.reuse.vote import LEVELS
from cbr.sla.clock import since_monday_us
from cbr.training.boosting import REPEATABLE, import_learners
from cbr.training.curve import Lifetimes, kaplan_meier, read_steps

from .protocol import Estimates, Method, Trial

if TYPE_CHECKING:
    from lightgbm import Booster

# The prefixes of one case are near copies, which LightGBM's defaults overfit.
TUNED = {
    "learning_rate": 0.06,
    "num_leaves": 15,
    "min_data_in_leaf": 60,
    "feature_fraction_bynode": 0.3,
    "lambda_l2": 10.0,
}
ROUNDS = 10, 100, 300  # the fewest, the number if no cases can be held out, and the most
PATIENCE = 15  # rounds without a gain
PRIOR_CASES = 300


def train_elapsed(train: Trial) -> Method:
    """Train a method that goes by past moments at about the same share of their deadline."""
    train = train.take(train.ended)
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


def train_kaplan_meier(known: Cases, cutoff_us: int) -> Method:
    """Train a method that knows only how long cases have lasted, open ones included."""
    lives = Lifetimes.from_cases(known.take(known.whole), cutoff_us)
    times_us, chances = kaplan_meier(lives.lasted_us, lives.ended)

    def forecast(test: Trial) -> Estimates:
        age_us = (test.cases.elapsed_us[test.moments.rows] + test.moments.idle_us) * 1.0
        now = read_steps(times_us, chances, age_us - 1)
        then = read_steps(times_us, chances, age_us + test.deadline_us - test.elapsed_us)
        # Where the curve never falls so far, its last step stands in.
        steps = (-chances).searchsorted(-now[:, None] * (1 - np.array(LEVELS)))
        left_us = times_us[np.minimum(steps, len(times_us) - 1)] - age_us[:, None]
        return Estimates(np.minimum(then / np.maximum(now, 1e-9), 1), np.maximum(left_us, 0))

    return forecast


def train_boosting(
    train: Trial, barred: Mapping[str, str], all_cases: Cases | None = None
) -> Method:
    """Train a calibrated classifier for lateness, and a regressor for each quantile of the time.

    The classifier also learns from open cases. The regressors cannot, as those have no time yet.
    """
    import_learners()
    design, days = DesignMatrix(train, barred, all_cases), train.left_us / DAY
    losses: list[dict[str, Any]] = [{"objective": "l1"}]
    losses += [{"objective": "quantile", "alpha": level} for level in LEVELS[1:]]
    classify, *regressors = run_together(
        partial(_train_classifier, design, train),
        *(partial(fit_boosting, loss, design, train.ended, days) for loss in losses),
    )

    def forecast(test: Trial) -> Estimates:
        x = design.transform(test)
        left = np.column_stack([booster.predict(x) for booster, _ in regressors])
        return Estimates(classify(x), np.maximum(left, 0) * DAY)

    return forecast


def _train_classifier(design: DesignMatrix, train: Trial) -> Callable[[NDArray[Any]], Floats]:
    """Train boosting for lateness, and calibrate it by Platt's method on the held-out cases."""
    from sklearn.linear_model import LogisticRegression

    rows, late = _answered(train), train.late
    if len(np.unique(late[rows])) < 2:
        return lambda x: np.full(len(x), float(late[rows].any()))
    booster, trial_booster = fit_boosting({"objective": "binary"}, design, rows, late)
    if trial_booster is None:
        return lambda x: np.asarray(booster.predict(x))

    def score(model: Booster, x: NDArray[Any]) -> Floats:
        return np.asarray(model.predict(x, raw_score=True))[:, None]

    held_out = rows & design.held_out
    platt = LogisticRegression().fit(score(trial_booster, design.x[held_out]), late[held_out])
    cases = len(np.unique(train.case[held_out]))
    trust = cases / (cases + PRIOR_CASES)  # a calibration on few cases does more harm than good

    def classify(x: NDArray[Any]) -> Floats:
        calibrated = platt.predict_proba(score(booster, x))[:, 1]
        return np.asarray(trust * calibrated + (1 - trust) * np.asarray(booster.predict(x)))

    return classify


def _answered(train: Trial) -> Flags:
    """Flag the moments to learn lateness from.

    Those before an export's window are left out, as they are for cbr. If the log is too young to
    score enough of the others, all with a known answer count.
    """
    since_us = export_window_us(train.cases.precedents())
    is_inside = train.cases.log.time_us[train.moments.rows] >= since_us
    if len(np.unique(train.late[train.scored & is_inside])) > 1:
        return train.scored & is_inside
    return train.undecided & (train.ended | train.late) & is_inside


def train_estimator(
    template: Any, train: Trial, barred: Mapping[str, str], all_cases: Cases
) -> Method:
    """Train a copy of a user's scikit-learn estimator.

    A classifier predicts lateness, and the time left comes from `train_elapsed`. A regressor
    predicts the days left, and its errors on held-out cases give the range and the chance.
    """
    from sklearn.base import clone, is_classifier

    design, naive = DesignMatrix(train, barred, all_cases), train_elapsed(train)
    if is_classifier(template):
        if len(np.unique(late := train.late[_answered(train)])) < 2:
            return naive
        model = clone(template).fit(design.x[_answered(train)], late)
        return lambda test: naive(test)._replace(
            p_late=predict_chances(model, design.transform(test))[:, 1]
        )
    ended = train.ended
    x, held, days = design.x[ended], design.held_out[ended], train.left_us[ended] / DAY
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


def fit_boosting(
    loss: Mapping[str, Any], design: DesignMatrix, rows: Flags, y: NDArray[Any]
) -> tuple[Booster, Booster | None]:
    """Train LightGBM on some rows, after choosing its size on the held-out cases.

    Also return the booster that was trained without those cases, if there were enough.
    """
    import lightgbm

    settings, (fewest, rounds, most) = REPEATABLE | TUNED | dict(loss), ROUNDS
    whole = lightgbm.Dataset(design.x[rows], y[rows], categorical_feature=design.categorical)
    held_out, trial_booster = design.held_out[rows], None
    if min(len(np.unique(y[rows][part])) for part in (held_out, ~held_out)) > 1:
        inner, outer = (whole.subset(np.flatnonzero(x).tolist()) for x in (~held_out, held_out))
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        trial_booster = lightgbm.train(settings, inner, most, [outer], callbacks=[stop])
        rounds = max(fewest, trial_booster.best_iteration)
    return lightgbm.train(settings, whole, rounds), trial_booster


class DesignMatrix:
    """Turns trials into matrices of features. `x` is that of the training trial.

    A category becomes its rank by frequency, with the rare ones pooled. Given `all_cases` to count
    queues in, it adds the queues and the features of dates and text.
    """

    def __init__(self, train: Trial, barred: Mapping[str, str], all_cases: Cases | None) -> None:
        history = train.cases.precedents()
        self._has_idle = bool(train.moments.idle_us.any())
        find = find_basic_features if all_cases is None else find_features
        self.vocabulary, features, _ = find(history, barred)
        self.features = [feature for feature in features if feature.kind != "text"]
        self._queues = None
        if all_cases is not None:
            queues = Queues.from_cases(history, self.vocabulary, self.features, 1)
            self._queues = queues.observe(all_cases)
        prefixes = PrefixFeatures(history, self.vocabulary)
        self.categorical = [j for j, f in enumerate(self.features) if f.kind in CATEGORIES]
        self._ranks = {}
        for j in self.categorical:
            size = self.vocabulary.size(self.features[j]) + 1
            counts = np.bincount(prefixes[self.features[j]] % size, minlength=size)
            rank = np.argsort(np.argsort(-counts, kind="stable"))
            self._ranks[j] = np.minimum(rank, min(250, int((counts >= 20).sum())))
        self.x = self.transform(train)
        self.held_out: Flags = np.random.default_rng(0).random(len(train.cases))[train.case] < 0.2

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
        if self._queues is not None:
            at_us = moments_us(trial.cases, rows, idle_us)
            queues = self._queues.measure(trial.cases, rows, at_us)
            columns += list(queues.reshape(len(rows), -1).T)
        matrix = np.column_stack(columns).astype(np.float64)
        return np.clip(np.where(matrix == MISSING, -1, matrix), -1e30, 1e30).astype(np.float32)
