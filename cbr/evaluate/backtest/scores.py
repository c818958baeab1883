"""How good a method's forecasts were."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import SECOND
from cbr.model.deadlines import delay_class
from cbr.model.rules import CLASSES

from .protocol import Estimates, Trial

RESAMPLES = 200
BANDS = 5  # of the time allowed
FEW_QUERIES = 10  # with fewer late or on-time ones, a band's AUC is noise
BINS = 10  # of the chance


@dataclass(frozen=True)
class Scores:
    """A score is None where the log cannot give it, as an AUC without late cases."""

    auc: float | None
    brier: float | None
    mae_s: float
    coverage: float
    intervals: dict[str, list[float] | None]  # 95%, of the four above, by resampling cases
    confusion: dict[str, dict[str, int]]  # the true class, then the one foretold
    precision: float | None  # of the cases that drew an alert, the share that ran late
    recall: float | None  # of the late cases, the share that drew an alert in time
    lead_s: float | None  # from those alerts to the deadline; the median
    calibration: list[dict[str, float]]  # bins of `p_late`, with their `late` share and `queries`
    earliness: list[float | None]  # the AUC in each fifth of the time allowed


def score(
    test: Trial, forecast: Estimates, watch: Trial, watched: Floats, alert_at: float
) -> Scores:
    """`watched` is the chance of lateness that was given at each moment of `watch`."""
    p_late, (middle_us, low_us, high_us) = forecast.p_late, forecast.remaining_us.T
    late, undecided = test.late, test.undecided
    error_s = np.abs(middle_us - test.left_us) / SECOND
    inside = (low_us - 1000 <= test.left_us) & (test.left_us <= high_us + 1000)

    def main_four(weight: Floats) -> list[float | None]:
        return [
            auc(late, p_late, weight * undecided),
            _mean((p_late - late) ** 2, weight * undecided),
            _mean(error_s, weight),
            _mean(inside, weight),
        ]

    rng, case = np.random.default_rng(0), np.unique(test.case, return_inverse=True)[1]
    size, names = case.max() + 1, ("auc", "brier", "mae_s", "coverage")
    again = [
        main_four(np.bincount(rng.integers(size, size=size), minlength=size)[case].astype(float))
        for _ in range(RESAMPLES)
    ]
    band = np.minimum(BANDS - 1, BANDS * test.elapsed_us // test.deadline_us)
    main: dict[str, Any] = dict(zip(names, main_four(np.ones(len(test))), strict=True))
    return Scores(
        **main,
        intervals=dict(zip(names, map(_interval, zip(*again, strict=True)), strict=True)),
        confusion=_confusion(test, middle_us),
        **_alerts(watch, watched >= alert_at),
        calibration=calibration(late[undecided], p_late[undecided]),
        earliness=[_band_auc(late, p_late, undecided & (band == b)) for b in range(BANDS)],
    )


def auc(late: Flags, p_late: Floats, weight: Floats) -> float | None:
    if not (weight[late].any() and weight[~late].any()):
        return None
    from sklearn.metrics import roc_auc_score  # here, or every monitor would wait for it to start

    return float(roc_auc_score(late, p_late, sample_weight=weight))


def _band_auc(late: Flags, p_late: Floats, inside: Flags) -> float | None:
    few = min(late[inside].sum(), (~late[inside]).sum()) < FEW_QUERIES
    return None if few else auc(late, p_late, inside.astype(float))


def _mean(values: Any, weight: Any) -> float | None:
    return float(np.average(values, weights=weight)) if weight.any() else None


def _interval(values: tuple[float | None, ...]) -> list[float] | None:
    known = [value for value in values if value is not None]
    return np.quantile(known, [0.025, 0.975]).tolist() if known else None


def _confusion(test: Trial, middle_us: Floats) -> dict[str, dict[str, int]]:
    true, said = (
        delay_class(duration_us, test.deadline_us, test.cases.rules)
        for duration_us in (test.duration_us, test.elapsed_us + middle_us)
    )
    return {
        row: {name: int(((true == i) & (said == j)).sum()) for j, name in enumerate(CLASSES)}
        for i, row in enumerate(CLASSES)
    }


def _alerts(watch: Trial, high: Flags) -> dict[str, Any]:
    """A case draws one alert, at the first moment before its deadline with a high chance."""
    raised = np.flatnonzero(high & watch.undecided)
    first = raised[np.unique(watch.case[raised], return_index=True)[1]]
    right, late_cases = first[watch.late[first]], len(np.unique(watch.case[watch.late]))
    lead_s = (watch.deadline_us - watch.elapsed_us)[right] / SECOND
    return {
        "precision": len(right) / len(first) if len(first) else None,
        "recall": len(right) / late_cases if late_cases else None,
        "lead_s": float(np.median(lead_s)) if len(right) else None,
    }


def calibration(late: Flags, p_late: Floats) -> list[dict[str, float]]:
    bins = np.minimum(BINS - 1, (p_late * BINS).astype(int))
    return [
        {"p_late": float(p_late[at].mean()), "late": float(late[at].mean()), "queries": len(at)}
        for at in (np.flatnonzero(bins == b) for b in np.unique(bins))
    ]
