"""How good forecasts and alerts were: for the backtest and for the monitor's track record alike."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Floats
from cbr.data.infer.zones import SECOND

BINS = 10  # of the calibration


class Tested(NamedTuple):
    """Forecasts together with what really happened. A forecast's times are NaN if it gave none."""

    late: Flags
    p_late: Floats
    undecided: Flags  # made before the deadline, when lateness was still uncertain
    true_us: NDArray[Any]
    foretold_us: Floats  # [forecast, 3]: the median, then the ends of the 80% range

    def scores(self, weight: Floats | None = None) -> dict[str, Any]:
        """Return the AUC, the Brier score, the mean error, and how often the range held."""
        weight = np.ones(len(self.late)) if weight is None else weight
        middle_us, low_us, high_us = self.foretold_us.T
        timed = weight * ~np.isnan(middle_us)
        inside = (low_us - 1000 <= self.true_us) & (self.true_us <= high_us + 1000)
        return {
            "auc": auc(self.late, self.p_late, weight * self.undecided),
            "brier": _mean((self.p_late - self.late) ** 2, weight * self.undecided),
            "mae_s": _mean(np.nan_to_num(np.abs(middle_us - self.true_us)) / SECOND, timed),
            "coverage": _mean(inside, timed),
        }

    def calibration(self) -> list[dict[str, float]]:
        """Bin the forecasts by their chance, and return the share of each bin that ran late."""
        late, p_late = self.late[self.undecided], self.p_late[self.undecided]
        bins = np.minimum(BINS - 1, (p_late * BINS).astype(int))
        return [
            {"p_late": float(p_late[at].mean()), "late": float(late[at].mean()), "queries": len(at)}
            for at in (np.flatnonzero(bins == b) for b in np.unique(bins))
        ]


def alert_scores(right: Flags, lead_us: Floats, late_cases: int) -> dict[str, Any]:
    """Score alerts, given whether each one's case ran late and how early each one came."""
    leads_s = lead_us[right & ~np.isnan(lead_us)] / SECOND
    return {
        "precision": float(right.mean()) if len(right) else None,
        "recall": int(right.sum()) / late_cases if late_cases else None,
        "lead_s": float(np.median(leads_s)) if len(leads_s) else None,
    }


def auc(late: Flags, p_late: Floats, weight: Floats) -> float | None:
    """Return the weighted area under the ROC curve, or None unless both outcomes occur."""
    if not (weight[late].any() and weight[~late].any()):
        return None
    from sklearn.metrics import roc_auc_score  # imported late, so that a monitor starts quickly

    return float(roc_auc_score(late, p_late, sample_weight=weight))


def _mean(values: Any, weight: Any) -> float | None:
    return float(np.average(values, weights=weight)) if weight.any() else None
