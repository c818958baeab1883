"""Which verdicts are wanted, and in which order: alike for the command, the API and the monitor."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Ints, strings, to_arrow, to_numpy
from cbr.data.errors import InputError, Option
from cbr.data.text import quoted
from cbr.model.clock import FOREVER, Clock
from cbr.model.conditions import Condition, all_hold
from cbr.model.rules import CLASSES, STATES
from cbr.model.slas import as_names, as_text
from cbr.model.urgency import URGENCY, urgency

from .judged import Judged, public
from .keywords import Duration, Names

_RANKED = {"state": STATES, "delay": CLASSES}


class Selection(NamedTuple):
    states: Sequence[str] = STATES
    top: int | None = None
    where: Sequence[Condition] = ()
    sort: Sequence[str] = ()
    due_within_us: int | None = None

    @staticmethod
    def of(
        state: Names = None,
        top: int | None = None,
        where: Names = None,
        sort: Names = None,
        due_within: Duration = None,
    ) -> Selection:
        states = _parted(state) or STATES
        if unknown := set(states) - set(STATES):
            raise InputError(
                Option("state"), f" is one of {', '.join(STATES)}, not {min(unknown)!r}"
            )
        if top is not None and top < 0:
            raise InputError(Option("top"), " cannot be negative")
        conditions = [Condition.parse(one, Option("where")) for one in as_names(where or ())]
        within_us = None if due_within is None else wall_us(due_within, "due_within")
        return Selection(states, top, tuple(conditions), tuple(_parted(sort)), within_us)

    def wanted(self, judged: Judged) -> Flags:
        def values(column: str) -> pa.Array:
            return _as_text(judged.values("where", column))

        keep = judged.in_state(*self.states) & all_hold(self.where, values, len(judged.table))
        if self.due_within_us is not None:
            keep &= to_numpy(judged.table["due"], FOREVER) <= judged.at_us + self.due_within_us
            keep &= ~judged.in_state("finished")
        return keep

    def rows(
        self, parts: Sequence[Judged], kept: Sequence[Flags] | None = None
    ) -> tuple[pa.Table, Ints]:
        """The verdicts of all the SLAs, and the numbers of those wanted or `kept`, in order."""
        table = pa.concat_tables([public(part.table) for part in parts])
        rows = np.flatnonzero(np.concatenate(kept or [self.wanted(part) for part in parts]))
        keys = [_SortKey.of(key, parts, rows) for key in self.sort]
        at = np.arange(len(rows))
        if self.top is not None:
            starts = rows.searchsorted(np.cumsum([len(part.table) for part in parts[:-1]]))
            at = np.sort(_contenders(at, keys, starts, self.top))
        if len(parts) > 1:
            at = at[to_numpy(urgency(table.select(URGENCY).take(to_arrow(rows[at]))))]
        for values, order in reversed(keys):  # each sort keeps the order of ties
            at = at[to_numpy(pc.array_sort_indices(values.take(to_arrow(at)), order=order))]
        return table, rows[at][: self.top]

    def warn_of_slips(self, parts: Sequence[Judged]) -> None:
        for one in self.where:
            each = [_as_text(part.values("where", one.column)) for part in parts]
            if not one.negated and not any(one.holds(values).any() for values in each):
                known = {x for values in each for x in _plain(values).unique().to_pylist() if x}
                if known:
                    logging.getLogger("cbr").warning(one.unmet("case here", known))

    def table(self, parts: Sequence[Judged]) -> pa.Table:
        if len(parts) == 1 and self == Selection():
            return public(parts[0].table)
        self.warn_of_slips(parts)
        table, rows = self.rows(parts)
        if np.array_equal(rows, np.arange(len(table))):
            return table
        return table.slice(0, rows.max(initial=0) + 1).take(to_arrow(rows))  # it joins the chunks


class _SortKey(NamedTuple):
    values: pa.Array
    order: str

    @staticmethod
    def of(key: str, parts: Sequence[Judged], rows: Ints) -> _SortKey:
        name = key.removeprefix("-")
        values = pa.concat_arrays([_plain(part.values("sort", name)) for part in parts])
        values = values if len(rows) == len(values) else values.take(to_arrow(rows))
        return _SortKey(_sortable(name, values), "descending" if key[:1] == "-" else "ascending")


def _contenders(at: Ints, keys: Sequence[_SortKey], starts: Ints, top: int) -> Ints:
    """Few of these places, but all of the first `top`, since sorting them all takes far longer.
    The SLAs' rows begin at `starts`, and each SLA's are in the order of urgency."""
    if len(at) <= top or not top:
        return at[:top]
    if not keys:
        return np.concatenate([own[:top] for own in np.split(at, at.searchsorted(starts))])
    values, order = keys[0]
    values = values if len(at) == len(values) else values.take(to_arrow(at))
    ahead = to_numpy(values.is_valid())
    tied = ~ahead
    if len(known := values.drop_null()) >= top:
        last = known[pc.select_k_unstable(known, top, [("", order)])[-1].as_py()]
        ahead = to_numpy((pc.less if order == "ascending" else pc.greater)(values, last), False)
        tied = to_numpy(pc.equal(values, last), False)
    return np.append(at[ahead], _contenders(at[tied], keys[1:], starts, top - int(ahead.sum())))


def wall_us(duration: str | timedelta, option: str) -> int:
    """A stretch of the future is calendar time, whatever the working hours: a week is 7d."""
    length_us = Clock().duration_us(as_text(duration))
    if length_us is None:
        raise InputError(
            Option(option), f" takes a duration like 2d or 12h, not {quoted(str(duration))}"
        )
    return length_us


def _parted(names: Names) -> list[str]:
    return [name.strip() for several in as_names(names or ()) for name in several.split(",")]


def _plain(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values


def _as_text(values: pa.Array) -> pa.Array:
    return values if pa.types.is_dictionary(values.type) else values.cast(pa.string())


def _sortable(name: str, values: pa.Array) -> pa.Array:
    """States and classes by their rank, numbers by their size, and text in any letter case."""
    if name in _RANKED:
        return pc.index_in(values, value_set=strings(_RANKED[name]))
    if not pa.types.is_string(values.type):
        return values
    try:
        values.drop_null()[:100].cast(pa.float64())  # a cast fails only after its last value
        numbers = to_numpy(values.cast(pa.float64()), np.nan)
    except pa.ArrowInvalid:
        return pc.utf8_lower(values)
    return to_arrow(numbers, ~np.isnan(numbers))
