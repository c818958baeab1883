"""Calendars that depend on a column: `Priority: P1=24/7, *=Mon-Fri 9-17`, `Site: Oslo=NO`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Ints
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import zone_named
from cbr.data.log import EventLog
from cbr.data.text import quoted

from .clock import Clock, clock_for, local_us
from .conditions import Condition, latest_values

OTHERS = "*"

Owners = EventLog | NDArray[Any] | None


class ByValue(NamedTuple):
    """A setting for each value of a column. A plain setting is one for all values."""

    column: str | None
    settings: dict[str, str]

    @staticmethod
    def parse(said: str, option: str) -> ByValue:
        if "=" not in said:
            return ByValue(None, {OTHERS: said})
        column = said.split("=")[0].rpartition(":")[0]
        if not column.strip():
            raise InputError(
                f"cannot read {quoted(said)}: give ",
                Option(option),
                " like 'COLUMN: VALUE=..., *=...'",
            )
        # A setting may itself hold commas.
        pairs = (one.rpartition("=") for one in re.split(r",(?=[^,=]*=)", said[len(column) + 1 :]))
        return ByValue(column.strip(), {value.strip(): one.strip() for value, _, one in pairs})

    @property
    def usual(self) -> str | None:
        return self.settings.get(OTHERS) or None

    def choices(self, log: EventLog) -> Ints:
        """For each case, a place in `settings` by its latest value; -1 for the usual setting."""
        chosen = np.full(len(log), -1)
        if self.column:
            values = latest_values(log, self.column)
            for place, value in enumerate(self.settings):
                chosen[Condition(self.column, value).holds(values)] = place
        return chosen


class CalendarName(NamedTuple):
    """What makes one clock."""

    timezone: str | None
    hours: str | None
    holidays: tuple[str, ...]

    @property
    def clock(self) -> Clock:
        return clock_for(self.timezone or "UTC", self.hours, self.holidays)


class Calendars(NamedTuple):
    """The zone, the hours and then each entry of the holidays."""

    parts: list[ByValue]

    @staticmethod
    @cache
    def parse(timezone: str | None, hours: str | None, holidays: tuple[str, ...]) -> Calendars:
        said = [("timezone", timezone), ("hours", hours), *(("holidays", one) for one in holidays)]
        return Calendars([ByValue.parse(one or "", option) for option, one in said])

    @property
    def columns(self) -> list[str]:
        return [part.column for part in self.parts if part.column]

    @property
    def usual(self) -> CalendarName:
        return self._named([-1] * len(self.parts))

    def check(self) -> None:
        """Refuse a setting that cannot be read. Each is tried beside the usual others."""
        for i, part in enumerate(self.parts):
            for place in range(len(part.settings)):
                name = self._named([place if j == i else -1 for j in range(len(self.parts))])
                zone_named(name.timezone)
                clock_for(name.timezone or "UTC", name.hours, name.holidays)

    def of(self, log: EventLog) -> tuple[Ints, list[CalendarName]]:
        """The calendars that the cases have, and for each case the place of its own."""
        if not self.columns or not len(log):
            return np.zeros(len(log), np.int64), [self.usual]
        choices = np.column_stack([part.choices(log) for part in self.parts])
        kinds, kind = np.unique(choices, axis=0, return_inverse=True)
        return kind.reshape(-1), [self._named(one) for one in kinds.tolist()]

    def _named(self, choices: list[int]) -> CalendarName:
        zone, hours, *holidays = (
            part.usual if place < 0 else list(part.settings.values())[place] or None
            for part, place in zip(self.parts, choices, strict=True)
        )
        days = (day for one in holidays if one for day in re.split(r"[\s,]+", one))
        return CalendarName(zone, hours, tuple(days))


class Clocks(NamedTuple):
    """The calendars of some cases. Times come one for each case, unless `cases` gives their owners:
    the number of each one's case, or a log for one time at each of its events."""

    of_case: Ints  # a place in `names`
    names: list[CalendarName]

    def read(self, time_us: Ints, cases: Owners = None) -> Ints:
        return self._each(lambda name, some: name.clock.read(some), time_us, cases)

    def when(self, reading_us: Ints, cases: Owners = None) -> Ints:
        return self._each(lambda name, some: name.clock.when(some), reading_us, cases)

    def local_us(self, time_us: Ints, cases: Owners = None) -> Ints:
        return self._each(lambda name, some: local_us(some, name.timezone or "UTC"), time_us, cases)

    def _each(
        self, work: Callable[[CalendarName, Ints], Ints], values: Ints, cases: Owners
    ) -> Ints:
        if len(self.names) == 1:
            return work(self.names[0], values)
        owners = cases.case if isinstance(cases, EventLog) else cases
        place, result = self.of_case if owners is None else self.of_case[owners], values.copy()
        for number, name in enumerate(self.names):
            result[place == number] = work(name, values[place == number])
        return result
