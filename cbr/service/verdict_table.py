"""The verdicts of one SLA as a table, and how users filter and sort them."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.cases.verdicts import FIELDS, RANK, URGENCY, urgency_order
from cbr.data.columns import (
    Codes,
    Flags,
    Floats,
    Ints,
    combine_chunks,
    find_positions,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import match_column
from cbr.data.log import EventLog
from cbr.data.text import quote_text, suggest_name
from cbr.db.snapshot import CaseRevision
from cbr.planning.work_order import WorkOrder
from cbr.reuse.breaches import LEVELS, breach_chance_by, breach_times
from cbr.reuse.forecast import tabulate
from cbr.sla.clock import FOREVER, Clock
from cbr.sla.conditions import Condition, all_hold, find_column, latest_values, require_column
from cbr.sla.rules import CLASSES, STATES, as_names, as_text

from .natural_order import to_natural_keys
from .options import Names

INNER = "\0"  # begins the names of the columns that users do not see
USED = INNER + "used"  # the share of the time allowed
TERM = INNER + "term"  # see `Deadline.terms_us`
CYCLE = INNER + "cycle"  # see `Cases.cycle_us`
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
    "sla_cycles",
    "sla_pauses",
    "likely_next",
    "ticket_url",
}
_RANKED = {"state": STATES, "delay": CLASSES}


class ScoredCases(NamedTuple):
    """The verdicts under one SLA, with what is needed to filter, sort and count them."""

    table: pa.Table  # the most urgent first
    log: EventLog  # of those cases, in any order
    attributes: list[str]  # all that the history has
    at_us: int
    backend: str  # on which the search ran
    in_log: Codes | None = None  # each row's case number in `log`, to save looking it up

    @property
    def shown(self) -> list[str]:
        """The titles of the shown columns."""
        return list(public_columns(self.table).column_names[len(FIELDS) :])

    def values(self, option: str, wanted: str) -> pa.Array:
        """Return a verdict field, a shown column, or any other column's latest values."""
        names = [name for name in public_columns(self.table).column_names if name != "precedents"]
        if wanted not in names and (column := find_column(wanted, self.attributes)):
            return self.latest(column)
        if name := match_column(wanted, names):
            return combine_chunks(self.table[name])
        advice = suggest_name(wanted, [*self.attributes, "resource", *names])
        raise InputError(Option(option), f" {quote_text(wanted)} is no column{advice}")

    def with_shown(self, wanted: Sequence[str]) -> ScoredCases:
        """Return a copy that shows these columns in place of the present ones."""
        table = self.table.select([*FIELDS, RANK])
        for title, column in shown_columns(wanted, self.attributes).items():
            require_column(Option("show"), column, self.attributes)
            table = table.append_column(title, self.latest(column).cast(pa.string()))
        return self._replace(table=table)

    def latest(self, column: str) -> pa.DictionaryArray:
        """Return each row's latest value in a column of the log."""
        at = self.in_log
        at = find_positions(combine_chunks(self.table["case"]), self.log.ids) if at is None else at
        return latest_values(self.log, column).take(to_arrow(at))

    def in_state(self, *states: str) -> Flags:
        """Flag the rows that are in one of these states."""
        return find_positions(combine_chunks(self.table["state"]), to_strings(states)) >= 0

    def breach_chance_by(self, until_us: int) -> Floats:
        """Return each case's chance of breaching by a time, if it is not yet overdue."""
        p_late = to_numpy(self.table["p_late"]) * self.in_state("at_risk", "on_track")
        return breach_chance_by(p_late, [self.table[name] for name in _BREACHES], until_us)


def verdict_rows(
    order: WorkOrder, revisions: Mapping[str, CaseRevision], shown: Mapping[str, str], inner: bool
) -> pa.Table:
    """Convert a forecast and its work order to rows of `ScoredCases.table`.

    `shown` maps each title to a column of the log. `inner` adds the columns that only the monitor
    and the outlook read.
    """
    forecast = order.forecast
    progress, table = forecast.progress, tabulate(forecast, revisions)
    columns = order.to_columns() | {
        title: latest_values(progress.cases.log, column).cast(pa.string())
        for title, column in shown.items()
    }
    if inner:
        columns |= zip(_BREACHES, breach_times(forecast), strict=True)
        used = progress.elapsed_us / np.maximum(progress.deadline_us, 1)
        columns[USED] = to_arrow(np.nan_to_num(used))
        columns[TERM] = to_arrow(progress.deadline.terms_us(progress.cases))
        columns[CYCLE] = to_arrow(progress.cases.cycle_us)
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def shown_columns(wanted: Sequence[str], attributes: Sequence[str]) -> dict[str, str]:
    """Map titles to columns. A name that a verdict field has becomes `case:NAME`."""
    shown = {}
    for name in wanted:
        column = find_column(name, attributes) or name
        title = column if column in attributes else name
        shown[f"case:{title}" if title in _TAKEN else title] = column
    return shown


def public_columns(table: pa.Table) -> pa.Table:
    """Drop the columns that users do not see."""
    return table.select([name for name in table.column_names if not name.startswith(INNER)])


class Selection(NamedTuple):
    """Which verdicts a user wants, and in which order."""

    states: Sequence[str] = STATES
    top: int | None = None
    where: Sequence[Condition] = ()
    sort: Sequence[str] = ()
    due_within_us: int | None = None

    @staticmethod
    def parse(keywords: Mapping[str, Any]) -> Selection:
        """Take the filters and the order from `ClassifyKeywords`, and check them."""
        top, where, due_within = map(keywords.get, ("top", "where", "due_within"))
        states, sort = _split_commas(keywords.get("state")) or STATES, keywords.get("sort")
        if unknown := set(states) - set(STATES):
            raise InputError(
                Option("state"), f" is one of {', '.join(STATES)}, not {min(unknown)!r}"
            )
        if top is not None and top < 0:
            raise InputError(Option("top"), " cannot be negative")
        conditions = parse_where(where)
        within_us = None if due_within is None else parse_period_us(due_within, "due_within")
        return Selection(states, top, tuple(conditions), tuple(_split_commas(sort)), within_us)

    def matches(self, scored: ScoredCases) -> Flags:
        """Flag the rows that pass the filters."""

        def values(column: str) -> pa.Array:
            return _as_text(scored.values("where", column))

        keep = scored.in_state(*self.states) & all_hold(self.where, values, len(scored.table))
        if self.due_within_us is not None:
            keep &= to_numpy(scored.table["due"], FOREVER) <= scored.at_us + self.due_within_us
            keep &= ~scored.in_state("finished")
        return keep

    def rows(
        self, parts: Sequence[ScoredCases], kept: Sequence[Flags] | None = None
    ) -> tuple[pa.Table, Ints]:
        """Return the verdicts of all SLAs, and the numbers of the selected rows in order.

        `kept` replaces the filters with a flag for each row.
        """
        table = pa.concat_tables([public_columns(part.table) for part in parts])
        rows = np.flatnonzero(np.concatenate(kept or [self.matches(part) for part in parts]))
        keys = [_SortKey.parse(key, parts, rows) for key in self.sort]
        at = np.arange(len(rows))
        if self.top is not None:
            starts = rows.searchsorted(np.cumsum([len(part.table) for part in parts[:-1]]))
            at = np.sort(_contenders(at, keys, starts, self.top))
        if len(parts) > 1:
            ranks = pa.concat_tables([part.table.select(URGENCY) for part in parts])
            at = at[to_numpy(urgency_order(ranks.take(to_arrow(rows[at]))))]
        for values, order in reversed(keys):  # each sort keeps the order of ties
            at = at[to_numpy(pc.array_sort_indices(values.take(to_arrow(at)), order=order))]
        return table, rows[at][: self.top]

    def warn_of_typos(self, parts: Sequence[ScoredCases]) -> None:
        """Warn of each `where` value that no case has, as it may be a typo."""
        for condition in self.where:
            by_sla = [_as_text(part.values("where", condition.column)) for part in parts]
            if not condition.negated and not any(
                condition.holds(values).any() for values in by_sla
            ):
                known = {x for values in by_sla for x in _plain(values).unique().to_pylist() if x}
                if known:
                    logging.getLogger("cbr").warning(
                        condition.describe_mismatch("case here", known)
                    )

    def table(self, parts: Sequence[ScoredCases]) -> pa.Table:
        """Return the selected verdicts of all SLAs in order."""
        if len(parts) == 1 and self == Selection():
            return public_columns(parts[0].table)
        self.warn_of_typos(parts)
        table, rows = self.rows(parts)
        if np.array_equal(rows, np.arange(len(table))):
            return table
        return table.slice(0, rows.max(initial=0) + 1).take(to_arrow(rows))  # it joins the chunks


class _SortKey(NamedTuple):
    """One column to sort by, for the selected rows."""

    values: pa.Array
    order: str

    @staticmethod
    def parse(key: str, parts: Sequence[ScoredCases], rows: Ints) -> _SortKey:
        name = key.removeprefix("-")
        values = pa.concat_arrays([_plain(part.values("sort", name)) for part in parts])
        values = values if len(rows) == len(values) else values.take(to_arrow(rows))
        return _SortKey(_sortable(name, values), "descending" if key[:1] == "-" else "ascending")


def _contenders(at: Ints, keys: Sequence[_SortKey], starts: Ints, top: int) -> Ints:
    """Narrow `at` to a few positions that include the first `top`, to avoid a full sort.

    Each SLA's rows begin at one of `starts`, and are already in the order of urgency.
    """
    if len(at) <= top or not top:
        return at[:top]
    if not keys:
        return np.concatenate([of_sla[:top] for of_sla in np.split(at, at.searchsorted(starts))])
    values, order = keys[0]
    values = values if len(at) == len(values) else values.take(to_arrow(at))
    ahead = to_numpy(values.is_valid())
    tied = ~ahead
    if len(known := values.drop_null()) >= top:
        last = known[pc.select_k_unstable(known, top, [("", order)])[-1].as_py()]
        ahead = to_numpy((pc.less if order == "ascending" else pc.greater)(values, last), False)
        tied = to_numpy(pc.equal(values, last), False)
    return np.append(at[ahead], _contenders(at[tied], keys[1:], starts, top - int(ahead.sum())))


def parse_where(where: Names) -> list[Condition]:
    """Parse the values of `where`."""
    texts = as_names(where or ())
    return [part for text in texts for part in Condition.parse_all(text, Option("where"))]


def parse_period_us(duration: str | timedelta, option: str) -> int:
    """Parse a period like `7d` as calendar time, whatever the working hours."""
    length_us = Clock().duration_us(as_text(duration))
    if length_us is None:
        raise InputError(
            Option(option), f" takes a duration like 2d or 12h, not {quote_text(str(duration))}"
        )
    return length_us


def _split_commas(names: Names) -> list[str]:
    return [name.strip() for several in as_names(names or ()) for name in several.split(",")]


def _plain(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values


def _as_text(values: pa.Array) -> pa.Array:
    return values if pa.types.is_dictionary(values.type) else values.cast(pa.string())


def _sortable(name: str, values: pa.Array) -> pa.Array:
    """Return sort keys: states and classes by rank, numbers by size, text in natural order."""
    if name in _RANKED:
        return pc.index_in(values, value_set=to_strings(_RANKED[name]))
    if not pa.types.is_string(values.type):
        return values
    try:
        values.drop_null()[:100].cast(pa.float64())  # a cast fails only after its last value
        numbers = to_numpy(values.cast(pa.float64()), np.nan)
    except pa.ArrowInvalid:
        return to_natural_keys(values)
    if (np.abs(numbers) >= 2**53).any() and pc.all(pc.ascii_is_decimal(values)).as_py():
        return to_natural_keys(values)  # ids that are too long for a float
    return to_arrow(numbers, ~np.isnan(numbers))
