"""Look after a case base: check it, copy it and restore it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cbr.data.columns import stable_hash
from cbr.data.errors import InputError
from cbr.data.text import quoted
from cbr.db import file, inbox
from cbr.db.case_rows import id_index, view
from cbr.db.shared import alone
from cbr.db.snapshot import Snapshot, reading
from cbr.model.cases import Cases
from cbr.model.clock import now_us
from cbr.model.deadlines import Deadline
from cbr.retrieve.cache import Cache

from .forget import repeat_erasures
from .settings import rules_of


def check(path: Path, cache: Cache) -> list[str]:
    """What is wrong with the base. A damaged index is no fault of the base, and is deleted."""
    cache.drop_damaged()
    if problems := _damage(path):
        return problems
    with reading(path) as snapshot:
        return _set_aside(snapshot)


def _damage(path: Path) -> list[str]:
    problems: list[str] = []
    try:
        with reading(path) as snapshot:
            problems += [f"SQLite: {line}" for line in snapshot.faults()]
            problems += _mismatches(snapshot)
    except file.DamagedError as error:
        problems.append(str(error))
    return problems


def _set_aside(snapshot: Snapshot) -> list[str]:
    found: dict[str, str] = {}
    for rules in rules_of(snapshot).each():
        deadline = Deadline.parse(rules, None)
        if deadline.column and not deadline.by_value:
            for log in snapshot.current(snapshot.segment_infos()):
                found |= deadline.set_aside(Cases.at(log, rules, now_us()))
    return [f"case {quoted(case)} is set aside, as {why}" for case, why in found.items()]


def _mismatches(snapshot: Snapshot) -> list[str]:
    problems, entries = [], [np.empty(0, id_index.ENTRY)]
    for info in snapshot.segment_infos():
        try:
            log, rows = snapshot.segment(info.id), view.read(snapshot.connection, info.id)
        except file.DamagedError as error:
            problems.append(str(error))
            continue
        entries.append(id_index.entries_of(stable_hash(log.ids), info.id))
        counts = len(log), log.events.num_rows
        if set(log.ids.to_pylist()) != rows.keys() or counts != (info.cases, info.events):
            problems.append(f"segment {info.id} and the table of cases disagree")
    if not problems and not id_index.holds_exactly(snapshot.connection, np.concatenate(entries)):
        problems.append("the segments and the index of case ids disagree")
    try:
        rules_of(snapshot)
        inbox.read(snapshot.connection)
    except (ValueError, TypeError) as error:
        problems.append(f"the rules or the inbox cannot be read: {error}")
    return problems


def backup(path: Path, target: Path) -> None:
    """A consistent copy, while others go on reading and writing."""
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
    with alone(path), file.replacement(path, copy) as draft:
        if problems := _damage(draft):
            raise InputError(f"{copy} is damaged ({problems[0]}); {path} was left as it is")
        if not lift_tombstones:
            repeat_erasures(path, draft)
        cache.clear()
