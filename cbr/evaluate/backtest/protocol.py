"""Split a log into a past to train on and later cases to test on, without leaking the future.

The cutoff is the 70th percentile of case starts. A method knows the log as it stood then, and is
asked about the cases that began afterwards: at their events, and at arbitrary moments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import Flags, Floats, Ints
from cbr.data.errors import InputError
from cbr.data.log import EventLog
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules

HISTORY_SHARE = 0.7
RIVAL_STATES = 50_000  # about as many events train the rivals
RIVAL_MOMENTS = 20_000  # and at least as many arbitrary moments
WATCHED_CASES = 500
CHECKS = 20  # of a watched case, between its start and its deadline


class Estimates(NamedTuple):
    """A method's answers, with NaN where it has none."""

    p_late: Floats
    remaining_us: Floats  # [query, 3]: the median, then the ends of the 80% range


@dataclass(frozen=True, eq=False)
class Trial:
    """Moments in the lives of finished cases, and the truth about each."""

    cases: Cases
    moments: CaseMoments
    deadline: Deadline

    @staticmethod
    def concat(trials: Sequence[Trial]) -> Trial:
        """Join trials that have different cases and the same deadline."""
        starts = np.cumsum([0, *(len(part.cases.log.case) for part in trials)])
        rows = [part.moments.rows + start for part, start in zip(trials, starts, strict=False)]
        idle_us = np.concatenate([part.moments.idle_us for part in trials])
        cases = Cases.concat([part.cases for part in trials], trials[0].cases.rules)
        return Trial(cases, CaseMoments(np.concatenate(rows), idle_us), trials[0].deadline)

    def __len__(self) -> int:
        return len(self.moments.rows)

    @cached_property
    def case(self) -> Ints:
        return self.cases.log.case[self.moments.rows].astype(np.int64)

    @cached_property
    def prefixes(self) -> Cases:
        """For each moment, its case with the events up to then and no others."""
        return Cases.running(self.cases.log.take_prefixes(self.moments.rows), self.cases.rules)

    @cached_property
    def _is_date(self) -> Flags:
        return self.deadline.is_date(self.cases, self.moments.rows)

    @cached_property
    def elapsed_us(self) -> Ints:
        """The time used.

        Like all times here it leaves out pauses, unless the deadline is a date.
        """
        rows, idle_us = self.moments
        return self.cases.elapsed_us[rows] + idle_us + self.cases.paused_us[rows] * self._is_date

    @cached_property
    def duration_us(self) -> Ints:
        waited_us = self.cases.paused_us[self.cases.last[self.case]]
        return self.cases.duration_us[self.case] + waited_us * self._is_date

    @cached_property
    def left_us(self) -> Ints:
        return self.duration_us - self.elapsed_us

    @cached_property
    def deadline_us(self) -> Floats:
        return self.deadline.allowed_us(self.cases, self.moments.rows)

    @cached_property
    def late(self) -> Flags:
        return self.duration_us > self.deadline_us

    @cached_property
    def undecided(self) -> Flags:
        """Whether the deadline is still ahead, so that lateness is worth predicting."""
        return self.elapsed_us <= self.deadline_us


Method = Callable[[Trial], Estimates]


class Trials(NamedTuple):
    """The three trials for one kind of moment."""

    train: Trial  # what the rivals are trained on
    test: Trial
    watch: Trial  # some test cases from start to deadline, to score alerts


class Split(NamedTuple):
    """A log, divided at a cutoff."""

    cutoff_us: int
    known: Cases  # the log at the cutoff, open cases included
    test: Cases  # the later cases that finished
    unfinished: int  # the later cases that did not, whose outcome is unknown
    deadline: Deadline
    all_cases: Cases  # the whole log, in which queues are counted as of each moment

    def draw_trials(self, size: int) -> dict[str, Trials]:
        """Draw the moments for both kinds of trial, with up to `size` test queries in each."""
        rng, past, test = np.random.default_rng(0), self.known.precedents(), self.test
        share = RIVAL_STATES / (len(past.log.case) - len(past))
        past = past.take(rng.random(len(past)) < share)
        states = len(past.log.case) - len(past)
        lasting = np.flatnonzero(test.duration_us)
        watched = test.take(np.sort(rng.permutation(lasting)[:WATCHED_CASES]))
        drawn = {
            "at_events": (
                _draw_events(past, states, rng),
                _draw_events(test, size, rng),
                _list_events(watched),
            ),
            "at_moments": (
                _draw_moments(past, max(states, RIVAL_MOMENTS), rng),
                _draw_moments(test, size, rng),
                _list_checks(watched, self.deadline.allowed_us(watched, watched.first)),
            ),
        }
        return {
            kind: Trials._make(map(Trial, (past, test, watched), moments, [self.deadline] * 3))
            for kind, moments in drawn.items()
        }


def make_splits(log: EventLog, rules: Rules, count: int) -> Iterator[Split]:
    """Yield splits that share the later cases evenly. All have the first one's deadline."""
    shares, first = np.linspace(HISTORY_SHARE, 1, count + 1).tolist(), None
    for share, until in pairwise(shares):
        current = split_log(log, rules, share, until)
        first = first or current
        yield current._replace(deadline=first.deadline)


def split_log(log: EventLog, rules: Rules, share: float = HISTORY_SHARE, until: float = 1) -> Split:
    """Split at the quantile `share` of the case starts, and test up to the quantile `until`."""
    start_us = log.time_us[log.offsets[:-1]]
    since_us = np.ceil(np.quantile(start_us - start_us.min(), [share, until])).astype(np.int64)
    cutoff_us, until_us = (since_us + start_us.min()).tolist()
    known = Cases.at(log, rules, cutoff_us - 1)
    known = replace(known, label=np.full(len(known), -1, np.int8))  # lateness goes by time alone
    end_us = int(log.time_us.max()) if rules.quiet_after else FOREVER
    is_later = (start_us >= cutoff_us) & ((start_us < until_us) | (until == 1))
    later = Cases.at(log.take(is_later), rules, end_us)
    past, test = known.precedents(), later.precedents()
    if not past.duration_us.any() or not test.duration_us.any():
        raise InputError(
            f"the log is too short to backtest: {len(past):,} cases finished before the cutoff and "
            f"{len(test):,} began and finished after it; both need cases that took some time"
        )
    deadline = Deadline.parse(rules, None)
    usual_us = deadline.usual_us or max(1, int(np.quantile(past.duration_us, 0.75)))
    deadline = replace(deadline, usual_us=usual_us)
    world = Cases.at(log, rules, end_us)
    return Split(cutoff_us, known, test, int((~later.finished).sum()), deadline, world)


class CaseMoments(NamedTuple):
    """Moments in the lives of cases. Each is an event's row, and the idle time since that event."""

    rows: Ints
    idle_us: Ints


def _draw_events(cases: Cases, size: int, rng: np.random.Generator) -> CaseMoments:
    """Draw distinct events, but never the one that finishes a case."""
    rows = np.sort(rng.permutation(np.delete(np.arange(len(cases.log.case)), cases.last))[:size])
    return CaseMoments(rows, np.zeros(len(rows), np.int64))


def _draw_moments(cases: Cases, size: int, rng: np.random.Generator) -> CaseMoments:
    """Draw evenly from all the time that cases were waiting, which is what a dashboard shows."""
    wait_us = cases.wait_us
    rows = np.sort(rng.choice(len(wait_us), size, p=wait_us / wait_us.sum(dtype=np.float64)))
    return CaseMoments(rows, (rng.random(size) * wait_us[rows]).astype(np.int64))


def _list_events(cases: Cases) -> CaseMoments:
    """List each case's events before its last, but at most 100, since each prefix is copied."""
    rows = np.delete(np.arange(len(cases.log.case)), cases.last)
    rows = rows[rows - cases.first[cases.log.case[rows]] < 100]
    return CaseMoments(rows, np.zeros(len(rows), np.int64))


def _list_checks(cases: Cases, deadline_us: Floats) -> CaseMoments:
    """List evenly spaced moments from each case's start to its deadline, while it is open."""
    elapsed_us = (deadline_us[:, None] * np.arange(CHECKS) / CHECKS).astype(np.int64)
    case, check = np.nonzero(elapsed_us < cases.duration_us[:, None])
    elapsed_us, rows = elapsed_us[case, check], cases.first[case]
    while (later := cases.elapsed_us[rows + 1] <= elapsed_us).any():
        rows = rows + later
    return CaseMoments(rows, elapsed_us - cases.elapsed_us[rows])
