"""Whether a table without the usual names has a row for each case or for each event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbr.data.errors import InputError, Message, Option, Part
from cbr.data.infer.roles import case_column, column_named, is_wanted, usual_column
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import first_of, status_column
from cbr.data.text import key, listed, quoted

from . import milestones
from .clocks import find_join
from .memory import InformedOptions, Known, keys
from .row_evidence import judge_by_values
from .sample import Sample

_EVENT_TIME = (
    *("timestamp", "eventtime", "eventtimestamp", "datetime", "time", "zeitstempel"),
    *("eventdate", "ts", "date", "datum", "changedat"),
)
_MAYBE_ACTIVITY = ("task", "taskname", "action", "event", "eventtype")  # or what a case is about
_FEW = 0.02
_SAMPLE_BYTES = 512 << 20
NOT_YET = "endDate"


class Table(NamedTuple):
    sample: Sample
    options: InformedOptions
    profile: Profile | None
    known: Known | None
    live: bool

    def column(self, role: str) -> str | None:
        """The one that the options name, or else the profile's."""
        if wanted := getattr(self.options, role):
            return self.named(role, wanted) if is_wanted(wanted) else None
        return self.profile.column(role, self.sample.names) if self.profile else None

    def named(self, option: str, wanted: str) -> str:
        if name := column_named(wanted, self.sample.names):
            return name
        columns = listed(self.sample.names)
        raise InputError(Option(option), f" {quoted(wanted)} is not among the columns {columns}")


class Shape(NamedTuple):
    roles: dict[str, Any]  # the columns to read, as options
    milestones: tuple[str, ...] = ()
    updated: str | None = None
    warnings: Sequence[Part] = ()
    no_steps: Sequence[str] = ()  # columns of times whose values show that they are no milestones


def sample_bytes(options: InformedOptions, is_first: bool) -> int:
    """Return how far to look for an id that recurs, which tells a history from a list.

    One thread does that, so a large load looks only at the start of its first file.
    """
    return _SAMPLE_BYTES if not options.is_large else _SAMPLE_BYTES // 64 * is_first


def find_shape(table: Table, others: Callable[[str, list[str]], bool]) -> Shape:
    sample, options, _, known, _ = table
    case = table.column("case") or case_column(sample.names, options)
    if options.milestone:
        return _named_milestones(table, case)
    activity = table.column("activity") or usual_column("activity", sample.names)
    status = activity or status_column(sample.names)
    is_history = (
        options.activity
        or options.time
        or options.start_time
        or (known and not known.milestones and status)
        or (activity and _names_what_happened(table, activity))
        or (status and first_of(_EVENT_TIME, sample.names) and not _opens_and_ends(sample.names))
    )
    found = None if is_history else _found_milestones(table, case, status, others)
    return found or _history(table, case, status)


def _names_what_happened(table: Table, activity: str) -> bool:
    """A status says how a case stands, in a list as well."""
    if key(activity) in _MAYBE_ACTIVITY:
        return not _opens_and_ends(table.sample.names)
    return key(activity) not in ("status", "state", "incidentstate", "ticketstatus")


def _opens_and_ends(names: list[str]) -> bool:
    steps = list(filter(milestones.is_step, names))
    return len(steps) > 1 and any(map(milestones.is_creation, steps))


def changes_shape(table: Table, new_value: str) -> Shape:
    """Map a table with a row for each change of a field. Its new values serve as the activity."""
    sample, options = table.sample, table.options
    case = table.column("case") or case_column(sample.names, options)
    times = milestones.time_columns(sample, options, [case, new_value])
    time = table.column("time") or first_of(_EVENT_TIME, sample.names)
    time = time or milestones.last_update(times) or next(iter(times), None)
    roles = {"case": case, "activity": new_value, "time": time}
    roles["resource"] = table.column("resource")
    return Shape({role: name for role, name in roles.items() if name})


def _history(table: Table, case: str | None, status: str | None) -> Shape:
    """Without a case, `Status` and `Updated` are too weak a hint."""
    names, options = table.sample.names, table.options
    if not case:
        return Shape({})
    time = table.column("time") or first_of(_EVENT_TIME, names)
    if not time and (status and status_column([status])):
        time = milestones.last_update(milestones.time_columns(table.sample, options, [case]))
    roles = {"case": case, "activity": status, "time": time}
    roles |= {role: table.column(role) for role in ("resource", "start_time")}
    if roles["start_time"] == time:  # JSON leaves out the end of an activity that still runs
        runs = time and table.sample.sparse and not options.time
        roles |= {"time": NOT_YET} if runs else {"start_time": None}
    return Shape({role: name for role, name in roles.items() if name})


def _named_milestones(table: Table, case: str | None) -> Shape:
    sample, options = table.sample, table.options
    wanted = options.milestone or ()
    if sample.sparse and any(column_named(name, sample.names) for name in wanted):
        steps = [column_named(name, sample.names) or name for name in wanted]  # yet to happen
    else:
        steps = [table.named("milestone", name) for name in wanted]
    times = milestones.time_columns(sample, options, [case, *steps])
    return _list(table, case, tuple(dict.fromkeys(steps)), milestones.last_update(times))


def _found_milestones(
    table: Table, case: str | None, status: str | None, others: Callable[[str, list[str]], bool]
) -> Shape | None:
    sample, options, profile, known, live = table
    before = known.milestones if known else []
    for whole in (False, True):  # a history mostly shows in the first block
        if whole:
            sample.read_on(sample_bytes(options, is_first=not before))
        times = milestones.time_columns(sample, options, [case, status])
        halves = [x.clock for name in times if (x := find_join(name, sample)) and x.date == name]
        telling = [*times, *filter(None, [status])]
        varying, cases = sample.varying(case, telling) if case else (0, 0)
        if varying > _FEW * cases and not before:
            break
    planned = keys(profile.columns.get("no_steps", ()) if profile else ())
    steps = [x for x in times if milestones.may_be_step(x) and key(x) not in planned]
    no_steps = [*halves, *(column_named(name, sample.names) for name in options.due)]
    steps = list(milestones.in_order([name for name in steps if name not in no_steps]))
    updated = milestones.last_update([name for name in times if name not in halves])
    unlikely, likely_update = judge_by_values(sample, options, steps, updated, known)
    steps, updated = [name for name in steps if name not in unlikely], updated or likely_update
    enough = len(times) > 1 or before or (profile and not status)
    if not (steps and enough) or not (any(map(milestones.is_step, steps)) or steps[1:]):
        return None
    as_list = Option("milestone", tuple(steps))
    as_history = Message(Option("activity", status), " and ", Option("time", updated))
    choice = Message("for a history give ", as_history, ", and for the latest row alone ", as_list)
    several = f"{varying:,} of {cases:,} cases {'has' if varying == 1 else 'have'} several rows; "
    warnings = []
    if before and varying and not live:
        if np.count_nonzero(sample.codes(case or "") >= 0) > 2 * cases:
            raise InputError(several, choice)
        warnings.append(Message(several, "the latest counts; for a history give ", as_history))
    elif varying and not before:
        untimed = not updated and _opens_and_ends(steps) and all(map(milestones.is_step, steps))
        if status and not untimed and (varying > _FEW * cases or len(steps) < 2):
            return None
        raise InputError(several, choice)
    elif not before and case and status and others(case, telling):
        return None
    return _list(table, case, tuple(steps), updated)._replace(warnings=warnings, no_steps=unlikely)


def _list(table: Table, case: str | None, steps: tuple[str, ...], updated: str | None) -> Shape:
    if not (case := case or milestones.id_column(table.sample, steps[0])):
        raise InputError(
            f"found no case column among {listed(table.sample.names)}; name it with ",
            Option("case"),
        )
    if not table.sample.sparse and table.options.resource:
        table.column("resource")
    return Shape({"case": case}, steps, updated)
