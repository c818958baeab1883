"""`Forecast`, the result of the cycle, and its conversion to a table of verdicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.cases.cycles import to_case_ids
from cbr.cases.precedents import FinishedCases, Precedents
from cbr.cases.progress import CaseProgress
from cbr.data.columns import TIME, Floats, find_positions, to_arrow, to_strings
from cbr.data.infer.zones import SECOND
from cbr.data.log import to_offsets
from cbr.db.snapshot import CaseRevision
from cbr.kernels.vote import AnyArray, CitedPrecedents
from cbr.measures.measure import Encoder, Measure
from cbr.measures.queries import EncodedQueries
from cbr.sla.rules import CLASSES, STATES

from .queues import QueueAdjustment
from .survival import SurvivalModel
from .vote import Proposals, VoteResult


@dataclass(frozen=True, eq=False)
class Forecast:
    """Everything that the cycle found for some cases. Verdicts and explanations read it."""

    progress: CaseProgress
    measure: Measure
    encoder: Encoder
    survival: SurvivalModel | None
    queries: EncodedQueries
    precedents: Precedents
    similarity: AnyArray  # [case, precedent]
    backend: str  # on which the search ran
    queue_adjustment: QueueAdjustment
    proposals: Proposals
    outcome: VoteResult
    state: NDArray[np.int8]  # positions in STATES
    shown: CitedPrecedents  # the precedents that a verdict names


def tabulate(forecast: Forecast, revisions: Mapping[str, CaseRevision]) -> pa.Table:
    """Return the fields of `Verdict` up to `paused` for the forecast's cases, in their order.

    Text columns are still dictionary codes, which are quicker to sort.
    """
    progress, outcome = forecast.progress, forecast.outcome
    cases, log = progress.cases, progress.cases.log
    awake, same = forecast.state != STATES.index("dormant"), np.zeros(len(cases), np.int8)
    remaining_us = np.where(awake, outcome.finish_in_us.T, np.nan).copy()
    started_us, last_us = log.time_us[cases.first], log.time_us[cases.last]
    columns = {
        "case": cases.case_ids,
        "state": _named_codes(forecast.state, STATES),
        "delay": _named_codes(np.where(awake, outcome.delay, -1), CLASSES),
        "p_late": _numbers(np.where(awake, outcome.p_late, np.nan)),
    }
    for j, name in enumerate(("remaining_s", "remaining_low_s", "remaining_high_s")):
        columns[name] = _numbers(remaining_us[j] / SECOND)
    for j, name in enumerate(("expected_finish", "finish_low", "finish_high")):
        columns[name] = progress.time_after(remaining_us[j], last_us)
    columns |= {
        "due": progress.time_after(progress.due_in_us, started_us),
        "started": to_arrow(started_us).view(TIME),
        "last_activity": log.column("activity").take(to_arrow(cases.last)),
        "last_event": to_arrow(last_us).view(TIME),
        "measure": _named_codes(same, (forecast.measure.name,)),
        "precedents": precedent_lists(
            forecast.shown, forecast.precedents.finished, revisions, cases.rules.repeats
        ),
        "sla": _named_codes(same, (cases.rules.name,)),
        "paused": to_arrow(progress.paused),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def precedent_lists(
    cited: CitedPrecedents,
    finished: FinishedCases,
    revisions: Mapping[str, CaseRevision],
    has_cycles: bool,
) -> pa.ListArray:
    """Return a list of precedents for each case, with the fields of `Precedent`."""
    shown = cited.case >= 0
    if shown.all():
        offsets, flat = np.arange(0, shown.size + 1, shown.shape[1]), [x.ravel() for x in cited]
    else:
        offsets, flat = to_offsets(shown.sum(axis=1)), [x[shown] for x in cited]
    case, similarity, delay, vote, duration_s = flat
    ids = pa.DictionaryArray.from_arrays(to_arrow(case), finished.ids, safe=False)
    if has_cycles:
        ids = to_case_ids(ids.dictionary_decode()).dictionary_encode()
    notes = {case: revision.note for case, revision in revisions.items() if revision.note}
    noted = np.full(len(ids), -1, np.int32 if notes else np.int8)
    if notes:
        noted[:] = find_positions(ids.dictionary_decode(), to_strings(list(notes)))
    fields = {
        "case": ids,
        "similarity": to_arrow(similarity),
        "delay": _named_codes(delay, CLASSES),
        "vote": _named_codes(vote, CLASSES),
        "duration_s": to_arrow(duration_s),
        "note": _to_dictionary(noted, to_strings(list(notes.values()))),
    }
    return pa.ListArray.from_arrays(
        to_arrow(offsets.astype(np.int32)),
        pa.StructArray.from_arrays(fields.values(), list(fields)),
    )


def _named_codes(codes: Any, names: tuple[str, ...]) -> pa.DictionaryArray:
    return _to_dictionary(codes, _names(names))


def _to_dictionary(codes: Any, names: pa.StringArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), names, safe=False)


_names = cache(to_strings)


def _numbers(values: Floats) -> pa.Array:
    return to_arrow(values, ~np.isnan(values))
