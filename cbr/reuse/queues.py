"""Adjust a forecast for the queues that the case waits in.

Precedents and trees both describe a usual day, so the adjustment applies to the whole vote. It is
linear in the log odds, so it extends to a queue that is longer or slower than any before.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.columns import Floats, Ints, find_positions, to_strings
from cbr.measures.features.queues import Queues

FEW = 3  # waiting cases, more or less, mean little
NOISE = 0.25  # a queue that is longer or slower by more than this gets a second term
MOST_SHIFT = 3.0  # about twenty times the odds; a linear model is not to be trusted beyond
BACKED_UP, SLOWED = 3, 4  # the places of those terms for the first column


@dataclass(frozen=True)
class QueueModel:
    """A logistic model of how unusual queues change a case's odds of outlasting any time."""

    TERMS: ClassVar[int] = 5  # for each column

    queues: Queues
    usual: list[dict[str, list[float]]]  # for each column and queue: its `queue_figures`
    activities: list[str]  # after these, queues have an effect of their own
    weights: list[float]

    def shifts(self, queued: Floats, cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
        """Return what to add to the log odds. `queued` comes from `QueueHistory.measure`."""
        shifts = (self.terms(queued, cases, rows, idle_us) * self.weights).sum(axis=1)
        return shifts.clip(-MOST_SHIFT, MOST_SHIFT)

    def terms(self, queued: Floats, cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
        """Return the model's inputs: how far each queue is from its usual state.

        They are repeated for cases at each of `activities`, and again for cases that have just got
        there.
        """
        log, columns = cases.log, []
        for j, (name, usual) in enumerate(zip(self.queues.columns, self.usual, strict=True)):
            place = np.append(find_positions(log.names(name), to_strings(list(usual))), -1)
            place = place[log.latest_codes(name)[rows]]
            away = queue_figures(queued, j) - np.array([*usual.values(), [0, 0, 0]])[place]
            away = away.clip(-2, 2) * (place >= 0)[:, None]
            columns += [*away.T, *np.maximum(away[:, ::2] - NOISE, 0).T]
        activity = find_positions(log.names("activity"), to_strings(self.activities))[
            log.codes("activity")[rows]
        ]
        shared = np.column_stack(columns)
        usual_us = np.array([self.queues.usual_us.get(name, 0) for name in self.activities])
        fresh = idle_us <= usual_us[activity] // 4
        after = [activity == a for a in range(len(self.activities))]
        return np.hstack(
            [shared, *(shared * at[:, None] for is_at in after for at in (is_at, is_at & fresh))]
        )

    @staticmethod
    def waiting(length: float) -> float:
        """Convert the logarithmic length from `queue_figures` back to a count."""
        return max(0, float(np.exp(length)) - FEW)

    def scaled(self, strength: float) -> Self:
        """Return a copy with all weights multiplied by `strength`."""
        return replace(self, weights=[round(strength * weight, 4) for weight in self.weights])

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(Queues(**data["queues"]), data["usual"], data["activities"], data["weights"])


class QueueAdjustment(NamedTuple):
    """What the queues add to each case's log odds, and the state of those queues."""

    shifts: Floats
    queued: Floats = np.empty(0)
    model: QueueModel | None = None


def queue_figures(queued: Floats, column: int) -> Floats:
    """Return the logarithm of each queue's length, and its two paces."""
    return np.column_stack([np.log(queued[:, column, 0] + FEW), queued[:, column, 1:]])
