"""Maintain a case base: check it, back it up and restore it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline
from cbr.data.columns import stable_hash
from cbr.data.errors import InputError
from cbr.data.text import quote_text
from cbr.db import file, id_index, segments
from cbr.db.incoming import inbox
from cbr.db.snapshot import Snapshot, open_snapshot
from cbr.db.writer import hold_monitor_lock
from cbr.retrieve.cache import Cache
from cbr.sla.clock import now_us

from .forget import repeat_erasures
from .settings import read_rules


def check(path: Path, cache: Cache) -> list[str]:
    """Return what is wrong with the base. A damaged index is just deleted, to be rebuilt."""
    cache.drop_damaged()
    if problems := _find_damage(path):
        return problems
    with open_snapshot(path) as snapshot:
        return _find_unreadable_deadlines(snapshot)


def _find_damage(path: Path) -> list[str]:
    problems: list[str] = []
    try:
        with open_snapshot(path) as snapshot:
            problems += [f"SQLite: {line}" for line in snapshot.check_integrity()]
            problems += _find_mismatches(snapshot)
    except file.DamagedError as error:
        problems.append(str(error))
    return problems


def _find_unreadable_deadlines(snapshot: Snapshot) -> list[str]:
    reasons: dict[str, str] = {}
    for rules in read_rules(snapshot).for_slas():
        deadline = Deadline.parse(rules, None)
        if deadline.column and not deadline.by_value:
            for log in snapshot.iter_cases(snapshot.list_segments()):
                reasons |= deadline.find_unreadable(Cases.at(log, rules, now_us()))
    return [f"case {quote_text(case)} is set aside, as {why}" for case, why in reasons.items()]


def _find_mismatches(snapshot: Snapshot) -> list[str]:
    """Compare each segment with its rows in `cases` and with the index of ids."""
    problems, entries = [], [np.empty(0, id_index.ENTRY)]
    for info in snapshot.list_segments():
        try:
            log = snapshot.read_segment(info.id)
            rows = segments.read_case_rows(snapshot.connection, info.id)
        except file.DamagedError as error:
            problems.append(str(error))
            continue
        entries.append(id_index.make_entries(stable_hash(log.ids), info.id))
        counts = len(log), log.events.num_rows
        if set(log.ids.to_pylist()) != rows.keys() or counts != (info.cases, info.events):
            problems.append(f"segment {info.id} and the table of cases disagree")
    if not problems and not id_index.has_exactly(snapshot.connection, np.concatenate(entries)):
        problems.append("the segments and the index of case ids disagree")
    try:
        read_rules(snapshot)
        inbox.read(snapshot.connection)
    except (ValueError, TypeError) as error:
        problems.append(f"the rules or the inbox cannot be read: {error}")
    return problems


def backup(path: Path, target: Path) -> None:
    """Write a consistent copy, while others go on reading and writing."""
    exists = InputError(f"{target} exists, and was left as it is: name a new file")
    if not file.is_absent(target):
        raise exists
    try:
        file.copy(path, target)
    except FileExistsError:
        raise exists from None


def restore(path: Path, cache: Cache, copy: Path, lift_tombstones: bool = False) -> None:
    """Put a sound copy in the base's place, without the old journal and index.

    Cases that were forgotten since the backup stay forgotten, unless `lift_tombstones` is set.
    """
    if not file.is_case_base(copy):
        raise InputError(f"{copy} is no case base; {path} was left as it is")
    if not file.is_absent(path) and not file.is_case_base(path):
        raise InputError(f"{path} is not a case base, and was left as it is: delete it first")
    if path.exists() and path.samefile(copy):
        raise InputError(f"{copy} is the base itself: name a backup")
    with hold_monitor_lock(path), file.replace_base(path, copy) as draft:
        if problems := _find_damage(draft):
            raise InputError(f"{copy} is damaged ({problems[0]}); {path} was left as it is")
        if not lift_tombstones:
            repeat_erasures(path, draft)
        cache.clear()
