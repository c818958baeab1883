"""Add to a log what its export implies but has no row for. The stored events stay as they are."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from cbr.data.columns import (
    TEXT,
    TIME,
    Ints,
    from_codes,
    is_not_null,
    map_values,
    match_pattern,
    repeat_text,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
    with_values,
)
from cbr.data.infer.cells import is_placeholder, with_dictionary
from cbr.data.infer.time_formats import is_date_only
from cbr.data.infer.times import parse_in_layouts
from cbr.data.infer.zones import DAY
from cbr.data.log import CATEGORY, IMPLIED, RESERVED, SNAPSHOT, UPDATE, EventLog, to_offsets
from cbr.data.merge.snapshots import NO_VERSION, SnapshotVersions, is_snapshot
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import (
    COLUMNS,
    Category,
    classify_status,
    find_first_column,
    find_status_column,
    parse_category,
)
from cbr.data.text import fold_case
from cbr.sla.rules import Rules

from .steps import has_listed_status, has_values, is_activity, list_columns

CREATED = "Created"  # the step of a creation whose status is not known


def with_implied_events(log: EventLog, rules: Rules) -> EventLog:
    """Return the same cases with their creation, their first listed status, and no bare update."""
    if not len(log):
        return log
    if rules.profile and (column := rules.profile.find_created_column(log.attributes)):
        log = _with_creation(log, column, rules)
    if rules.profile and rules.profile.labels:
        log = _with_named_statuses(log, rules.profile, rules)
    if SNAPSHOT in log.events.column_names:
        log = _with_first_status(log, rules)
    return _with_steps_for_updates(log, rules)


def _with_creation(log: EventLog, column: str, rules: Rules) -> EventLog:
    """Begin each history at the creation time that its first row names, if that is earlier."""
    first = log.offsets[:-1]
    created = trim_dictionary(log.column(column).take(to_arrow(first)))
    values, codes = created.dictionary, to_codes(created)
    if not len(values):
        return log
    reading = parse_in_layouts(values, ("year-first",), rules.zone)["year-first"]
    is_time = (
        reading.ok & match_pattern(values, r"^\d{4}-") & ~is_placeholder(reading.us, reading.ok)
    )
    # A date alone tells no more than a first event on that day does.
    latest_us = reading.us + is_date_only(values) * (DAY - 1)
    is_earlier = (codes >= 0) & is_time[codes] & (latest_us[codes] < log.time_us[first])
    cases = np.flatnonzero(is_earlier & ~is_snapshot(log))
    if not len(cases):
        return log
    rows, steps = first[cases], repeat_text(CREATED, len(cases))
    if previous := find_first_column(COLUMNS["previous_status"], log.attributes):
        statuses = trim_dictionary(log.column(previous).take(to_arrow(rows)))
        names = statuses.dictionary.to_pylist()
        # A ticket is not created finished, and a status code says nothing without its table.
        usable = [
            classify_status(name) < Category.RESOLVED and not name.isdigit() for name in names
        ]
        known = np.flatnonzero(np.array([*usable, False])[to_codes(statuses)])
        steps = with_values(steps, known, statuses.take(to_arrow(known)))
    cleared = {"resource", "lifecycle", previous or "", *RESERVED}.intersection(
        log.events.column_names
    )
    values = {name: pa.nulls(len(cases), TEXT) for name in cleared} | {"activity": steps}
    if rules.scope:
        values[IMPLIED] = repeat_text(CREATED, len(cases))
    return _with_copies(log, rows, reading.us[codes[cases]], values, before=True)


def _with_named_statuses(log: EventLog, profile: Profile, rules: Rules) -> EventLog:
    """Spell the open statuses as the rules do, where exports have both codes and labels."""
    steps = [*rules.pause, *((*rules.scope.begin, *rules.scope.to) if rules.scope else ())]
    steps = [step.rpartition("=")[2].strip() for step in steps]
    spelling = {fold_case(other): step for step in steps for other in profile.synonyms(step)}
    for name in filter(None, ("activity", find_status_column(log.attributes))) if spelling else ():
        renamed = [
            spelling.get(fold_case(status), status) for status in log.names(name).to_pylist()
        ]
        # The code of an open status in one table may be that of a closed one in another.
        rows = np.flatnonzero(map_values(log.column(CATEGORY), parse_category, 0) <= Category.OPEN)
        values = with_dictionary(log.column(name), to_strings(renamed)).take(to_arrow(rows))
        log = log.with_column(name, with_values(log.column(name), rows, values))
    return log


def _with_first_status(log: EventLog, rules: Rules) -> EventLog:
    """Make an event of a case's first snapshot, where a rule depends on what it shows.

    Later snapshots are events already. The first is not, so that an open case which was listed
    once is comparable with the finished cases of that list, whose earlier statuses nobody knows.
    """
    scope = rules.scope
    steps = (*rules.named_ends, *((*scope.begin, *scope.to) if scope else ()))
    if not steps and not rules.pause:
        return log
    is_wanted = has_listed_status(log, (*steps, *rules.pause)) | has_values(log, rules.pause)
    is_wanted |= has_values(log, steps, needs_value=True)
    if not is_wanted.any():
        return log
    versions, first = SnapshotVersions.from_column(log.column(SNAPSHOT)), log.offsets[:-1]
    version_us = np.where(versions.time_us == NO_VERSION, np.iinfo(np.int64).max, versions.time_us)
    in_first = versions.time_us == np.minimum.reduceat(version_us, first)[log.case]
    is_shown = versions.is_change | is_activity(log, rules.end)
    has_event = np.logical_or.reduceat(in_first & is_shown, first)
    rows = np.flatnonzero(in_first & is_wanted & ~has_event[log.case])
    rows = rows[np.diff(log.case[rows], append=-1) != 0]
    if not len(rows):
        return log
    activity = repeat_text(UPDATE, len(rows))
    if column := find_status_column(log.attributes):
        statuses = log.column(column).take(to_arrow(rows))
        known = np.flatnonzero(is_not_null(statuses))
        activity = with_values(activity, known, statuses.drop_null())
    marks = SnapshotVersions(
        versions.time_us[rows], versions.dated[rows], np.ones(len(rows), np.bool_)
    )
    time_us = np.maximum(versions.time_us[rows], log.time_us[first[log.case[rows]]])
    values = {"activity": trim_dictionary(activity), SNAPSHOT: marks.to_column()}
    return _with_copies(log, rows, time_us, values, before=False)


def _with_copies(
    log: EventLog, rows: Ints, time_us: Ints, values: dict[str, pa.Array], before: bool
) -> EventLog:
    """Add a copy of one event of some cases, with another time and some other values.

    It goes `before` the case's first event, or else after all events up to its time.
    """
    cases, count = log.case[rows], len(log.case)
    places = log.offsets[cases]
    if not before:
        limit_us = np.full(len(log), NO_VERSION)
        limit_us[cases] = time_us
        is_earlier = log.time_us <= limit_us[log.case]
        places = places + np.add.reduceat(is_earlier, log.offsets[:-1], dtype=np.int64)[cases]
    events = log.events.take(to_arrow(np.insert(np.arange(count), places, rows)))
    added = places + np.arange(len(rows))
    result = EventLog(
        log.ids, to_offsets(log.lengths + np.bincount(cases, minlength=len(log))), events
    )
    times_us = to_numpy(events["time"]).copy()
    times_us[added] = time_us
    for name, column in values.items():
        result = result.with_column(name, with_values(result.column(name), added, column))
    return result.with_column("time", to_arrow(times_us).view(TIME))


def _with_steps_for_updates(log: EventLog, rules: Rules) -> EventLog:
    """Let each update repeat the step before it, since it changes neither status nor pause."""
    if not match_pattern(log.names("activity"), r"^\(update\)$").any():
        return log
    is_update = is_activity(log, [UPDATE])
    is_update[log.offsets[:-1]] = False
    if not is_update.any():
        return log
    rows = np.arange(len(log.case))
    step_rows = np.maximum.accumulate(np.where(is_update, 0, rows))
    log = log.with_column(
        "activity", trim_dictionary(log.column("activity").take(to_arrow(step_rows)))
    )
    if rules.scope:
        updates = np.flatnonzero(is_update)
        marks = with_values(log.column(IMPLIED), updates, repeat_text(UPDATE, len(updates)))
        log = log.with_column(IMPLIED, marks)
    in_history = is_update & (log.codes(SNAPSHOT) < 0)  # a row of a list has all its values
    columns = {CATEGORY, *list_columns(log, rules.pause)}
    for name in columns.intersection([CATEGORY, *log.attributes]) & {*log.events.column_names}:
        codes = log.codes(name)
        holders = np.maximum.accumulate(np.where(in_history & (codes < 0), 0, rows))
        log = log.with_column(name, from_codes(codes[holders], log.names(name)))
    return log
