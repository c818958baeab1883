"""Working time is right in every year, and a calendar is worked out only as far as it is needed."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import holidays
import numpy as np
import pytest

import cbr
from cbr.sla import clock
from cbr.sla.rules import Rules

HOUR = 3600 * 10**6


def time_us(year, month, day):
    return int(datetime(year, month, day, tzinfo=UTC).timestamp()) * 10**6


@pytest.fixture
def years_looked_up(monkeypatch):
    """The years for which holidays are looked up, for each country."""
    years, real = {}, holidays.country_holidays

    def country_holidays(country, region, wanted):
        years.setdefault(country, []).extend(wanted)
        return real(country, region, wanted)

    monkeypatch.setattr(holidays, "country_holidays", country_holidays)
    clock.clock_for.cache_clear()
    clock._closed_days.cache_clear()
    return years


def test_checking_the_rules_of_many_sites_works_out_no_calendar(years_looked_up):
    Rules().with_changes({"hours": "Mon-Fri 9-17", "holidays": "Site: a=DE, b=US-NY, c=JP"})
    assert years_looked_up == {"DE": [], "US": [], "JP": []}
    with pytest.raises(cbr.InputError, match="unknown holidays 'US-XX'"):
        Rules().with_changes({"holidays": "Site: a=DE, b=US-XX"})


def test_sites_share_their_holidays_and_skip_the_far_future(years_looked_up):
    for zone in ("America/New_York", "America/Chicago"):
        calendar = clock.Calendar(zone, "Mon-Fri 9-17", ("US",))
        calendar.time_at(calendar.read([time_us(2024, 5, 1)]) + 100 * HOUR)
    years = years_looked_up["US"]
    assert len(years) == len(set(years)) and 2024 in years and max(years) < date.today().year + 10


@pytest.mark.parametrize("year", [1975, 2018, clock._NEAR_YEAR, 2090])
@pytest.mark.parametrize(
    ("zone", "country"), [("America/New_York", "US"), ("America/Sao_Paulo", "BR")]
)
def test_a_year_of_working_time_equals_counting_its_hours(zone, country, year):
    calendar = clock.Calendar(zone, "Mon-Sun 0-4 9-17", (country,))
    start, closed = datetime(year, 7, 1, tzinfo=UTC), holidays.country_holidays(country)
    hours = [(start + timedelta(hours=n)).astimezone(ZoneInfo(zone)) for n in range(365 * 24)]
    works = [(t.hour < 4 or 9 <= t.hour < 17) and t.date() not in closed for t in hours]
    times_us = time_us(year, 7, 1) + HOUR * np.arange(len(hours) + 1)
    readings = np.concatenate([calendar.read(part) for part in np.array_split(times_us, 12)])
    assert (np.diff(readings) == HOUR * np.array(works)).all()
    assert (calendar.time_at(readings[1:][works]) == times_us[1:][works]).all()


def test_readings_count_from_1970_since_a_monitor_stores_them():
    calendar = clock.Calendar("UTC", "Mon-Fri 9-17", ())
    assert calendar.read(time_us(2024, 1, 1)) == 8 * HOUR * np.busday_count("1970", "2024")
