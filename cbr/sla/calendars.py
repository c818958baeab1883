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
from cbr.data.infer.zones import get_zone
from cbr.data.log import EventLog
from cbr.data.text import quote_text

from .clock import Clock, clock_for, local_us
from .conditions import Condition, latest_values

OTHERS = "*"

Owners = EventLog | NDArray[Any] | None


class SettingByValue(NamedTuple):
    """A setting for each value of a column. A plain setting is one for all values."""

    column: str | None
    settings: dict[str, str]

    @staticmethod
    def parse(text: str, option: str) -> SettingByValue:
        """Parse a plain setting, or one like `COLUMN: VALUE=SETTING, *=SETTING`."""
        if "=" not in text:
            return SettingByValue(None, {OTHERS: text})
        column = text.split("=")[0].rpartition(":")[0]
        if not column.strip():
            raise InputError(
                f"cannot read {quote_text(text)}: give ",
                Option(option),
                " like 'COLUMN: VALUE=..., *=...'",
            )
        # A setting may itself hold commas.
        pairs = (
            entry.rpartition("=") for entry in re.split(r",(?=[^,=]*=)", text[len(column) + 1 :])
        )
        return SettingByValue(
            column.strip(), {value.strip(): setting.strip() for value, _, setting in pairs}
        )

    @property
    def usual(self) -> str | None:
        """The setting for cases whose value is not listed."""
        return self.settings.get(OTHERS) or None

    def choices(self, log: EventLog) -> Ints:
        """Return each case's position in `settings`, or -1 for the usual setting."""
        chosen = np.full(len(log), -1)
        if self.column:
            values = latest_values(log, self.column)
            for place, value in enumerate(self.settings):
                chosen[Condition(self.column, value).holds(values)] = place
        return chosen


class CalendarSettings(NamedTuple):
    """The zone, working hours and holidays that define one clock."""

    timezone: str | None
    hours: str | None
    holidays: tuple[str, ...]

    @property
    def clock(self) -> Clock:
        return clock_for(self.timezone or "UTC", self.hours, self.holidays)


class Calendars(NamedTuple):
    """The calendar settings: the zone, the hours, and then each entry of the holidays."""

    parts: list[SettingByValue]

    @staticmethod
    @cache
    def parse(timezone: str | None, hours: str | None, holidays: tuple[str, ...]) -> Calendars:
        settings = [
            ("timezone", timezone),
            ("hours", hours),
            *(("holidays", holiday) for holiday in holidays),
        ]
        return Calendars([SettingByValue.parse(text or "", option) for option, text in settings])

    @property
    def columns(self) -> list[str]:
        return [part.column for part in self.parts if part.column]

    @property
    def usual(self) -> CalendarSettings:
        return self._choose([-1] * len(self.parts))

    def check(self) -> None:
        """Raise an error for any setting that cannot be read."""
        for i, part in enumerate(self.parts):
            for place in range(len(part.settings)):
                name = self._choose([place if j == i else -1 for j in range(len(self.parts))])
                get_zone(name.timezone)
                clock_for(name.timezone or "UTC", name.hours, name.holidays)

    def assign(self, log: EventLog) -> tuple[Ints, list[CalendarSettings]]:
        """Return each case's calendar number, and the list of those calendars."""
        if not self.columns or not len(log):
            return np.zeros(len(log), np.int64), [self.usual]
        choices = np.column_stack([part.choices(log) for part in self.parts])
        kinds, kind = np.unique(choices, axis=0, return_inverse=True)
        return kind.reshape(-1), [self._choose(choice) for choice in kinds.tolist()]

    def _choose(self, choices: list[int]) -> CalendarSettings:
        zone, hours, *holidays = (
            part.usual if place < 0 else list(part.settings.values())[place] or None
            for part, place in zip(self.parts, choices, strict=True)
        )
        days = (day for entry in holidays if entry for day in _split_holidays(entry))
        return CalendarSettings(zone, hours, tuple(days))


def _split_holidays(text: str) -> list[str]:
    """Split at commas and spaces, except those inside a range like `2024-12-24 13:00 .. 17:00`."""
    text = re.sub(r"(?<=\d)\s+(\d\d?:\d\d)", r"T\1", re.sub(r"\s*\.\.\s*", "..", text))
    return re.split(r"[\s,]+", text.strip())


class CaseClocks(NamedTuple):
    """The calendars of some cases, for converting times that belong to different cases.

    By default a method takes one time for each case. Otherwise `cases` says whose each time is: it
    is an array of case numbers, or a log with one event for each time.
    """

    of_case: Ints  # a place in `names`
    names: list[CalendarSettings]

    def read(self, time_us: Ints, cases: Owners = None) -> Ints:
        return self._apply(lambda name, times: name.clock.read(times), time_us, cases)

    def time_at(self, reading_us: Ints, cases: Owners = None) -> Ints:
        return self._apply(lambda name, readings: name.clock.time_at(readings), reading_us, cases)

    def local_us(self, time_us: Ints, cases: Owners = None) -> Ints:
        return self._apply(
            lambda name, times: local_us(times, name.timezone or "UTC"), time_us, cases
        )

    def _apply(
        self, work: Callable[[CalendarSettings, Ints], Ints], values: Ints, cases: Owners
    ) -> Ints:
        if len(self.names) == 1:
            return work(self.names[0], values)
        owners = cases.case if isinstance(cases, EventLog) else cases
        place, result = self.of_case if owners is None else self.of_case[owners], values.copy()
        for number, name in enumerate(self.names):
            result[place == number] = work(name, values[place == number])
        return result
