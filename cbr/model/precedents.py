"""Precedents: what retrieval finds, and what a vote is held on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, to_arrow
from cbr.kernels.vote import ABSENT, TOP_UP, Grid, place_of

from .cases import Cases
from .deadlines import Deadline

__all__ = ["ABSENT", "TOP_UP", "Finished", "Precedents"]


class Finished(NamedTuple):
    """What a vote needs to know about finished cases."""

    ids: pa.StringArray
    end_us: Ints
    duration_us: Ints
    deadline_us: Floats  # NaN where it is the usual one
    label: NDArray[np.int8]

    @staticmethod
    def of(cases: Cases) -> Finished:
        deadline, duration_us = Deadline.parse(cases.rules, None), cases.duration_us
        if cases.rules.pause:
            duration_us = duration_us + cases.waited_us[cases.last] * deadline.dated(cases)
        end_us = cases.log.time_us[cases.last]
        return Finished(
            cases.log.ids, end_us, duration_us, deadline.stated(cases).length_us, cases.label
        )

    @staticmethod
    def concat(parts: Sequence[Finished]) -> Finished:
        ids, *columns = zip(*parts, strict=True)
        return Finished(pa.concat_arrays(ids), *map(np.concatenate, columns))

    def take(self, cases: Ints) -> Finished:
        return Finished._make([self.ids.take(to_arrow(cases)), *(c[cases] for c in self[1:])])


class Precedents(NamedTuple):
    """Arrays of [query, k], nearest first. Unfilled places have the distance `ABSENT`.
    Those of a large batch may lie on the GPU, and `finished` may be all of a part's cases."""

    finished: Finished
    case: Grid  # a place in `finished`; -1 if unfilled
    distance: Grid
    position: Grid
    remaining_us: Grid
    pausing_us: Grid  # the pause that the precedent was in at that event; no columns without pauses
    waiting_us: Grid  # its later pauses

    def on_host(self) -> Precedents:
        return Precedents(self.finished, *place_of(self.case).fetched(*self[1:]))

    def reordered(self, order: Ints) -> Precedents:
        """Each query's precedents at these places."""
        columns = (np.take_along_axis(x, order, 1) if x.shape[1] else x for x in self[1:])
        return Precedents(self.finished, *columns)

    def compact(self) -> Precedents:
        """The same on the host, with only the finished cases that are named."""
        found = self.on_host()
        named = np.append(-1, found.case)
        keys = np.sort(named << 32 | np.arange(len(named)))
        cases, new = keys >> 32, np.diff(keys >> 32, prepend=-1) > 0
        place = np.empty(len(named), np.int32)
        place[keys & 0xFFFFFFFF] = np.cumsum(new) - 1
        case = place[1:].reshape(found.case.shape)
        return found._replace(finished=self.finished.take(cases[new]), case=case)
