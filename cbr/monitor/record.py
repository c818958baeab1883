"""The track record: the monitor's stored forecasts and alerts, beside how the cases ended."""

from __future__ import annotations

from typing import Any

import numpy as np
from sqlalchemy import Connection

from cbr.data.columns import to_arrow
from cbr.data.infer.zones import SECOND
from cbr.db import ledger
from cbr.evaluate.backtest.scores import auc, calibration
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline

Ended = tuple[str, int, bool | None]  # a case, its end, and whether it was late


def outcomes(cases: Cases, deadline: Deadline) -> list[Ended]:
    cases = cases.take(cases.finished)
    deadline_us = deadline.of(cases)
    late = to_arrow(cases.duration_us > deadline_us, ~np.isnan(deadline_us))
    ends_us = cases.log.time_us[cases.last].tolist()
    return list(zip(cases.log.ids.to_pylist(), ends_us, late.to_pylist(), strict=True))


def track_record(connection: Connection) -> dict[str, Any]:
    """Over the latest cases that finished under the monitor's eyes."""
    ended = {row.case_id: row for row in ledger.finished(connection)}
    warned = [row for row in ended.values() if row.at_us is not None]
    right, late_cases = [row for row in warned if row.late], sum(r.late for r in ended.values())
    leads_s = [(row.due_us - row.at_us) / SECOND for row in right if row.due_us]
    forecasts = [row for row in ledger.tested_forecasts(connection) if row.case_id in ended]
    columns = [(*row[3:], *ended[row.case_id][1:3]) for row in forecasts]
    p_late, finish, low, high, end, late = np.array(columns, np.float64).reshape(-1, 6).T
    timed = ~np.isnan(finish)
    return {
        "finished": len(ended),
        "late": late_cases,
        "forecasts": len(forecasts),
        "auc": auc(late > 0, p_late, np.ones(len(late))),
        "brier": _mean((p_late - late) ** 2),
        "mae_s": _mean(np.abs(finish - end)[timed] / SECOND),
        "coverage": _mean(((low <= end) & (end <= high))[timed]),
        "alerts": len(warned),
        "precision": len(right) / len(warned) if warned else None,
        "recall": len(right) / late_cases if late_cases else None,
        "lead_s": float(np.median(leads_s)) if leads_s else None,
        "calibration": calibration(late > 0, p_late),
    }


def _mean(values: Any) -> float | None:
    return float(values.mean()) if len(values) else None
