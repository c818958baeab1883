"""A newest-first file lists events that share a time in reverse, so it is handed on backwards."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Ints, codes_of, single, to_arrow, to_numpy
from cbr.data.merge.local_times import in_repeated_hour

from .file_order import steps_outside_hour

_WAITING_BYTES = 128 << 20
_STRAYS = 20  # one step forwards in this many backwards does not make a file unsorted


class Direction:
    """Tables wait until one shows times that rise within a case, which the first mostly does."""

    def __init__(self) -> None:
        self.newest_first: bool | None = None
        self._within = np.zeros(2, np.int64)  # steps forwards and backwards, in cases
        self._overall = np.zeros(2, np.int64)
        self._with_hour = np.zeros(2, np.int64)  # overall, with the steps in repeated hours
        self._waiting: SpooledTemporaryFile[bytes] | None = None
        self._places: list[int] = []

    def add(self, table: pa.Table, rows: Ints | None) -> Iterator[pa.Table]:
        """`rows` has each event's row, where a row can give two."""
        if self.newest_first is None:
            self._count(table, np.arange(len(table)) if rows is None else rows)
            if self._within[0] * _STRAYS > self._within[1]:
                self.newest_first = False
        if self.newest_first is None:
            self._waiting = self._waiting or SpooledTemporaryFile(_WAITING_BYTES)  # noqa: SIM115
            self._places.append(self._waiting.tell())
            pickle.dump((table, rows), self._waiting, pickle.HIGHEST_PROTOCOL)
        else:
            yield from self._release()
            yield table

    def finish(self, usual: bool | None) -> Iterator[pa.Table]:
        """The `usual` direction serves where no case shows one."""
        if self.newest_first is None:
            # In a repeated hour, one step may go the other way.
            falls = self._overall[1] > 1 or (self._with_hour[0] < 2 < self._with_hour[1])
            if self._within[1] or (usual is None and not self._overall[0] and falls):
                self.newest_first = True
            else:
                self.newest_first = usual
        yield from self._release()

    def close(self) -> None:
        if self._waiting:
            self._waiting.close()
        self._waiting, self._places = None, []

    def _count(self, table: pa.Table, rows: Ints) -> None:
        """Rows with two times may be sorted by either."""
        case = codes_of(pc.dictionary_encode(single(table["case"])))
        time_us, counts = to_numpy(table["time"]), []
        in_hour = in_repeated_hour(table)
        if in_hour.any():
            self._with_hour += (np.diff(time_us) > 0).sum(), (np.diff(time_us) < 0).sum()
        edges = np.diff(rows, prepend=-1), np.diff(rows, append=-1)
        for edge in edges[: 1 + (not edges[0].all())]:
            at = np.flatnonzero(edge)
            overall = steps_outside_hour(time_us[at], in_hour[at])
            at = at[np.argsort(case[at], kind="stable")]
            within = steps_outside_hour(time_us[at], in_hour[at])[np.diff(case[at]) == 0]
            counts.append([int(x.sum()) for s in (within, overall) for x in (s > 0, s < 0)])
        self._within += min(counts)[:2]
        self._overall += min(counts)[2:]

    def _release(self) -> Iterator[pa.Table]:
        if self._waiting:
            for place in self._places[:: -1 if self.newest_first else 1]:
                self._waiting.seek(place)
                table, rows = pickle.load(self._waiting)
                if self.newest_first:
                    rows = np.arange(len(table)) if rows is None else rows
                    table = table.take(to_arrow(np.argsort(-rows, kind="stable")))
                yield table
            self.close()
