"""The steps of a log, and the events that a rule names. A step is an activity and lifecycle."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cbr.data.columns import Codes, Flags, Ints, map_values
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge.snapshots import NO_VERSION, SnapshotVersions
from cbr.data.profiles.vocabulary import find_status_column
from cbr.data.text import fold_case, to_key
from cbr.sla.conditions import Condition, find_column

# An event in one of these phases says that its activity is not over, so it ends no case.
_UNDER_WAY = re.compile(
    "(re)?(schedul|assign|start|resum|suspend|paus|plann?|queu|creat|offer|allocat|enabl|activat)"
    "(e|ed|ing)?|beg[iau]n|inprogress|inprocess|running|active|ongoing|pending|waiting|onhold|ready"
    "|open(not)?running.*"
)


def encode_steps(log: EventLog, with_lifecycle: bool) -> tuple[Codes, list[str]]:
    """Return each event's step as a code, and the sorted names of the steps that occur.

    With `with_lifecycle`, a name is the activity, "+" and the lifecycle in lower case, if there is
    one.
    """
    if not with_lifecycle:
        return encode_column(log, "activity")
    activities = log.names("activity").to_pylist()
    phases, phase_names = encode_column(log, "lifecycle")
    suffixes = ["", *(f"+{name.lower()}" for name in phase_names)]
    width = len(suffixes)
    keys = log.codes("activity").astype(np.int64) * width + (phases + 1)
    size = len(activities) * width
    used = _used(keys, size).tolist()
    return _sorted(keys, size, {k: activities[k // width] + suffixes[k % width] for k in used})


def lifecycle_varies(log: EventLog) -> bool:
    """Return whether the events have more than one lifecycle, in any letter case."""
    return len(log.names("lifecycle")) > 1 and len(lifecycles(log)) > 1


def lifecycles(log: EventLog) -> set[str]:
    names = log.names("lifecycle").to_pylist()
    return {names[code].lower() for code in _used(log.codes("lifecycle"), len(names))}


def encode_column(log: EventLog, column: str) -> tuple[Codes, list[str]]:
    """Return a text column as codes (-1 if missing), and the sorted names that it uses."""
    codes, names = log.codes(column), log.names(column).to_pylist()
    return _sorted(codes, len(names), {k: names[k] for k in _used(codes, len(names)).tolist()})


def _used(keys: Codes | Ints, size: int) -> Ints:
    seen = np.zeros(size + 1, np.bool_)  # -1 lands on the spare last entry
    seen[keys] = True
    return np.flatnonzero(seen[:size])


def _sorted(keys: Codes | Ints, size: int, name_of: dict[int, str]) -> tuple[Codes, list[str]]:
    names = sorted(set(name_of.values()))
    place = {name: code for code, name in enumerate(names)}
    recode = np.full(size + 1, -1, np.int32)
    recode[list(name_of)] = [place[name] for name in name_of.values()]
    return recode[keys], names


def is_activity(log: EventLog, names: Sequence[str]) -> Flags:
    """Flag the events that have one of these activities."""
    named = _are_named(log.names("activity"), names)
    if np.count_nonzero(named) == 1:  # comparing is several times quicker than looking up
        return log.codes("activity") == int(named.argmax())
    return named[log.codes("activity")]


def is_under_way(log: EventLog) -> Flags | None:
    """Flag the events whose lifecycle says that the activity is not over; None if none can."""
    phases = [
        bool(_UNDER_WAY.fullmatch(to_key(name))) for name in log.names("lifecycle").to_pylist()
    ]
    return np.array([*phases, False])[log.codes("lifecycle")] if any(phases) else None


def is_completed(log: EventLog, names: Sequence[str]) -> Flags:
    """Flag the events that complete one of these activities."""
    flags, under_way = is_activity(log, names), is_under_way(log)
    return flags if under_way is None else flags & ~under_way


def has_listed_status(log: EventLog, names: Sequence[str]) -> Flags:
    """Flag the events from lists whose row had one of these statuses."""
    column = find_status_column(log.attributes)
    if not column or SNAPSHOT not in log.events.column_names:
        return np.zeros(len(log.case), np.bool_)
    wanted = set(map(fold_case, names))
    is_wanted = map_values(log.column(column), lambda status: fold_case(status) in wanted, False)
    return is_wanted & (log.codes(SNAPSHOT) >= 0)


def list_columns(log: EventLog, entries: Sequence[str]) -> set[str]:
    """Return the log's columns that a rule's entries name in conditions like COLUMN=VALUE."""
    conditions = (part for entry in entries for part in Condition.parse_event(entry, "the rule"))
    return set(
        filter(
            None, (part.column and find_column(part.column, log.attributes) for part in conditions)
        )
    )


def has_values(log: EventLog, entries: Sequence[str], needs_value: bool = False) -> Flags:
    """Flag the events that themselves carry the values of any entry with conditions.

    With `needs_value`, an event that has no value in a column does not count as `COLUMN!=VALUE`.
    """
    flags = np.zeros(len(log.case), np.bool_)
    for entry in (entry for entry in entries if "=" in entry[1:]):
        matches = np.ones(len(log.case), np.bool_)
        for part in Condition.parse_event(entry, "the rule"):
            if column := find_column(part.column, log.attributes) if part.column else "activity":
                matches &= part.holds(log.column(column))
                matches &= log.codes(column) >= 0 if needs_value and part.negated else True
            else:
                matches[:] = False
        flags |= matches
    return flags


def is_current(log: EventLog) -> Flags | bool:
    """Flag the events whose values are of their time, unlike those of a list's milestones."""
    if SNAPSHOT not in log.events.column_names:
        return True
    version_us = SnapshotVersions.from_column(log.column(SNAPSHOT)).time_us
    return np.where(version_us == NO_VERSION, log.codes(SNAPSHOT) < 0, version_us <= log.time_us)


def first_flagged(log: EventLog, flags: Flags) -> Ints:
    """Return each case's first flagged row; -1 if it has none."""
    first, rows = np.full(len(log), -1), np.flatnonzero(flags)
    rows = rows[np.diff(log.case[rows], prepend=-1) != 0]
    first[log.case[rows]] = rows
    return first


def last_flagged(log: EventLog, flags: Flags) -> Ints:
    """Return each case's last flagged row; -1 if it has none."""
    last, rows = np.full(len(log), -1), np.flatnonzero(flags)
    rows = rows[np.diff(log.case[rows], append=-1) != 0]
    last[log.case[rows]] = rows
    return last


def _are_named(activities: pa.StringArray, names: Sequence[str]) -> Flags:
    wanted = set(map(fold_case, names))
    if not wanted:
        return np.zeros(len(activities), np.bool_)
    return np.array([fold_case(name) in wanted for name in activities.to_pylist()], np.bool_)
