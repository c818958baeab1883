"""Draw moments from the lives of cases, to learn from or to ask about."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints

LOOKS = 20  # of a watched case, between its start and its deadline


class Moments(NamedTuple):
    """Moments in the lives of cases. Each is an event's row, and the idle time since that event."""

    rows: Ints
    idle_us: Ints


def at_events(cases: Cases, size: int, rng: np.random.Generator) -> Moments:
    """Draw distinct events, but never the one that finishes a case."""
    rows = np.sort(rng.permutation(np.delete(np.arange(len(cases.log.case)), cases.last))[:size])
    return Moments(rows, np.zeros(len(rows), np.int64))


def at_moments(cases: Cases, size: int, rng: np.random.Generator) -> Moments:
    """Draw evenly from all the time that cases were waiting, which is what a dashboard shows."""
    wait_us = cases.wait_us
    rows = np.sort(rng.choice(len(wait_us), size, p=wait_us / wait_us.sum(dtype=np.float64)))
    return Moments(rows, (rng.random(size) * wait_us[rows]).astype(np.int64))


def each_event(cases: Cases) -> Moments:
    """List each case's events before its last, but at most 100, since each prefix is copied."""
    rows = np.delete(np.arange(len(cases.log.case)), cases.last)
    rows = rows[rows - cases.first[cases.log.case[rows]] < 100]
    return Moments(rows, np.zeros(len(rows), np.int64))


def regular_looks(cases: Cases, deadline_us: Floats) -> Moments:
    """List evenly spaced moments from each case's start to its deadline, while it is open."""
    elapsed_us = (deadline_us[:, None] * np.arange(LOOKS) / LOOKS).astype(np.int64)
    case, check = np.nonzero(elapsed_us < cases.duration_us[:, None])
    elapsed_us, rows = elapsed_us[case, check], cases.first[case]
    while (later := cases.elapsed_us[rows + 1] <= elapsed_us).any():
        rows = rows + later
    return Moments(rows, elapsed_us - cases.elapsed_us[rows])
