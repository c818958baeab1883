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
from cbr.model.verdicts import urgency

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
        return Selection(states, top, conditions, _parted(sort), within_us)

    def wanted(self, judged: Judged) -> Flags:
        def values(column: str) -> pa.Array:
            return _as_text(judged.values("where", column))

        keep = judged.in_state(*self.states) & all_hold(self.where, values, len(judged.table))
        if self.due_within_us is not None:
            keep &= to_numpy(judged.table["due"], FOREVER) <= judged.at_us + self.due_within_us
            keep &= ~judged.in_state("finished")
        return keep

    def rows(self, parts: Sequence[Judged]) -> tuple[pa.Table, Ints]:
        """The verdicts of all the SLAs, and the numbers of those wanted, in order."""
        table = pa.concat_tables([public(part.table) for part in parts])
        rows = (
            to_numpy(urgency(table)).astype(np.int64) if len(parts) > 1 else np.arange(len(table))
        )
        rows = rows[np.concatenate([self.wanted(part) for part in parts])[rows]]
        for key in reversed(self.sort):  # each sort keeps the order of ties
            name = key.removeprefix("-")
            values = pa.concat_arrays([_plain(part.values("sort", name)) for part in parts])
            order = "descending" if key.startswith("-") else "ascending"
            ranked = _sortable(name, values.take(to_arrow(rows)))
            rows = rows[to_numpy(pc.array_sort_indices(ranked, order=order))]
        return table, rows[: self.top]

    def warn_of_slips(self, parts: Sequence[Judged]) -> None:
        for one in self.where:
            each = [_as_text(part.values("where", one.column)) for part in parts]
            if not one.negated and not any(one.holds(values).any() for values in each):
                known = {x for values in each for x in _plain(values).unique().to_pylist() if x}
                if known:
                    logging.getLogger("cbr").warning(one.unmet("case here", known))

    def table(self, parts: Sequence[Judged]) -> pa.Table:
        self.warn_of_slips(parts)
        table, rows = self.rows(parts)
        return table if np.array_equal(rows, np.arange(len(table))) else table.take(to_arrow(rows))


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
        return values.cast(pa.float64())
    except pa.ArrowInvalid:
        return pc.utf8_lower(values)
