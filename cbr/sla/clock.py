"""The clock that every duration goes through: wall time, or the working time of a calendar."""

from __future__ import annotations

import re
import time
from datetime import date, datetime, timedelta, tzinfo
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Ints, to_datetime
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import DAY, SECOND, get_zone

FOREVER = 2**62
YEARS = range(1970, 2100)  # a calendar covers these
_FIRST_DAY = date(YEARS[0], 1, 1)
# Looking up holidays takes most of a calendar's time, so later years wait until they are needed.
_NEAR_YEAR = min(date.today().year + 5, YEARS[-2])
_NEAR_US = (date(_NEAR_YEAR, 12, 31) - _FIRST_DAY).days * DAY
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_UNITS = {"s": "s|secs?|seconds?", "m": "m|mins?|minutes?", "h": "h|hours?", "d": "d|days?"}
_UNITS["w"] = "w|weeks?"
_TERM = re.compile(rf"\s*(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS.values())})(?![a-z])\s*")


class Clock:
    """A clock that always runs. Only differences between its readings have a meaning."""

    day_us = DAY
    week_us = 7 * DAY

    def read(self, time_us: Any) -> Ints:
        """Return the clock's reading at each time."""
        return np.asarray(time_us, np.int64)

    def time_at(self, reading_us: Ints) -> Ints:
        """Return the first time at which the clock shows each reading."""
        return reading_us

    def duration_us(self, text: str) -> int | None:
        """Parse a duration like `5d` or `1h30m`. Return None for any other text."""
        text = text.lower()
        if not text.strip() or _TERM.sub("", text):
            return None
        unit = {"s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
        unit |= {"d": self.day_us, "w": self.week_us}
        total = sum(float(number) * unit[name[0]] for number, name in _TERM.findall(text))
        return round(min(total, 200 * 365 * DAY))

    def format_duration(self, duration_us: float) -> str:
        """Format a duration for people, like `3.5d`."""
        for unit, size in (("d", self.day_us), ("h", 3600 * SECOND), ("m", 60 * SECOND)):
            if abs(duration_us) >= size:
                return f"{duration_us / size:.1f}".removesuffix(".0") + unit
        return f"{duration_us / SECOND:.3g}s"


class _Shifts(NamedTuple):
    """Working periods, in order and without overlaps."""

    opens_us: Ints
    closes_us: Ints
    worked_us: Ints  # before each opening


class Calendar(Clock):
    """A clock that runs only in working hours.

    In a rule, its `d` is a working day, and its `w` a working week. Shifts are computed on first
    use, because checking or printing the rules needs none.
    """

    def __init__(self, zone: str, hours: str, holidays: tuple[str, ...]) -> None:
        self._week, self._zone = _parse_hours(hours), get_zone(zone)
        self._closures_us = [_parse_closure(name) for name in holidays if ":" in name]
        self._holidays = [name for name in holidays if ":" not in name]
        for name in self._holidays:
            _closed_days(name, range(0))  # refuses an unknown name
        daily_us = [sum(closes - opens for opens, closes in spans) for spans in self._week]
        self.day_us, self.week_us = max(daily_us), sum(daily_us)

    @property
    def opens_us(self) -> Ints:
        return self._all_shifts.opens_us

    def read(self, time_us: Any) -> Ints:
        is_near = np.all(np.less(time_us, _NEAR_US))
        opens_us, closes_us, worked_us = self._near_shifts if is_near else self._all_shifts
        shift = np.maximum(np.searchsorted(opens_us, time_us, "right") - 1, 0)
        inside = np.clip(time_us, opens_us[shift], closes_us[shift])
        return worked_us[shift] + inside - opens_us[shift]

    def time_at(self, reading_us: Ints) -> Ints:
        is_near = np.all(reading_us < self.read(_NEAR_US - 1))
        opens_us, _, worked_us = self._near_shifts if is_near else self._all_shifts
        shift = np.maximum(np.searchsorted(worked_us, reading_us) - 1, 0)
        return opens_us[shift] + reading_us - worked_us[shift]

    def format_duration(self, duration_us: float) -> str:
        """Format working time in hours at most, so that a `d` in a result is always 24 hours."""
        if abs(duration_us) < 3600 * SECOND:
            return Clock().format_duration(duration_us)
        return f"{duration_us / 3600 / SECOND:.1f}".removesuffix(".0") + "h"

    @cached_property
    def _near_shifts(self) -> _Shifts:
        return self._shifts_until(_NEAR_YEAR + 1)  # a holiday may be moved into the year before

    @cached_property
    def _all_shifts(self) -> _Shifts:
        return self._shifts_until(YEARS[-1])

    def _shifts_until(self, last_year: int) -> _Shifts:
        """List all working periods from 1970 to the end of a year."""
        day_count = (date(last_year, 12, 31) - _FIRST_DAY).days
        is_open = np.ones(day_count, np.bool_)
        for name in self._holidays:
            closed = _closed_days(name, range(YEARS[0], last_year + 1))
            is_open[closed[(closed >= 0) & (closed < day_count)]] = False
        days = np.flatnonzero(is_open)
        weekdays = (days + 3) % 7  # 1970 began on a Thursday
        wall_us = np.concatenate(
            [
                days[weekdays == weekday, None] * DAY + span
                for weekday, spans in enumerate(self._week)
                for span in spans
            ]
        )
        for begin_us, end_us in self._closures_us:
            before = np.column_stack([wall_us[:, 0], np.minimum(wall_us[:, 1], begin_us)])
            after = np.column_stack([np.maximum(wall_us[:, 0], end_us), wall_us[:, 1]])
            wall_us = np.concatenate([part[part[:, 0] < part[:, 1]] for part in (before, after)])
        opens_us, closes_us = _to_utc(wall_us, self._zone, day_count).T
        order = np.argsort(opens_us, kind="stable")
        opens_us = opens_us[order]
        closes_us = np.maximum.accumulate(np.maximum(opens_us, closes_us[order]))
        opens_us[1:] = np.maximum(opens_us[1:], closes_us[:-1])  # hours that overlap count once
        lengths_us = closes_us - opens_us
        return _Shifts(opens_us, closes_us, np.cumsum(lengths_us) - lengths_us)


@cache
def clock_for(zone: str, hours: str | None, holidays: tuple[str, ...]) -> Clock:
    """Return the clock for these working hours and holidays.

    Without either, or with the hours `24/7`, it always runs. Holidays alone stop it on those days.
    """
    if (not hours and not holidays) or (hours or "").strip().lower() in ("24/7", "24x7"):
        return Clock()
    return Calendar(zone, hours or "Mon-Sun 00:00-24:00", holidays)


def _to_utc(wall_us: Ints, zone: tzinfo, day_count: int) -> Ints:
    """Convert the wall times of a calendar's shifts, one by one only on days of a clock change."""
    midnight_offsets_us, day = _offsets_us(_midnights(day_count), zone), wall_us // DAY
    offsets_us = midnight_offsets_us[day]
    changing = offsets_us != midnight_offsets_us[day + 1]
    offsets_us[changing] = _offsets_us(wall_us[changing].astype("M8[us]").tolist(), zone)
    return wall_us - offsets_us


@cache
def _midnights(day_count: int) -> list[datetime]:
    """Return the start of each day from 1970 on, and of a few more for the last night shift."""
    return np.arange(day_count + 3).astype("M8[D]").astype("M8[us]").tolist()


def _offsets_us(wall_times: list[datetime], zone: tzinfo) -> Ints:
    offsets = list(map(zone.utcoffset, wall_times))
    as_number = {offset: (offset or timedelta()) // timedelta.resolution for offset in set(offsets)}
    return np.fromiter(map(as_number.get, offsets), np.int64, len(offsets))


def local_us(time_us: Ints, zone: str) -> Ints:
    """Convert times to a zone's local time, with the offset at each day's noon in UTC."""
    if zone == "UTC":
        return time_us
    days, day = np.unique(np.clip(time_us // DAY, -700_000, 2_900_000), return_inverse=True)
    noons = (to_datetime(d * DAY + DAY // 2).astimezone(get_zone(zone)) for d in days.tolist())
    offsets: NDArray[Any] = np.array([noon.utcoffset() for noon in noons], "m8[us]")
    return time_us + offsets.astype(np.int64)[day]


def since_monday_us(wall_us: Ints) -> Ints:
    return since_midnight_us(wall_us + 3 * DAY, 7)  # 1970 began on a Thursday


def since_midnight_us(wall_us: Ints, days: int = 1) -> Ints:
    return wall_us - wall_us // (days * DAY) * (days * DAY)  # NumPy's % is several times slower


def now_us() -> int:
    return time.time_ns() // 1000


def _parse_hours(hours: str) -> list[list[tuple[int, int]]]:
    """Parse hours like `Mon-Fri 9-12 13-17, Sat 9-13` into each weekday's working spans."""
    error = InputError(
        f"cannot read the hours {hours!r}: give ", Option("hours"), " like 'Mon-Fri 09:00-17:00'"
    )
    week: list[list[tuple[int, int]]] = [[] for _ in _DAYS]
    days: list[int] = list(range(5))
    after_hours = True
    for word in re.split(r"[\s,;]+", hours.strip().lower()):
        if span := re.fullmatch(r"(\d\d?)(?::([0-5]\d))?-(\d\d?)(?::([0-5]\d))?", word):
            opens, closes = (
                (60 * int(span[i]) + int(span[i + 1] or 0)) * 60 * SECOND for i in (1, 3)
            )
            if opens == closes or max(opens, closes) > DAY:
                raise error
            for day in days:  # a night shift closes on the next day
                week[day].append((opens, closes if closes > opens else closes + DAY))
            after_hours = True
            continue
        ends = [name[:3] for name in word.split("-")]
        if len(ends) > 2 or not set(ends) <= set(_DAYS):
            raise error
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        days = [] if after_hours else days
        days += [(first + i) % 7 for i in range((last - first) % 7 + 1)]
        after_hours = False
    if not after_hours or not any(week):
        raise error
    return week


@cache
def _closed_days(name: str, years: range) -> Ints:
    """Return the days since 1970 for a date, a range of dates, or a region like `DE` or `DE-BY`."""
    try:
        if name[:1].isdigit():
            first, *rest = map(date.fromisoformat, name.split("..", 1))
            if (count := ([first, *rest][-1] - first).days + 1) < 1:
                raise InputError(f"the holidays {name!r} end before they begin")
            dates = [first + timedelta(days) for days in range(count)]
        else:
            import holidays

            country, _, region = name.upper().partition("-")
            dates = list(holidays.country_holidays(country, region or None, years))
    except InputError:
        raise
    except (ValueError, NotImplementedError):
        raise _holiday_error(name) from None
    return np.array([(day - _FIRST_DAY).days for day in dates], np.int64)


def _parse_closure(name: str) -> tuple[int, int]:
    """Return the wall times of a range like `2024-12-24T13:00..2024-12-26`.

    A last day without a time is closed to its end. A time alone is on the first day.
    """
    day, clock = r"(\d{4}-\d\d-\d\d)", r"(\d\d?):([0-5]\d)(?::00)?"
    match = re.fullmatch(rf"{day}(?:T{clock})?\.\.(?=.){day}?(?:T?{clock})?", name)
    if not match or max(int(match[2] or 0), int(match[5] or 0)) > 24:
        raise _holiday_error(name)

    def to_wall_us(text: str, hours: str, minutes: str | None) -> int:
        minutes_us = (60 * int(hours) + int(minutes or 0)) * 60 * SECOND
        return int(_closed_days(text, range(0))[0]) * DAY + minutes_us

    begin_us = to_wall_us(match[1], match[2] or "0", match[3])
    end_us = to_wall_us(match[4] or match[1], match[5] or "24", match[6])
    if end_us <= begin_us:
        raise InputError(f"the holidays {name!r} end before they begin")
    return begin_us, end_us


def _holiday_error(name: str) -> InputError:
    examples = " like DE, DE-BY, 2024-12-25 or '2024-12-24 13:00..2024-12-26'"
    return InputError(f"unknown holidays {name!r}: give ", Option("holidays"), examples)
