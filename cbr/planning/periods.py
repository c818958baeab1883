"""Calendar periods in a time zone: weeks from Monday, months and quarters."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple

import numpy as np

from cbr.data.columns import Ints, to_datetime, to_microseconds
from cbr.data.errors import InputError, Message, Option
from cbr.data.infer.zones import get_zone
from cbr.sla.moments import MomentArgument, parse_time_us
from cbr.sla.rules import Rules

PeriodLength = Literal["week", "month", "quarter"]
MAX_PERIODS = 10_000


class Periods(NamedTuple):
    """Consecutive periods, of which the first and the last may be cut short.

    Attributes:
        days: The first day of each whole period.
        edges_us: When each begins, followed by when the last one ends.
    """

    days: list[date]
    edges_us: Ints

    @staticmethod
    def between(since_us: int, until_us: int, length: PeriodLength, zone: str) -> Periods:
        """Return the periods that cover the times from `since_us` to before `until_us`."""
        day = _find_first_day(to_local_day(since_us, zone), length)
        days, edges_us = list[date](), [since_us]
        while edges_us[-1] < until_us:
            if len(days) == MAX_PERIODS:
                raise InputError(f"that is over {MAX_PERIODS:,} periods: give ", Option("since"))
            days.append(day)
            day = _find_next_day(day, length)
            edges_us.append(min(to_midnight_us(day, zone), until_us))
        return Periods(days, np.array(edges_us, np.int64))


def parse_range_us(
    since: MomentArgument, until: MomentArgument, length: PeriodLength, rules: Rules
) -> tuple[int | None, int | None]:
    """Return the first time that is asked for, and the first that no longer is.

    A day or a month given as `until` is included, unless it is the day on which a period begins.
    """
    since_us = None if not since else _parse_bound_us(since, "since", rules)
    until_us = None if not until else _parse_bound_us(until, "until", rules)
    if until_us is not None and not isinstance(until, datetime) and ":" not in str(until):
        day = to_local_day(until_us, rules.zone)
        if _is_month(until):
            until_us = to_midnight_us(_find_next_day(day, "month"), rules.zone)
        elif day != _find_first_day(day, length) or since_us == until_us:
            until_us = to_midnight_us(day + timedelta(1), rules.zone)
    if since_us is not None and until_us is not None and until_us <= since_us:
        raise InputError(Option("until"), " must be after ", Option("since"))
    return since_us, until_us


def to_local_day(time_us: int, zone: str) -> date:
    return to_datetime(time_us).astimezone(get_zone(zone)).date()


def to_midnight_us(day: date, zone: str) -> int:
    return to_microseconds(datetime.combine(day, time(), get_zone(zone)))


def _parse_bound_us(value: str | date, option: str, rules: Rules) -> int:
    """Return the time that `since` or `until` names. A month stands for its first day."""
    hint = Message(Option(option), " takes a day like 2025-03-01, or a month like 2025-03")
    time_us = parse_time_us(f"{value}-01" if _is_month(value) else value, rules, hint)
    with suppress(OverflowError, ValueError):
        if 1900 <= to_datetime(time_us).year < 9000:
            return time_us
    raise InputError(hint)


def _is_month(value: object) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d", str(value)))


def _find_first_day(day: date, length: PeriodLength) -> date:
    if length == "week":
        return day - timedelta(day.weekday())
    return date(day.year, day.month - (day.month - 1) % (3 if length == "quarter" else 1), 1)


def _find_next_day(first: date, length: PeriodLength) -> date:
    """Return the first day of the period after the one that begins on `first`."""
    days = {"week": 7, "month": 31, "quarter": 92}[length]
    return _find_first_day(first + timedelta(days), length)
