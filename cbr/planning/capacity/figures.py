"""What a plan says of each group and week, whichever way it was forecast."""

from __future__ import annotations

from typing import NamedTuple

from cbr.data.columns import Floats, Ints


class PlanFigures(NamedTuple):
    """Expected counts, as [group, week].

    Attributes:
        open: At the week's end.
        low: With `high`, the 80% range of the breaches.
        met: The cases that stop on time. Only a simulation counts them.
    """

    arrivals: Floats
    open: Floats
    breaches: Floats
    low: Ints
    high: Ints
    met: Floats | None = None
