"""The time that each case spent on each link, and that time as a one-byte code."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from cbr.kernels.compiling import compiled, read_only
from cbr.kernels.runs import Codes, Ints

Bytes = NDArray[np.uint8]


class LinkTimes(NamedTuple):
    """The time that cases spent on links, as arrays of [case, link]."""

    codes: Bytes  # 0 where the link was not taken
    taken: NDArray[np.bool_]
    spent_us: NDArray[np.float64]  # only the last case's, unless all were asked for


class Links(NamedTuple):
    """Codes the time that cases spend on a fixed set of links.

    A link that was taken gets the code `floor + (255 - floor) * sqrt(time / scale)`, up to 255.
    """

    steps: Ints  # the steps that occur in any link, ascending
    # [from, to] by position in `steps`, with other steps last: the link's column, or -1.
    columns: NDArray[np.int16]
    floor: NDArray[np.float64]
    scale_us: float

    @staticmethod
    def of(keys: list[int], n: int, floor: NDArray[Any], scale_us: int) -> Links:
        """Build a coder for these links. The link from step `a` to `b` has the key `a * n + b`."""
        steps, places = np.unique(np.divmod(np.array(keys, np.int64), max(n, 1)), False, True)
        columns = np.full((len(steps) + 1, len(steps) + 1), -1, np.int16)
        columns[tuple(places.reshape(2, -1))] = np.arange(len(keys))
        return Links(steps, columns, floor.astype(np.float64), float(scale_us))

    def times(
        self, offsets: Ints, codes: NDArray[Any], step: Codes, time_us: Ints, all_spent: bool
    ) -> LinkTimes:
        """Return the time that each case spent on each link, and its code.

        Case `i` owns the events `offsets[i]:offsets[i + 1]`. `step` maps the events' `codes` to
        steps. `all_spent` asks for the times of all cases, and not only for their codes.
        """
        shape = len(offsets) - 1, len(self.floor)
        spent_us = np.empty((shape[0] if all_spent else 1, shape[1]))
        link_times = LinkTimes(np.empty(shape, np.uint8), np.zeros(shape, np.bool_), spent_us)
        place = self.steps.searchsorted(step)
        place[np.append(self.steps, -2)[place] != step] = len(self.steps)
        _times(*map(read_only, (offsets, codes, time_us)), place, *self[1:], *link_times)
        return link_times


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
