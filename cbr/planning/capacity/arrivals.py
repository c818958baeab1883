"""Forecast when new cases will arrive: by weekday and hour, and with each group's trend."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints
from cbr.data.infer.zones import DAY, SECOND
from cbr.sla.clock import clock_for, local_us, since_monday_us
from cbr.sla.rules import Rules

from .trends import WeeklyForecast, forecast_weeks

HOUR, WEEK = 3600 * SECOND, 7 * DAY
LEAST_WEEKS = 2  # of history
_HOLIDAY = 168  # the kind of an hour that a holiday closes; the others are the hours of the week


class Horizon(NamedTuple):
    """The time that a forecast covers, and the history that it rests on.

    Attributes:
        edges_us: The moment, and then the end of each period.
        since_us: The history holds every case that began at or after this time.
        seen_us: The history's newest event, or the moment if that is earlier.
    """

    edges_us: Ints
    since_us: int
    seen_us: int

    @staticmethod
    def from_weeks(at_us: int, weeks: int, since_us: int, seen_us: int) -> Horizon:
        return Horizon(at_us + WEEK * np.arange(weeks + 1), since_us, seen_us)

    @property
    def at_us(self) -> int:
        return int(self.edges_us[0])

    def has_history(self, cases: Cases) -> bool:
        """Return whether these cases began over enough weeks to forecast arrivals."""
        return self.count_past_weeks(cases.log.time_us[cases.first]) >= LEAST_WEEKS

    def count_past_weeks(self, started_us: Ints) -> int:
        """Count the weeks of history. The first may lack a few days, such as a weekend."""
        first_us = int(started_us.min(initial=self.seen_us))
        return min((self.seen_us - first_us + 3 * DAY), self.seen_us - self.since_us) // WEEK


class ArrivalForecast(NamedTuple):
    """The arrivals to come, in steps of at most an hour that do not cross a period's end.

    Attributes:
        steps_us: The start of each step, and then the end of the last.
        week: Each step's week, counted from the moment.
        share: Each step's share of a usual week's arrivals.
        weekly: Each group's arrivals in each week, if it is a usual one.
    """

    steps_us: Ints
    week: Ints
    share: Floats
    weekly: WeeklyForecast

    @staticmethod
    def learn(
        started_us: Ints, group: Ints, groups: int, horizon: Horizon, rules: Rules
    ) -> ArrivalForecast:
        """Learn from when past cases began. The history must have at least one week."""
        past_weeks = horizon.count_past_weeks(started_us)
        seen_us, at_us = horizon.seen_us, horizon.at_us
        week_edges_us = seen_us - WEEK * np.arange(past_weeks, -1, -1)
        past_us = _cut_into_steps(week_edges_us)
        is_recent = (started_us > past_us[0]) & (started_us <= seen_us)
        started_us, group = started_us[is_recent], group[is_recent]

        kind, hours = _classify_hours(past_us[:-1], rules), np.diff(past_us) / HOUR
        counts = np.bincount(_classify_hours(started_us, rules), minlength=_HOLIDAY + 1)
        exposure = np.bincount(kind, hours, _HOLIDAY + 1)
        rate = counts / np.maximum(exposure, 1)
        if not exposure[_HOLIDAY]:
            rate[_HOLIDAY] = rate[:_HOLIDAY].reshape(7, 24).mean(axis=1).min()
        rate /= max(rate[:_HOLIDAY].sum(), 1e-9)

        past_week = (past_us[:-1] - past_us[0]) // WEEK
        past_week_shares = np.maximum(np.bincount(past_week, rate[kind] * hours), 0.2)
        cell = group * past_weeks + (started_us - past_us[0] - 1) // WEEK
        series = (
            np.bincount(cell, minlength=groups * past_weeks).reshape(groups, -1) / past_week_shares
        )

        steps_us = _cut_into_steps(horizon.edges_us)
        week = (steps_us[:-1] - at_us) // WEEK
        share = rate[_classify_hours(steps_us[:-1], rules)] * np.diff(steps_us) / HOUR
        weekly = forecast_weeks(series, series.mean(axis=1), int(week[-1]) + 1)
        return ArrivalForecast(steps_us, week, share, weekly)

    def scaled(self, factor: float) -> ArrivalForecast:
        """Return the forecast with so many times the arrivals."""
        return self._replace(weekly=self.weekly._replace(mean=self.weekly.mean * factor))

    @property
    def week_shares(self) -> Floats:
        """Each week's arrivals as a share of a usual week's, which a holiday lowers."""
        return np.bincount(self.week, self.share).astype(float)

    def draw(self, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
        """Draw the arrivals of one future: their times, groups, and a uniform number for each.

        With the same generator, more arrivals only add to those of fewer. So the difference between
        two what-ifs is not lost in noise.
        """
        from scipy.special import pdtrik

        week_shares = self.week_shares
        expected = np.cumsum(self.weekly.draw(rng) * week_shares)
        quantile = rng.random()
        # Inverting the Poisson distribution makes the count grow with the expected number.
        count = int(np.ceil(pdtrik(quantile, expected[-1]))) if expected[-1] > 0 else 0
        for_cell, for_time, for_template = rng.random((count, 3)).T
        group, week = np.divmod(expected.searchsorted(for_cell * expected[-1]), len(week_shares))
        passed = np.cumsum(week_shares)[week] - for_time * week_shares[week]
        time_us = np.interp(passed, np.append(0, self.share.cumsum()), self.steps_us)
        return time_us.astype(np.int64), group, for_template


def _cut_into_steps(edges_us: Ints) -> Ints:
    """Return these times together with every full hour between them."""
    return np.union1d(edges_us, np.arange(edges_us[0] // HOUR * HOUR + HOUR, edges_us[-1], HOUR))


def _classify_hours(time_us: Ints, rules: Rules) -> Ints:
    """Return the local hour of the week in which each time lies, or `_HOLIDAY`."""
    hour_us, calendar = time_us // HOUR * HOUR, rules.calendars.usual
    kind = since_monday_us(local_us(hour_us, rules.zone)) // HOUR
    if not calendar.holidays:
        return kind
    is_open, is_usually_open = (
        clock.read(hour_us + HOUR) > clock.read(hour_us)
        for clock in (calendar.clock, clock_for(rules.zone, calendar.hours, ()))
    )
    return np.where(is_usually_open & ~is_open, _HOLIDAY, kind)
