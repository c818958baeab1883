"""Cases as they stand at a moment under the rules: open or finished, and their times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Flags, Ints, from_codes, map_values, to_arrow, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import match_column
from cbr.data.log import CATEGORY, PAUSED, EventLog
from cbr.data.profiles.vocabulary import is_comment
from cbr.sla.calendars import CaseClocks
from cbr.sla.clock import FOREVER
from cbr.sla.conditions import all_hold, find_column
from cbr.sla.rules import CLASSES, Rules, Sla

from .cycles import find_cycles, flag_stops, to_case_ids
from .endings import find_endings, is_end
from .implied_events import CREATED, with_implied_events
from .steps import has_listed_status, has_values, is_activity, is_current

_LABELS = {name: i for i, name in enumerate(CLASSES)} | {"no delay": 0}


@dataclass(frozen=True, eq=False)
class Cases:
    """An event log with what the rules make of each case.

    Durations are those of the SLA: working time without pauses. An array's docstring says whether
    it has an entry for each case or for each event.

    Attributes:
        log: The events up to the moment, and from the start of each case's clock to its stop.
    """

    log: EventLog
    rules: Rules
    finished: Flags
    label: NDArray[np.int8]  # a place in CLASSES, or -1
    whole: Flags  # not cut off by an export's window, nor discarded; only these can be precedents
    discarded: Flags  # merged, cancelled and the like, so that it neither met nor missed its SLA

    @staticmethod
    def at(log: EventLog, rules: Rules, now_us: int, running: bool = False) -> Cases:
        """Return the cases of a log as they stood at a moment, without those yet to begin.

        If the rules name no end, each case ends with its last event, unless `running` is set.
        """
        if not len(log):
            return Cases.running(log, rules)
        log = with_implied_events(log, rules)
        if not (is_past := log.time_us[log.offsets[1:] - 1] <= now_us).all():
            is_past = is_past[log.time_us[log.offsets[:-1]] <= now_us]
            log = log.filter(log.time_us <= now_us)
        last, finished, discarded = find_endings(log, rules, now_us)
        if not rules.has_ends:
            finished = is_past & (not running)
        whole = ~discarded & _has_usual_start(log, rules) if rules.start else ~discarded
        cases = Cases(
            _cut_after(log, last), rules, finished, read_labels(log, rules), whole, discarded
        )
        return cases._restrict_to(rules.scope) if rules.scope else cases

    def _restrict_to(self, sla: Sla) -> Cases:
        """Return a case for each cycle of a named SLA that applies, from its start to its stop."""
        if not (sla.begin or sla.to or sla.where):
            return self
        cycles, log = find_cycles(self.log, sla, self.finished), self.log

        def values_at_stop(name: str) -> pa.Array:
            column = find_column(name, log.attributes) or name
            return from_codes(log.latest_codes(column)[cycles.last], log.names(column))

        applies = all_hold(sla.conditions, values_at_stop, len(cycles.case))
        case, first, last = (rows[applies] for rows in (cycles.case, cycles.first, cycles.last))
        log = log.take_ranges(cycles.ids.filter(to_arrow(applies)), first, last)
        if (
            sla.begin and self.rules.pause
        ):  # whether a first event pauses can depend on earlier ones
            marks = np.full(len(log.case), -1, np.int32)
            marks[log.offsets[:-1]] = self.paused[first]
            log = log.with_column(PAUSED, from_codes(marks, to_strings(["no", "yes"])))
        finished, *others = (column[case] for column in self.columns)
        return Cases(log, self.rules, finished | cycles.is_stopped[applies], *others)

    @staticmethod
    def running(log: EventLog, rules: Rules) -> Cases:
        """Treat every case as open and unlabelled, as when scoring prefixes of past cases."""
        finished = np.zeros(len(log), np.bool_)
        return Cases(log, rules, finished, np.full(len(log), -1, np.int8), ~finished, finished)

    @staticmethod
    def concat(parts: Sequence[Cases], rules: Rules) -> Cases:
        finished = np.concatenate([np.empty(0, np.bool_), *(part.finished for part in parts)])
        label = np.concatenate([np.empty(0, np.int8), *(part.label for part in parts)])
        whole = np.concatenate([np.empty(0, np.bool_), *(part.whole for part in parts)])
        discarded = np.concatenate([np.empty(0, np.bool_), *(part.discarded for part in parts)])
        log = EventLog.concat([part.log for part in parts])
        return Cases(log, rules, finished, label, whole, discarded)

    def __len__(self) -> int:
        return len(self.log)

    def take(self, cases: NDArray[Any]) -> Cases:
        """Select cases by their numbers, or by a flag for each."""
        return Cases(self.log.take(cases), self.rules, *(flags[cases] for flags in self.columns))

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """The arrays that have an entry for each case."""
        return self.finished, self.label, self.whole, self.discarded

    def trimmed(self) -> Cases:
        """Drop the text values that none of these cases uses."""
        return replace(self, log=self.log.trim_dictionaries())

    def slice(self, start: int, stop: int) -> Cases:
        log = self.log.slice(start, stop)
        return Cases(log, self.rules, *(flags[start:stop] for flags in self.columns))

    @cached_property
    def first(self) -> Ints:
        """The row of each case's first event."""
        return self.log.offsets[:-1]

    @cached_property
    def last(self) -> Ints:
        """The row of each case's last event."""
        return self.log.offsets[1:] - 1

    @cached_property
    def clocks(self) -> CaseClocks:
        return CaseClocks(*self.rules.calendars.assign(self.log))

    @cached_property
    def worked_us(self) -> Ints:
        """For each event, the reading of its case's calendar, which pauses do not stop."""
        return self.clocks.read(self.log.time_us, self.log)

    @cached_property
    def paused(self) -> Flags:
        """For each event, whether the clock stands from it until the next event."""
        log, names = self.log, self.rules.pause
        if not names:
            return np.zeros(len(log.case), np.bool_)
        by_value = has_listed_status(log, names) | has_values(log, names)
        paused = is_activity(log, names) | (by_value & is_current(log))
        if PAUSED in log.events.column_names:
            is_marked = log.codes(PAUSED) >= 0
            paused[is_marked] = map_values(log.column(PAUSED), "yes".__eq__, False)[is_marked]
        is_neutral = is_activity(log, self.rules.keep_paused) | has_values(
            log, self.rules.keep_paused, True
        )
        if self.rules.profile:
            is_neutral |= map_values(log.column("activity"), is_comment, False) & (
                log.codes(CATEGORY) < 0
            )
        is_neutral[self.first] = False
        if not (is_neutral := is_neutral & ~paused).any():
            return paused
        return paused[np.maximum.accumulate(np.where(is_neutral, 0, np.arange(len(paused))))]

    @cached_property
    def is_end(self) -> Flags:
        """For each event, whether it ends its case, even if the case was reopened later."""
        return is_end(self.log, self.rules)

    @cached_property
    def ended_quietly(self) -> Flags:
        """For each case, whether it finished by inactivity rather than by an event."""
        if not self.rules.quiet_us:
            return np.zeros(len(self), np.bool_)
        return self.finished & ~(self.is_end[self.last] | self.is_stopped)

    @cached_property
    def is_stopped(self) -> Flags:
        """For each case, whether its last event is one that stops a named SLA's clock."""
        if not self.rules.scope:
            return np.zeros(len(self), np.bool_)
        return flag_stops(self.log, self.rules.scope)[self.last]

    @cached_property
    def case_ids(self) -> pa.StringArray:
        """The ids that users know. Several cycles of one case have the same."""
        return to_case_ids(self.log.ids) if self.rules.repeats else self.log.ids

    @cached_property
    def cycle_us(self) -> Ints:
        """For each case, what tells it from the other cycles of that case: its start, or else 0."""
        return self.log.time_us[self.first] * self.rules.repeats

    @cached_property
    def paused_us(self) -> Ints:
        """For each event, the working time that its case had spent in pauses."""
        if not self.rules.pause:
            return np.zeros(len(self.log.case), np.int64)
        pause_us = np.diff(self.worked_us, append=0) * self.paused
        pause_us[self.last] = 0
        total_us = np.cumsum(pause_us) - pause_us
        return total_us - np.repeat(total_us[self.first], self.log.lengths)

    @cached_property
    def reading_us(self) -> Ints:
        """For each event, the reading of the SLA's clock, which stands during pauses."""
        return self.worked_us - self.paused_us if self.rules.pause else self.worked_us

    @cached_property
    def elapsed_us(self) -> Ints:
        """For each event, the time since its case began."""
        return self.reading_us - np.repeat(self.reading_us[self.first], self.log.lengths)

    @cached_property
    def duration_us(self) -> Ints:
        """For each case, the time from its first event to its last."""
        return self.reading_us[self.last] - self.reading_us[self.first]

    @cached_property
    def wait_us(self) -> Ints:
        """For each event, the time until the next one of its case; 0 for the last."""
        wait_us = np.diff(self.reading_us, append=0)
        wait_us[self.last] = 0
        return wait_us

    def silence_us(self, now_us: int) -> Ints:
        """Return each open case's working time since its last event; 0 if finished."""
        now_worked_us = self.clocks.read(np.full(len(self), now_us))
        return np.where(self.finished, 0, now_worked_us - self.worked_us[self.last])

    def idle_us(self, now_us: int) -> Ints:
        """Return each case's time since its last event that counts towards the SLA."""
        return np.minimum(self.silence_us(now_us), self.until_pause_us)

    @cached_property
    def until_pause_us(self) -> Ints:
        """For each case, 0 if it is paused, and otherwise `FOREVER`."""
        return np.where(self.paused[self.last], 0, FOREVER)

    def local_after_us(self, rows: Ints, idle_us: Ints) -> Ints:
        """Return the local times that lie `idle_us` of working time after events."""
        case = self.log.case[rows]
        return self.clocks.local_us(self.clocks.time_at(self.worked_us[rows] + idle_us, case), case)

    def ended_since(self, since_us: int) -> Cases:
        """Select the cases that finished at or after a time."""
        return self.take(self.finished & (self.log.time_us[self.last] >= since_us))

    def precedents(self) -> Cases:
        """Select the finished cases that can serve as precedents."""
        return self.take(self.finished & self.whole)


def _has_usual_start(log: EventLog, rules: Rules) -> Flags:
    """Flag the cases whose first step, or first after an implied creation, is a `start`."""
    first, is_start = log.offsets[:-1], is_activity(log, rules.start)
    second = np.minimum(first + 1, log.offsets[1:] - 1)
    is_implied = is_activity(log, [CREATED])[first] & bool(rules.profile)
    return is_start[first] | (is_implied & is_start[second])


def _cut_after(log: EventLog, last: Ints) -> EventLog:
    if (last == log.offsets[1:] - 1).all():
        return log
    return log.filter(np.arange(len(log.case)) <= last[log.case])


def is_label(text: str) -> bool:
    return text.strip().lower() in _LABELS


def read_labels(log: EventLog, rules: Rules) -> NDArray[np.int8]:
    """Return each case's latest label as a position in `CLASSES`, or -1."""
    column = match_column(rules.label, log.attributes) if rules.label else None
    if column is None:
        return np.full(len(log), -1, np.int8)
    codes, names = log.latest_codes(column)[log.offsets[1:] - 1], log.names(column).to_pylist()
    classes = [_LABELS.get(name.strip().lower(), -2) for name in names]
    label = np.array([*classes, -1], np.int8)[codes]
    if len(wrong := np.flatnonzero(label == -2)):
        raise InputError(
            f"case {log.ids[wrong[0]].as_py()!r}",
            f" has {names[codes[wrong[0]]]!r} in the ",
            Option("label"),
            f" column {column!r}, which may hold only {', '.join(CLASSES)}",
        )
    return label
