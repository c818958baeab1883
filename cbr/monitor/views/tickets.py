"""The tickets behind the report's figures, such as those that finished or breached in a month."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TIME,
    Flags,
    Ints,
    combine_chunks,
    find_positions,
    is_in,
    to_arrow,
    to_nullable_strings,
    to_numpy,
    to_strings,
)
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.text import quote_text, suggest_name
from cbr.planning.outcomes import ClockOutcomes
from cbr.planning.report import CaseOutcomes
from cbr.retain.history import SqliteHistory
from cbr.service.natural_order import to_natural_keys
from cbr.service.report import ReportScope, read_outcomes
from cbr.sla.clock import FOREVER
from cbr.sla.conditions import all_hold, find_column

from .cases import choose_team_column, flag_containing, list_common_values

TicketFigure = Literal["finished", "opened", "met", "breached", "backlog", "discarded"]
Outcome = Literal["met", "breached", "running", "discarded", "no_deadline"]
_OUTCOMES = to_strings(["discarded", "met", "breached", "running", "no_deadline"])
_CLOCK_FIELDS = ("outcome", "started", "due", "ended", "took_s", "allowed_s")
_FIELDS = ("case", "sla", *_CLOCK_FIELDS, "note", "noted_by")


class TicketFilter(NamedTuple):
    """Which tickets of a report's scope to list, and in which order.

    Attributes:
        figures: A ticket is listed if it counts towards any of these.
        sort: A field or a shown column, after a `-` for descending order.
    """

    figures: Sequence[TicketFigure]
    outcome: Outcome | None
    search: str
    sort: str | None


class TicketList(NamedTuple):
    """The listed tickets of one SLA. Under an SLA that repeats, each cycle is a row.

    Attributes:
        shown: The titles of the shown columns, with their names in the log.
        values: The commonest values of all tickets in `by`, or else in the team's column.
        notes: The ids of the cases that have a note, their notes, and the authors.
    """

    sla: str
    outcomes: CaseOutcomes
    rows: Ints
    shown: dict[str, str]
    values: list[str]
    notes: pa.Table

    def to_table(self, offset: int = 0, limit: int | None = None) -> pa.Table:
        """Return one page of the list, or all of it."""
        page = self.outcomes.take(self.rows[offset:][:limit])
        noted = find_positions(page.ids, combine_chunks(self.notes["case"]))
        notes = self.notes.take(to_arrow(noted, noted >= 0))
        columns = {
            "case": page.ids,
            "sla": to_strings([self.sla]).take(to_arrow(np.zeros(len(noted), np.int8))),
            **{title: page.values[name].cast(pa.string()) for title, name in self.shown.items()},
            **describe_clocks(page.clocks),
            "note": notes["note"],
            "noted_by": notes["noted_by"],
        }
        return pa.table(columns)


def list_tickets(history: SqliteHistory, scope: ReportScope, wanted: TicketFilter) -> TicketList:
    """List the tickets that the report counts towards some figures within its range."""
    if len(scope.slas) > 1:
        raise InputError("name one SLA with ", Option("sla"))
    rules, attributes = scope.slas[0], history.attributes()
    columns = [find_column(name, attributes) for name in rules.show]
    team = next(iter(scope.by.values()), None) or choose_team_column(attributes, columns)
    names = list(dict.fromkeys(filter(None, [team, *columns])))
    shown = {f"case:{name}" if name in _FIELDS else name: name for name in names}
    # The conditions are applied here, so that the menu of teams does not depend on them.
    read = [*names, *(condition.column for condition in scope.where)]
    outcomes = read_outcomes(history, rules, replace(scope, where=[]), read)
    notes, since_us = _read_notes(history), -FOREVER if scope.since_us is None else scope.since_us

    keep = np.zeros(len(outcomes.ids), np.bool_)
    for figure in wanted.figures:
        keep |= _flag_counted(outcomes.clocks, figure, since_us, scope.until_us)
    keep &= all_hold(scope.where, outcomes.values.__getitem__, len(keep))
    if wanted.outcome:
        keep &= _rank_outcomes(outcomes.clocks) == _OUTCOMES.to_pylist().index(wanted.outcome)
    if search := wanted.search.strip():
        noted = notes.filter(to_arrow(flag_containing(notes["note"], search)))["case"]
        texts = [outcomes.ids, *(outcomes.values[name].cast(pa.string()) for name in names)]
        hits = [flag_containing(values, search) for values in texts]
        keep &= np.any([*hits, is_in(outcomes.ids, combine_chunks(noted))], axis=0)

    rows = np.flatnonzero(keep)
    rows = rows[_order(outcomes.take(rows), shown, wanted.sort)]
    values = list_common_values(outcomes.values[team]) if team else []
    return TicketList(rules.name, outcomes, rows, shown, values, notes)


def describe_clocks(clocks: ClockOutcomes) -> dict[str, pa.Array]:
    """Return the fields that say how each clock has run."""

    def to_times(time_us: Ints) -> pa.Array:
        return to_arrow(time_us, time_us != FOREVER).view(TIME)

    columns = (
        _OUTCOMES.take(to_arrow(_rank_outcomes(clocks))),
        *map(to_times, (clocks.started_us, clocks.due_us, clocks.ended_us)),
        to_arrow(clocks.elapsed_us / SECOND),
        to_arrow(clocks.allowed_us / SECOND, ~np.isnan(clocks.allowed_us)),
    )
    return dict(zip(_CLOCK_FIELDS, columns, strict=True))


def _rank_outcomes(clocks: ClockOutcomes) -> Ints:
    """Return each clock's outcome as a position in `_OUTCOMES`."""
    flags = [clocks.is_discarded, clocks.is_met, clocks.is_breached, clocks.ended_us == FOREVER]
    return np.select(flags, list(range(len(flags))), len(flags))


def _flag_counted(
    clocks: ClockOutcomes, figure: TicketFigure, since_us: int, until_us: int
) -> Flags:
    if figure == "discarded":
        return clocks.is_discarded & (clocks.ended_us >= since_us) & (clocks.ended_us < until_us)
    return clocks.counts_in(figure, since_us, until_us)


def _read_notes(history: SqliteHistory) -> pa.Table:
    noted = {case: x for case, x in history.snapshot.read_revisions().items() if x.note}
    return pa.table(
        {
            "case": to_strings(list(noted)),
            "note": to_nullable_strings([revision.note for revision in noted.values()]),
            "noted_by": to_nullable_strings([revision.noted_by for revision in noted.values()]),
        }
    )


def _order(outcomes: CaseOutcomes, shown: dict[str, str], sort: str | None) -> Ints:
    """Return the order of the rows. By default the running ones come first, then the latest."""
    clocks = outcomes.clocks
    order = np.lexsort((-clocks.started_us, -clocks.ended_us))
    if not sort:
        return order
    name, fields = sort.removeprefix("-"), ["case", *shown, *_CLOCK_FIELDS]
    if name not in fields:
        advice = suggest_name(name, fields)
        raise InputError(Option("sort"), f" {quote_text(name)} is no column{advice}")
    if name in _CLOCK_FIELDS:
        keys = describe_clocks(clocks)[name]
    else:
        texts = outcomes.values[shown[name]].cast(pa.string()) if name in shown else outcomes.ids
        keys = to_natural_keys(texts)
    direction = "descending" if sort.startswith("-") else "ascending"
    return order[to_numpy(pc.array_sort_indices(keys.take(to_arrow(order)), order=direction))]
