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
_MAYBE_ACTIVITY = ("task", "taskname", "action", "event", "eventtype")  # or a case's subject
_FEW = 0.02
_SAMPLE_BYTES = 512 << 20
NOT_YET = "endDate"


class Table(NamedTuple):
    """All that is known about a table while its shape is decided."""

    sample: Sample
    options: InformedOptions
    profile: Profile | None
    known: Known | None
    live: bool

    def column(self, role: str) -> str | None:
        """Return the column for a role: the one that the options name, or else the profile's."""
        if wanted := getattr(self.options, role):
            return self.named(role, wanted) if is_wanted(wanted) else None
        return self.profile.column(role, self.sample.names) if self.profile else None

    def named(self, option: str, wanted: str) -> str:
        """Return the column that an option names, or raise an `InputError`."""
        if name := column_named(wanted, self.sample.names):
            return name
        columns = listed(self.sample.names)
        raise InputError(Option(option), f" {quoted(wanted)} is not among the columns {columns}")


class Shape(NamedTuple):
    """How a table's rows are read: as events, or as snapshots if it has `milestones`."""

    roles: dict[str, Any]  # the columns to read, as options
    milestones: tuple[str, ...] = ()
    updated: str | None = None
    warnings: Sequence[Part] = ()
    no_steps: Sequence[str] = ()  # time columns whose values rule them out as milestones


def sample_bytes(options: InformedOptions, is_first: bool) -> int:
    """Return how far to look for an id that recurs, which tells a history from a list.

    A single thread does the looking, so a large load reads only the start of its first file.
    """
    return _SAMPLE_BYTES if not options.is_large else _SAMPLE_BYTES // 64 * is_first


def find_shape(context: Table, varies_elsewhere: Callable[[str, list[str]], bool]) -> Shape:
    """Decide whether a table has a row for each case or for each event, and map it."""
    sample, options, _, known, _ = context
    case = context.column("case") or case_column(sample.names, options)
    if options.milestone:
        return _named_milestones(context, case)
    activity = context.column("activity") or usual_column("activity", sample.names)
    status = activity or status_column(sample.names)
    is_history = (
        options.activity
        or options.time
        or options.start_time
        or (known and not known.milestones and status)
        or (activity and _names_what_happened(context, activity))
        or (status and first_of(_EVENT_TIME, sample.names) and not _opens_and_ends(sample.names))
    )
    list_shape = None if is_history else _found_milestones(context, case, status, varies_elsewhere)
    return list_shape or _history(context, case, status)


def _names_what_happened(context: Table, activity: str) -> bool:
    """Return whether the activity column shows that the rows are events.

    A status does not, because a ticket list has one as well.
    """
    if key(activity) in _MAYBE_ACTIVITY:
        return not _opens_and_ends(context.sample.names)
    return key(activity) not in ("status", "state", "incidentstate", "ticketstatus")


def _opens_and_ends(names: list[str]) -> bool:
    """Return whether the names include a creation and at least one other step."""
    steps = list(filter(milestones.is_step, names))
    return len(steps) > 1 and any(map(milestones.is_creation, steps))


def changes_shape(context: Table, new_value: str) -> Shape:
    """Map a table with a row for each change of a field. Its new values serve as the activity."""
    sample, options = context.sample, context.options
    case = context.column("case") or case_column(sample.names, options)
    times = milestones.time_columns(sample, options, [case, new_value])
    time = context.column("time") or first_of(_EVENT_TIME, sample.names)
    time = time or milestones.last_update(times) or next(iter(times), None)
    roles = {"case": case, "activity": new_value, "time": time}
    roles["resource"] = context.column("resource")
    return Shape({role: name for role, name in roles.items() if name})


def _history(context: Table, case: str | None, status: str | None) -> Shape:
    """Map a table with a row for each event.

    Without a case column nothing is mapped, since `Status` and `Updated` alone are too weak a hint.
    """
    names, options = context.sample.names, context.options
    if not case:
        return Shape({})
    time = context.column("time") or first_of(_EVENT_TIME, names)
    if not time and (status and status_column([status])):
        time = milestones.last_update(milestones.time_columns(context.sample, options, [case]))
    roles = {"case": case, "activity": status, "time": time}
    roles |= {role: context.column(role) for role in ("resource", "start_time")}
    if roles["start_time"] == time:  # JSON leaves out the end of an activity that still runs
        is_running = time and context.sample.sparse and not options.time
        roles |= {"time": NOT_YET} if is_running else {"start_time": None}
    return Shape({role: name for role, name in roles.items() if name})


def _named_milestones(context: Table, case: str | None) -> Shape:
    """Map a ticket list whose milestones the options name."""
    sample, options = context.sample, context.options
    wanted = options.milestone or ()
    if sample.sparse and any(column_named(name, sample.names) for name in wanted):
        steps = [column_named(name, sample.names) or name for name in wanted]  # some may lie ahead
    else:
        steps = [context.named("milestone", name) for name in wanted]
    times = milestones.time_columns(sample, options, [case, *steps])
    return _list(context, case, tuple(dict.fromkeys(steps)), milestones.last_update(times))


def _found_milestones(
    context: Table,
    case: str | None,
    status: str | None,
    varies_elsewhere: Callable[[str, list[str]], bool],
) -> Shape | None:
    """Map a ticket list by detecting its milestones, or return None if it is not one."""
    sample, options, profile, known, live = context
    known_milestones = known.milestones if known else []
    for read_further in (False, True):  # a history mostly shows in the first block
        if read_further:
            sample.read_on(sample_bytes(options, is_first=not known_milestones))
        times = milestones.time_columns(sample, options, [case, status])
        clock_columns = [
            pair.clock for name in times if (pair := find_join(name, sample)) and pair.date == name
        ]
        compared = [*times, *filter(None, [status])]
        varying, cases = sample.varying(case, compared) if case else (0, 0)
        if varying > _FEW * cases and not known_milestones:
            break
    planned = keys(profile.columns.get("no_steps", ()) if profile else ())
    steps = [name for name in times if milestones.may_be_step(name) and key(name) not in planned]
    no_steps = [*clock_columns, *(column_named(name, sample.names) for name in options.due)]
    steps = list(milestones.in_order([name for name in steps if name not in no_steps]))
    updated = milestones.last_update([name for name in times if name not in clock_columns])
    unlikely, likely_update = judge_by_values(sample, options, steps, updated, known)
    steps, updated = [name for name in steps if name not in unlikely], updated or likely_update
    enough = len(times) > 1 or known_milestones or (profile and not status)
    if not (steps and enough) or not (any(map(milestones.is_step, steps)) or steps[1:]):
        return None
    as_list = Option("milestone", tuple(steps))
    as_history = Message(Option("activity", status), " and ", Option("time", updated))
    choice = Message("for a history give ", as_history, ", and for the latest row alone ", as_list)
    several = f"{varying:,} of {cases:,} cases {'has' if varying == 1 else 'have'} several rows; "
    warnings = []
    if known_milestones and varying and not live:
        if np.count_nonzero(sample.codes(case or "") >= 0) > 2 * cases:
            raise InputError(several, choice)
        warnings.append(Message(several, "the latest counts; for a history give ", as_history))
    elif varying and not known_milestones:
        untimed = not updated and _opens_and_ends(steps) and all(map(milestones.is_step, steps))
        if status and not untimed and (varying > _FEW * cases or len(steps) < 2):
            return None
        raise InputError(several, choice)
    elif not known_milestones and case and status and varies_elsewhere(case, compared):
        return None
    return _list(context, case, tuple(steps), updated)._replace(
        warnings=warnings, no_steps=unlikely
    )


def _list(context: Table, case: str | None, steps: tuple[str, ...], updated: str | None) -> Shape:
    """Return the shape of a ticket list, and find its case column if that is still unknown."""
    if not (case := case or milestones.id_column(context.sample, steps[0])):
        raise InputError(
            f"found no case column among {listed(context.sample.names)}; name it with ",
            Option("case"),
        )
    if not context.sample.sparse and context.options.resource:
        context.column("resource")
    return Shape({"case": case}, steps, updated)
