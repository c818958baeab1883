"""Each case's deadline, as a duration from its start, and the class of delay that follows."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, codes_of, from_codes, trimmed
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named
from cbr.data.log import EventLog

from .cases import Cases
from .clock import Clock
from .due import check_map, mapped_us, read_dues, values_in, written_us
from .rules import Rules

_UNIT = re.compile(r"(?:^|[^a-z])(seconds?|minutes?|hours?|days?|weeks?|[shd])\W*$", re.IGNORECASE)


@dataclass(frozen=True)
class Deadline:
    """The `--deadline` rule. `usual_us` serves the cases for which the column says nothing."""

    usual_us: int | None
    column: str | None = None
    by_value: dict[str, int] = field(default_factory=dict)
    unit: str | None = None  # of a column of bare numbers
    has_rest: bool = False  # whether the map has a `*`

    @staticmethod
    def parse(rules: Rules, default_us: int | None) -> Deadline:
        text, clock = rules.deadline, rules.clock
        if not text:
            return Deadline(default_us)
        if written_us(text, clock) is not None:
            return Deadline(_positive(text, clock))
        if re.fullmatch(r"[-+]?[\d.]+\s*[a-z]?", text.strip()):
            raise InputError(
                f"cannot read the deadline {text!r}: give ", Option("deadline"), " like 5d or 36h"
            )
        if "=" in text:
            column = text.split("=")[0].rpartition(":")[0]
            pairs = [part.rpartition("=") for part in text[len(column) + 1 :].split(",")]
            if not column or not all(sign for _, sign, _ in pairs):
                raise InputError(
                    f"cannot read {text!r}: give ",
                    Option("deadline"),
                    " like 'priority: high=1d, low=5d, *=3d'",
                )
            by_value = {value.strip(): _positive(length, clock) for value, _, length in pairs}
            rest_us = by_value.pop("*", None)
            return Deadline(rest_us or default_us, column.strip(), by_value, None, bool(rest_us))
        unit = _UNIT.search(text)
        column = re.sub(r" in (second|minute|hour|day|week)s$", "", text)
        return Deadline(default_us, column, unit=unit[1] if unit else None)

    def check(self, attributes: list[str]) -> None:
        if self.column and not self._column(attributes):
            raise InputError(
                Option("deadline"),
                f" {self.column!r} is neither a duration like 5d nor a column; the columns "
                f"are: {', '.join(attributes) or 'none'}",
            )

    def of(self, cases: Cases, rows: Ints | None = None) -> Floats:
        """In microseconds of the rules' clock; NaN where nothing is known."""
        own_us = self.stated(cases, rows)
        return (
            own_us if self.usual_us is None else np.where(np.isnan(own_us), self.usual_us, own_us)
        )

    def stated(self, cases: Cases, rows: Ints | None = None) -> Floats:
        """The deadlines that the column's latest values give, at each case's last event or else at
        the events in `rows`; NaN where the column is empty."""
        rows = cases.last if rows is None else rows
        log, clock = cases.log, cases.rules.clock
        name = self._column(log.attributes)
        if name is None:
            return np.full(len(rows), np.nan)
        column = trimmed(from_codes(log.latest(name)[rows], log.names(name)))
        codes, values = codes_of(column), column.dictionary
        if self.by_value:
            return np.append(mapped_us(values, self.by_value), np.nan)[codes]
        assert self.column
        is_date, due_us, length_us = read_dues(
            values, self.column, self.unit, clock, cases.rules.zone
        )
        start_us = cases.reading_us[cases.first[log.case[rows]]]
        until_us = np.maximum(np.append(due_us, 0)[codes] - start_us, 1)
        return np.where(
            np.append(is_date, False)[codes], until_us, np.append(length_us, np.nan)[codes]
        )

    def values(self, log: EventLog) -> set[str]:
        """What the column of a map holds."""
        return values_in(log, self._column(log.attributes)) if self.by_value else set()

    def check_values(self, values: Collection[str], strict: bool) -> None:
        """Report those that a map misses. If `strict`, refuse a map that matches none."""
        check_map(self.column or "", self.by_value, values, self.has_rest, strict)

    def _column(self, attributes: list[str]) -> str | None:
        if not self.column:
            return None
        whole = f"{self.column} in {self.unit}"  # a column may itself be named "SLA in hours"
        return column_named(whole, attributes) or column_named(self.column, attributes)


def _positive(text: str, clock: Clock) -> int:
    if length_us := written_us(text, clock):
        return length_us
    raise InputError(
        Option("deadline"), f" needs a duration above zero, like 5d, not {text.strip()!r}"
    )


def delay_class(duration_us: NDArray[Any], deadline_us: Floats, rules: Rules) -> NDArray[np.int8]:
    """Places in `CLASSES`; 0 where there is no deadline."""
    return np.sum([duration_us > limit * deadline_us for limit in rules.limits], 0, np.int8)


def default_deadline_us(ended_us: Ints, counts: Ints, ages_us: Ints) -> int | None:
    """The 75th percentile of durations, by Kaplan-Meier: an open case lasts at least its age.

    `counts` says how many finished cases had each of the ascending durations `ended_us`.
    """
    if not len(ended_us):
        return None
    running = counts[::-1].cumsum()[::-1] + len(ages_us) - np.sort(ages_us).searchsorted(ended_us)
    reached = np.cumprod(1 - counts / running) <= 0.25 + 1e-9
    return max(1, int(ended_us[reached.argmax() if reached.any() else -1]))
