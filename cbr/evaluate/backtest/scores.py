"""Score one method's predictions in a backtest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbr.cases.deadlines import delay_class
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.infer.zones import SECOND
from cbr.evaluate.metrics import (
    AlertComparison,
    CaseChecks,
    ForecastOutcomes,
    compare_alerts,
    compute_auc,
    score_alerts,
)
from cbr.sla.rules import CLASSES
from cbr.training.calibration import censored_errors_us

from .protocol import Estimates, Trial

RESAMPLES = 200
BANDS = 5  # parts of the time allowed, each with its own AUC
MAX_CLASSES = 20  # only the commonest classes of a target count in the AUC, and train rivals
MIN_QUERIES = 10  # with fewer late or on-time ones, a band's AUC is noise


@dataclass(frozen=True)
class Scores:
    """A method's scores. One is None if the log cannot give it, like an AUC without late cases."""

    auc: float | None
    brier: float | None
    mae_s: float | None
    coverage: float | None
    intervals: dict[str, list[float] | None]  # 95%, of the scores above and the last one
    confusion: dict[str, dict[str, int]]  # the true class, then the predicted one
    precision: float | None  # of the cases that raised an alert, the share that ran late
    recall: float | None  # of the late cases, the share that raised an alert in time
    lead_s: float | None  # the median time from those alerts to the deadline
    calibration: list[dict[str, float]]  # bins of `p_late`, with their `late` share and `queries`
    earliness: list[float | None]  # the AUC in each fifth of the time allowed
    accuracy: float | None = None  # of the likeliest class, for a target other than lateness
    queries: int = 0
    alerts: int = 0  # the cases behind `precision`
    late_cases: int = 0  # and behind `recall`
    censored_mae_s: float | None = None  # unlike `mae_s`, it includes the cases that are still open
    # For each score, its difference from the main method's, and that difference's 95% interval.
    differences: dict[str, list[float]] = field(default_factory=dict)


Resampled = dict[str, Floats]  # each score on all cases, and then on each resample; NaN for None


def score_lateness(
    test: Trial, forecast: Estimates, watch: Trial, watched: Floats, alert_at: float
) -> tuple[Scores, Resampled]:
    """Score forecasts of lateness. `watched` holds the chance given at each moment of `watch`."""
    p_late, late, scored, ended = forecast.p_late, test.late, test.scored, test.ended
    true, predicted = (
        delay_class(duration_us, test.deadline_us, test.cases.rules)[ended]
        for duration_us in (test.duration_us, test.elapsed_us + forecast.remaining_us[:, 0])
    )
    band = np.minimum(BANDS - 1, BANDS * test.elapsed_us // test.deadline_us)
    resampled = resample_lateness(test, forecast)
    scores = Scores(
        **_summarise(resampled),
        confusion=_count_confusion(true, predicted, {name: i for i, name in enumerate(CLASSES)}),
        **_score_watched(watch, watched >= alert_at),
        queries=len(test),
        calibration=_pair_with_outcomes(test, forecast).calibration(),
        earliness=[_band_auc(late, p_late, scored & (band == b)) for b in range(BANDS)],
    )
    return scores, resampled


def resample_lateness(test: Trial, forecast: Estimates) -> Resampled:
    """Return the main scores of forecasts of lateness, also for resamples of the cases."""
    outcomes = _pair_with_outcomes(test, forecast)
    errors_us = censored_errors_us(
        forecast.remaining_us[:, 0], test.left_us, test.ended, test.watched_us
    )

    def weighted_scores(weight: Floats) -> dict[str, Any]:
        error_s = float(np.average(errors_us, weights=weight)) / SECOND
        return outcomes.scores(weight) | {"censored_mae_s": error_s}

    return _bootstrap(weighted_scores, test.case, RESAMPLES)


def _pair_with_outcomes(test: Trial, forecast: Estimates) -> ForecastOutcomes:
    of_ended_us = np.where(test.ended[:, None], forecast.remaining_us, np.nan)
    return ForecastOutcomes(test.late, forecast.p_late, test.scored, test.left_us, of_ended_us)


def score_target(
    case: Ints, true: Ints, chances: Floats, classes: list[str]
) -> tuple[Scores, Resampled]:
    """Score the chances of each class, for a target other than lateness.

    With over two classes, the AUC is the mean of each class against the rest, weighted by how often
    it is true. The Brier score is half the sum over the classes.
    """
    hits, predicted = true[:, None] == np.arange(len(classes)), chances.argmax(axis=1)
    errors = ((chances - hits) ** 2).sum(axis=1) / 2
    common = np.argsort(-hits.sum(axis=0), kind="stable")[:MAX_CLASSES]
    ranked, shown = common if len(classes) > 2 else common[:1], np.sort(common)

    def weighted_scores(weight: Floats) -> dict[str, Any]:
        pairs = [
            (compute_auc(hits[:, i], chances[:, i], weight), weight[hits[:, i]].sum())
            for i in ranked
        ]
        known = np.array([pair for pair in pairs if pair[0] is not None])
        return {
            "auc": float(np.average(known[:, 0], weights=known[:, 1])) if len(known) else None,
            "brier": float(np.average(errors, weights=weight)),
            "accuracy": float(np.average(predicted == true, weights=weight)),
        }

    absent: Any = dict.fromkeys(("mae_s", "coverage", "precision", "recall", "lead_s"))
    resampled = _bootstrap(weighted_scores, case, max(RESAMPLES // len(ranked), 40))
    scores = Scores(
        **_summarise(resampled),
        **absent,
        confusion=_count_confusion(true, predicted, {classes[i]: i for i in shown}),
        calibration=[],
        earliness=[],
        queries=len(true),
    )
    return scores, resampled


def compare_paired(ours: Resampled, theirs: Resampled) -> dict[str, list[float]]:
    """Return each score's difference with its 95% interval, from the same resamples of cases."""
    differences = {name: ours[name] - theirs[name] for name in ours}
    return {
        name: [float(values[0]), *interval]
        for name, values in differences.items()
        if not np.isnan(values[0]) and (interval := _find_interval(values[1:]))
    }


def _band_auc(late: Flags, p_late: Floats, inside: Flags) -> float | None:
    few = min(late[inside].sum(), (~late[inside]).sum()) < MIN_QUERIES
    return None if few else compute_auc(late, p_late, inside.astype(float))


def _bootstrap(score: Callable[[Floats], dict[str, Any]], case: Ints, draws: int) -> Resampled:
    """Score all cases, and resamples of whole cases that are the same for every method.

    The function takes a weight for each query, and `case` gives each query's case.
    """
    rng, case = np.random.default_rng(0), np.unique(case, return_inverse=True)[1]
    size = case.max() + 1
    counts = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(draws))
    samples = [score(np.ones(len(case))), *(score(count[case].astype(float)) for count in counts)]
    return {name: np.array([sample[name] for sample in samples], float) for name in samples[0]}


def _summarise(resampled: Resampled) -> dict[str, Any]:
    """Return the scores with their 95% `intervals`."""
    scores = {name: None if np.isnan(x[0]) else float(x[0]) for name, x in resampled.items()}
    return {**scores, "intervals": {name: _find_interval(x[1:]) for name, x in resampled.items()}}


def _find_interval(values: Floats) -> list[float] | None:
    known = values[~np.isnan(values)]
    return np.quantile(known, [0.025, 0.975]).tolist() if len(known) else None


def _count_confusion(true: Any, predicted: Any, codes: dict[str, int]) -> dict[str, dict[str, int]]:
    return {
        row: {column: int(((true == i) & (predicted == j)).sum()) for column, j in codes.items()}
        for row, i in codes.items()
    }


def _score_watched(watch: Trial, high: Flags) -> dict[str, Any]:
    """Score the alerts. A case has at most one, at its first high chance before the deadline."""
    raised = np.flatnonzero(high & watch.undecided)
    first = raised[np.unique(watch.case[raised], return_index=True)[1]]
    lead_us = (watch.deadline_us - watch.elapsed_us)[first]
    counts = {"alerts": len(first), "late_cases": len(np.unique(watch.case[watch.late]))}
    return score_alerts(watch.late[first], lead_us, counts["late_cases"]) | counts


def compare_watched(watch: Trial, p_late: Floats, alert_at: float) -> AlertComparison:
    """Compare the alerts with a timer. A case is late by the deadline at its last check."""
    _, from_end, case = np.unique(watch.case[::-1], return_index=True, return_inverse=True)
    last, undecided = len(watch) - 1 - from_end, watch.undecided
    columns = case[::-1], p_late, watch.elapsed_us, watch.deadline_us
    checks = CaseChecks._make(column[undecided] for column in columns)
    ends = watch.late[last], watch.seen_open_us[last].astype(float), watch.deadline_us[last]
    return compare_alerts(*ends, checks, checks.p_late >= alert_at, alert_at)
