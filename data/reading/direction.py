"""Tell whether a file runs newest first, in which case it lists tied events in reverse."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, codes_of, text

from .file_order import steps_outside_hour

_STRAYS = 20  # one step forwards in this many backwards does not make a file unsorted
_FIRST_EVENTS = 20_000


def count_steps(ids: pa.Array, time_us: Ints, in_hour: Flags, rows: Ints | None) -> Ints:
    """Count the steps forwards and backwards: in cases, overall, and with the repeated hours.

    `rows` has each event's row, where a row can give two. Such rows may be sorted by either time.
    """
    rows = np.arange(len(time_us)) if rows is None else rows
    if len(ids) > _FIRST_EVENTS:  # these mostly settle it
        steps = count_steps(*(column[:_FIRST_EVENTS] for column in (ids, time_us, in_hour, rows)))  # type: ignore[arg-type]
        if _runs_forwards(steps):
            return steps
    case, counts = codes_of(text(ids)), []
    edges = np.diff(rows, prepend=-1), np.diff(rows, append=-1)
    for edge in edges[: 1 + (not edges[0].all())]:
        at = np.flatnonzero(edge)
        overall = steps_outside_hour(time_us[at], in_hour[at])
        at = at[np.argsort(case[at], kind="stable")]
        within = steps_outside_hour(time_us[at], in_hour[at])[np.diff(case[at]) == 0]
        counts.append(_signs(within) + _signs(overall))
    return np.array(min(counts) + (_signs(np.diff(time_us)) if in_hour.any() else [0, 0]))


class Direction:
    """Adds up the steps of a source's blocks, until they show times that rise within cases."""

    def __init__(self) -> None:
        self.is_oldest_first = False
        self._steps = np.zeros(6, np.int64)

    def add(self, steps: Ints) -> None:
        self._steps += steps
        self.is_oldest_first |= _runs_forwards(self._steps)

    def is_newest_first(self, usual: bool | None) -> bool | None:
        """Decide. The `usual` direction serves where no case shows one."""
        if self.is_oldest_first:
            return False
        _, falls_in_cases, rises, falls, rises_with_hour, falls_with_hour = self._steps.tolist()
        # In a repeated hour, one step may go the other way.
        is_falling = not rises and (falls > 1 or rises_with_hour < 2 < falls_with_hour)
        return True if falls_in_cases or (usual is None and is_falling) else usual


def _signs(steps: Ints) -> list[int]:
    return [int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))]


def _runs_forwards(steps: Ints) -> bool:
    return bool(steps[0] * _STRAYS > steps[1])
