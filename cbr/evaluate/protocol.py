"""Replay a log's past without a leak from its future.

The cutoff is the 70th percentile of case starts. A method knows the log as it stood then, and is
asked about the cases that began afterwards: at their events, and at arbitrary moments.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..cases import Cases
from ..clock import FOREVER
from ..data.columns import Flags, Floats, Ints
from ..data.errors import InputError
from ..data.log import EventLog
from ..deadlines import Deadline
from ..measures.samples import Moments, at_events, at_moments
from ..rules import Rules

HISTORY_SHARE = 0.7


class Forecast(NamedTuple):
    """A method's answers. NaN where it has none."""

    p_late: Floats
    remaining_us: Floats  # [query, 3]: the middle, then the ends of the 80% range


@dataclass(frozen=True, eq=False)
class Trial:
    """Moments in the lives of finished cases, and the truth about each."""

    cases: Cases
    moments: Moments
    deadline: Deadline

    def __len__(self) -> int:
        return len(self.moments.rows)

    @cached_property
    def case(self) -> Ints:
        return self.cases.log.case[self.moments.rows].astype(np.int64)

    @cached_property
    def seen(self) -> Cases:
        """For each moment, its case with the events up to then and no others."""
        log = self.cases.log.prefixes(self.moments.rows)
        return Cases(
            log, self.cases.rules, np.zeros(len(log), np.bool_), np.full(len(log), -1, np.int8)
        )

    @cached_property
    def elapsed_us(self) -> Ints:
        return self.cases.elapsed_us[self.moments.rows] + self.moments.idle_us

    @cached_property
    def duration_us(self) -> Ints:
        return self.cases.duration_us[self.case]

    @cached_property
    def deadline_us(self) -> Floats:
        return self.deadline.of(self.cases, self.moments.rows)

    @cached_property
    def late(self) -> Flags:
        return self.duration_us > self.deadline_us

    @cached_property
    def undecided(self) -> Flags:
        """Once the deadline has passed there is nothing to predict about lateness."""
        return self.elapsed_us <= self.deadline_us


class Split(NamedTuple):
    cutoff_us: int
    known: Cases  # the log at the cutoff, open cases included
    test: Cases  # the later cases that finished
    unfinished: int  # later cases that did not, so that their outcome is unknown
    deadline: Deadline

    def trials(self, size: int) -> dict[str, Trial]:
        draws = {"at_events": at_events, "at_moments": at_moments}
        return {
            name: Trial(self.test, draw(self.test, size, np.random.default_rng(1)), self.deadline)
            for name, draw in draws.items()
        }


def split(log: EventLog, rules: Rules) -> Split:
    start_us = log.time_us[log.offsets[:-1]]
    cutoff_us = int(np.ceil(np.quantile(start_us - start_us.min(), HISTORY_SHARE))) + int(
        start_us.min()
    )
    known = Cases.at(log, rules, cutoff_us - 1)
    end_us = int(log.time_us.max()) if rules.quiet_after else FOREVER
    later = Cases.at(log.take(start_us >= cutoff_us), rules, end_us)
    past, test = known.precedents(), later.precedents()
    if not past.duration_us.any() or not test.duration_us.any():
        raise InputError(
            f"the log is too short to backtest: {len(past):,} cases finished before the cutoff and "
            f"{len(test):,} began and finished after it; both need cases that took some time"
        )
    deadline = Deadline.parse(rules, max(1, int(np.quantile(past.duration_us, 0.75))))
    deadline.check(log.attributes)
    return Split(cutoff_us, known, test, int((~later.finished).sum()), deadline)
