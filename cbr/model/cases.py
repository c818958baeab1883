"""Cases as they stand at a moment, under the rules: finished or not, and with which label."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Flags, Ints, places, strings, trimmed
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named, key
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge.snapshots import updated_us
from cbr.data.text import spaced

from .calendars import Clocks
from .clock import FOREVER
from .conditions import Condition, all_hold, column_of, latest_values
from .rules import CLASSES, Rules
from .slas import Sla

# An event in one of these phases says that its activity is not over, so it ends no case.
_UNDER_WAY = re.compile(
    "(re)?(schedul|assign|start|resum|suspend|paus|plann?|queu|creat|offer|allocat|enabl|activat)"
    "(e|ed|ing)?|beg[iau]n|inprogress|inprocess|running|active|ongoing|pending|waiting|onhold|ready"
    "|open(not)?running.*"
)
_LABELS = {name: i for i, name in enumerate(CLASSES)} | {"no delay": 0}


@dataclass(frozen=True, eq=False)
class Cases:
    """`log` holds no event after the moment, and none from outside its case's clock.

    Durations are those of the SLA: working time, without pauses.
    """

    log: EventLog
    rules: Rules
    finished: Flags
    label: NDArray[np.int8]  # a place in CLASSES, or -1
    whole: Flags  # begins as `start` says, and so was not cut off by an export's window

    @staticmethod
    def at(log: EventLog, rules: Rules, now_us: int, running: bool = False) -> Cases:
        """Cases that have not begun are left out. `running` says that, where the rules name no
        way to end, the cases are still open; otherwise each ends with its last event."""
        if not len(log):
            return Cases.running(log, rules)
        if not (over := log.time_us[log.offsets[1:] - 1] <= now_us).all():
            over = over[log.time_us[log.offsets[:-1]] <= now_us]
            log = log.filter(log.time_us <= now_us)
        last, finished = ending(log, rules, now_us)
        if not rules.has_ends:
            finished = over & (not running)
        label = labels(log, rules)
        whole = np.ones(len(log), np.bool_)
        if rules.start:
            whole = is_activity(log, rules.start)[log.offsets[:-1]]
        cases = Cases(_until(log, last), rules, finished, label, whole)
        return cases._within(rules.scope) if rules.scope else cases

    def _within(self, sla: Sla) -> Cases:
        """The cases to which a named SLA applies, each from its start to its stop."""
        log, first = self.log, self.first
        if sla.begin:
            first = _first_of(log, is_activity(log, sla.begin))
        stops = is_end(log, sla.to) & (
            np.arange(len(log.case)) >= first[log.case] + bool(sla.begin)
        )
        stop = _first_of(log, stops)
        log = _until(log, np.where(stop < 0, self.last, stop))
        applies = (first >= 0) & all_hold(sla.conditions, partial(latest_values, log), len(log))
        cases = replace(self, log=log, finished=self.finished | (stop >= 0)).take(applies)
        return replace(cases, log=cases.log.after((first - self.first)[applies]))

    @staticmethod
    def running(log: EventLog, rules: Rules) -> Cases:
        """All open and unlabelled, as the prefixes of past cases are when they are asked about."""
        finished = np.zeros(len(log), np.bool_)
        return Cases(log, rules, finished, np.full(len(log), -1, np.int8), ~finished)

    @staticmethod
    def concat(parts: Sequence[Cases], rules: Rules) -> Cases:
        finished = np.concatenate([np.empty(0, np.bool_), *(part.finished for part in parts)])
        label = np.concatenate([np.empty(0, np.int8), *(part.label for part in parts)])
        whole = np.concatenate([np.empty(0, np.bool_), *(part.whole for part in parts)])
        return Cases(EventLog.concat([part.log for part in parts]), rules, finished, label, whole)

    def __len__(self) -> int:
        return len(self.log)

    def take(self, cases: NDArray[Any]) -> Cases:
        return Cases(
            self.log.take(cases),
            self.rules,
            self.finished[cases],
            self.label[cases],
            self.whole[cases],
        )

    def trimmed(self) -> Cases:
        """Without the texts that only other cases have."""
        columns = {
            name: column if name == "time" else trimmed(self.log.column(name))
            for name, column in zip(
                self.log.events.column_names, self.log.events.columns, strict=True
            )
        }
        return replace(self, log=replace(self.log, events=pa.table(columns)))

    def slice(self, start: int, stop: int) -> Cases:
        at, log = slice(start, stop), self.log.slice(start, stop)
        return Cases(log, self.rules, self.finished[at], self.label[at], self.whole[at])

    @cached_property
    def first(self) -> Ints:
        """The row of each case's first event."""
        return self.log.offsets[:-1]

    @cached_property
    def last(self) -> Ints:
        return self.log.offsets[1:] - 1

    @cached_property
    def clocks(self) -> Clocks:
        return Clocks(*self.rules.calendars.of(self.log))

    @cached_property
    def worked_us(self) -> Ints:
        """What its case's calendar showed at each event. Pauses do not stop it."""
        return self.clocks.read(self.log.time_us, self.log)

    @cached_property
    def paused(self) -> Flags:
        """Which events stop the clock, until the next one that does not."""
        log, names = self.log, self.rules.pause
        paused = is_activity(log, names) if names else np.zeros(len(log.case), np.bool_)
        timely = log.codes(SNAPSHOT) < 0  # a row for a whole case tells only how that stands now
        timely[self.last] = True
        for condition in (Condition.parse(one, Option("pause")) for one in names if "=" in one[1:]):
            if column := column_of(condition.column, log.attributes):
                paused |= condition.holds(log.column(column)) & (timely | (column == "activity"))
        return paused

    @cached_property
    def waited_us(self) -> Ints:
        """For each event, the working time that its case had spent in pauses."""
        if not self.rules.pause:
            return np.zeros(len(self.log.case), np.int64)
        pause_us = np.diff(self.worked_us, append=0) * self.paused
        pause_us[self.last] = 0
        total_us = np.cumsum(pause_us) - pause_us
        return total_us - np.repeat(total_us[self.first], self.log.lengths)

    @cached_property
    def reading_us(self) -> Ints:
        """What the SLA's clock showed at each event."""
        return self.worked_us - self.waited_us if self.rules.pause else self.worked_us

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
        """For each open case, the working time since its last event; 0 for a finished one."""
        now_worked_us = self.clocks.read(np.full(len(self), now_us))
        return np.where(self.finished, 0, now_worked_us - self.worked_us[self.last])

    def idle_us(self, now_us: int) -> Ints:
        """The part of that silence which counts: none, in a pause."""
        return np.minimum(self.silence_us(now_us), self.until_pause_us)

    @cached_property
    def until_pause_us(self) -> Ints:
        """For each case, the working time from its last event until its clock stops, if it does.
        A row for a whole case is known to wait only since its last update."""
        paused = self.paused[self.last]
        until_us = np.where(paused, 0, FOREVER)
        listed = paused & (self.log.codes(SNAPSHOT)[self.last] >= 0)
        if listed.any():
            listed &= ~is_activity(self.log, self.rules.pause)[self.last]
            since_us = updated_us(self.log)
            gap_us = self.clocks.read(np.maximum(since_us, self.log.time_us[self.last]))
            gap_us -= self.worked_us[self.last]
            until_us[listed] = np.where(since_us < 0, FOREVER, gap_us)[listed]
        return until_us

    def local_after_us(self, rows: Ints, idle_us: Ints) -> Ints:
        """What the wall clocks show, so much working time after these events."""
        case = self.log.case[rows]
        return self.clocks.local_us(self.clocks.when(self.worked_us[rows] + idle_us, case), case)

    def ended_since(self, since_us: int) -> Cases:
        return self.take(self.finished & (self.log.time_us[self.last] >= since_us))

    def precedents(self) -> Cases:
        return self.take(self.finished & self.whole)


def ending(log: EventLog, rules: Rules, now_us: int) -> tuple[Ints, Flags]:
    """For each case, the row where its clock stops or stands, and whether it has finished.

    A case finishes at its first end that no reopening follows, or once it has been quiet.
    """
    last, finished = log.offsets[1:] - 1, np.zeros(len(log), np.bool_)
    if rules.end:
        is_an_end = is_end(log, rules.end)
        if not rules.reopen and np.count_nonzero(is_an_end) == np.count_nonzero(is_an_end[last]):
            finished = is_an_end[last]  # no case goes on after an end
        else:
            ends = np.flatnonzero(is_an_end)
            if rules.reopen:
                reopened = np.full(len(log), -1)
                rows = np.flatnonzero(is_activity(log, rules.reopen))
                np.maximum.at(reopened, log.case[rows], rows)
                ends = ends[ends > reopened[log.case[ends]]]
            ends = ends[np.diff(log.case[ends], prepend=-1) != 0]
            last[log.case[ends]], finished[log.case[ends]] = ends, True
    if rules.quiet_us:
        finished |= rules.clock.read(now_us) - rules.clock.read(log.time_us[last]) >= rules.quiet_us
    return last, finished


def _first_of(log: EventLog, flags: Flags) -> Ints:
    """For each case, its first flagged row; -1 if it has none."""
    first, rows = np.full(len(log), -1), np.flatnonzero(flags)
    rows = rows[np.diff(log.case[rows], prepend=-1) != 0]
    first[log.case[rows]] = rows
    return first


def _until(log: EventLog, last: Ints) -> EventLog:
    if (last == log.offsets[1:] - 1).all():
        return log
    return log.filter(np.arange(len(log.case)) <= last[log.case])


def is_activity(log: EventLog, names: Sequence[str]) -> Flags:
    spellings = strings([*names, *map(spaced, names)])  # as it was stored once, and is read now
    named = places(log.names("activity"), spellings) >= 0
    if np.count_nonzero(named) == 1:  # comparing is several times quicker than looking up
        return log.codes("activity") == int(named.argmax())
    return named[log.codes("activity")]


def is_end(log: EventLog, names: Sequence[str]) -> Flags:
    ends = is_activity(log, names)
    under_way = [
        bool(_UNDER_WAY.fullmatch(key(name))) for name in log.names("lifecycle").to_pylist()
    ]
    if any(under_way):
        ends &= ~np.array([*under_way, False])[log.codes("lifecycle")]
    return ends


def is_label(text: str) -> bool:
    return text.strip().lower() in _LABELS


def labels(log: EventLog, rules: Rules) -> NDArray[np.int8]:
    """Each case's latest label."""
    column = column_named(rules.label, log.attributes) if rules.label else None
    if column is None:
        return np.full(len(log), -1, np.int8)
    codes, names = log.latest(column)[log.offsets[1:] - 1], log.names(column).to_pylist()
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
