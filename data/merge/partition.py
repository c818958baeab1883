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
    combine_chunks,
    find_duplicates,
    from_codes,
    is_in_sorted,
    stable_hash,
    to_arrow,
    to_numpy,
    to_strings,
    trim_dictionary,
)
from cbr.data.log import SNAPSHOT, EventLog
from cbr.kernels.threads import map_in_threads

from .events import EventBatch, merge, merge_rows
from .snapshots import ROW_BEGINS

MIN_EVENTS = 32_000  # fewer are not worth segments of their own
_MAX_RUNS_PER_CASE = 1.05  # of rows with one id, for each case


class PartitionedBatch(NamedTuple):
    """A batch divided into whole cases, and the loose events `before` and `after` them."""

    source: int
    before: pa.Table
    whole: EventLog
    after: pa.Table

    @staticmethod
    def from_loose_batch(batch: EventBatch) -> PartitionedBatch:
        """Treat all events of a batch as loose."""
        return PartitionedBatch(
            batch.source, batch.table, EventLog.empty(), _copy_rows(batch.table, 0, 0)
        )

    @staticmethod
    def from_batch(batch: EventBatch) -> PartitionedBatch:
        """Partition a batch. All events are loose if it is small or is not grouped by case."""
        table = batch.table
        if len(table) < MIN_EVENTS:
            return PartitionedBatch.from_loose_batch(batch)
        ids = combine_chunks(table["case"])
        keys = ids.indices if pa.types.is_dictionary(ids.type) else ids
        starts = np.flatnonzero(np.append(True, to_numpy(pc.not_equal(keys[1:], keys[:-1]))))
        hashes = stable_hash(ids.take(to_arrow(starts)).cast(pa.string()))
        distinct = np.count_nonzero(np.diff(np.sort(hashes))) + 1
        # A log that is sorted by time may have a single event of each case in a chunk.
        is_single = len(table) < 1.5 * distinct and SNAPSHOT not in table.column_names
        if distinct < 3 or len(starts) > _MAX_RUNS_PER_CASE * distinct or is_single:
            return PartitionedBatch.from_loose_batch(batch)
        first, stop = int(starts[1]), int(starts[-1])  # these two cases may go on in other chunks
        inner, source = table[first:stop], np.broadcast_to(np.int32(0), stop - first)
        whole = merge_rows(inner, source, is_grouped=len(starts) == distinct)
        before, after = _copy_rows(table, 0, first), _copy_rows(table, stop, len(table))
        return PartitionedBatch(batch.source, before, whole, after)


def to_loose_events(log: EventLog) -> pa.Table:
    """Turn whole cases back into events that can be merged with others of the same source."""
    table = log.to_table()
    if SNAPSHOT not in table.column_names:
        return table
    marks = np.full(len(table), -1, np.int32)
    marks[log.offsets[:-1]] = 0
    return table.append_column(ROW_BEGINS, from_codes(marks, to_strings(["1"])))


def hash_case_ids(table: pa.Table) -> Hashes:
    """Return the distinct hashes of the cases that these events belong to."""
    return stable_hash(pc.unique(combine_chunks(table["case"])).cast(pa.string()))


def merge_partitions(partitions: Sequence[PartitionedBatch]) -> EventLog:
    """Merge partitioned batches into one log, in which every case is whole."""
    if not any(len(part.whole) for part in partitions):
        return merge(EventBatch(part.source, part.before) for part in partitions)
    loose = [hash_case_ids(table) for part in partitions for table in (part.before, part.after)]
    hashes = map_in_threads(stable_hash, [part.whole.ids for part in partitions])
    shared = find_duplicates(np.concatenate([np.unique(np.concatenate(loose)), *hashes]))
    logs, batches = list[EventLog](), list[EventBatch]()
    for (source, before, whole, after), whole_hashes in zip(partitions, hashes, strict=True):
        is_shared = is_in_sorted(whole_hashes, shared)
        logs += whole.take_slices(~is_shared) if is_shared.any() else [whole]
        between = [to_loose_events(whole.take(is_shared))] if is_shared.any() else []
        batches += [EventBatch(source, table) for table in (before, *between, after)]
    return EventLog.concat([*logs, merge(batches)], map_in_threads)


def _copy_rows(table: pa.Table, start: int, stop: int) -> pa.Table:
    """Copy a range of rows, so that they keep no other row's data in memory."""
    columns = (
        combine_chunks(column) for column in table.take(to_arrow(np.arange(start, stop))).columns
    )
    compact = [
        trim_dictionary(column) if pa.types.is_dictionary(column.type) else column
        for column in columns
    ]
    return pa.table(compact, table.column_names)
