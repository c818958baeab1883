"""Measure queues: how many cases wait at a step or with a team, and how fast they move.

Each figure is as of a moment, and uses only earlier events. All sums are of integers, so they do
not depend on the order of the cases.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Codes, Flags, Floats, Ints, find_positions, to_strings
from cbr.data.infer.zones import DAY, MINUTE, SECOND
from cbr.kernels.threads import map_in_threads
from cbr.sla.rules import Rules

from .prefixes import Feature, Vocabulary
from .target_encoding import group_positions
from .values import name_words

MOST_TEAMS = 3  # columns
MOST_VALUES = 200
LATELY_CASES = 300  # begin within the window, at least
STALE = 4  # windows; a case that has not moved for so long is in nobody's way
PRIOR_MOVES = 5
FIGURES = ("waiting", "pace at the start", "pace")
_TEAM = re.compile(r"team|group|queue|squad|assign|owner|agent|department|\borg|unit\b|desk")
_WHOLE_TEAM = re.compile("team|group|queue|squad", re.IGNORECASE)
_BITS = 36  # of seconds, in a key


@dataclass(frozen=True)
class Queues:
    """The columns whose values are queues, and the usual wait after each activity."""

    columns: list[str]
    window_us: int
    usual_us: dict[str, int]

    @staticmethod
    def from_cases(
        past: Cases, vocabulary: Vocabulary, features: list[Feature], rate: float
    ) -> Queues:
        """Choose the columns and the window. `past` is the share `rate` of all finished cases."""
        log, sizes = past.log, {name: len(values) for name, values in vocabulary.values.items()}
        teams = [f.of for f in features if f.kind == "category" and sizes[f.of] <= MOST_VALUES]
        named = team_columns(teams)
        teams = (named or sorted(teams, key=lambda name: abs(np.log(sizes[name] / 8))))[:MOST_TEAMS]
        start_us = np.sort(log.time_us[past.first])
        spacing_us = np.ptp(np.quantile(start_us, [0.25, 0.75])) * 2 / len(past) * rate
        took_us = np.quantile(log.time_us[past.last] - log.time_us[past.first], 0.75)
        rows = np.delete(np.arange(len(log.case)), past.last)
        names, activity = log.names("activity").to_pylist(), log.codes("activity")
        usual_us = {
            names[activity[rows[at[0]]]]: int(np.median(past.wait_us[rows[at]]))
            for at in group_positions(activity[rows])
        }
        columns = [*teams, "activity", *["resource"] * ("resource" in sizes)]
        window_us = int(max(1.5 * took_us, LATELY_CASES * spacing_us, DAY / 24))
        return Queues(columns, window_us, dict(sorted(usual_us.items())))

    def memory_us(self, rules: Rules) -> int:
        """Return how long after its last event a finished case can affect the figures."""
        return self.window_us * (STALE if rules.quiet_us else 1) + SECOND

    def observe(self, around: Cases, rate: float = 1) -> QueueHistory:
        """Record how the queues of some cases changed. They are the share `rate` of all cases."""
        log = around.log
        came_us, left_us = log.time_us, np.roll(log.time_us, -1)
        left_us[around.last] = np.where(around.finished, came_us[around.last], 2**62)
        # A case waits nowhere after an end. It may be reopened, but nobody knew that yet.
        moved, waits = ~around.paused, ~around.is_end
        moved[around.last] = False
        longest_us = came_us + STALE * self.window_us
        if quiet_us := around.rules.quiet_us:
            longest_us = np.minimum(
                longest_us, around.clocks.time_at(around.worked_us + quiet_us, log)
            )
            left_us[around.last[~around.is_stopped]] = 2**62
        usual_us = np.append(np.array(list(self.usual_us.values()), float), np.nan)
        usual_us = usual_us[find_positions(log.names("activity"), to_strings(list(self.usual_us)))]
        ratio = np.log((around.wait_us + MINUTE) / (usual_us[log.codes("activity")] + MINUTE))
        moved &= waits & ~np.isnan(ratio)
        slowness = np.rint(100 * np.nan_to_num(ratio).clip(-3, 3)).astype(np.int64)
        is_new = np.isin(np.arange(len(came_us)), around.first)
        gone_us = np.maximum(np.minimum(left_us, longest_us), came_us)
        ends = [(np.flatnonzero(waits), time_us[waits]) for time_us in (came_us, gone_us)]
        moves = [_sort_by_time(moved & kind, left_us) for kind in (is_new, ~is_new)]

        def record(column: str) -> _QueueRecord:
            queue, paces = log.latest_codes(column), []
            came, gone = (np.sort(_keys(queue[at], time_us)) for at, time_us in ends)
            for at, time_us in moves:
                narrow = queue[at].astype(np.min_scalar_type(-1 - len(log.names(column))))
                order = np.argsort(narrow, kind="stable")  # by radix, in a small type
                total = np.append(0, slowness[at[order]].cumsum())
                paces.append((_keys(narrow, time_us)[order], total))
            return _QueueRecord(column, log.names(column), came, gone, paces)

        return QueueHistory(map_in_threads(record, self.columns), self.window_us, rate)


class _QueueRecord(NamedTuple):
    """The history of one column's queues, as sorted keys of a queue and a time."""

    column: str
    names: pa.StringArray
    came: Ints
    gone: Ints
    paces: list[tuple[Ints, Ints]]  # for first and later steps: their ends, and a running total


class QueueHistory(NamedTuple):
    """When cases joined and left each queue, and how long they had waited."""

    records: list[_QueueRecord]
    window_us: int
    rate: float

    def measure(self, cases: Cases, rows: Ints, at_us: Ints) -> Floats:
        """Return `FIGURES` for the queues that the cases are in, as [row, column, figure].

        The first figure counts the cases that waited in the same queue at `at_us`. The others are
        the queue's pace in taking up new cases, and in later steps. A pace is the mean logarithm of
        the recent waits over the usual ones.
        """
        by_column = []
        for column, names, came, gone, paces in self.records:
            recode = np.append(find_positions(cases.log.names(column), names), np.int32(-1))
            queue = recode[cases.log.latest_codes(column)[rows]]
            # Keys in order are found several times sooner, and at one moment few are distinct.
            now, first, place = np.unique(_keys(queue, at_us), True, True)
            then = _keys(queue[first], at_us[first] - self.window_us)
            figures = [(came.searchsorted(now) - gone.searchsorted(now)) / self.rate]
            for keys, total in paces:
                begin, end = keys.searchsorted(then), keys.searchsorted(now)
                figures.append((total[end] - total[begin]) / 100 / (end - begin + PRIOR_MOVES))
            by_column.append(np.column_stack(figures)[place] * (queue >= 0)[:, None])
        return np.stack(by_column, axis=1)


def team_columns(names: list[str]) -> list[str]:
    """Select the columns whose names suggest a team or an assignee."""
    return sorted(name for name in names if _TEAM.search(name_words(name)))[:MOST_TEAMS]


def names_whole_team(name: str) -> bool:
    """Return whether a column's name clearly means a team, rather than a person or a unit."""
    return bool(_WHOLE_TEAM.search(name))


def guess_team_column(names: list[str], shown: Collection[str | None] = ()) -> str | None:
    """Guess the team's column. Prefer a group to a person, and a shown column to others."""

    def rank(name: str) -> tuple[bool, bool]:
        return not names_whole_team(name), name not in shown

    return min(team_columns(names), key=rank, default=None)


def _sort_by_time(flags: Flags, time_us: Ints) -> tuple[Ints, Ints]:
    """Return the flagged events in the order of their times, and those times."""
    at = np.flatnonzero(flags)
    at = at[np.argsort(time_us[at])]
    return at, time_us[at]


def _keys(queue: Codes, time_us: Ints) -> Ints:
    """Return keys that sort by queue, and then by second."""
    half = 1 << _BITS - 1
    return (queue.astype(np.int64) << _BITS) + np.clip(time_us // SECOND, -half, half - 1)
