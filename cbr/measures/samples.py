"""Draw moments from the lives of cases, to learn from or to ask about."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..cases import Cases
from ..data.columns import Ints


class Moments(NamedTuple):
    """Each is an event of a case, and some time after it in which nothing happened."""

    rows: Ints
    idle_us: Ints


def at_events(cases: Cases, size: int, rng: np.random.Generator) -> Moments:
    """Different events, never the one that finishes a case."""
    rows = np.delete(np.arange(len(cases.log.case)), cases.last[cases.finished])
    rows = np.sort(rng.permutation(rows)[:size])
    return Moments(rows, np.zeros(len(rows), np.int64))


def at_moments(cases: Cases, size: int, rng: np.random.Generator) -> Moments:
    """Evenly over all the time that cases were waiting, which is what a dashboard shows."""
    wait_us = cases.wait_us
    rows = np.sort(rng.choice(len(wait_us), size, p=wait_us / wait_us.sum(dtype=np.float64)))
    return Moments(rows, (rng.random(size) * wait_us[rows]).astype(np.int64))
