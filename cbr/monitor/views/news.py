"""What is new since yesterday: the cases that were opened, or became at risk or overdue."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal

import numpy as np

from cbr.data.columns import Flags, to_arrow, to_datetime, to_microseconds, to_numpy
from cbr.data.infer.zones import get_zone
from cbr.db import ledger
from cbr.db.snapshot import Snapshot
from cbr.planning.periods import to_midnight_us
from cbr.service.verdict_table import CYCLE, ScoredCases
from cbr.sla.rules import Rules

Change = Literal["any", "opened", "at_risk", "overdue"]
AT_RISK = 0.5
LONGEST_BREAK_DAYS = 31


def find_yesterday_us(rules: Rules, at_us: int) -> int:
    """Return the same time on the previous working day, so that Monday looks back to Friday."""
    now = to_datetime(at_us).astimezone(get_zone(rules.zone))
    for days in range(1, LONGEST_BREAK_DAYS):
        day = now.date() - timedelta(days)
        edges_us = [to_midnight_us(day + timedelta(later), rules.zone) for later in (0, 1)]
        if np.ptp(rules.clock.read(np.array(edges_us))):
            break
    return to_microseconds(now - timedelta(days))


def flag_changes(snapshot: Snapshot, scored: ScoredCases, rules: Rules) -> dict[Change, Flags]:
    """Flag the open cases by what has happened to them since yesterday.

    A case that was already at risk when the monitor first saw it is not known to have changed.
    """
    table, since_us = scored.table, find_yesterday_us(rules, scored.at_us)
    opened = to_numpy(table["started"]) > since_us
    overdue = scored.in_state("overdue", "dormant") & (to_numpy(table["due"]) > since_us)
    at_risk = scored.in_state("at_risk")
    older = np.flatnonzero(at_risk & ~opened)
    ids, cycles_us = (table[name].take(to_arrow(older)).to_pylist() for name in ("case", CYCLE))
    rises = ledger.find_rises(snapshot.connection, rules.name, ids, AT_RISK)
    for row, cycle in zip(older, zip(ids, cycles_us, strict=True), strict=True):
        risen_us, was_lower = rises.get(cycle, (since_us, False))
        at_risk[row] = was_lower and risen_us > since_us
    return {
        "any": opened | at_risk | overdue,
        "opened": opened,
        "at_risk": at_risk,
        "overdue": overdue,
    }
