"""Each case's deadline, as a duration from its start, and the class of delay that follows."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, codes_of, from_codes, to_arrow, to_numpy, trimmed
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named
from cbr.data.infer.times import parse_times

from .cases import Cases
from .clock import Clock
from .rules import Rules

_UNIT = re.compile(r"(?:^|[^a-z])(seconds?|minutes?|hours?|days?|weeks?|[shd])\W*$", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)?")
_DATE = r"\d[-/.]\d\d?[-/.]\d|\d[- ]?\pL{3,}[-,. ]+\d{4}|^\pL{3,} \d"
_ISO = re.compile(r"P(?:([\d.]+W)?([\d.]+D)?)(?:T([\d.]+H)?([\d.]+M)?([\d.]+S)?)?")


@dataclass(frozen=True)
class Deadline:
    """The `--deadline` rule. `usual_us` serves the cases for which the column says nothing."""

    usual_us: int | None
    column: str | None = None
    by_value: dict[str, int] = field(default_factory=dict)
    unit: str | None = None  # of a column of bare numbers

    @staticmethod
    def parse(rules: Rules, default_us: int | None) -> Deadline:
        text, clock = rules.deadline, rules.clock
        if not text:
            return Deadline(default_us)
        if clock.duration_us(text) is not None:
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
            return Deadline(by_value.pop("*", default_us), column.strip(), by_value)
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
            lengths = [self.by_value.get(value, np.nan) for value in values.to_pylist()]
            return np.array([*lengths, np.nan])[codes]
        # Value by value, so that what is valid in parts is valid as a whole.
        is_date, length_us = (
            to_numpy(pc.match_substring_regex(values, _DATE)),
            np.zeros(len(values)),
        )
        others = values.filter(to_arrow(~is_date)).to_pylist()
        length_us[~is_date] = [self._length_us(value, clock) for value in others]
        due_us = np.zeros(len(values) + 1, np.int64)
        if is_date.any():
            dates = values.filter(to_arrow(is_date))
            due_us[:-1][is_date] = clock.read(self._dates_us(dates, cases.rules.zone))
        until_us = np.maximum(due_us[codes] - cases.reading_us[cases.first[log.case[rows]]], 1)
        return np.where(
            np.append(is_date, False)[codes], until_us, np.append(length_us, np.nan)[codes]
        )

    def _column(self, attributes: list[str]) -> str | None:
        if not self.column:
            return None
        whole = f"{self.column} in {self.unit}"  # a column may itself be named "SLA in hours"
        return column_named(whole, attributes) or column_named(self.column, attributes)

    def _dates_us(self, values: pa.StringArray, zone: str) -> Ints:
        try:
            return to_numpy(parse_times(values, zone))
        except InputError as error:
            raise InputError(
                "the ", Option("deadline"), f" column {self.column!r}: ", error.message
            ) from None

    def _length_us(self, value: str, clock: Clock) -> int:
        if _NUMBER.fullmatch(value):
            if not self.unit:
                raise InputError(
                    f"the column {self.column!r} holds bare numbers like {value}: name their "
                    "unit, as in ",
                    Option("deadline", f"{self.column} in hours"),
                )
            value += self.unit
        elif iso := _ISO.fullmatch(value):
            value = "".join(filter(None, iso.groups()))
        length_us = clock.duration_us(value)
        if length_us is None:
            raise InputError(
                "the ",
                Option("deadline"),
                f" column {self.column!r} holds {value!r}: no duration or date",
            )
        return length_us


def _positive(text: str, clock: Clock) -> int:
    if length_us := clock.duration_us(text):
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
