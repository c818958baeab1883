"""A forecast as a table of verdicts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import TIME, Flags, Floats, from_codes, places, strings, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.data.log import offsets_of
from cbr.db.snapshot import Revision
from cbr.model.deadlines import delay_class
from cbr.model.precedents import Finished
from cbr.model.rules import CLASSES, STATES
from cbr.model.standing import Standing
from cbr.model.verdicts import SHOWN

from .forecast import Forecast


def tabulate(forecast: Forecast, revisions: Mapping[str, Revision]) -> pa.Table:
    """The fields of `Verdict`, for the forecast's cases in their order."""
    standing, outcome = forecast.standing, forecast.outcome
    cases, log = standing.cases, standing.cases.log
    awake = forecast.state != STATES.index("dormant")
    remaining_us = np.where(awake[:, None], outcome.finish_in_us, np.nan)
    started_us, last_us = log.time_us[cases.first], log.time_us[cases.last]
    columns = {
        "case": log.ids,
        "state": _words(forecast.state, STATES),
        "delay": _words(np.where(awake, outcome.delay, -1), CLASSES),
        "p_late": _numbers(np.where(awake, outcome.p_late, np.nan)),
    }
    for j, name in enumerate(("remaining_s", "remaining_low_s", "remaining_high_s")):
        columns[name] = _numbers(remaining_us[:, j] / SECOND)
    for j, name in enumerate(("expected_finish", "finish_low", "finish_high")):
        columns[name] = standing.after(remaining_us[:, j], last_us)
    return pa.table(
        columns
        | {
            "due": standing.after(standing.due_in_us, started_us),
            "started": to_arrow(started_us).view(TIME),
            "last_activity": log.column("activity").take(to_arrow(cases.last)).cast(pa.string()),
            "last_event": to_arrow(last_us).view(TIME),
            "measure": _words(np.zeros(len(cases), np.int8), [forecast.measure.name]),
            "precedents": precedent_lists(forecast, revisions, awake, SHOWN),
            "sla": _words(np.zeros(len(cases), np.int8), [cases.rules.name]),
            "paused": to_arrow(standing.paused),
        }
    )


def precedent_lists(
    forecast: Forecast, revisions: Mapping[str, Revision], wanted: Flags, most: int
) -> pa.ListArray:
    """The nearest precedents of each wanted case, with the fields of `Precedent`."""
    found = forecast.precedents
    shown = (found.case[:, :most] >= 0) & wanted[:, None]
    at = np.nonzero(shown)
    case = found.case[at]
    ids = found.finished.ids.take(to_arrow(case))
    notes = {case: said.note for case, said in revisions.items() if said.note}
    undecided = np.isnan(forecast.standing.deadline_us[at[0]]) & (forecast.ballots.label[at] < 0)
    fields = {
        "case": ids,
        "similarity": to_arrow(forecast.similarity[at]),
        "delay": _words(_own_delay(found.finished, forecast.standing)[case], CLASSES),
        "vote": _words(np.where(undecided, -1, forecast.outcome.votes[at]), CLASSES),
        "duration_s": to_arrow(found.finished.duration_us[case] / SECOND),
        "note": _words(places(ids, strings(list(notes))), list(notes.values())),
    }
    offsets = to_arrow(offsets_of(shown.sum(axis=1)).astype(np.int32))
    return pa.ListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(fields.values(), list(fields))
    )


def _own_delay(finished: Finished, standing: Standing) -> NDArray[np.int8]:
    """How each of these cases turned out; -1 if it had no label or deadline."""
    usual_us = standing.deadline.usual_us or np.nan
    deadline_us = np.where(np.isnan(finished.deadline_us), usual_us, finished.deadline_us)
    delay = delay_class(finished.duration_us, deadline_us, standing.cases.rules)
    delay[np.isnan(deadline_us)] = -1
    return np.where(finished.label >= 0, finished.label, delay)


def _words(codes: Any, names: Sequence[str]) -> pa.StringArray:
    return from_codes(codes, strings(names)).cast(pa.string())


def _numbers(values: Floats) -> pa.Array:
    return to_arrow(values, ~np.isnan(values))
