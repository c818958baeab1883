"""Whether each case has met or breached its SLA, and when. Every share of SLAs met uses this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Floats, Ints, to_numpy
from cbr.sla.clock import FOREVER

Figure = Literal["opened", "met", "breached", "finished", "backlog"]


class ClockOutcomes(NamedTuple):
    """How the clocks of some cases stand at a moment.

    A case has met its SLA once it stops on time. It has breached once its deadline passes, even if
    it is still open. A discarded case, or one without a deadline, does neither.

    Attributes:
        ended_us: When the clock stopped, or `FOREVER`.
        due_us: When it passes or has passed its deadline, or `FOREVER`.
        elapsed_us: The time that has counted against the deadline.
    """

    started_us: Ints
    ended_us: Ints
    due_us: Ints
    elapsed_us: Floats
    allowed_us: Floats
    is_met: Flags
    is_breached: Flags
    is_discarded: Flags

    @staticmethod
    def from_progress(progress: CaseProgress) -> ClockOutcomes:
        cases, time_us = progress.cases, progress.cases.log.time_us
        elapsed_us, allowed_us = progress.elapsed_us, progress.deadline_us
        return ClockOutcomes(
            started_us=time_us[cases.first],
            ended_us=np.where(cases.finished, time_us[cases.last], FOREVER),
            due_us=to_numpy(progress.time_after(progress.due_in_us, time_us[cases.first]), FOREVER),
            elapsed_us=elapsed_us,
            allowed_us=allowed_us,
            is_met=cases.finished & ~cases.discarded & (elapsed_us <= allowed_us),
            is_breached=~cases.discarded & (elapsed_us > allowed_us),
            is_discarded=cases.discarded & cases.finished,
        )

    @staticmethod
    def concat(parts: Sequence[ClockOutcomes]) -> ClockOutcomes:
        return ClockOutcomes._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Ints | Flags) -> ClockOutcomes:
        return ClockOutcomes._make(column[rows] for column in self)

    def time_of(self, figure: Figure) -> Ints:
        """Return when each case counts towards a figure, or `FOREVER` if it does not."""
        if figure == "breached":
            return np.where(self.is_breached, self.due_us, FOREVER)
        if figure in ("met", "finished"):
            counts = self.is_met if figure == "met" else ~self.is_discarded
            return np.where(counts, self.ended_us, FOREVER)
        return self.started_us

    def counts_in(self, figure: Figure, since_us: int, until_us: int) -> Flags:
        """Flag the cases that make up a figure, from `since_us` to before `until_us`."""
        if figure == "backlog":
            return (self.started_us < until_us) & (self.ended_us >= until_us)
        time_us = self.time_of(figure)
        return (time_us >= since_us) & (time_us < until_us)
