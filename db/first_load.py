"""Fill the draft of a new base: its segments as they come, and all rows of `cases` at the end."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection

from cbr.data.columns import repeated, single, to_arrow, to_numpy
from cbr.data.errors import InputError
from cbr.data.parallel import in_order

from .case_rows import pages
from .file import flush, unlocked
from .segments import PendingSegments, Segment
from .snapshot import Snapshot
from .writer import Writer


class FirstWriter(Writer):
    """Until `store_rows`, no case can be found by its id, and a case may be in several segments."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._held: list[pa.Table] = []
        self._gone: list[int] = []
        self._newest = 0

    def put(self, pending: Iterable[PendingSegments]) -> None:
        self._held += map(self._add, pending)

    def take_repeated(self, hashes: list[NDArray[np.uint64]]) -> dict[int, pa.StringArray]:
        """Given the hashes of the ids in each `put` so far: for each segment, the ids that another
        may have too. Their rows are dropped, so the caller must `put` those cases again."""
        flagged = repeated(hashes)

        def parted(place: int) -> tuple[pa.Table, pa.Table]:
            rows, flags = self._held[place], flagged[place]
            if not flags.any():
                return rows, rows[:0]
            return rows.filter(to_arrow(~flags)), rows.filter(to_arrow(flags))

        found = {}
        for place, (kept, taken) in enumerate(in_order(parted, range(len(hashes)))):
            self._held[place] = kept
            for number in pc.unique(taken["segment"]).to_pylist():
                own = to_arrow(to_numpy(taken["segment"]) == number)
                found[number] = single(taken["id"]).filter(own)
        return dict(sorted(found.items()))

    def replace_segment(self, number: int, segment: Segment | None) -> None:
        super().replace_segment(number, segment)
        self._gone += [number] * (segment is None)

    def store_rows(self, meanwhile: Callable[[Snapshot], None], aside: bool) -> None:
        """`meanwhile` may read all but the rows: `aside` in another thread, or else first."""
        gone = np.zeros(self._newest + 1, np.bool_)
        gone[self._gone] = True

        def living(rows: pa.Table) -> pa.Table:
            dead = gone[to_numpy(rows["segment"])]
            return rows.filter(to_arrow(~dead)) if dead.any() else rows

        self.connection.commit()
        with unlocked(path := self._path) as reader, ThreadPoolExecutor(2) as other:
            flushed = other.submit(flush, path)
            done = other.submit(meanwhile, Snapshot(reader))
            if not aside:
                done.result()
            self._held = list(in_order(living, self._held))
            try:
                pages.fill(self.connection, path, self._held)
                flushed.result()
                flush(path)
            except OSError as error:
                raise InputError(
                    f"cannot write in {path.parent} ({error.strerror}); nothing changed"
                ) from error
            self._held = []
            done.result()

    def _numbers(self, count: int) -> range:
        """None is used again, so that the held rows of a segment that is gone can be told."""
        self._newest += count
        return range(self._newest - count + 1, self._newest + 1)
