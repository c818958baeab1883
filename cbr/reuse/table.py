"""A forecast as a table of verdicts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from cbr.data.columns import TIME, Floats, places, strings, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.data.log import offsets_of
from cbr.db.snapshot import Revision
from cbr.kernels.vote import Cited
from cbr.model.precedents import Finished
from cbr.model.rules import CLASSES, STATES

from .forecast import Forecast


def tabulate(forecast: Forecast, revisions: Mapping[str, Revision]) -> pa.Table:
    """The fields of `Verdict`, for the forecast's cases in their order. Texts are still codes,
    which are quicker to put in order, and which `by_urgency` spells out."""
    standing, outcome = forecast.standing, forecast.outcome
    cases, log = standing.cases, standing.cases.log
    awake, same = forecast.state != STATES.index("dormant"), np.zeros(len(cases), np.int8)
    remaining_us = np.where(awake, outcome.finish_in_us.T, np.nan).copy()
    started_us, last_us = log.time_us[cases.first], log.time_us[cases.last]
    columns = {
        "case": log.ids,
        "state": _words(forecast.state, STATES),
        "delay": _words(np.where(awake, outcome.delay, -1), CLASSES),
        "p_late": _numbers(np.where(awake, outcome.p_late, np.nan)),
    }
    for j, name in enumerate(("remaining_s", "remaining_low_s", "remaining_high_s")):
        columns[name] = _numbers(remaining_us[j] / SECOND)
    for j, name in enumerate(("expected_finish", "finish_low", "finish_high")):
        columns[name] = standing.after(remaining_us[j], last_us)
    columns |= {
        "due": standing.after(standing.due_in_us, started_us),
        "started": to_arrow(started_us).view(TIME),
        "last_activity": log.column("activity").take(to_arrow(cases.last)),
        "last_event": to_arrow(last_us).view(TIME),
        "measure": _words(same, (forecast.measure.name,)),
        "precedents": precedent_lists(forecast.shown, forecast.precedents.finished, revisions),
        "sla": _words(same, (cases.rules.name,)),
        "paused": to_arrow(standing.paused),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def precedent_lists(
    cited: Cited, finished: Finished, revisions: Mapping[str, Revision]
) -> pa.ListArray:
    """With the fields of `Precedent`."""
    shown = cited.case >= 0
    if shown.all():
        offsets, flat = np.arange(0, shown.size + 1, shown.shape[1]), [x.ravel() for x in cited]
    else:
        offsets, flat = offsets_of(shown.sum(axis=1)), [x[shown] for x in cited]
    case, similarity, delay, vote, duration_s = flat
    ids = pa.DictionaryArray.from_arrays(to_arrow(case), finished.ids, safe=False)
    notes = {case: said.note for case, said in revisions.items() if said.note}
    noted = np.full(len(ids), -1, np.int32 if notes else np.int8)
    if notes:
        noted[:] = places(ids.dictionary_decode(), strings(list(notes)))
    fields = {
        "case": ids,
        "similarity": to_arrow(similarity),
        "delay": _words(delay, CLASSES),
        "vote": _words(vote, CLASSES),
        "duration_s": to_arrow(duration_s),
        "note": _coded(noted, strings(list(notes.values()))),
    }
    return pa.ListArray.from_arrays(
        to_arrow(offsets.astype(np.int32)),
        pa.StructArray.from_arrays(fields.values(), list(fields)),
    )


def _words(codes: Any, names: tuple[str, ...]) -> pa.DictionaryArray:
    return _coded(codes, _names(names))


def _coded(codes: Any, names: pa.StringArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), names, safe=False)


_names = cache(strings)


def _numbers(values: Floats) -> pa.Array:
    return to_arrow(values, ~np.isnan(values))
