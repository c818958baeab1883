"""Tell whether a file runs newest first, in which case it lists tied events in reverse."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, codes_of, text

from .file_order import steps_outside_hour

_STRAYS = 20  # a file that is newest first may have one rise in this many falls
_FIRST_EVENTS = 20_000


def count_steps(ids: pa.Array, time_us: Ints, in_hour: Flags, rows: Ints | None) -> Ints:
    """Count how often the time rises and falls from one row to the next.

    Returns three pairs of rises and falls: within cases, overall, and overall including repeated
    hours. `rows` has each event's row, if a row can give two. Such rows may be sorted by either
    time.
    """
    rows = np.arange(len(time_us)) if rows is None else rows
    if len(ids) > _FIRST_EVENTS:  # the first events are usually enough
        first_counts = count_steps(
            *(column[:_FIRST_EVENTS] for column in (ids, time_us, in_hour, rows))
        )  # type: ignore[arg-type]
        if _runs_forwards(first_counts):
            return first_counts
    case, counts = codes_of(text(ids)), []
    edges = np.diff(rows, prepend=-1), np.diff(rows, append=-1)
    for edge in edges[: 1 + (not edges[0].all())]:
        positions = np.flatnonzero(edge)
        overall = steps_outside_hour(time_us[positions], in_hour[positions])
        positions = positions[np.argsort(case[positions], kind="stable")]
        within = steps_outside_hour(time_us[positions], in_hour[positions])[
            np.diff(case[positions]) == 0
        ]
        counts.append(_signs(within) + _signs(overall))
    return np.array(min(counts) + (_signs(np.diff(time_us)) if in_hour.any() else [0, 0]))


class Direction:
    """The evidence on whether a source is sorted newest first, added up over its chunks.

    Such a source lists events that share a time in reverse.
    """

    def __init__(self) -> None:
        self.is_oldest_first = False
        self._steps = np.zeros(6, np.int64)

    def add(self, counts: Ints) -> None:
        self._steps += counts
        self.is_oldest_first |= _runs_forwards(self._steps)

    def is_newest_first(self, remembered: bool | None) -> bool | None:
        """Return whether the source is sorted newest first, or `remembered` if nothing shows it."""
        if self.is_oldest_first:
            return False
        _, falls_in_cases, rises, falls, rises_with_hour, falls_with_hour = self._steps.tolist()
        # In a repeated hour, one step may go the other way.
        is_falling = not rises and (falls > 1 or rises_with_hour < 2 < falls_with_hour)
        return True if falls_in_cases or (remembered is None and is_falling) else remembered


def _signs(differences: Ints) -> list[int]:
    return [int(np.count_nonzero(differences > 0)), int(np.count_nonzero(differences < 0))]


def _runs_forwards(counts: Ints) -> bool:
    return bool(counts[0] * _STRAYS > counts[1])
