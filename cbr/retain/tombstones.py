"""Keep the events of forgotten cases from coming back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cbr.data.columns import (
    Flags,
    Ints,
    encode_text,
    find_positions,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
)
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.merge.moved_tickets import find_ticket_keys
from cbr.db import case_records
from cbr.db.case_records import Tombstone
from cbr.db.snapshot import Snapshot
from cbr.db.writer import Writer

from .settings import read_rules


def permanent_names(snapshot: Snapshot, log: EventLog) -> dict[str, str]:
    """Return the names that tickets keep when they move to another key, each with its case."""
    profile = read_rules(snapshot).profile
    keys = find_ticket_keys(profile, log) if profile else []
    return {"\0".join(map(str, ticket.identity)): ticket.key for ticket in keys}


def without_erased(snapshot: Snapshot, log: EventLog, prefix: str = "") -> EventLog:
    """Drop the events that a tombstone blocks. It is looked up under `prefix` and the id."""
    erased = _tombstones_of(snapshot, log, prefix)
    return log.filter(~_is_blocked(erased, log.to_table())) if erased else log


def blocked_cases(snapshot: Snapshot, log: EventLog) -> list[str]:
    """Return the ids of the cases that have an event which a tombstone blocks."""
    if not (erased := _tombstones_of(snapshot, log)):
        return []
    numbers = np.unique(log.case[_is_blocked(erased, log.to_table())])
    return list(log.ids.take(to_arrow(numbers)).to_pylist())


def tables_without_erased(snapshot: Snapshot, tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Drop the events that a tombstone blocks from tables in the form of `Batch.table`."""
    if not case_records.has_tombstones(snapshot):
        return list(tables)
    erased = _tombstones_of(snapshot, merge(EventBatch(0, table) for table in tables))
    return [x.filter(to_arrow(~_is_blocked(erased, x))) if erased else x for x in tables]


def remove_tombstones(writer: Writer, log: EventLog) -> None:
    """Remove any tombstones of these cases."""
    if case_records.has_tombstones(writer):
        case_records.remove_tombstones(
            writer, [*log.ids.to_pylist(), *permanent_names(writer, log)]
        )


def _tombstones_of(snapshot: Snapshot, log: EventLog, prefix: str = "") -> dict[str, Tombstone]:
    if not case_records.has_tombstones(snapshot):
        return {}
    case_of = permanent_names(snapshot, log) | {prefix + x: x for x in log.ids.to_pylist()}
    erased = case_records.find_tombstones(snapshot, list(case_of))
    return {case_of[name]: tombstone for name, tombstone in erased.items()}


def _is_blocked(erased: Mapping[str, Tombstone], events: pa.Table) -> Flags:
    """Flag the events from before their case's erasure, and all that a list shows with them."""
    cases, time_us = encode_text(events["case"]), to_numpy(events["time"])
    tombstone = find_positions(cases.dictionary, to_strings(list(erased)))[to_codes(cases)]
    erased_us: Ints = np.array([entry.erased_us for entry in erased.values()], np.int64)
    blocked = (tombstone >= 0) & (time_us <= erased_us[tombstone])
    for place, entry in enumerate(erased.values()):
        if entry.future_us:
            blocked |= (tombstone == place) & np.isin(time_us, entry.future_us)
    if SNAPSHOT in events.column_names:  # a row has all the values of its ticket, however old
        in_list = to_codes(encode_text(events[SNAPSHOT])) >= 0
        blocked |= in_list & np.isin(tombstone, tombstone[blocked & in_list])
    return blocked
