"""The track record: the monitor's stored forecasts and alerts, beside how the cases ended."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbr.data.columns import to_arrow
from cbr.db import ledger
from cbr.db.snapshot import Snapshot
from cbr.evaluate.scoring import Tested, alert_scores
from cbr.model.cases import Cases
from cbr.model.deadlines import Deadline
from cbr.model.slas import DEFAULT
from cbr.model.standing import Standing

Ended = tuple[str, int, bool | None]  # a case, its end, and whether it was late


def outcomes(cases: Cases, deadline: Deadline) -> list[Ended]:
    cases = cases.take(cases.finished)
    end = Standing.at(cases, None, deadline)
    late = to_arrow(end.elapsed_us > end.deadline_us, ~np.isnan(end.deadline_us))
    ends_us = cases.log.time_us[cases.last].tolist()
    return list(zip(cases.log.ids.to_pylist(), ends_us, late.to_pylist(), strict=True))


def track_record(snapshot: Snapshot, sla: str) -> dict[str, Any]:
    """Over the latest cases that finished under the monitor's eyes."""
    ended = {row.case_id: row for row in ledger.finished(snapshot.connection, sla, sla == DEFAULT)}
    warned = [(row.late, row.at_us, row.due_us) for row in ended.values() if row.at_us is not None]
    right, raised_us, due_us = np.array(warned, np.float64).reshape(-1, 3).T
    forecasts = [
        (
            ended[row.case_id].late,
            ended[row.case_id].end_us,
            row.p_late,
            row.finish_us,
            row.low_us,
            row.high_us,
        )
        for row in ledger.tested_forecasts(snapshot.connection, sla)
        if row.case_id in ended
    ]
    late, end_us, p_late, *times_us = np.array(forecasts, np.float64).reshape(-1, 6).T
    tested = Tested(
        late > 0, p_late, np.ones(len(late), np.bool_), end_us, np.column_stack(times_us)
    )
    late_cases = sum(row.late for row in ended.values())
    return {
        "sla": sla,
        "finished": len(ended),
        "late": late_cases,
        "forecasts": len(forecasts),
        **tested.scores(),
        "alerts": len(warned),
        **alert_scores(right > 0, due_us - raised_us, late_cases),
        "calibration": tested.calibration(),
    }
