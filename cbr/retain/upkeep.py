"""Look after a case base: check it, copy it, restore it, and make it forget."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from cbr.data.columns import Flags, among, strings, to_arrow
from cbr.data.errors import InputError, Message, Option
from cbr.data.log import EventLog
from cbr.data.text import listed, quoted
from cbr.db import file, inbox
from cbr.db.shared import alone
from cbr.db.snapshot import Snapshot, reading
from cbr.db.writer import Writer
from cbr.model.cases import Cases, ending
from cbr.model.clock import Clock, now_us
from cbr.model.deadlines import Deadline
from cbr.model.moments import time_us
from cbr.retrieve.cache import Cache

from .load import compact_inbox
from .settings import drop_fits, rules_of

FORGETTINGS = "forgettings"  # a count, by which a monitor knows that its verdicts are void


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
    problems, segment_infos = [], snapshot.segment_infos()
    for info in segment_infos:
        try:
            log = snapshot.segment(info.id)
        except file.DamagedError as error:
            problems.append(str(error))
            continue
        counts = len(log), log.events.num_rows
        if snapshot.homes(log.ids) != {info.id: len(log)} or counts != (info.cases, info.events):
            problems.append(f"segment {info.id} and the table of cases disagree")
    rows = snapshot.case_count()
    if rows != (stored := sum(info.cases for info in segment_infos)):
        problems.append(f"the table of cases has {rows:,} rows, and the segments {stored:,} cases")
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


def restore(path: Path, cache: Cache, copy: Path) -> None:
    """Put a sound copy in the base's place, without the old journal and index."""
    if not file.is_case_base(copy):
        raise InputError(f"{copy} is no case base; {path} was left as it is")
    if not file.is_absent(path) and not file.is_case_base(path):
        raise InputError(f"{path} is not a case base, and was left as it is: delete it first")
    if path.exists() and path.samefile(copy):
        raise InputError(f"{copy} is the base itself: name a backup")
    with alone(path), file.replacement(path, copy) as draft:
        if problems := _damage(draft):
            raise InputError(f"{copy} is damaged ({problems[0]}); {path} was left as it is")
        cache.clear()


def forget(
    path: Path,
    cache: Cache,
    cases: Sequence[str],
    before: str | None,
    finished_only: bool = False,
    dry_run: bool = False,
) -> int:
    """Delete cases, and every trace of them in the file and the index."""
    if not cases and not before:
        raise InputError("name the cases to forget, or an age like ", Option("before", "730d"))
    if dry_run:
        with reading(path) as snapshot:
            return len(_doomed(snapshot, cases, before, finished_only))
    with file.connect(path) as connection:
        with file.transaction(connection, write=True):
            writer = Writer(connection)
            writer.expect_erasing()
            compact_inbox(writer)
            ids = _doomed(writer, cases, before, finished_only)
            writer.remove(ids)
            writer.sweep()
            if len(ids):
                writer.remember(FORGETTINGS, (writer.setting(FORGETTINGS) or 0) + 1)
                drop_fits(writer)
                cache.clear()
        cache.clear()  # again: a reader may have been building it
        file.scrub(connection, path)
    return len(ids)


def _doomed(
    snapshot: Snapshot, cases: Sequence[str], before: str | None, finished_only: bool
) -> pa.StringArray:
    named, rules = strings(list(dict.fromkeys(cases))), rules_of(snapshot)
    own, at_us = snapshot.find(named), snapshot.newest_us(now_us()) or now_us()
    if missing := named.filter(to_arrow(~among(named, own.ids))).to_pylist():
        raise InputError(f"there is no case {listed(missing)}; nothing was forgotten")

    def is_open(log: EventLog) -> Flags:
        return ~ending(log, rules, at_us)[1] & rules.has_ends

    found, still_open = [own.ids.filter(to_arrow(~(is_open(own) & finished_only)))], []
    if before:
        age_us = Clock().duration_us(before)
        hint = Message(Option("before"), " takes a time like 2022-01-01, or an age like 730d")
        limit_us = now_us() - age_us if age_us else time_us(before, rules, hint)
        for log in snapshot.current(snapshot.segment_infos()):
            log = log.take(log.time_us[log.offsets[1:] - 1] < limit_us)
            running = is_open(log)
            found.append(log.ids.filter(to_arrow(~(running & finished_only))))
            still_open += log.ids.filter(to_arrow(running)).to_pylist()
    if still_open and not finished_only:
        said = f"{len(still_open):,} of these cases had not finished ({listed(still_open)}); "
        logging.getLogger("cbr").warning(Message(said, Option("finished_only"), " keeps such"))
    return pa.concat_arrays(found).unique()
