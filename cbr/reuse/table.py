"""Verdicts: one Arrow table, which reads as a sequence of typed results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import TIME, Floats, from_codes, places, strings, to_arrow, to_python
from cbr.data.infer.zones import SECOND
from cbr.data.log import offsets_of
from cbr.model.rules import CLASSES, STATES

if TYPE_CHECKING:
    from cbr.cycle import Forecast

SHOWN = 5
_LAST_US = 253_402_300_799 * SECOND  # the end of the year 9999


@dataclass(frozen=True)
class Precedent:
    """A past case. `delay` is how it turned out; `vote` is the class it foretells for the query."""

    case: str
    similarity: float
    delay: str | None
    vote: str | None
    duration_s: float
    note: str | None


@dataclass(frozen=True)
class Verdict:
    """An estimate is None where there is nothing to go by, and for a dormant case."""

    case: str
    state: str
    delay: str | None
    p_late: float | None
    remaining_s: float | None
    remaining_low_s: float | None
    remaining_high_s: float | None
    expected_finish: datetime | None
    finish_low: datetime | None
    finish_high: datetime | None
    due: datetime | None
    started: datetime
    last_activity: str
    last_event: datetime
    measure: str
    precedents: tuple[Precedent, ...]


class Verdicts(Sequence[Verdict]):
    """The most urgent first. `at` is the moment of asking, or None for each case's last event."""

    def __init__(self, table: pa.Table, at: datetime | None, backend: str) -> None:
        self._table, self.at, self.backend = table, at, backend

    def __len__(self) -> int:
        return self._table.num_rows

    @overload
    def __getitem__(self, index: int) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> Verdicts: ...
    def __getitem__(self, index: int | slice) -> Verdict | Verdicts:
        if isinstance(index, slice):
            rows = np.arange(len(self))[index]
            return Verdicts(self._table.take(to_arrow(rows)), self.at, self.backend)
        place = range(len(self))[index]
        return next(iter(self[place : place + 1]))

    def __iter__(self) -> Iterator[Verdict]:
        for batch in self._table.to_batches(1000):
            for row in to_python(batch):
                row["precedents"] = tuple(Precedent(**one) for one in row["precedents"])
                yield Verdict(**row)

    def __repr__(self) -> str:
        return f"<Verdicts on {len(self):,} cases at {self.at or 'their last events'}>"

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        return self._table.to_pandas()


def tabulate(forecast: Forecast) -> pa.Table:
    """The fields of `Verdict`, for the inquiry's cases in their order."""
    cases, outcome, clock = forecast.cases, forecast.outcome, forecast.cases.rules.clock
    log, start_us = cases.log, cases.reading_us[cases.first]
    awake = forecast.state != STATES.index("dormant")
    remaining_us = np.where(awake[:, None], outcome.remaining_us, np.nan)

    def after(duration_us: Floats, earliest_us: Any) -> pa.Array:
        reading_us = start_us + np.nan_to_num(duration_us).astype(np.int64)
        time_us = np.clip(clock.when(reading_us), earliest_us, _LAST_US)
        return to_arrow(time_us, ~np.isnan(duration_us)).view(TIME)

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
        columns[name] = after(forecast.elapsed_us + remaining_us[:, j], last_us)
    return pa.table(
        columns
        | {
            "due": after(forecast.deadline_us, started_us),
            "started": to_arrow(started_us).view(TIME),
            "last_activity": log.column("activity").take(to_arrow(cases.last)).cast(pa.string()),
            "last_event": to_arrow(last_us).view(TIME),
            "measure": _words(np.zeros(len(cases), np.int8), [forecast.measure]),
            "precedents": precedent_lists(forecast, awake, SHOWN),
        }
    )


def precedent_lists(forecast: Forecast, wanted: Any, most: int) -> pa.ListArray:
    """The nearest precedents of each wanted case, with the fields of `Precedent`."""
    found = forecast.precedents
    shown = (found.case[:, :most] >= 0) & wanted[:, None]
    at = np.nonzero(shown)
    case = found.case[at]
    ids = found.finished.ids.take(to_arrow(case))
    notes = {case: said.note for case, said in forecast.history.revisions.items() if said.note}
    undecided = np.isnan(forecast.deadline_us[at[0]]) & (forecast.ballots.label[at] < 0)
    fields = {
        "case": ids,
        "similarity": to_arrow(forecast.similarity[at]),
        "delay": _words(forecast.own_delay[case], CLASSES),
        "vote": _words(np.where(undecided, -1, forecast.outcome.votes[at]), CLASSES),
        "duration_s": to_arrow(found.finished.duration_us[case] / SECOND),
        "note": _words(places(ids, strings(list(notes))), list(notes.values())),
    }
    offsets = to_arrow(offsets_of(shown.sum(axis=1)).astype(np.int32))
    return pa.ListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(fields.values(), list(fields))
    )


def by_urgency(table: pa.Table) -> pa.Table:
    """By state; then the likeliest to be late, the soonest due, and the id."""
    state = pc.index_in(table["state"], value_set=strings(STATES))
    keys = table.select(["p_late", "due", "case"]).append_column("state", state)
    order = [("state", "ascending"), ("p_late", "descending"), ("due", "ascending")]
    return table.take(pc.sort_indices(keys, [*order, ("case", "ascending")]))


def _words(codes: Any, names: Sequence[str]) -> pa.StringArray:
    return from_codes(codes, strings(names)).cast(pa.string())


def _numbers(values: Floats) -> pa.Array:
    return to_arrow(values, ~np.isnan(values))
