"""The orders in which a team may take its waiting cases, and which of them its past shows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.data.columns import Floats, Ints
from cbr.data.log import concat_ranges
from cbr.kernels.queueing import weigh_tickets
from cbr.measures.features.target_encoding import group_positions

from .stages import Stages

ORDERS = ("oldest first", "longest wait", "earliest due", "priority", "newest first", "work order")
LONGEST_WAIT, BY_WORK_ORDER = ORDERS.index("longest wait"), ORDERS.index("work order")
PICKS = 150  # how many of a team's latest picks from its queue are examined
PRIOR_PICKS = 10  # a team's ranks are blended with the desk's, which weigh as so many picks
MARGIN = 0.005  # of the mean rank, by which an order must beat the one before it in `ORDERS`
_PRIORITY_US = 1e15  # more than any difference in age


class Waits(NamedTuple):
    """Waits in a queue, each with the last of its stages.

    Attributes:
        until_us: When the case was taken up, or infinity if it still waits.
    """

    stage: Ints
    team: Ints
    since_us: Floats
    until_us: Floats


class QueueKeys(NamedTuple):
    """What the orders go by, for some waiting cases."""

    created_us: Floats
    queued_us: Floats
    due_us: Floats
    priority: Floats

    def for_orders(self) -> Floats:
        """Return the keys as [order, case]. The work order breaks its ties by this key."""
        by_priority = self.priority * _PRIORITY_US + self.created_us
        created_us, queued_us, due_us, _ = self
        return np.array([created_us, queued_us, due_us, by_priority, -created_us, due_us])


def learn_orders(stages: Stages, waits: Waits, is_shared: bool) -> tuple[Ints, Floats]:
    """Return each team's position in `ORDERS`, and the share of its picks that follow that order.

    The best order is the one in which the cases that were taken up stood nearest to the front. If
    teams share people, all get the same.
    """
    totals, counts = np.zeros((len(stages.teams), len(ORDERS))), np.zeros((len(stages.teams), 1))
    for rows in filter(len, group_positions(waits.team)):
        ranks = _rank_picks(stages, Waits._make(column[rows] for column in waits))
        totals[waits.team[rows[0]]], counts[waits.team[rows[0]]] = ranks.sum(axis=1), ranks.shape[1]
    desk = totals.sum(axis=0) / max(counts.sum(), 1)
    means = (totals + PRIOR_PICKS * desk) / (counts + PRIOR_PICKS)
    deciding = np.broadcast_to(desk, means.shape) if is_shared else means
    order = (deciding + MARGIN * np.arange(len(ORDERS))).argmin(axis=1)
    return order, (1 - 2 * means[np.arange(len(order)), order]).clip(0, 1)


def _rank_picks(stages: Stages, waits: Waits) -> Floats:
    """Return where the picked case stood among those that waited, from 0 to 1, as [order, pick]."""
    by_end = np.argsort(waits.until_us, kind="stable")
    stage, _, since_us, until_us = Waits._make(column[by_end] for column in waits)
    picks = np.flatnonzero(np.isfinite(until_us) & (until_us > since_us))[-PICKS:]
    rivals = len(stage) - 1 - picks
    pick, rival = np.repeat(picks, rivals), concat_ranges(picks + 1, rivals)
    is_waiting = (since_us[rival] < until_us[pick]) & (until_us[rival] > until_us[pick])
    pick, rival = pick[is_waiting], rival[is_waiting]

    cases, case = stages.cases, stages.cases.log.case[stage]
    allowed_us = np.nan_to_num(stages.progress.deadline_us, nan=_PRIORITY_US)[case]
    reading_us = cases.worked_us[stage] + (allowed_us - cases.elapsed_us[stage]).astype(np.int64)
    due_us = stages.clock.read(cases.clocks.time_at(reading_us, case)).astype(float)
    created_us = stages.begin_us[cases.first[case]].astype(float)
    keys = QueueKeys(created_us, since_us, due_us, stages.priority[case]).for_orders()
    is_ahead = np.sign(keys[:, pick] - keys[:, rival])

    def find_claims(rows: Ints) -> Floats:
        """Return these cases' claims in the work order, at the time of each pick."""
        tree, kind, left_us = stages.tree, stages.kind[stage[rows]], due_us[rows] - until_us[pick]
        needs = tree.quantiles.span_us, kind, tree.median_work_us[kind]
        return weigh_tickets(*needs, allowed_us[rows], left_us, tree.scale)[2:].max(axis=0)

    by_claim = np.sign(find_claims(rival) - find_claims(pick))
    is_ahead[BY_WORK_ORDER] = np.where(by_claim, by_claim, is_ahead[BY_WORK_ORDER])
    place = np.unique(pick, return_inverse=True)[1]
    return np.array([np.bincount(place, (row + 1) / 2) / np.bincount(place) for row in is_ahead])
