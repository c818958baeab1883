"""How the queues that a case waits in move its odds of outlasting any time.

It adapts the whole vote, since precedents and trees both speak of a usual day. Being linear, it
also carries over to a queue that is longer or slower than any before.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cbr.data.columns import Floats, Ints, places, strings
from cbr.measures.features.queues import Queues
from cbr.model.cases import Cases

FEW = 3  # waiting cases, more or less, mean little
NOISE = 0.25  # a queue that is longer or slower by more than this gets a second term
MOST_SHIFT = 3.0  # twenty times the odds; a line says little that far from its examples
BACKED_UP, SLOWED = 3, 4  # the places of those terms for the first column


@dataclass(frozen=True)
class Pressure:
    TERMS: ClassVar[int] = 5  # for each column

    queues: Queues
    usual: list[dict[str, list[float]]]  # for each column and queue: its `figures`
    activities: list[str]  # after these, queues have an effect of their own
    weights: list[float]

    def shifts(self, queued: Floats, cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
        """What to add to the log odds. `queued` is what `Queues.values` gave for these rows."""
        shifts = (self.terms(queued, cases, rows, idle_us) * self.weights).sum(axis=1)
        return shifts.clip(-MOST_SHIFT, MOST_SHIFT)

    def terms(self, queued: Floats, cases: Cases, rows: Ints, idle_us: Ints) -> Floats:
        """How far each queue is from its usual state; then the same after each of `activities`,
        and once more for the first while after it."""
        log, columns = cases.log, []
        for j, (name, usual) in enumerate(zip(self.queues.columns, self.usual, strict=True)):
            place = np.append(places(log.names(name), strings(list(usual))), -1)
            place = place[log.latest(name)[rows]]
            away = figures(queued, j) - np.array([*usual.values(), [0, 0, 0]])[place]
            away = away.clip(-2, 2) * (place >= 0)[:, None]
            columns += [*away.T, *np.maximum(away[:, ::2] - NOISE, 0).T]
        activity = places(log.names("activity"), strings(self.activities))[
            log.codes("activity")[rows]
        ]
        shared = np.column_stack(columns)
        usual_us = np.array([self.queues.usual_us.get(name, 0) for name in self.activities])
        fresh = idle_us <= usual_us[activity] // 4
        after = [activity == a for a in range(len(self.activities))]
        return np.hstack(
            [shared, *(shared * at[:, None] for one in after for at in (one, one & fresh))]
        )

    @staticmethod
    def waiting(length: float) -> float:
        """The reverse of `figures`."""
        return max(0, float(np.exp(length)) - FEW)

    def times(self, strength: float) -> Self:
        return replace(self, weights=[round(strength * weight, 4) for weight in self.weights])

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(Queues(**data["queues"]), data["usual"], data["activities"], data["weights"])


class Pressed(NamedTuple):
    """For each case: what is added to its log odds, and the state of its queues."""

    shifts: Floats
    queued: Floats = np.empty(0)
    by: Pressure | None = None


def figures(queued: Floats, column: int) -> Floats:
    """The logarithm of a queue's length, and its two paces."""
    return np.column_stack([np.log(queued[:, column, 0] + FEW), queued[:, column, 1:]])
