"""When a morning list is due: `Mon-Fri 08:00`."""

from __future__ import annotations

import re
from typing import NamedTuple

from cbr.data.errors import InputError
from cbr.data.text import quote_text
from cbr.sla.clock import Calendar, clock_for


class Schedule(NamedTuple):
    hours: str  # as working hours that last a minute, so that a calendar can find the times

    @staticmethod
    def parse(said: str) -> Schedule:
        wrong = InputError(
            f"digest takes days and a time like 'Mon-Fri 08:00', not {quote_text(said)}"
        )
        found = re.fullmatch(r"(?:(\D*?)\s+)?([01]?\d|2[0-3])[:.]([0-5]\d)", said.strip())
        if not found:
            raise wrong
        days = "Mon-Sun" if (found[1] or "daily").lower() == "daily" else found[1]
        minute = int(found[2]) * 60 + int(found[3])
        start, stop = (f"{at // 60:02}:{at % 60:02}" for at in (minute, minute + 1))
        schedule = Schedule(f"{days} {start}-{stop}")
        try:
            schedule.last_us(0, "UTC")
        except InputError:
            raise wrong from None
        return schedule

    def last_us(self, at_us: int, zone: str) -> int:
        """The latest of its times that has come."""
        calendar = clock_for(zone, self.hours, ())
        assert isinstance(calendar, Calendar)
        come = int(calendar.opens_us.searchsorted(at_us, "right"))
        return int(calendar.opens_us[max(0, come - 1)])
