"""Erase cases from a base, and leave tombstones that keep their events from coming back."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cbr.cases.endings import has_finished
from cbr.data.columns import (
    Flags,
    Ints,
    encode_text,
    find_positions,
    is_in,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
)
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import EventBatch, merge
from cbr.data.merge.moved_tickets import find_ticket_keys
from cbr.data.text import quote_all
from cbr.db import case_records, file
from cbr.db.case_records import Tombstone
from cbr.db.snapshot import Snapshot, open_snapshot, select_cases
from cbr.db.writer import Writer
from cbr.retrieve.cache import Cache
from cbr.sla.clock import Clock, now_us
from cbr.sla.moments import parse_time_us

from .live import compact_inbox
from .settings import ERASURES, count_erasures, id_prefix, read_rules, unpin_models

_log = logging.getLogger("cbr")


@dataclass(frozen=True)
class CasesToForget:
    """The named cases, and the finished ones whose last event lies `before` a time or an age."""

    ids: Sequence[str] = ()
    before: str | None = None
    include_open: bool = False  # `before` takes open cases too
    finished_only: bool = False  # even named cases stay if they are open

    def __post_init__(self) -> None:
        if not self.ids and not self.before:
            raise InputError("name the cases to forget, or an age like ", Option("before", "730d"))
        if self.include_open and self.finished_only:
            raise InputError(
                "give either ", Option("include_open"), " or ", Option("finished_only")
            )


def forget(path: Path, cache: Cache, chosen: CasesToForget, dry_run: bool = False) -> int:
    """Delete cases with every trace in the file and the index, and return their number."""
    if dry_run:
        with open_snapshot(path) as snapshot:
            return len(_ids_to_erase(snapshot, chosen))
    with file.connect(path) as connection:
        with file.transaction(connection, write=True):
            writer = Writer(connection)
            writer.enable_secure_delete()
            compact_inbox(writer)
            if len(ids := _ids_to_erase(writer, chosen)):
                writer.set_setting(ERASURES, count_erasures(writer) + 1)
                _leave_tombstones(writer, ids)
                writer.remove(ids)
                unpin_models(writer)
                cache.clear()
        cache.clear()  # again: a reader may have been building it
        file.scrub(connection, path)
    return len(ids)


def repeat_erasures(path: Path, copy: Path) -> None:
    """Give a copy of a backup the base's tombstones, and erase the cases that they block."""
    if file.is_absent(path):
        return
    try:
        with open_snapshot(path) as snapshot:
            table, count = case_records.read_tombstones(snapshot), count_erasures(snapshot)
    except InputError as error:  # damage is the usual reason to restore
        _log.warning("any cases that were forgotten since the backup are back: %s", error)
        return
    with file.connect(copy) as connection:
        with file.transaction(connection, write=True):
            writer = Writer(connection)
            if not case_records.replace_tombstones(writer, table):
                return
            writer.set_setting(ERASURES, max(count, count_erasures(writer)))
            logs = writer.iter_cases(writer.list_segments())
            if not (ids := [case for log in logs for case in blocked_cases(writer, log)]):
                return
            writer.enable_secure_delete()
            compact_inbox(writer)
            writer.remove(to_strings(ids))
            unpin_models(writer)
        file.scrub(connection, copy)
    notice = f"left out {len(ids):,} case{'s' * (len(ids) != 1)} forgotten since the backup; "
    _log.warning(Message(notice, Option("lift_tombstones"), " restores it unchanged"))


def lift(writer: Writer, ids: Sequence[str]) -> None:
    """Remove the tombstones of these cases, each of which must have one."""
    erased = case_records.find_tombstones(writer, ids)
    if missing := [case for case in ids if case not in erased]:
        raise InputError(f"there is no tombstone for {quote_all(missing)}; none was lifted")
    case_records.remove_tombstones(writer, ids)


def _leave_tombstones(writer: Writer, ids: pa.StringArray) -> None:
    """Add a tombstone for each case, also under the other ids that it could come back with."""
    erasure, erased_us = count_erasures(writer), now_us()
    entries = dict.fromkeys(ids.to_pylist(), Tombstone(erasure, erased_us, []))
    for log in writer.iter_cases([i for i in writer.list_segments() if i.last_us > erased_us]):
        log = select_cases(log.filter(log.time_us > erased_us), ids)
        for number, case in enumerate(log.ids.to_pylist()):
            future_us = log.time_us[log.offsets[number] : log.offsets[number + 1]]
            entries[case] = Tombstone(erasure, erased_us, future_us.tolist())
    aliases = permanent_names(writer, writer.read_stored_cases(ids)) if _can_move(writer) else {}
    for case, names in case_records.find_sources(writer.connection, list(entries)).items():
        prefixes = (prefix for prefix in map(id_prefix, names) if not case.startswith(prefix))
        aliases |= {prefix + case: case for prefix in prefixes if prefix + case not in entries}
    case_records.add_tombstones(writer, entries, aliases)


def _can_move(writer: Writer) -> bool:
    profile = read_rules(writer).profile
    return bool(profile and profile.find_column("permanent_id", writer.list_names("attributes")))


def _ids_to_erase(snapshot: Snapshot, chosen: CasesToForget) -> pa.StringArray:
    """Return the chosen cases, or raise an error if a named one does not exist."""
    named, rules = to_strings(list(dict.fromkeys(chosen.ids))), read_rules(snapshot)
    stored, at_us = snapshot.read_cases(named), snapshot.find_newest_us(now_us()) or now_us()
    if missing := named.filter(to_arrow(~is_in(named, stored.ids))).to_pylist():
        raise InputError(f"there is no case {quote_all(missing)}; nothing was forgotten")

    def is_open(log: EventLog) -> Flags:
        return ~has_finished(log, rules, at_us) & rules.has_ends

    parts = [stored.ids.filter(to_arrow(~(is_open(stored) & chosen.finished_only)))]
    kept: list[str] = []
    if chosen.before:
        age_us = Clock().duration_us(chosen.before)
        hint = Message(Option("before"), " takes a time like 2022-01-01, or an age like 730d")
        limit_us = now_us() - age_us if age_us else parse_time_us(chosen.before, rules, hint)
        for log in snapshot.iter_cases(snapshot.list_segments()):
            log = log.take(log.time_us[log.offsets[1:] - 1] < limit_us)
            stays = is_open(log) & (not chosen.include_open)
            parts.append(log.ids.filter(to_arrow(~stays)))
            kept += log.ids.filter(to_arrow(stays & ~is_in(log.ids, named))).to_pylist()
    if kept and not chosen.finished_only:
        notice = f"kept {len(kept):,} open case{'s' * (len(kept) != 1)} ({quote_all(kept)}); "
        _log.warning(Message(notice, Option("include_open"), " erases open cases too"))
    return pa.concat_arrays(parts).unique()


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
    """Drop the events that a tombstone blocks from tables in the form of `EventBatch.table`."""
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
