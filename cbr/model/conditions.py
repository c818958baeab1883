"""Columns and values as rules and requests name them: `Team`, `Team=Network`, `Team!=Apps`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, codes_of, from_codes, text, trimmed
from cbr.data.errors import InputError, Part
from cbr.data.infer.roles import column_named, key, usual_role
from cbr.data.log import EventLog
from cbr.data.text import folded, nearest_name, quoted

_CORE = ("activity", "resource", "lifecycle")
_STEP_NAMES = ("status", "state", "incidentstate", "ticketstatus")


class Condition(NamedTuple):
    """Letter case does not matter, and an empty value stands for a missing one."""

    column: str
    value: str
    negated: bool = False

    @staticmethod
    def parse(said: str, option: Part) -> Condition:
        column, sign, value = said.partition("=")
        if not sign or not column.removesuffix("!").strip():
            raise InputError(
                option, f" takes COLUMN=VALUE, like 'Team=Network', not {quoted(said)}"
            )
        return Condition(column.removesuffix("!").strip(), value.strip(), column.endswith("!"))

    def holds(self, values: pa.Array) -> Flags:
        values = text(values)
        wanted = folded(self.value)
        equal = [folded(value) == wanted for value in values.dictionary.to_pylist()]
        return np.array([*equal, not wanted])[codes_of(values)] != self.negated

    def unmet(self, holder: str, values: Iterable[str]) -> str:
        advice = nearest_name(self.value, sorted(values))
        return f"no {holder} has {quoted(self.value)} in {quoted(self.column)}{advice}"


def all_hold(
    conditions: Sequence[Condition], values: Callable[[str], pa.Array], size: int
) -> Flags:
    """Several values of one column are alternatives."""
    held = np.ones(size, np.bool_)
    for column in dict.fromkeys(key(one.column) for one in conditions):
        own = [one for one in conditions if key(one.column) == column]
        found = values(own[0].column)
        if either := [one.holds(found) for one in own if not one.negated]:
            held &= np.any(either, axis=0)
        held &= np.all([one.holds(found) for one in own if one.negated], axis=0)
    return held


def column_of(wanted: str, attributes: Sequence[str]) -> str | None:
    """An export's `Assignee` has become the resource, and its `Status` the activity."""
    found = column_named(wanted, attributes) or column_named(wanted, _CORE)
    return found or ("activity" if key(wanted) in _STEP_NAMES else usual_role(wanted, _CORE))


def known_column(option: Part, wanted: str, attributes: Sequence[str]) -> str:
    if column := column_of(wanted, attributes):
        return column
    advice = nearest_name(wanted, [*attributes, *_CORE[:2]])
    raise InputError(option, f" {quoted(wanted)} is no column{advice}")


def latest_values(log: EventLog, wanted: str) -> pa.DictionaryArray:
    """Each case's latest value; all null if the log lacks the column."""
    column = column_of(wanted, log.attributes) or wanted
    return trimmed(from_codes(log.latest(column)[log.offsets[1:] - 1], log.names(column)))
