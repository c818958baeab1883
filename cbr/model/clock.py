"""The clock that every duration goes through: wall time, or the working time of a calendar."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Ints, moment
from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import DAY, SECOND, zone_named

FOREVER = 2**62
YEARS = range(1970, 2100)  # a calendar covers these
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_UNITS = {"s": "s|secs?|seconds?", "m": "m|mins?|minutes?", "h": "h|hours?", "d": "d|days?"}
_UNITS["w"] = "w|weeks?"
_TERM = re.compile(rf"\s*(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS.values())})(?![a-z])\s*")


class Clock:
    """Wall time. Only differences between readings mean anything."""

    day_us = DAY
    week_us = 7 * DAY

    def read(self, time_us: Any) -> Ints:
        return np.asarray(time_us, np.int64)

    def when(self, reading_us: Ints) -> Ints:
        """The first moment at which the clock shows each reading."""
        return reading_us

    def duration_us(self, text: str) -> int | None:
        """A duration like `5d` or `1h30m`; None if the text is none."""
        text = text.lower()
        if not text.strip() or _TERM.sub("", text):
            return None
        unit = {"s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
        unit |= {"d": self.day_us, "w": self.week_us}
        total = sum(float(number) * unit[name[0]] for number, name in _TERM.findall(text))
        return round(min(total, 200 * 365 * DAY))

    def show(self, duration_us: float) -> str:
        """A duration for people, like `3.5d`."""
        for unit, size in (("d", self.day_us), ("h", 3600 * SECOND), ("m", 60 * SECOND)):
            if abs(duration_us) >= size:
                return f"{duration_us / size:.1f}".removesuffix(".0") + unit
        return f"{duration_us / SECOND:.3g}s"


@dataclass(frozen=True, eq=False)
class Calendar(Clock):
    """A clock that runs only in working hours. Its `d` is a working day, its `w` a working week."""

    opens_us: Ints
    closes_us: Ints
    worked_us: Ints  # before each opening
    day_us: int
    week_us: int

    def read(self, time_us: Any) -> Ints:
        shift = np.maximum(np.searchsorted(self.opens_us, time_us, "right") - 1, 0)
        inside = np.clip(time_us, self.opens_us[shift], self.closes_us[shift])
        return self.worked_us[shift] + inside - self.opens_us[shift]

    def when(self, reading_us: Ints) -> Ints:
        shift = np.maximum(np.searchsorted(self.worked_us, reading_us) - 1, 0)
        return self.opens_us[shift] + reading_us - self.worked_us[shift]


@cache
def clock_for(zone: str, hours: str | None, holidays: tuple[str, ...]) -> Clock:
    """Wall time without hours or holidays. Holidays alone stop the clock on those days, and
    nothing stops the hours `24/7`."""
    if (not hours and not holidays) or (hours or "").strip().lower() in ("24/7", "24x7"):
        return Clock()
    week, closed, local = _week(hours or "Mon-Sun 00:00-24:00"), _closed(holidays), zone_named(zone)
    first, shifts = date(YEARS[0], 1, 1), []
    for number in range((date(YEARS[-1], 12, 31) - first).days):
        day = first + timedelta(number)
        if day not in closed:
            midnight = datetime(day.year, day.month, day.day, tzinfo=local)
            shifts += [[(midnight + t).timestamp() for t in span] for span in week[day.weekday()]]
    opens, closes = (np.array(sorted(shifts)) * SECOND).astype(np.int64).T
    closes = np.maximum.accumulate(np.maximum(opens, closes))
    opens[1:] = np.maximum(opens[1:], closes[:-1])  # hours that overlap count once
    daily = [sum((b - a).total_seconds() for a, b in spans) * SECOND for spans in week]
    worked = np.cumsum(closes - opens) - (closes - opens)
    return Calendar(opens.copy(), closes, worked, round(max(daily)), round(sum(daily)))


def local_us(time_us: Ints, zone: str) -> Ints:
    """What the wall clocks of a zone show, with the offset of each day's noon, UTC."""
    if zone == "UTC":
        return time_us
    days, day = np.unique(np.clip(time_us // DAY, -700_000, 2_900_000), return_inverse=True)
    noons = (moment(d * DAY + DAY // 2).astimezone(zone_named(zone)) for d in days.tolist())
    offsets: NDArray[Any] = np.array([noon.utcoffset() for noon in noons], "m8[us]")
    return time_us + offsets.astype(np.int64)[day]


def since_monday_us(wall_us: Ints) -> Ints:
    return since_midnight_us(wall_us + 3 * DAY, 7)  # 1970 began on a Thursday


def since_midnight_us(wall_us: Ints, days: int = 1) -> Ints:
    return wall_us - wall_us // (days * DAY) * (days * DAY)  # NumPy's % is several times slower


def now_us() -> int:
    return time.time_ns() // 1000


def _week(hours: str) -> list[list[tuple[timedelta, timedelta]]]:
    """`Mon-Fri 09:00-12:00 13:00-17:00, Sat 9-13` as spans for each weekday."""
    wrong = InputError(
        f"cannot read the hours {hours!r}: give ", Option("hours"), " like 'Mon-Fri 09:00-17:00'"
    )
    week: list[list[tuple[timedelta, timedelta]]] = [[] for _ in _DAYS]
    days: list[int] = list(range(5))
    after_hours = True
    for word in re.split(r"[\s,;]+", hours.strip().lower()):
        if span := re.fullmatch(r"(\d\d?)(?::([0-5]\d))?-(\d\d?)(?::([0-5]\d))?", word):
            opens, closes = (
                timedelta(hours=int(span[i]), minutes=int(span[i + 1] or 0)) for i in (1, 3)
            )
            if opens == closes or max(opens, closes) > timedelta(1):
                raise wrong
            for day in days:  # a night shift closes on the next day
                week[day].append((opens, closes if closes > opens else closes + timedelta(1)))
            after_hours = True
            continue
        ends = [name[:3] for name in word.split("-")]
        if len(ends) > 2 or not set(ends) <= set(_DAYS):
            raise wrong
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        days = [] if after_hours else days
        days += [(first + i) % 7 for i in range((last - first) % 7 + 1)]
        after_hours = False
    if not after_hours or not any(week):
        raise wrong
    return week


def _closed(names: tuple[str, ...]) -> set[date]:
    """Each name is a date, a country like `DE`, or a region like `DE-BY`."""
    closed: set[date] = set()
    for name in names:
        try:
            if name[:1].isdigit():
                closed.add(date.fromisoformat(name))
            else:
                import holidays

                country, _, region = name.upper().partition("-")
                closed.update(holidays.country_holidays(country, region or None, YEARS))
        except (ValueError, NotImplementedError):
            raise InputError(
                f"unknown holidays {name!r}: give ",
                Option("holidays"),
                " like DE, DE-BY or 2024-12-25",
            ) from None
    return closed
