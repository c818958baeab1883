"""Decide when the monitor scores cases and compacts its inbox.

Each *tick* scores the cases that have new events, and a slice of the others. A *round* of ticks
covers them all, so a new event never waits for thousands of unchanged cases. A replay does not go
by time: it asks for one *step* after each batch.
"""

from __future__ import annotations

import time
from collections.abc import Callable

REST = 4  # between rounds, as a multiple of the time that the last one took
MIN_REST_S = 1.0
COMPACT_EVENTS = 2000
COMPACT_AFTER_S = 5.0
STEPS_PER_CHECK = 10  # of a replay, between checks for bottlenecks
REPLAY_TIMEOUT_S = 30.0  # after its last step, a replay is taken to be over


class Scheduler:
    """The monitor's timing. It does no work itself, and reads only the clock `now`.

    A *version* is a number that changes whenever anything is written to the base.

    Args:
        is_real_time: Whether verdicts change as time passes, and not only with new events.
    """

    def __init__(self, is_real_time: bool, now: Callable[[], float] = time.monotonic) -> None:
        self._is_real_time, self._now = is_real_time, now
        self.round = 0
        self.in_round = False
        self._seen_version: int | None = None
        self._round_version: int | None = None  # when the last round began
        self._round_s = 0.0  # spent on this round so far
        self._rest_until_s = 0.0
        self._compacted_s = now()
        self._steps = 0
        self._replay_until_s = 0.0

    def is_compaction_due(self, backlog: int) -> bool:
        """Return whether an inbox with so many events should be moved into segments."""
        is_old = self._now() - self._compacted_s > COMPACT_AFTER_S
        return backlog >= COMPACT_EVENTS or (backlog > 0 and is_old)

    def note_compaction(self) -> None:
        self._compacted_s = self._now()

    def see_version(self, version: int) -> bool:
        """Return whether the base has changed since the last call."""
        has_changed, self._seen_version = version != self._seen_version, version
        return has_changed

    def forget_version(self) -> None:
        """Make the next tick score, as if the base had changed."""
        self._seen_version = None

    def begin_tick(self, version: int) -> bool:
        """Start a round if one is due, and return whether the tick has anything to score."""
        self._replay_until_s = 0.0
        has_changed, is_outdated = self.see_version(version), version != self._round_version
        has_rested = self._now() >= self._rest_until_s or (is_outdated and not has_changed)
        if not self.in_round and has_rested and (is_outdated or self._is_real_time):
            self.start_round()
            self._round_version = version
        return self.in_round or has_changed

    def start_round(self) -> None:
        self.round, self.in_round, self._round_s = self.round + 1, True, 0.0

    def note_scoring(self, duration_s: float, ends_round: bool, is_first: bool) -> None:
        """Account for a tick's scoring. The first takes long, but is no reason for a long rest."""
        self._round_s += duration_s
        if self.in_round and ends_round:
            self.in_round = False
            rest_s = 0.0 if is_first else REST * self._round_s
            self._rest_until_s = self._now() + max(MIN_REST_S, rest_s)

    def is_up_to_date(self) -> bool:
        """Return whether every case has been scored since the base last changed."""
        return not self.in_round and self._seen_version == self._round_version

    def note_step(self) -> bool:
        """Account for a replay's step, and return whether to check for bottlenecks."""
        self._steps += 1
        self._seen_version = self._round_version = None
        self._replay_until_s = 0.0 if self._is_real_time else self._now() + REPLAY_TIMEOUT_S
        return self._steps % STEPS_PER_CHECK == 0

    def is_replaying(self) -> bool:
        """Return whether another step is expected, so that nothing should be done by time."""
        return self._now() < self._replay_until_s
