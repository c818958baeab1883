"""Precedents: what retrieval finds, and what a vote is held on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, to_arrow

from .cases import Cases
from .deadlines import Deadline

TOP_UP = 1 << 29  # the distance of a precedent from another partition: beyond any real one
ABSENT = 1 << 30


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
    """Arrays of [query, k], nearest first. Unfilled places have the distance `ABSENT`."""

    finished: Finished
    case: Ints  # a place in `finished`; -1 if unfilled
    distance: Ints
    position: Ints
    remaining_us: Ints
    pausing_us: Ints  # the pause that the precedent was in at that event, if any
    waiting_us: Ints  # its later pauses

    def compact(self) -> Precedents:
        """The same, with only the finished cases that are named."""
        if 16 * self.case.size < len(self.finished.ids):
            cases, place = np.unique(np.append(-1, self.case), return_inverse=True)
            case = place[1:].reshape(self.case.shape) - 1
            return self._replace(finished=self.finished.take(cases[1:]), case=case)
        used = np.zeros(len(self.finished.ids) + 1, np.bool_)
        used[self.case] = True
        cases = np.flatnonzero(used[:-1])
        place = np.full(len(used), -1)
        place[cases] = np.arange(len(cases))
        return self._replace(finished=self.finished.take(cases), case=place[self.case])
