"""Each case's deadline, as a duration from its start, and the class of delay that follows."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Floats, Ints, from_codes, to_codes, trim_dictionary
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import match_column
from cbr.data.log import EventLog
from cbr.data.text import quote_text, suggest_name
from cbr.sla.calendars import CalendarSettings
from cbr.sla.clock import Clock
from cbr.sla.due_values import check_map, mapped_us, parse_due_values, parse_duration_us, values_in
from cbr.sla.rules import Rules, naming_sla_in_errors

from .cases import Cases

_UNIT = re.compile(r"(?:^|[^a-z])(seconds?|minutes?|hours?|days?|weeks?|[shd])\W*$", re.IGNORECASE)


class StatedDeadlines(NamedTuple):
    """Deadlines that a column gives: their lengths, which are dates, and which are invalid."""

    length_us: Floats  # NaN where the usual deadline serves
    is_date: Flags
    unread: Flags


@dataclass(frozen=True)
class Deadline:
    """The parsed `--deadline` rule.

    `usual_us` is the deadline of the cases for which `column` gives none.
    """

    usual_us: int | None
    column: str | None = None
    by_value: dict[str, int] = field(default_factory=dict)
    unit: str | None = None  # of a column of bare numbers
    has_rest: bool = False  # whether the map has a `*`
    text: str | None = None  # the rule, whose `1d` is another length on another calendar
    lenient: bool = False  # a case with a bad value has no deadline, and stops no other

    @staticmethod
    def parse(rules: Rules, default_us: int | None) -> Deadline:
        """Parse the rules' deadline. `default_us` applies only to the default SLA."""
        return Deadline._parse_on_clock(
            rules.clock, rules.deadline, None if rules.scope else default_us
        )

    @staticmethod
    def _parse_on_clock(clock: Clock, text: str | None, default_us: int | None) -> Deadline:
        return replace(Deadline._parse_text(clock, text, default_us), text=text)

    @staticmethod
    def _parse_text(clock: Clock, text: str | None, default_us: int | None) -> Deadline:
        """Parse a duration, a map like `priority: high=1d`, or a column's name."""
        if not text:
            return Deadline(default_us)
        if parse_duration_us(text, clock) is not None:
            return Deadline(_parse_positive_us(text, clock))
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
            by_value = {
                value.strip(): _parse_positive_us(length, clock) for value, _, length in pairs
            }
            rest_us = by_value.pop("*", None)
            return Deadline(rest_us or default_us, column.strip(), by_value, None, bool(rest_us))
        unit = _UNIT.search(text)
        column = re.sub(r" in (second|minute|hour|day|week)s$", "", text)
        return Deadline(default_us, column, unit=unit[1] if unit else None)

    def check(self, attributes: list[str]) -> None:
        """Raise an error if the deadline names a column that does not exist."""
        if self.column and not self._column(attributes):
            raise InputError(
                Option("deadline"),
                f" {self.column!r} is neither a duration like 5d nor a column",
                suggest_name(self.column, attributes),
            )

    def allowed_us(self, cases: Cases, rows: Ints | None = None) -> Floats:
        """Return the working time that each case is allowed, or NaN if it has no deadline.

        That is as of each case's last event, or of the events in `rows`.
        """
        stated_us, _, unread = self.stated(cases, rows)
        if self.usual_us is None:
            return stated_us
        return np.where(np.isnan(stated_us) & ~unread, self.usual_us, stated_us)

    def terms_us(self, cases: Cases) -> Ints:
        """Return a number for each case that changes only if its deadline or its cycle does.

        It is the time allowed, or the calendar's reading at the due date. Neither a pause nor a
        first event that arrives late changes it.
        """
        terms_us = np.nan_to_num(self.allowed_us(cases)).astype(np.int64)
        if self.column and not self.by_value:
            terms_us += self.stated(cases).is_date * cases.worked_us[cases.first]
        return terms_us + cases.cycle_us

    def reads_dues(self, attributes: list[str]) -> bool:
        """Return whether one of these columns gives due dates or durations."""
        return not self.by_value and self._column(attributes) is not None

    def find_unreadable(self, cases: Cases) -> dict[str, str]:
        """Return the cases whose deadline cannot be read, each with the reason."""
        name = self._column(cases.log.attributes)
        if name is None or self.by_value:
            return {}
        bad = cases.take(replace(self, lenient=True).stated(cases).unread)
        values = from_codes(bad.log.latest_codes(name)[bad.last], bad.log.names(name)).to_pylist()
        return {
            case: f"the column {quote_text(name)} holds {quote_text(value)}: "
            "no duration or clear date"
            for case, value in zip(bad.log.ids.to_pylist(), values, strict=True)
        }

    def is_date(self, cases: Cases, rows: Ints | None = None) -> Flags:
        """Flag the cases that are due at a date, so that pauses count against them."""
        if cases.rules.pause:
            return self.stated(cases, rows).is_date
        return np.zeros(len(cases if rows is None else rows), np.bool_)

    def stated(self, cases: Cases, rows: Ints | None = None) -> StatedDeadlines:
        """Return the deadlines that come from a column, or from a case's own calendar."""
        rows = cases.last if rows is None else rows
        if not cases.rules.calendars.columns:
            return self._stated(cases, rows, cases.clocks.names[0])
        stated = StatedDeadlines(np.full(len(rows), np.nan), *np.zeros((2, len(rows)), np.bool_))
        for place, calendar in enumerate(cases.clocks.names):
            at = cases.clocks.of_case[cases.log.case[rows]] == place
            deadline = replace(
                Deadline._parse_on_clock(calendar.clock, self.text, None), lenient=self.lenient
            )
            length_us, stated.is_date[at], stated.unread[at] = deadline._stated(
                cases, rows[at], calendar
            )
            stated.length_us[at] = np.where(
                np.isnan(length_us), deadline.usual_us or np.nan, length_us
            )
        return stated

    def _stated(self, cases: Cases, rows: Ints, calendar: CalendarSettings) -> StatedDeadlines:
        """Read the deadline column at these events, on one calendar."""
        log, undated = cases.log, np.zeros(len(rows), np.bool_)
        name = self._column(log.attributes)
        if name is None:
            return StatedDeadlines(np.full(len(rows), np.nan), undated, undated)
        column = trim_dictionary(from_codes(log.latest_codes(name)[rows], log.names(name)))
        codes, values = to_codes(column), column.dictionary
        if self.by_value:
            length_us = np.append(mapped_us(values, self.by_value), np.nan)[codes]
            return StatedDeadlines(length_us, undated, undated)
        assert self.column
        all_values = log.names(name) if self.lenient else None
        is_date, due_us, length_us, unread = parse_due_values(
            values, self.column, self.unit, calendar.clock, calendar.timezone or "UTC", all_values
        )
        start_us = cases.worked_us[cases.first[log.case[rows]]]
        until_us = np.maximum(np.append(due_us, 0)[codes] - start_us, 1)
        is_date = np.append(is_date, False)[codes]
        length_us = np.where(is_date, until_us, np.append(length_us, np.nan)[codes])
        return StatedDeadlines(length_us, is_date, np.append(unread, False)[codes])

    def values(self, log: EventLog) -> set[str]:
        """Return the distinct values in the column of a deadline map."""
        return values_in(log, self._column(log.attributes)) if self.by_value else set()

    def check_values(self, values: Collection[str], strict: bool) -> None:
        """Report values that a deadline map lacks. If `strict`, refuse typos."""
        check_map(self.column or "", self.by_value, values, self.has_rest, strict)

    def _column(self, attributes: list[str]) -> str | None:
        if not self.column:
            return None
        whole = f"{self.column} in {self.unit}"  # a column may itself be named "SLA in hours"
        return match_column(whole, attributes) or match_column(self.column, attributes)


def _parse_positive_us(text: str, clock: Clock) -> int:
    if length_us := parse_duration_us(text, clock):
        return length_us
    raise InputError(
        Option("deadline"), f" needs a duration above zero, like 5d, not {text.strip()!r}"
    )


def delay_class(duration_us: NDArray[Any], deadline_us: Floats, rules: Rules) -> NDArray[np.int8]:
    """Return each duration's position in `CLASSES`; 0 where there is no deadline."""
    return np.sum([duration_us > limit * deadline_us for limit in rules.limits], 0, np.int8)


def default_deadline_us(ended_us: Ints, counts: Ints, ages_us: Ints) -> int | None:
    """Estimate the 75th percentile of durations with Kaplan-Meier.

    `counts` says how many finished cases had each of the ascending durations `ended_us`. An open
    case is known to last at least its age.
    """
    if not len(ended_us):
        return None
    running = counts[::-1].cumsum()[::-1] + len(ages_us) - np.sort(ages_us).searchsorted(ended_us)
    reached = np.cumprod(1 - counts / running) <= 0.25 + 1e-9
    return max(1, int(ended_us[reached.argmax() if reached.any() else -1]))


def check_deadlines(rules: Rules) -> None:
    """Raise an error if the deadline of any SLA cannot be parsed."""
    for sla_rules in rules.for_slas():
        with naming_sla_in_errors(sla_rules.scope):
            Deadline.parse(sla_rules, None)
