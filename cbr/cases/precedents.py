"""The result of a search: each query's nearest finished cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cbr.data.columns import Floats, Ints, to_arrow
from cbr.kernels.vote import ABSENT, TOP_UP, AnyArray, Processor, get_processor

from .cases import Cases
from .deadlines import Deadline

__all__ = ["ABSENT", "TOP_UP", "FinishedCases", "Precedents"]


class FinishedCases(NamedTuple):
    """The outcomes of some finished cases, which is all that a vote needs of them."""

    ids: pa.StringArray
    end_us: Ints
    duration_us: Ints
    deadline_us: Floats  # NaN where it is the usual one
    label: NDArray[np.int8]

    @staticmethod
    def from_cases(cases: Cases) -> FinishedCases:
        deadline, duration_us = Deadline.parse(cases.rules, None), cases.duration_us
        if cases.rules.pause:
            duration_us = duration_us + cases.paused_us[cases.last] * deadline.is_date(cases)
        end_us = cases.log.time_us[cases.last]
        return FinishedCases(
            cases.log.ids, end_us, duration_us, deadline.stated(cases).length_us, cases.label
        )

    @staticmethod
    def concat(parts: Sequence[FinishedCases]) -> FinishedCases:
        ids, *columns = zip(*parts, strict=True)
        return FinishedCases(pa.concat_arrays(ids), *map(np.concatenate, columns))

    def take(self, cases: Ints) -> FinishedCases:
        return FinishedCases._make([self.ids.take(to_arrow(cases)), *(c[cases] for c in self[1:])])


class Precedents(NamedTuple):
    """Each query's nearest cases, as arrays of [query, k] with the nearest first.

    Unfilled entries have the distance `ABSENT`. The arrays of a large batch may be in GPU memory.
    `finished` may hold every case of an index part, not only those that were found.
    """

    finished: FinishedCases
    case: AnyArray  # a place in `finished`; -1 if unfilled
    distance: AnyArray
    position: AnyArray
    remaining_us: AnyArray
    pausing_us: (
        AnyArray  # the pause that the precedent was in at that event; no columns without pauses
    )
    waiting_us: AnyArray  # its later pauses

    def on_host(self) -> Precedents:
        """Return the same with all arrays in main memory."""
        return Precedents(self.finished, *get_processor(self.case).fetch(*self[1:]))

    def sent_to(self, processor: Processor) -> Precedents:
        """Return the same with the arrays, which are in main memory, copied to a GPU."""
        dtypes = np.int32, np.int32, np.int32, np.int64, np.int64, np.int64
        return Precedents(self.finished, *map(processor.send, self[1:], dtypes))

    def reordered(self, order: Ints) -> Precedents:
        """Rearrange each query's precedents by a row of `order`."""
        columns = (np.take_along_axis(x, order, 1) if x.shape[1] else x for x in self[1:])
        return Precedents(self.finished, *columns)

    def compact(self) -> Precedents:
        """Return the same in main memory, with only the finished cases that were found."""
        precedents = self.on_host()
        named = np.append(-1, precedents.case)
        keys = np.sort(named << 32 | np.arange(len(named)))
        cases, new = keys >> 32, np.diff(keys >> 32, prepend=-1) > 0
        place = np.empty(len(named), np.int32)
        place[keys & 0xFFFFFFFF] = np.cumsum(new) - 1
        case = place[1:].reshape(precedents.case.shape)
        return precedents._replace(finished=self.finished.take(cases[new]), case=case)
