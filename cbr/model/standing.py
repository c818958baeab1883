"""Where cases stand at the moment of asking: how long they have run, and how long they may."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbr.data.columns import Floats, Ints

from .cases import Cases
from .deadlines import Deadline


@dataclass(frozen=True, eq=False)
class Standing:
    """Cases to judge, each after some idle time, and the deadline to judge them by."""

    cases: Cases
    idle_us: Ints
    deadline: Deadline

    @cached_property
    def elapsed_us(self) -> Floats:
        return (self.cases.duration_us + self.idle_us).astype(np.float64)

    @cached_property
    def deadline_us(self) -> Floats:
        return self.deadline.of(self.cases)
