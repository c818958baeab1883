"""`Judged`: the verdicts under one SLA, with what is needed to select, order and count them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Codes, Flags, Floats, places, single, strings, to_arrow, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named
from cbr.data.log import EventLog
from cbr.data.text import nearest_name, quoted
from cbr.db.snapshot import Revision
from cbr.model.conditions import column_of, known_column, latest_values
from cbr.model.verdicts import FIELDS
from cbr.reuse.breaches import LEVELS, breach_times, chance_by
from cbr.reuse.forecast import Forecast
from cbr.reuse.table import tabulate

INNER = "\0"  # begins the names of the columns that users do not see
USED = INNER + "used"  # the share of the time allowed
TERM = INNER + "term"  # see `Deadline.terms_us`
_BREACHES = [f"{INNER}breach {i}" for i in range(len(LEVELS))]


# The fields of a verdict, and those that the page of a case adds.
_TAKEN = {
    *FIELDS,
    "at",
    "events",
    "revision",
    "alerts",
    "forecasts",
    "explanation",
    "timelines",
    "slas",
    "sla_outcomes",
    "sla_pauses",
    "likely_next",
    "ticket_url",
}


class Judged(NamedTuple):
    table: pa.Table  # the most urgent first
    log: EventLog  # of those cases, in any order
    attributes: list[str]  # all that the store has
    at_us: int
    in_log: Codes | None = None  # each row's place there, for verdicts that are asked about often

    @property
    def shown(self) -> list[str]:
        """The titles of the shown columns."""
        return list(public(self.table).column_names[len(FIELDS) :])

    def values(self, option: str, wanted: str) -> pa.Array:
        """A field of the verdicts, a shown column, or the latest values of any other column."""
        names = [name for name in public(self.table).column_names if name != "precedents"]
        if wanted not in names and (column := column_of(wanted, self.attributes)):
            return self.latest(column)
        if name := column_named(wanted, names):
            return single(self.table[name])
        advice = nearest_name(wanted, [*self.attributes, "resource", *names])
        raise InputError(Option(option), f" {quoted(wanted)} is no column{advice}")

    def showing(self, wanted: Sequence[str]) -> Judged:
        """With these columns in place of the shown ones."""
        table = self.table.select(FIELDS)
        for title, column in shown_columns(wanted, self.attributes).items():
            known_column(Option("show"), column, self.attributes)
            table = table.append_column(title, self.latest(column).cast(pa.string()))
        return self._replace(table=table)

    def latest(self, column: str) -> pa.DictionaryArray:
        at = self.in_log
        at = places(single(self.table["case"]), self.log.ids) if at is None else at
        return latest_values(self.log, column).take(to_arrow(at))

    def in_state(self, *states: str) -> Flags:
        return places(single(self.table["state"]), strings(states)) >= 0

    def chance_by(self, until_us: int) -> Floats:
        """That each case, if it is not overdue yet, will be by then."""
        p_late = to_numpy(self.table["p_late"]) * self.in_state("at_risk", "on_track")
        return chance_by(p_late, [self.table[name] for name in _BREACHES], until_us)


def rows_of(
    forecast: Forecast, revisions: Mapping[str, Revision], shown: Mapping[str, str], inner: bool
) -> pa.Table:
    """A forecast as rows of `Judged.table`. `shown` gives the log's column for each title."""
    standing, table = forecast.standing, tabulate(forecast, revisions)
    columns = {
        title: latest_values(standing.cases.log, column).cast(pa.string())
        for title, column in shown.items()
    }
    if inner:
        columns |= zip(_BREACHES, breach_times(forecast), strict=True)
        used = standing.elapsed_us / np.maximum(standing.deadline_us, 1)
        columns[USED] = to_arrow(np.nan_to_num(used))
        columns[TERM] = to_arrow(standing.deadline.terms_us(standing.cases))
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def shown_columns(wanted: Sequence[str], attributes: Sequence[str]) -> dict[str, str]:
    """Titles and their columns. One that is named like a field of a verdict becomes `case:NAME`."""
    shown = {}
    for name in wanted:
        column = column_of(name, attributes) or name
        title = column if column in attributes else name
        shown[f"case:{title}" if title in _TAKEN else title] = column
    return shown


def public(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.column_names if not name.startswith(INNER)])
