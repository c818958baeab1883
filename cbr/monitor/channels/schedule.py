"""When a morning list is due: `Mon-Fri 08:00`."""

from __future__ import annotations

import re
from typing import NamedTuple

from cbr.data.errors import InputError
from cbr.data.text import quote_text
from cbr.sla.clock import Calendar, clock_for


class Schedule(NamedTuple):
    """When the morning list is due, like `Mon-Fri 08:00`."""

    hours: str  # as working hours that last a minute, so that a calendar can find the times

    @staticmethod
    def parse(text: str) -> Schedule:
        error = InputError(
            f"digest takes days and a time like 'Mon-Fri 08:00', not {quote_text(text)}"
        )
        match = re.fullmatch(r"(?:(\D*?)\s+)?([01]?\d|2[0-3])[:.]([0-5]\d)", text.strip())
        if not match:
            raise error
        days = "Mon-Sun" if (match[1] or "daily").lower() == "daily" else match[1]
        minute = int(match[2]) * 60 + int(match[3])
        start, stop = (f"{at // 60:02}:{at % 60:02}" for at in (minute, minute + 1))
        schedule = Schedule(f"{days} {start}-{stop}")
        try:
            schedule.last_us(0, "UTC")
        except InputError:
            raise error from None
        return schedule

    def last_us(self, at_us: int, zone: str) -> int:
        """Return the latest scheduled time that is not after `at_us`."""
        calendar = clock_for(zone, self.hours, ())
        assert isinstance(calendar, Calendar)
        passed = int(calendar.opens_us.searchsorted(at_us, "right"))
        return int(calendar.opens_us[max(0, passed - 1)])
