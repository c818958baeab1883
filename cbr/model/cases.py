"""Cases as they stand at a moment, under the rules: finished or not, and with which label."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbr.data.columns import Flags, Ints, places, strings
from cbr.data.errors import InputError, Option
from cbr.data.infer.roles import column_named, key
from cbr.data.log import EventLog
from cbr.data.text import spaced

from .rules import CLASSES, Rules

# An event in one of these phases says that its activity is not over, so it ends no case.
_UNDER_WAY = re.compile(
    "(re)?(schedul|assign|start|resum|suspend|paus|plann?|queu|creat|offer|allocat|enabl|activat)"
    "(e|ed|ing)?|beg[iau]n|inprogress|inprocess|running|active|ongoing|pending|waiting|onhold|ready"
    "|open(not)?running.*"
)
_LABELS = {name: i for i, name in enumerate(CLASSES)} | {"no delay": 0}


@dataclass(frozen=True, eq=False)
class Cases:
    """`log` holds no event after the moment, and none after its case finished."""

    log: EventLog
    rules: Rules
    finished: Flags
    label: NDArray[np.int8]  # a place in CLASSES, or -1

    @staticmethod
    def at(log: EventLog, rules: Rules, now_us: int, running: bool = False) -> Cases:
        """Cases that have not begun are left out. `running` says that, where the rules name no
        way to end, the cases are still open; otherwise each ends with its last event."""
        over = log.time_us[log.offsets[1:] - 1] <= now_us
        over = over[log.time_us[log.offsets[:-1]] <= now_us]
        log = log.filter(log.time_us <= now_us)
        last, finished = ending(log, rules, now_us)
        if not rules.has_ends:
            finished = over & (not running)
        label = labels(log, rules)
        if (last != log.offsets[1:] - 1).any():
            log = log.filter(np.arange(len(log.case)) <= last[log.case])
        return Cases(log, rules, finished, label)

    @staticmethod
    def running(log: EventLog, rules: Rules) -> Cases:
        """All open and unlabelled, as the prefixes of past cases are when they are asked about."""
        return Cases(log, rules, np.zeros(len(log), np.bool_), np.full(len(log), -1, np.int8))

    @staticmethod
    def concat(parts: Sequence[Cases], rules: Rules) -> Cases:
        finished = np.concatenate([np.empty(0, np.bool_), *(part.finished for part in parts)])
        label = np.concatenate([np.empty(0, np.int8), *(part.label for part in parts)])
        return Cases(EventLog.concat([part.log for part in parts]), rules, finished, label)

    def __len__(self) -> int:
        return len(self.log)

    def take(self, cases: NDArray[Any]) -> Cases:
        return Cases(self.log.take(cases), self.rules, self.finished[cases], self.label[cases])

    @cached_property
    def first(self) -> Ints:
        """The row of each case's first event."""
        return self.log.offsets[:-1]

    @cached_property
    def last(self) -> Ints:
        return self.log.offsets[1:] - 1

    @cached_property
    def reading_us(self) -> Ints:
        """What the rules' clock showed at each event."""
        return self.rules.clock.read(self.log.time_us)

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

    @cached_property
    def whole(self) -> Flags:
        """Which cases begin as `--start` says, and so were not cut off by an export's window."""
        if not self.rules.start:
            return np.ones(len(self), np.bool_)
        return is_activity(self.log, self.rules.start)[self.first]

    def idle_us(self, now_us: int) -> Ints:
        """For each open case, the time since its last event; 0 for a finished one."""
        idle_us = self.rules.clock.read(now_us) - self.reading_us[self.last]
        return np.where(self.finished, 0, idle_us)

    def precedents(self) -> Cases:
        return self.take(self.finished & self.whole)


def ending(log: EventLog, rules: Rules, now_us: int) -> tuple[Ints, Flags]:
    """For each case, the row where its clock stops or stands, and whether it has finished.

    A case finishes at its first end that no reopening follows, or once it has been quiet.
    """
    last, finished = log.offsets[1:] - 1, np.zeros(len(log), np.bool_)
    if rules.end:
        ends = np.flatnonzero(is_end(log, rules))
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


def is_activity(log: EventLog, names: Sequence[str]) -> Flags:
    spellings = strings([*names, *map(spaced, names)])  # as it was stored once, and is read now
    return (places(log.names("activity"), spellings) >= 0)[log.codes("activity")]


def is_end(log: EventLog, rules: Rules) -> Flags:
    ends = is_activity(log, rules.end)
    under_way = [
        bool(_UNDER_WAY.fullmatch(key(name))) for name in log.names("lifecycle").to_pylist()
    ]
    if any(under_way):
        ends &= ~np.array([*under_way, False])[log.codes("lifecycle")]
    return ends


def labels(log: EventLog, rules: Rules, blame: str = "case {!r}") -> NDArray[np.int8]:
    """Each case's latest label. `blame` names the owner of a bad one, given its id."""
    column = column_named(rules.label, log.attributes) if rules.label else None
    if column is None:
        return np.full(len(log), -1, np.int8)
    codes, names = log.latest(column)[log.offsets[1:] - 1], log.names(column).to_pylist()
    classes = [_LABELS.get(name.strip().lower(), -2) for name in names]
    label = np.array([*classes, -1], np.int8)[codes]
    if len(wrong := np.flatnonzero(label == -2)):
        raise InputError(
            blame.format(log.ids[wrong[0]].as_py()),
            f" has {names[codes[wrong[0]]]!r} in the ",
            Option("label"),
            f" column {column!r}, which may hold only {', '.join(CLASSES)}",
        )
    return label
