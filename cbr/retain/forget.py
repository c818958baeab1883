"""Erase cases from a base, and lift the tombstones that this leaves."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cbr.cases.endings import has_finished
from cbr.data.columns import Flags, is_in, to_arrow, to_strings
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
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
from .tombstones import blocked_cases, permanent_names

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
