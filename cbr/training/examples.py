"""Draw the examples that the trees are trained and tested on.

An example is a moment in a case's life and a horizon. Its answer is whether the case outlasted the
horizon. An example is used only if its horizon lies in the past, whatever its answer, so that short
cases are not over-represented.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.progress import moments_us
from cbr.data.columns import Flags, Floats, Ints
from cbr.measures.features.target_encoding import group_positions, mid_rank
from cbr.measures.measure import dormant_after_us
from cbr.sla.clock import FOREVER

LONGEST_IDLE = 2  # times the idle time of a dormant case; later moments are not drawn
IDLE_SHARE = 0.5  # of the moments; the others are at events
DEADLINE_SHARE = 0.75  # of the horizons; the others are remaining times
COMMON_TIE = 0.1  # a duration is very common if over this share of the cases have it
FAVOUR = 3  # how much likelier the newest moment is to be drawn than the oldest


class Examples(NamedTuple):
    """Moments and horizons, with an entry for each example in every array."""

    rows: Ints  # the last event before each moment
    idle_us: Ints
    at_us: Ints
    left_us: Ints  # at least, unless the case has `ended`
    ended: Flags
    watched_us: Ints  # after the moment
    ahead_us: Ints
    outlasted: Flags
    seen: Flags  # whether the answer is known

    @staticmethod
    def concat(parts: Sequence[Examples]) -> Examples:
        return Examples._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: Any) -> Examples:
        return Examples._make(column[chosen] for column in self)


class ObservedCases:
    """A sample as observed at its newest event, with the states that began within a period."""

    def __init__(self, sample: Cases, since_us: int, until_us: int = FOREVER) -> None:
        past, newest_us = sample.precedents(), int(sample.log.time_us.max())
        self.cases = cases = sample
        # A case that ends by inactivity is known to have ended only after `quiet_us`.
        now_us = cases.clocks.read(np.full(len(cases), newest_us)) - (cases.rules.quiet_us or 0)
        idle_us, case = cases.idle_us(newest_us), cases.log.case
        self._watched_us = now_us[case] - cases.worked_us  # after each event
        self._open: Flags = ~cases.finished[case]
        states = np.delete(np.arange(len(case)), cases.last[cases.finished])
        time_us = cases.log.time_us[states]
        self.states = states[(since_us <= time_us) & (time_us < until_us)]
        self._remaining_us = (cases.duration_us + idle_us)[case] - cases.elapsed_us  # at least
        self._wait_us = cases.wait_us.astype(np.float64)
        # Cases that never finish would otherwise supply nearly all the idle moments.
        longest_us = LONGEST_IDLE * (dormant_after_us(past) or 0)
        self._wait_us[cases.last] = np.minimum(idle_us, longest_us)
        self._durations_us = _spread_ties(np.sort(past.duration_us))

    def draw_examples(self, moments: int, horizons: int = 1) -> Examples:
        """Draw moments, and for each so many consecutive examples with different horizons.

        Half of the moments are at events, and half are spread evenly over the time between events.
        """
        rng, states, cases = np.random.default_rng(0), self.states, self.cases
        favour = FAVOUR ** mid_rank(cases.log.time_us[states])
        wait_us = self._wait_us[states] * favour
        waiting = round(IDLE_SHARE * moments) if wait_us.any() else 0
        rows = rng.choice(states, moments - waiting, p=favour / favour.sum())
        idle = rng.choice(states, waiting, p=wait_us / wait_us.sum()) if waiting else rows[:0]
        idle_us = np.append(np.zeros(len(rows)), rng.random(waiting) * self._wait_us[idle])
        rows, idle_us = (x.repeat(horizons) for x in (np.append(rows, idle), idle_us.astype(int)))
        left_us = self._remaining_us[rows] - idle_us
        names = cases.log.names("activity").to_pylist()
        kinds = 2 * np.argsort(np.argsort(names))[cases.log.codes("activity")[rows]] + (idle_us > 0)
        ahead_us = self._horizons(left_us, cases.elapsed_us[rows] + idle_us, kinds, rng)
        ended, watched_us = ~self._open[rows], self._watched_us[rows] - idle_us
        seen = ahead_us <= watched_us
        seen &= ended | (left_us >= ahead_us)  # a pause may have kept the answer back
        outlasted = (left_us > ahead_us) | ~ended
        at_us = moments_us(cases, rows, idle_us)
        return Examples(rows, idle_us, at_us, left_us, ended, watched_us, ahead_us, outlasted, seen)

    def ranks(self, group: Any) -> Floats:
        """Return each state's centred rank of time left, within its group.

        An open case gets the rank midway between the one that it has reached and the top.
        """
        rank = np.zeros(len(self.states))
        for at in group_positions(group[self.states]):
            rank[at] = mid_rank(self._remaining_us[self.states[at]])
        return np.where(self._open[self.states], (rank + 1) / 2, rank) - 0.5

    def _horizons(
        self, left_us: Ints, elapsed_us: Ints, kinds: Any, rng: np.random.Generator
    ) -> Ints:
        """Draw horizons: the time to a plausible deadline, or a similar moment's time left."""
        others_us, durations_us = left_us.copy(), self._durations_us
        for at in group_positions(kinds):
            others_us[at] = rng.permutation(left_us[at])
        count = len(durations_us)
        first = np.clip(np.searchsorted(durations_us, elapsed_us, "right"), count // 2, count - 1)
        allowed_us = durations_us[rng.integers(first, count)] - elapsed_us
        by_deadline = (rng.random(len(left_us)) < DEADLINE_SHARE) & (allowed_us > 0)
        return np.where(by_deadline, allowed_us, others_us)


def _spread_ties(durations_us: Ints) -> Ints:
    """Spread each very common duration evenly down to the one before it, given them in order.

    Otherwise most horizons would lie exactly where cases end, and none where a deadline would.
    """
    values_us, first, counts = np.unique(durations_us, return_index=True, return_counts=True)
    for tie in np.flatnonzero((counts > COMMON_TIE * len(durations_us)) & (counts > 1)).tolist():
        spread_us = np.linspace(values_us[tie - 1] if tie else 0, values_us[tie], counts[tie] + 1)
        durations_us[first[tie] : first[tie] + counts[tie]] = spread_us[1:]
    return durations_us
