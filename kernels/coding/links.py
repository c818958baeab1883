"""The time that each case spent on each of some links, and that time as a byte."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled, read_only
from cbr.kernels.runs import Codes, Ints

Bytes = NDArray[np.uint8]


class LinkTimes(NamedTuple):
    """Arrays of [case, link]."""

    codes: Bytes  # 0 where the link was not taken
    taken: NDArray[np.bool_]
    spent_us: NDArray[np.float64]  # only the last case's, unless all were asked for


class Links(NamedTuple):
    """A link that was taken gets `floor + (255 - floor) * sqrt(time / scale)`, up to 255."""

    steps: Ints  # those that any link has, ascending
    columns: NDArray[np.int16]  # for two places among them, or -1 for others: the link's, or -1
    floor: NDArray[np.float64]
    scale_us: float

    @staticmethod
    def of(keys: list[int], n: int, floor: NDArray[Any], scale_us: int) -> Links:
        """The link from step `a` to `b` has the key `a * n + b`."""
        steps, places = np.unique(np.divmod(np.array(keys, np.int64), max(n, 1)), False, True)
        columns = np.full((len(steps) + 1, len(steps) + 1), -1, np.int16)
        columns[tuple(places.reshape(2, -1))] = np.arange(len(keys))
        return Links(steps, columns, floor.astype(np.float64), float(scale_us))

    def times(
        self, offsets: Ints, codes: NDArray[Any], step: Codes, time_us: Ints, all_spent: bool
    ) -> LinkTimes:
        """Case `i` owns the events `offsets[i]:offsets[i + 1]`. `step` has each code's step."""
        shape = len(offsets) - 1, len(self.floor)
        spent_us = np.empty((shape[0] if all_spent else 1, shape[1]))
        found = LinkTimes(np.empty(shape, np.uint8), np.zeros(shape, np.bool_), spent_us)
        place = self.steps.searchsorted(step)
        place[np.append(self.steps, -2)[place] != step] = len(self.steps)
        _times(*map(read_only, (offsets, codes, time_us)), place, *self[1:], *found)
        return found


@compiled(error_model="numpy")
def _times(
    offsets: Ints,
    events: NDArray[Any],
    time_us: Ints,
    place: Ints,
    columns: NDArray[np.int16],
    floor: NDArray[np.float64],
    scale_us: float,
    codes: Bytes,
    taken: NDArray[np.bool_],
    spent_us: NDArray[np.float64],
) -> None:
    for case in range(len(codes)):
        row = uint64(min(case, len(spent_us) - 1))
        for link in range(len(floor)):
            spent_us[row, link] = 0
        for event in range(uint64(offsets[case] + 1), uint64(offsets[case + 1])):
            before = event - uint64(1)
            link = columns[uint64(place[events[before]]), uint64(place[events[event]])]
            if link >= 0:
                spent_us[row, uint64(link)] += time_us[event] - time_us[before]
                taken[case, uint64(link)] = True
        for link in range(len(floor)):
            unit = np.sqrt(min(1.0, spent_us[row, link] / scale_us))
            codes[case, link] = (
                np.rint(unit * (255 - floor[link]) + floor[link]) * taken[case, link]
            )
