"""Look after a case base: check it, copy it, and make it forget."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from cbr.data.columns import among, strings, to_arrow
from cbr.data.errors import InputError, Message, Option
from cbr.data.text import listed
from cbr.db import file, inbox
from cbr.db.snapshot import Snapshot, reading
from cbr.db.writer import Writer
from cbr.model.clock import Clock, now_us
from cbr.model.moments import time_us
from cbr.retrieve.cache import Cache

from .load import compact_inbox
from .settings import drop_fits, rules_of


def check(path: Path, cache: Cache) -> list[str]:
    """What is wrong with the base. A damaged index is no fault of the base, and is deleted."""
    cache.drop_damaged()
    problems: list[str] = []
    try:
        with reading(path) as snapshot:
            problems += [f"SQLite: {line}" for line in snapshot.faults()]
            problems += _mismatches(snapshot)
    except file.DamagedError as error:
        problems.append(str(error))
    return problems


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


def forget(path: Path, cache: Cache, cases: Sequence[str], before: str | None) -> int:
    """Delete cases, and every trace of them in the file and the index."""
    if not cases and not before:
        raise InputError("name the cases to forget, or an age like ", Option("before", "730d"))
    with file.connect(path) as connection:
        with file.transaction(connection, write=True):
            writer = Writer(connection)
            writer.expect_erasing()
            compact_inbox(writer)
            ids = _doomed(writer, cases, before)
            writer.remove(ids)
            writer.sweep()
            if len(ids):
                drop_fits(writer, erasing=True)
                cache.clear()
        cache.clear()  # again: a reader may have been building it
        file.scrub(connection, path)
    return len(ids)


def _doomed(writer: Writer, cases: Sequence[str], before: str | None) -> pa.StringArray:
    named = strings(list(dict.fromkeys(cases)))
    missing = named.filter(to_arrow(~among(named, writer.stored(named).ids))).to_pylist()
    if missing:
        raise InputError(f"there is no case {listed(missing)}; nothing was forgotten")
    found = [named]
    if before:
        age_us = Clock().duration_us(before)
        hint = Message(Option("before"), " takes a time like 2022-01-01, or an age like 730d")
        limit_us = now_us() - age_us if age_us else time_us(before, rules_of(writer), hint)
        for log in writer.current(writer.segment_infos()):
            old = log.time_us[log.offsets[1:] - 1] < limit_us
            found.append(log.ids.take(to_arrow(np.flatnonzero(old))))
    return pa.concat_arrays(found).unique()
