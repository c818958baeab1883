"""Split a log into a past to train on and later cases to test on, without leaking the future.

The cutoff is the 70th percentile of case starts. A method knows the log as it stood then, and is
asked about the cases that began afterwards: at their events, and at arbitrary moments. Cases that
are still open at the log's end count too, wherever their outcome is known.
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
from cbr.data.columns import Flags, Floats, Ints, is_in, to_arrow
from cbr.data.errors import InputError
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.merge.snapshots import find_newest_seen_us
from cbr.measures.measure import dormant_after_us
from cbr.sla.clock import FOREVER, now_us
from cbr.sla.rules import Rules

HISTORY_SHARE = 0.7
RIVAL_EVENTS = 50_000  # about as many events train the rivals
RIVAL_MOMENTS = 20_000  # and at least as many arbitrary moments
WATCHED_CASES = 500
CHECKS = 40  # of a watched case between its start and its deadline, besides those around events
CHECKED_EVENTS = 100  # of one case at most, since each prefix is copied


class Estimates(NamedTuple):
    """A method's answers, with NaN where it has none."""

    p_late: Floats
    remaining_us: Floats  # [query, 3]: the median, then the ends of the 80% range


@dataclass(frozen=True, eq=False)
class Trial:
    """Moments in the lives of cases, and what a log that ends at `end_us` knows about each."""

    cases: Cases
    moments: CaseMoments
    deadline: Deadline
    end_us: int

    @staticmethod
    def concat(trials: Sequence[Trial]) -> Trial:
        """Join trials that have different cases and the same deadline and end."""
        starts = np.cumsum([0, *(len(part.cases.log.case) for part in trials)])
        rows = [part.moments.rows + start for part, start in zip(trials, starts, strict=False)]
        idle_us = np.concatenate([part.moments.idle_us for part in trials])
        cases = Cases.concat([part.cases for part in trials], trials[0].cases.rules)
        return replace(trials[0], cases=cases, moments=CaseMoments(np.concatenate(rows), idle_us))

    def __len__(self) -> int:
        return len(self.moments.rows)

    def take(self, chosen: Flags) -> Trial:
        return replace(self, moments=CaseMoments._make(x[chosen] for x in self.moments))

    @cached_property
    def ended(self) -> Flags:
        """Whether the case has finished. If not, its duration and time left are lower bounds."""
        return self.cases.finished[self.case]

    @cached_property
    def case(self) -> Ints:
        return self.cases.log.case[self.moments.rows].astype(np.int64)

    @cached_property
    def prefixes(self) -> Cases:
        """For each moment, its case with the events up to then and no others."""
        return Cases.running(self.cases.log.take_prefixes(self.moments.rows), self.cases.rules)

    @cached_property
    def is_due_at_date(self) -> Flags:
        return self.deadline.is_date(self.cases, self.moments.rows)

    @cached_property
    def elapsed_us(self) -> Ints:
        """The time used.

        Like all times here it leaves out pauses, unless the deadline is a date.
        """
        rows, idle_us = self.moments
        return (
            self.cases.elapsed_us[rows] + idle_us + self.cases.paused_us[rows] * self.is_due_at_date
        )

    @cached_property
    def duration_us(self) -> Ints:
        cases = self.cases
        silence_us, idle_us = _open_times_us(cases, self.end_us)
        waited_us = cases.paused_us[cases.last] + silence_us - idle_us
        return (cases.duration_us + idle_us)[self.case] + waited_us[self.case] * self.is_due_at_date

    @cached_property
    def seen_open_us(self) -> Ints:
        """How long the case seemed open. One that inactivity ended did so for that much longer."""
        cases = self.cases
        is_counted = ~cases.paused[cases.last[self.case]] | self.is_due_at_date
        is_quiet = cases.ended_quietly[self.case] & is_counted
        return self.duration_us + (cases.rules.quiet_us or 0) * is_quiet

    @cached_property
    def watched_us(self) -> Ints:
        """The longest time left that the log could show."""
        cases, (rows, idle_us) = self.cases, self.moments
        end_us = cases.clocks.read(np.full(len(cases), self.end_us)) - (cases.rules.quiet_us or 0)
        return np.asarray(end_us[self.case] - cases.worked_us[rows] - idle_us)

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

    @cached_property
    def scored(self) -> Flags:
        """Whether lateness is undecided at the moment, and known by the log's end.

        If any answer is missing, the cases that fall due after the end are all left out, since only
        the quick ones among them have an answer.
        """
        is_known = self.undecided & (self.ended | self.late)
        if (is_known == self.undecided).all():
            return is_known
        return is_known & (self.deadline_us - self.elapsed_us <= self.watched_us)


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
    test: Cases  # the later cases, open ones included
    deadline: Deadline
    all_cases: Cases  # the whole log, in which queues are counted as of each moment
    end_us: int  # of the log
    training: Cases  # like `known`, under `Rules.for_training`

    def draw_trials(self, size: int) -> dict[str, Trials]:
        """Draw the moments for both kinds of trial, with up to `size` test queries in each."""
        rng, known, test = np.random.default_rng(0), self.known, self.test
        dormant_us = dormant_after_us(known.precedents()) or 0
        share = RIVAL_EVENTS / (known.log.lengths - 1)[known.finished & known.whole].sum()
        known = known.take(known.whole & (rng.random(len(known)) < share))
        train, test_all = self._at_starts(known, self.cutoff_us), self._at_starts(test, self.end_us)
        candidates = np.flatnonzero(test_all.scored & (test_all.seen_open_us > 0))
        chosen = np.sort(rng.permutation(candidates)[:WATCHED_CASES])
        watch = self._at_starts(test.take(chosen), self.end_us)
        events = _list_nonfinal_events(known)
        drawn = {
            "at_events": (
                _at_events(events),
                _at_events(np.sort(rng.permutation(_list_nonfinal_events(test))[:size])),
                _at_events(_list_checked_events(watch.cases)),
            ),
            "at_moments": (
                _draw_moments(train, dormant_us, max(len(events), RIVAL_MOMENTS), rng),
                _draw_moments(test_all, dormant_us, size, rng),
                _list_checks(watch),
            ),
        }
        return {
            kind: Trials._make(
                replace(trial, moments=moments)
                for trial, moments in zip((train, test_all, watch), all_moments, strict=True)
            )
            for kind, all_moments in drawn.items()
        }

    def _at_starts(self, cases: Cases, end_us: int) -> Trial:
        return Trial(cases, _at_events(cases.first), self.deadline, end_us)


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
    end_us = find_newest_seen_us(log.events, now_us()) or int(log.time_us.max())
    all_cases = Cases.at(log, rules, end_us if rules.quiet_after else FOREVER)
    is_later = (start_us >= cutoff_us) & ((start_us < until_us) | (until == 1))
    test = all_cases.take(
        all_cases.whole & is_in(all_cases.case_ids, log.ids.filter(to_arrow(is_later)))
    )
    past = known.precedents()
    if not past.duration_us.any() or not test.precedents().duration_us.any():
        raise InputError(
            f"the log is too short to backtest: {len(past):,} cases finished before the cutoff and "
            f"{int(test.finished.sum()):,} began and finished after it; both need cases that took "
            "some time"
        )
    deadline = Deadline.parse(rules, None)
    usual_us = deadline.usual_us or max(1, int(np.quantile(past.duration_us, 0.75)))
    deadline = replace(deadline, usual_us=usual_us)
    training = known
    if rules.scope and rules.scope.where:
        training = Cases.at(log, rules.for_training(), cutoff_us - 1)
        all_cases = Cases.at(log, training.rules, end_us if rules.quiet_after else FOREVER)
    return Split(cutoff_us, known, test, deadline, all_cases, max(end_us, cutoff_us), training)


class CaseMoments(NamedTuple):
    """Moments in the lives of cases. Each is an event's row, and the idle time since that event."""

    rows: Ints
    idle_us: Ints


def _open_times_us(cases: Cases, end_us: int) -> tuple[Ints, Ints]:
    """Return how long each open case is known to have gone on silently, with and without pauses.

    If silence ends cases, an open one may yet turn out to have ended at its last event.
    """
    silence_us = np.maximum(cases.silence_us(end_us), 0) * (not cases.rules.quiet_after)
    return silence_us, np.minimum(silence_us, cases.until_pause_us)


def _list_nonfinal_events(cases: Cases) -> Ints:
    """List all events but those that finish a case."""
    return np.delete(np.arange(len(cases.log.case)), cases.last[cases.finished])


def _at_events(rows: Ints) -> CaseMoments:
    return CaseMoments(rows, np.zeros(len(rows), np.int64))


def _draw_moments(
    starts: Trial, dormant_us: int, size: int, rng: np.random.Generator
) -> CaseMoments:
    """Draw evenly from all the time that cases were waiting, which is what a dashboard shows.

    `starts` has a moment at the start of each case. An open case is left once it is dormant.
    """
    cases, wait_us = starts.cases, starts.cases.wait_us.copy()
    awake_us = np.fmax(starts.deadline_us - cases.duration_us, dormant_us)
    wait_us[cases.last] = np.minimum(_open_times_us(cases, starts.end_us)[1], awake_us)
    rows = np.sort(rng.choice(len(wait_us), size, p=wait_us / wait_us.sum(dtype=np.float64)))
    return CaseMoments(rows, (rng.random(size) * wait_us[rows]).astype(np.int64))


def _list_checked_events(cases: Cases) -> Ints:
    rows = np.union1d(_list_nonfinal_events(cases), cases.last[cases.ended_quietly])
    return rows[rows - cases.first[cases.log.case[rows]] < CHECKED_EVENTS]


def _list_checks(starts: Trial) -> CaseMoments:
    """List the moments at which to check cases, so that alerts come as they would in a monitor.

    A monitor checks all the time. The chance jumps at an event, and mostly grows while a case
    waits. So a check after each event, and one just before the next or the deadline, find the same
    alerts. Evenly spaced checks tell when they came.
    """
    cases, is_dated = starts.cases, starts.is_due_at_date
    # The time that counts against a date includes the pauses.
    used_us = cases.elapsed_us + cases.paused_us * is_dated[cases.log.case]
    until_us = np.roll(used_us, -1)
    until_us[cases.last] = starts.seen_open_us

    events = _list_checked_events(cases)
    events = events[used_us[events] <= starts.deadline_us[cases.log.case[events]]]
    last_us = np.minimum(until_us[events], starts.deadline_us[cases.log.case[events]]) - SECOND
    last_idle_us = np.maximum(last_us - used_us[events], 0).astype(np.int64)

    even_us = (starts.deadline_us[:, None] * np.arange(CHECKS) / CHECKS).astype(np.int64)
    case, check = np.nonzero(even_us < starts.seen_open_us[:, None])
    even_us, rows = even_us[case, check], cases.first[case]
    while (is_later := until_us[rows] <= even_us).any():
        rows = rows + is_later
    idle_us = np.concatenate([0 * events, last_idle_us, even_us - used_us[rows]])
    return CaseMoments(*np.unique([np.concatenate([events, events, rows]), idle_us], axis=1))
