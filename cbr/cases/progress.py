"""How far cases have come at a moment: the time that they have used, and the time allowed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cbr.data.columns import TIME, Flags, Floats, Ints, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.data.log import SNAPSHOT
from cbr.data.merge.snapshots import SnapshotVersions

from .cases import Cases
from .deadlines import Deadline

_LAST_US = 253_402_300_799 * SECOND  # the end of the year 9999


@dataclass(frozen=True, eq=False)
class CaseProgress:
    """Cases at the moment of a forecast, measured against their deadlines.

    Attributes:
        silence_us: For each case, the working time from its last event to the moment.
        now_us: The moment, if all cases share one.
    """

    cases: Cases
    silence_us: Ints
    deadline: Deadline
    now_us: int | None = None  # where all stand at one moment

    @staticmethod
    def at(cases: Cases, now_us: int | None, deadline: Deadline) -> CaseProgress:
        """Measure cases at a moment. With None, each is measured at its last event."""
        silence_us = np.zeros(len(cases), np.int64) if now_us is None else cases.silence_us(now_us)
        return CaseProgress(cases, silence_us, deadline, now_us)

    @cached_property
    def at_us(self) -> Ints:
        """Each case's moment."""
        if self.now_us is None:
            return moments_us(self.cases, self.cases.last, self.silence_us)
        return np.full(len(self.cases), self.now_us)

    @cached_property
    def paused(self) -> Flags:
        """For each case, whether its clock stands at the moment."""
        if not self.cases.rules.pause:
            return np.zeros(len(self.cases), np.bool_)
        return (self.silence_us >= self.cases.until_pause_us) & ~self.cases.finished

    @cached_property
    def idle_us(self) -> Ints:
        """For each case, the time since its last event that counts towards the SLA."""
        if not self.cases.rules.pause:
            return self.silence_us
        return np.minimum(self.silence_us, self.cases.until_pause_us)

    @cached_property
    def paused_us(self) -> Ints:
        """For each case, the working time that it has spent in pauses."""
        if not self.cases.rules.pause:
            return np.zeros(len(self.cases), np.int64)
        return self.cases.paused_us[self.cases.last] + self.silence_us - self.idle_us

    @cached_property
    def is_due_at_date(self) -> Flags:
        """For each case, whether it is due at a date, which no pause moves."""
        return self.deadline.is_date(self.cases)

    @cached_property
    def elapsed_us(self) -> Floats:
        """The time that counts against the deadline."""
        counted_us = self.cases.duration_us + self.idle_us
        return (counted_us + self.paused_us * self.is_due_at_date).astype(np.float64)

    @cached_property
    def deadline_us(self) -> Floats:
        return self.deadline.allowed_us(self.cases)

    @cached_property
    def due_in_us(self) -> Floats:
        """For each case, the working time until its deadline, without further pauses.

        It is negative for an overdue case, and then includes the pauses since the breach.
        """
        cases, log = self.cases, self.cases.log
        due_in_us = self.deadline_us - self.elapsed_us
        if not cases.rules.pause or not len(cases):
            return due_in_us
        within = cases.elapsed_us <= self.deadline_us[log.case]
        row = cases.first + np.maximum(np.add.reduceat(within, cases.first, dtype=np.int64) - 1, 0)
        later_us = self.paused_us - cases.paused_us[row]
        return due_in_us - later_us * ((due_in_us < 0) & ~self.is_due_at_date)

    @cached_property
    def is_exact(self) -> bool:
        """False if the cases may seem later than they are, as a list hides past pauses.

        That is so if most cases were listed only once, or a breach lies in the unseen past of such
        a case.
        """
        cases, log = self.cases, self.cases.log
        scope = cases.rules.scope
        needs_history = cases.rules.pause or (scope and (scope.begin or scope.to))
        if not (needs_history and len(cases) and SNAPSHOT in log.events.column_names):
            return True
        version_us = SnapshotVersions.from_column(log.column(SNAPSHOT)).time_us
        first_us, last_us = (x.reduceat(version_us, cases.first) for x in (np.minimum, np.maximum))
        start_us = log.time_us[cases.first]
        is_unseen = (
            (first_us == last_us) & (first_us > start_us) & ~self.is_due_at_date & ~cases.discarded
        )
        unseen_us = cases.clocks.read(np.maximum(first_us, start_us)) - cases.worked_us[cases.first]
        late_us = self.elapsed_us - self.deadline_us
        is_doubtful = is_unseen & (late_us > 0) & (late_us <= unseen_us)
        return not (is_doubtful.any() or is_unseen.mean() > 0.5)

    def time_after(self, working_us: Floats, earliest_us: Ints) -> pa.TimestampArray:
        """Return the times that lie so much working time after the moment; null for NaN.

        After hours, a running case with no time left has until work resumes. So its time is then
        the next opening, and not the last closing, which has passed.
        """
        known = ~np.isnan(working_us)
        reading_us = self._worked_us + np.where(known, working_us, 0).astype(np.int64)
        time_us = np.maximum(self.cases.clocks.time_at(reading_us), earliest_us)
        at_limit = np.flatnonzero((working_us >= 0) & (working_us < 1) & ~self.cases.finished)
        if len(at_limit) and len(rows := at_limit[time_us[at_limit] < self.at_us[at_limit]]):
            time_us[rows] = self.cases.clocks.time_at(reading_us[rows] + 1, rows) - 1
        return to_arrow(np.minimum(time_us, _LAST_US, out=time_us), known).view(TIME)

    @cached_property
    def _worked_us(self) -> Ints:
        """The reading of each case's calendar at the moment."""
        return self.cases.worked_us[self.cases.last] + self.silence_us


def moments_us(cases: Cases, rows: Ints, silence_us: Ints) -> Ints:
    """Return the times that lie so much working time after these events."""
    later_us = cases.clocks.time_at(cases.worked_us[rows] + silence_us, cases.log.case[rows])
    return np.where(silence_us > 0, later_us, cases.log.time_us[rows])
