"""The monitor's clock under `--clock events`."""

from __future__ import annotations

import numpy as np

from cbr.data.infer.zones import DAY
from cbr.data.merge.snapshots import find_seen_us
from cbr.db.snapshot import Snapshot
from cbr.sla.clock import now_us

LEAP_US = 300 * DAY
WITNESSES = 3  # the cases that must have leapt, before the clock follows them


class EventClock:
    """Gives the time of the newest event, unless its year seems to be mistyped."""

    def __init__(self) -> None:
        self._trusted_us: int | None = None
        self._doubted: set[int] = set()

    def read(self, snapshot: Snapshot) -> int | None:
        """Return the time of the newest trusted event, or None for an empty base."""
        newest_us, trusted_us = snapshot.find_newest_us(now_us()), self._trusted_us
        while newest_us is not None:
            # A time that was doubted once stays so, until the others have all but reached it.
            since_us = newest_us - (DAY if newest_us in self._doubted else LEAP_US)
            if trusted_us is not None and trusted_us >= since_us:
                break
            if _count_active(snapshot, since_us, newest_us) >= WITNESSES:
                break
            if (before_us := snapshot.find_newest_us(since_us)) is None:
                break
            self._doubted.add(newest_us)
            newest_us = before_us
        self._trusted_us = newest_us
        return newest_us


def _count_active(snapshot: Snapshot, after_us: int, until_us: int) -> int:
    """Return a lower bound on the number of cases that were active between two times."""
    infos = [info for info in snapshot.list_segments() if info.last_us > after_us]
    if (count := sum(info.last_us <= until_us for info in infos)) >= WITNESSES:
        return count
    logs = ((log.case, find_seen_us(log.events)) for log in snapshot.iter_cases(infos))
    return sum(len(np.unique(case[(us > after_us) & (us <= until_us)])) for case, us in logs)
