"""Conditions on columns, as rules and filters write them: `Team=Network`, `Team!=Apps`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, encode_text, from_codes, to_codes, trim_dictionary
from cbr.data.errors import InputError, MessagePart
from cbr.data.infer.roles import find_usual_role, match_column
from cbr.data.log import EventLog
from cbr.data.text import fold_case, quote_text, suggest_name, to_key

_CORE = ("activity", "resource", "lifecycle")
_STEP_NAMES = ("status", "state", "incidentstate", "ticketstatus")
_AND = re.compile(r"\s*&\s*(?=[^&=]+=)")  # not the one in Team=R&D


class Condition(NamedTuple):
    """A test of one column's value.

    Letter case does not matter, and an empty value matches a missing one.
    """

    column: str
    value: str
    negated: bool = False

    @staticmethod
    def parse(written: str, option: MessagePart) -> Condition:
        """Parse `COLUMN=VALUE` or `COLUMN!=VALUE`. An error names `option`."""
        column, sign, value = written.partition("=")
        if not sign or not column.removesuffix("!").strip():
            raise InputError(
                option, f" takes COLUMN=VALUE, like 'Team=Network', not {quote_text(written)}"
            )
        return Condition(column.removesuffix("!").strip(), value.strip(), column.endswith("!"))

    @staticmethod
    def parse_all(written: str, option: MessagePart) -> list[Condition]:
        """Parse one condition, or several like `role=agent & visibility=public`."""
        return [Condition.parse(part, option) for part in _AND.split(written)]

    @staticmethod
    def parse_event(written: str, option: MessagePart) -> list[Condition]:
        """Parse what an event must be like. A step's name becomes a condition without a column."""
        parts = _AND.split(written) if "=" in written[1:] else [written]
        return [Condition.parse(x, option) if "=" in x[1:] else Condition("", x) for x in parts]

    def holds(self, values: pa.Array) -> Flags:
        """Flag the values that satisfy the condition."""
        values = encode_text(values)
        wanted = fold_case(self.value)
        equal = [fold_case(value) == wanted for value in values.dictionary.to_pylist()]
        return np.array([*equal, not wanted])[to_codes(values)] != self.negated

    def describe_mismatch(self, holder: str, values: Iterable[str]) -> str:
        """Return a message that none of `values` matches, with the nearest one."""
        advice = suggest_name(self.value, sorted(values))
        return f"no {holder} has {quote_text(self.value)} in {quote_text(self.column)}{advice}"


def all_hold(
    conditions: Sequence[Condition], values: Callable[[str], pa.Array], size: int
) -> Flags:
    """Flag the rows that satisfy all conditions.

    Several values for one column are alternatives. `values` returns a column by its name.
    """
    flags = np.ones(size, np.bool_)
    for column in dict.fromkeys(to_key(condition.column) for condition in conditions):
        on_column = [condition for condition in conditions if to_key(condition.column) == column]
        column_values = values(on_column[0].column)
        if alternatives := [
            condition.holds(column_values) for condition in on_column if not condition.negated
        ]:
            flags &= np.any(alternatives, axis=0)
        flags &= np.all(
            [condition.holds(column_values) for condition in on_column if condition.negated], axis=0
        )
    return flags


def find_column(wanted: str, attributes: Sequence[str]) -> str | None:
    """Return the log's column for a name that a user gave, or None.

    Loading turns an export's `Assignee` into the resource and its `Status` into the activity, so
    those names are still accepted.
    """
    column = match_column(wanted, attributes) or match_column(wanted, _CORE)
    return column or (
        "activity" if to_key(wanted) in _STEP_NAMES else find_usual_role(wanted, _CORE)
    )


def require_column(option: MessagePart, wanted: str, attributes: Sequence[str]) -> str:
    """Return the log's column for a name that a user gave, or raise an error."""
    if column := find_column(wanted, attributes):
        return column
    advice = suggest_name(wanted, [*attributes, *_CORE[:2]])
    raise InputError(option, f" {quote_text(wanted)} is no column{advice}")


def latest_values(log: EventLog, wanted: str) -> pa.DictionaryArray:
    """Return each case's latest value in a column; all null if the log lacks it."""
    column = find_column(wanted, log.attributes) or wanted
    return trim_dictionary(
        from_codes(log.latest_codes(column)[log.offsets[1:] - 1], log.names(column))
    )


def group_rows(columns: Sequence[pa.Array], size: int) -> tuple[Ints, list[tuple[str | None, ...]]]:
    """Group rows by their values in some columns, in any letter case.

    Returns each row's group number, and each group's values in their commonest spelling.
    """
    group, values = np.zeros(size, np.int64), [tuple[str | None, ...]()]
    for column in map(trim_dictionary, map(encode_text, columns)):
        codes, texts = to_codes(column), column.dictionary.to_pylist()
        counts = Counter[str]()
        for text, count in zip(
            texts, np.bincount(codes + 1, minlength=len(texts) + 1)[1:], strict=True
        ):
            counts[text] += count
        spelling = {fold_case(text): text for text in sorted(texts, key=lambda x: (counts[x], x))}
        names = [None, *sorted(spelling.values(), key=fold_case)]
        place = {name: number for number, name in enumerate(names)}
        merged = np.array([*(place[spelling[fold_case(text)]] for text in texts), 0])[codes]
        pairs, group = np.unique(group * len(names) + merged, return_inverse=True)
        values = [(*values[x // len(names)], names[x % len(names)]) for x in pairs.tolist()]
    return group, values


def name_group(values: Sequence[str | None]) -> str | None:
    """Return a group's name: `all` without any column, and `A / B` for several."""
    if len(values) < 2:
        return values[0] if values else "all"
    return " / ".join(value or "(none)" for value in values)


def fold_group(values: Sequence[str | None]) -> tuple[str, ...]:
    """Return a key that is the same for all spellings of a group."""
    return tuple(fold_case(value or "") for value in values)
