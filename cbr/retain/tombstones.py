"""Keep the events of forgotten cases from coming back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Codes, Flags, Ints, places, single, strings, to_arrow, to_numpy
from cbr.data.log import EventLog
from cbr.db.case_rows import tombstones
from cbr.db.case_rows.tombstones import Tombstone
from cbr.db.snapshot import Snapshot
from cbr.db.writer import Writer

from .settings import POSITION, id_prefix


def without_erased(snapshot: Snapshot, log: EventLog, prefix: str = "") -> EventLog:
    """Drop the events that a tombstone blocks. It is looked up under `prefix` and the id."""
    if not tombstones.exist(snapshot):
        return log
    ids = [prefix + case for case in log.ids.to_pylist()]
    if not (erased := tombstones.find(snapshot, ids)):
        return log
    tombstone = places(strings(ids), strings(list(erased)))[log.case]
    return log.filter(~_is_blocked(erased, tombstone, log.time_us))


def blocked_cases(snapshot: Snapshot, log: EventLog) -> list[str]:
    """Return the ids of the cases that have an event which a tombstone blocks."""
    if not (erased := tombstones.find(snapshot, log.ids.to_pylist())):
        return []
    tombstone = places(log.ids, strings(list(erased)))[log.case]
    numbers = np.unique(log.case[_is_blocked(erased, tombstone, log.time_us)])
    return list(log.ids.take(to_arrow(numbers)).to_pylist())


def tables_without_erased(snapshot: Snapshot, tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Drop the events that a tombstone blocks from tables in the form of `Batch.table`."""
    if not tombstones.exist(snapshot):
        return list(tables)
    kept = []
    for table in tables:
        ids = single(table["case"].cast(pa.string()))
        if erased := tombstones.find(snapshot, pc.unique(ids).to_pylist()):
            tombstone = places(ids, strings(list(erased)))
            table = table.filter(to_arrow(~_is_blocked(erased, tombstone, to_numpy(table["time"]))))
        kept.append(table)
    return kept


def remove_tombstones(writer: Writer, ids: Sequence[str]) -> None:
    """Remove any tombstones of these cases, with those that were left under a source's prefix."""
    erased = tombstones.find(writer, ids)
    for prefix in map(id_prefix, writer.setting_keys(POSITION)):
        prefixed = tombstones.find(writer, [prefix + case for case in erased])
        copies = [case for case, entry in prefixed.items() if entry == erased[case[len(prefix) :]]]
        tombstones.remove(writer, copies)
    tombstones.remove(writer, list(erased))


def _is_blocked(erased: Mapping[str, Tombstone], tombstone: Codes, time_us: Ints) -> Flags:
    """Flag the blocked events. `tombstone` is each event's place in `erased`, or -1."""
    erased_us = np.array([entry.erased_us for entry in erased.values()], np.int64)
    blocked = (tombstone >= 0) & (time_us <= erased_us[tombstone])
    for place, entry in enumerate(erased.values()):
        if entry.future_us:
            blocked |= (tombstone == place) & np.isin(time_us, entry.future_us)
    return blocked
