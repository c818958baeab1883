"""Put open cases in the order in which to work on them, and say why each stands where it does."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.cases.phases import HELD, WORKING, find_present_phases
from cbr.cases.priorities import flag_top_priority
from cbr.cases.verdicts import RANK
from cbr.data.columns import Flags, Floats, Ints, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.data.text import format_chance
from cbr.kernels.queueing import weigh_tickets
from cbr.reuse.forecast import Forecast
from cbr.sla.rules import STATES
from cbr.training.work import WorkModel, WorkTree

EITHER_WAY = 0.1, 0.9  # the chances of lateness at which a case is still undecided
ABANDONED = 10  # times its allowance, after which a dormant case is no longer pushed forward
BY_DUE_TIME = (
    "The history cannot tell working from waiting, so the cases that can still go either way "
    "come first, by due time."
)


class Tier(IntEnum):
    """The parts of the list, in order. `UNDECIDED` and `LIKELY_LATE` occur only without a tree."""

    UNDECIDED = 0
    PRESSING = 1
    LIKELY_LATE = 2
    CAN_WAIT = 3
    NO_ESTIMATE = 4
    DORMANT = 5
    IN_PROGRESS = 6
    HELD = 7
    FINISHED = 8


@dataclass(frozen=True)
class WorkEstimates:
    """Each case's remaining work, and what waiting would cost it.

    Attributes:
        kind: The case's leaf in the work tree.
        late_if_started: Its chance of being late if work starts now.
        late_if_left: The same after a wait.
        by_loss: Its claim to be next, by the chance of being on time that the wait would lose.
        by_delay: Its claim to be next, by how far it will exceed its allowance.
    """

    tree: WorkTree
    kind: Ints
    work_us: Floats
    late_if_started: Floats
    late_if_left: Floats
    by_loss: Floats
    by_delay: Floats

    @staticmethod
    def from_forecast(forecast: Forecast, tree: WorkTree, is_working: Flags) -> WorkEstimates:
        progress, cases = forecast.progress, forecast.progress.cases
        kind, quantiles = tree.find_kinds(cases, cases.last), tree.quantiles
        work_us = tree.estimate_work_us(kind, progress.idle_us * is_working)
        allowed_us = np.nan_to_num(progress.deadline_us, nan=1.0)
        figures = weigh_tickets(
            np.vstack([quantiles.span_us, quantiles.span_with_pauses_us]),
            kind + len(tree.cases) * progress.is_due_at_date,
            work_us,
            allowed_us,
            allowed_us - progress.elapsed_us,
            tree.scale,
        )
        return WorkEstimates(tree, kind, work_us, *figures)


@dataclass(frozen=True)
class WorkOrder:
    """Where each case of a forecast stands in the list.

    Attributes:
        claim: Within a tier, the larger claim comes first, and then the earlier due time.
        estimates: None if the history cannot tell working from waiting.
    """

    forecast: Forecast
    tier: NDArray[np.int8]
    claim: Floats
    is_working: Flags
    is_urgent: Flags
    estimates: WorkEstimates | None

    @staticmethod
    def from_forecast(forecast: Forecast, model: WorkModel) -> WorkOrder:
        progress, p_late = forecast.progress, forecast.outcome.p_late
        cases = progress.cases
        phase = find_present_phases(cases)
        is_working = (phase == WORKING) & ~cases.finished
        is_overdue = (progress.elapsed_us > progress.deadline_us) & ~cases.finished
        is_dormant = forecast.state == STATES.index("dormant")

        estimates = None
        if model.tree:
            estimates = WorkEstimates.from_forecast(forecast, model.tree, is_working)
            claim = np.maximum(estimates.by_loss, estimates.by_delay)
            tier = np.where(claim > 0, Tier.PRESSING, Tier.CAN_WAIT).astype(np.int8)
            tier[np.isnan(progress.deadline_us)] = Tier.NO_ESTIMATE
            is_dormant &= progress.elapsed_us > ABANDONED * progress.deadline_us
        else:
            claim, tier = np.zeros(len(cases)), np.full(len(cases), Tier.NO_ESTIMATE, np.int8)
            tier[p_late <= EITHER_WAY[0]] = Tier.CAN_WAIT
            tier[p_late > EITHER_WAY[0]] = Tier.UNDECIDED
            tier[(p_late >= EITHER_WAY[1]) | is_overdue] = Tier.LIKELY_LATE
        tier[is_dormant] = Tier.DORMANT
        tier[is_working] = Tier.IN_PROGRESS
        tier[(phase == HELD) | progress.paused] = Tier.HELD
        tier[cases.finished] = Tier.FINISHED
        is_by_chance = (tier >= Tier.IN_PROGRESS) & ~is_overdue
        claim = np.where(is_by_chance, np.nan_to_num(p_late), claim * (tier == Tier.PRESSING))

        is_urgent = is_working & (forecast.state == STATES.index("at_risk"))
        if is_overdue.any():
            is_top = flag_top_priority(cases.log, progress.deadline, model.top_rank)
            is_urgent |= is_overdue & is_top
        return WorkOrder(
            forecast=forecast,
            tier=tier,
            claim=claim,
            is_working=is_working,
            is_urgent=is_urgent,
            estimates=estimates,
        )

    @property
    def rank(self) -> Floats:
        """One number for the tier and the claim. The smallest comes first."""
        return self.tier + 1 / (2 + self.claim)

    @property
    def p_late_if_started(self) -> Floats:
        """The chance of lateness with work from now on, which is never above the forecast's."""
        forecast, p_late = self.forecast, self.forecast.outcome.p_late
        if not self.estimates:
            return np.full(len(p_late), np.nan)
        chance = np.where(self.is_working, p_late, np.fmin(self.estimates.late_if_started, p_late))
        is_unknown = np.isnan(forecast.progress.deadline_us) | forecast.progress.cases.finished
        return np.where(is_unknown | (forecast.state == STATES.index("dormant")), np.nan, chance)

    def to_columns(self) -> dict[str, pa.Array]:
        """Return the fields that the work order adds to a `Verdict`, and its hidden rank."""
        work_s, chance = np.full(len(self.tier), np.nan), self.p_late_if_started
        if self.estimates:
            work_s = self.estimates.work_us / SECOND * (self.tier != Tier.FINISHED)
        return {
            "work_s": to_arrow(work_s, ~np.isnan(work_s)),
            "p_late_if_started": to_arrow(chance, ~np.isnan(chance)),
            "in_progress": to_arrow(self.is_working),
            "urgent": to_arrow(self.is_urgent),
            RANK: to_arrow(self.rank),
        }

    def describe(self) -> str | None:
        """Say in one sentence why the first case stands where it does, unless it has finished."""
        tier = Tier(self.tier[0])
        if self.estimates and tier in (Tier.PRESSING, Tier.CAN_WAIT):
            return self._describe_waiting(self.estimates)
        return _SENTENCES.get(tier)

    def _describe_waiting(self, estimates: WorkEstimates) -> str:
        progress, tree = self.forecast.progress, estimates.tree
        format_duration = progress.cases.rules.clock.format_duration
        work = (
            f"{tree.cases[estimates.kind[0]]:,} past cases like it needed "
            f"about {format_duration(estimates.work_us[0])} of work"
        )
        wait = format_duration(tree.wait_us)
        now, later = map(format_chance, (self.p_late_if_started[0], estimates.late_if_left[0]))
        if self.tier[0] == Tier.CAN_WAIT:
            return (
                f"It is listed by its due time, since a short wait costs it little: {work}, and "
                f"its chance of lateness is {later} if it is started within {wait}."
            )
        if estimates.by_loss[0] >= estimates.by_delay[0]:
            return (
                f"It is listed by what waiting would cost: {work}, and its chance of lateness is "
                f"{now} if it is started now, but {later} if it is started in {wait}."
            )
        used = (progress.elapsed_us[0] + estimates.work_us[0]) / progress.deadline_us[0]
        return (
            f"It moves up the list as its delay grows, so that it does not starve: {work}, and so "
            f"it will have taken {used:.1f} times as long as allowed even if it is started now."
        )


_NO_WORK = "since the history cannot tell working from waiting"
_SENTENCES = {
    Tier.UNDECIDED: "It can still go either way, and such cases are listed first, by due time, "
    f"{_NO_WORK}.",
    Tier.LIKELY_LATE: "It is late or nearly sure to be, and such cases are listed by due time "
    f"after those that can go either way, {_NO_WORK}.",
    Tier.CAN_WAIT: "It is nearly sure to be on time, and such cases are listed by due time after "
    f"the others that wait, {_NO_WORK}.",
    Tier.NO_ESTIMATE: "Its lateness cannot be estimated, so it is listed after the other cases.",
    Tier.DORMANT: "It is dormant, so it is listed last among the cases that wait.",
    Tier.IN_PROGRESS: "Someone is working on it, so it is not offered as the next case.",
    Tier.HELD: "It is paused or waits for someone else, so it is not offered as the next case.",
}
