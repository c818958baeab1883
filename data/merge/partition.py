"""Separate the whole cases in a batch from the events that must be merged with other batches.

Most logs keep the rows of a case together. The cases inside such a batch are assumed to be whole,
so that its worker can finish them. All other events are called *loose*, and are merged with the
rest of their cases later. So is a case that was assumed to be whole, if its id turns up again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    Hashes,
    are_in_sorted,
    from_codes,
    repeated,
    single,
    stable_hash,
    strings,
    to_arrow,
    to_numpy,
    trimmed,
)
from cbr.data.log import SNAPSHOT, EventLog
from cbr.kernels.threads import in_threads

from .events import Batch, merge, merge_rows
from .snapshots import ROW_BEGINS

LEAST_EVENTS = 32_000  # fewer are not worth segments of their own
_MOST_RUNS = 1.05  # of rows with one id, for each case


class Partition(NamedTuple):
    """A batch divided into whole cases, and the loose events `before` and `after` them."""

    source: int
    before: pa.Table
    whole: EventLog
    after: pa.Table

    @staticmethod
    def loose(batch: Batch) -> Partition:
        """Treat all events of a batch as loose."""
        return Partition(batch.source, batch.table, EventLog.empty(), _copy(batch.table, 0, 0))

    @staticmethod
    def of(batch: Batch) -> Partition:
        """Partition a batch. All events are loose if it is small or is not grouped by case."""
        table = batch.table
        if len(table) < LEAST_EVENTS:
            return Partition.loose(batch)
        ids = single(table["case"])
        keys = ids.indices if pa.types.is_dictionary(ids.type) else ids
        starts = np.flatnonzero(np.append(True, to_numpy(pc.not_equal(keys[1:], keys[:-1]))))
        hashes = stable_hash(ids.take(to_arrow(starts)).cast(pa.string()))
        distinct = np.count_nonzero(np.diff(np.sort(hashes))) + 1
        # A log that is sorted by time may have a single event of each case in a chunk.
        is_single = len(table) < 1.5 * distinct and SNAPSHOT not in table.column_names
        if distinct < 3 or len(starts) > _MOST_RUNS * distinct or is_single:
            return Partition.loose(batch)
        first, stop = int(starts[1]), int(starts[-1])  # these two cases may go on in other chunks
        inner, source = table[first:stop], np.broadcast_to(np.int32(0), stop - first)
        whole = merge_rows(inner, source, is_grouped=len(starts) == distinct)
        before, after = _copy(table, 0, first), _copy(table, stop, len(table))
        return Partition(batch.source, before, whole, after)


def loosened(log: EventLog) -> pa.Table:
    """Turn whole cases back into events that can be merged with others of the same source."""
    table = log.to_table()
    if SNAPSHOT not in table.column_names:
        return table
    marks = np.full(len(table), -1, np.int32)
    marks[log.offsets[:-1]] = 0
    return table.append_column(ROW_BEGINS, from_codes(marks, strings(["1"])))


def hashes_in(table: pa.Table) -> Hashes:
    """Return the distinct hashes of the cases that these events belong to."""
    return stable_hash(pc.unique(single(table["case"])).cast(pa.string()))


def joined(partitions: Sequence[Partition]) -> EventLog:
    """Merge partitioned batches into one log, in which every case is whole."""
    if not any(len(part.whole) for part in partitions):
        return merge(Batch(part.source, part.before) for part in partitions)
    loose = [hashes_in(table) for part in partitions for table in (part.before, part.after)]
    hashes = in_threads(stable_hash, [part.whole.ids for part in partitions])
    shared = repeated(np.concatenate([np.unique(np.concatenate(loose)), *hashes]))
    logs, batches = list[EventLog](), list[Batch]()
    for (source, before, whole, after), whole_hashes in zip(partitions, hashes, strict=True):
        is_shared = are_in_sorted(whole_hashes, shared)
        logs += whole.parts(~is_shared) if is_shared.any() else [whole]
        between = [loosened(whole.take(is_shared))] if is_shared.any() else []
        batches += [Batch(source, table) for table in (before, *between, after)]
    return EventLog.concat([*logs, merge(batches)], in_threads)


def _copy(table: pa.Table, start: int, stop: int) -> pa.Table:
    """Copy a range of rows, so that they keep no other row's data in memory."""
    columns = (single(column) for column in table.take(to_arrow(np.arange(start, stop))).columns)
    compact = [
        trimmed(column) if pa.types.is_dictionary(column.type) else column for column in columns
    ]
    return pa.table(compact, table.column_names)
