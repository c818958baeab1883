"""How good a method's forecasts were."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cbr.cases.deadlines import delay_class
from cbr.data.columns import Flags, Floats
from cbr.evaluate.alerting import Alerting, Looks, alerting
from cbr.evaluate.scoring import Tested, alert_scores, auc
from cbr.sla.rules import CLASSES

from .protocol import Estimates, Trial

RESAMPLES = 200
BANDS = 5  # of the time allowed
FEW_QUERIES = 10  # with fewer late or on-time ones, a band's AUC is noise


@dataclass(frozen=True)
class Scores:
    """A score is None where the log cannot give it, as an AUC without late cases."""

    auc: float | None
    brier: float | None
    mae_s: float | None
    coverage: float | None
    intervals: dict[str, list[float] | None]  # 95%, of the four above, by resampling cases
    confusion: dict[str, dict[str, int]]  # the true class, then the one foretold
    precision: float | None  # of the cases that drew an alert, the share that ran late
    recall: float | None  # of the late cases, the share that drew an alert in time
    lead_s: float | None  # from those alerts to the deadline; the median
    calibration: list[dict[str, float]]  # bins of `p_late`, with their `late` share and `queries`
    earliness: list[float | None]  # the AUC in each fifth of the time allowed
    accuracy: float | None = None  # of the likeliest class, for another target than lateness
    queries: int = 0
    alerts: int = 0  # the cases behind `precision`
    late_cases: int = 0  # and behind `recall`


def score(
    test: Trial, forecast: Estimates, watch: Trial, watched: Floats, alert_at: float
) -> Scores:
    """`watched` is the chance of lateness that was given at each moment of `watch`."""
    p_late, late, undecided = forecast.p_late, test.late, test.undecided
    tested = Tested(late, p_late, undecided, test.left_us, forecast.remaining_us)
    rng, case = np.random.default_rng(0), np.unique(test.case, return_inverse=True)[1]
    size, main = case.max() + 1, tested.scores()
    again = [
        tested.scores(
            np.bincount(rng.integers(size, size=size), minlength=size)[case].astype(float)
        )
        for _ in range(RESAMPLES)
    ]
    band = np.minimum(BANDS - 1, BANDS * test.elapsed_us // test.deadline_us)
    return Scores(
        **main,
        intervals={name: interval([one[name] for one in again]) for name in main},
        confusion=_confusion(test, forecast.remaining_us[:, 0]),
        **_alerts(watch, watched >= alert_at),
        queries=len(test),
        calibration=tested.calibration(),
        earliness=[_band_auc(late, p_late, undecided & (band == b)) for b in range(BANDS)],
    )


def _band_auc(late: Flags, p_late: Floats, inside: Flags) -> float | None:
    few = min(late[inside].sum(), (~late[inside]).sum()) < FEW_QUERIES
    return None if few else auc(late, p_late, inside.astype(float))


def interval(values: list[float | None]) -> list[float] | None:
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
    lead_us = (watch.deadline_us - watch.elapsed_us)[first]
    counts = {"alerts": len(first), "late_cases": len(np.unique(watch.case[watch.late]))}
    return alert_scores(watch.late[first], lead_us, counts["late_cases"]) | counts


def watched_alerts(watch: Trial, p_late: Floats, alert_at: float) -> Alerting:
    """A case is late or not by the deadline that it had at its last look."""
    _, from_end, case = np.unique(watch.case[::-1], return_index=True, return_inverse=True)
    last, open_ = len(watch) - 1 - from_end, watch.undecided
    columns = case[::-1], p_late, watch.elapsed_us, watch.deadline_us
    looks = Looks._make(column[open_] for column in columns)
    ends = watch.late[last], watch.duration_us[last].astype(float), watch.deadline_us[last]
    return alerting(*ends, looks, looks.p_late >= alert_at, alert_at)
