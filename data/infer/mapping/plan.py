"""Plan how a source's columns map to events, from the options, earlier loads and its first rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cbr.data.errors import InputError, MessagePart, Option, join_messages
from cbr.data.infer.roles import (
    Roles,
    find_roles,
    find_usual_column,
    match_column,
    names_column,
    try_find_roles,
)
from cbr.data.infer.time_formats import UNITS
from cbr.data.log import CORE
from cbr.data.profiles.profile import OTHER, Profile, recognise_profile
from cbr.data.profiles.vocabulary import CHANGES, find_first_column, find_status_column, is_named
from cbr.data.text import quote_all, quote_text, to_words

from . import table_shape
from .clocks import DateClockPair, find_date_clock_pair, holds_clocks, holds_dates
from .headers import MAPPING_OPTIONS, REMEMBERED_OPTIONS, KnownHeader, OptionsWithMemory, to_keys
from .sample import RowSample
from .table_shape import (
    ABSENT_END_COLUMN,
    MappingContext,
    TableShape,
    classify_custom_statuses,
    find_shape,
    map_field_changes,
)

_HISTORY_OPTIONS = ("activity", "time", "start_time", "lifecycle")
_DUE_DATE = re.compile(r"(\bdue|deadline|fälligkeits) ?(date|datum|at|on)$")
_STARTS = (
    "start",
    "starttime",
    "begin",
    "begintime",
    "from",
    "timefrom",
    "beginn",
    "startzeit",
    "von",
)
_STOPS = (
    *("stop", "stoptime", "end", "endtime", "finish", "finishtime"),
    *("to", "until", "timeto", "ende", "endzeit", "bis"),
)


class ChangeColumns(NamedTuple):
    """The columns of a table with a row for each change of a field."""

    field: str
    new_value: str
    old_value: str | None


@dataclass
class MappingPlan:
    """How the rows of one source are mapped to events.

    Attributes:
        options: The options, which name every column that the usual names do not identify.
        known: The header's entry in the base's memory, where the detected formats are recorded.
        milestones: For a ticket list, the columns of times that are steps.
        updated: For a ticket list, the column with each row's last update.
        status: For a ticket list, the column with each row's status.
        statuses: The categories of custom statuses, as the rows have shown them.
        changes: The columns of a table with a row for each change of a field.
        spellings: The names under which the base already stores some attributes.
        joins: The pairs of date and clock columns that are read as one.
        fallback_activity: The column that stands in for an empty activity.
        whole_days: A column of dates whose midnight means the whole day.
        dated: The attributes that hold times even if their values are numbers.
    """

    options: OptionsWithMemory
    known: KnownHeader | None = None
    profile: Profile | None = None
    milestones: tuple[str, ...] = ()
    updated: str | None = None
    status: str | None = None
    statuses: dict[str, str] = field(default_factory=dict)
    changes: ChangeColumns | None = None
    spellings: dict[str, str] = field(default_factory=dict)
    joins: list[DateClockPair] = field(default_factory=list)
    fallback_activity: str | None = None
    whole_days: str | None = None
    dated: tuple[str, ...] = ()
    notes: list[MessagePart] = field(default_factory=list)
    warnings: list[MessagePart] = field(default_factory=list)

    @property
    def is_undated_list(self) -> bool:
        """Whether the source is a ticket list whose rows do not say when they were updated."""
        return bool(self.milestones and not self.updated)

    @property
    def has_direction(self) -> bool:
        """Whether the rows may be sorted newest first. Traces and our own exports never are."""
        return bool(
            self.known and not self.milestones and tuple(self.known.columns[: len(CORE)]) != CORE
        )

    def find_roles(self, names: list[str], sparse: bool) -> Roles:
        """Return the roles of these columns. In a ticket list, activity and time are empty."""
        if not self.milestones:
            unwritten = (
                [ABSENT_END_COLUMN]
                if sparse and self.profile and self.options.time == ABSENT_END_COLUMN
                else []
            )
            return find_roles((*names, *unwritten), self.options, sparse)
        # Today's assignee did not do the earlier steps, so only a named resource is one.
        resource = self.options.resource
        resource = match_column(resource, names) if resource and names_column(resource) else None
        return Roles(self.options.case or "", "", "", resource)


def make_plan(
    sample: RowSample,
    options: OptionsWithMemory,
    live: bool,
    varies_elsewhere: Callable[[str, list[str]], bool],
) -> MappingPlan:
    """Plan the mapping of a source from a sample of its rows, and remember it for its header.

    Args:
        live: Whether the rows are part of a feed.
        varies_elsewhere: Takes the case column and some other columns. Returns whether another
            source with this header has rows of one case that differ in those.
    """
    names = sample.names
    known = _recall_header(names, options)
    settings = _combine_options(options, known, names)
    plan = MappingPlan(_apply_options(options, settings))
    notable = [name for name in (*MAPPING_OPTIONS, "timezone") if name in settings]
    if recalled := [name for name in notable if not options.is_set(name)]:
        plan.notes.append(f"{', '.join(recalled).replace('_', ' ')} as given before")
    if tuple(names[: len(CORE)]) != CORE:
        plan.profile = recognise_profile(names)
        plan.changes = _find_change_columns(plan, sample, known)
    named_pair = _find_named_pair(plan, sample)
    context, shape = MappingContext(sample, plan.options, plan.profile, known, live), TableShape({})
    if plan.changes:
        shape = map_field_changes(context, plan.changes.new_value)
        plan.notes.append(f"a row for each change of the {quote_text(plan.changes.field)}")
    elif plan.options.milestone or not try_find_roles(tuple(names), plan.options):
        shape = find_shape(context, varies_elsewhere)
    plan.options = replace(plan.options, **shape.roles)
    plan.milestones, plan.updated = shape.milestones, shape.updated
    plan.warnings += shape.warnings
    if plan.milestones and (status := find_status_column(names)):
        plan.status = status
        plan.statuses = classify_custom_statuses(
            sample, status, plan.milestones, known, bool(plan.profile)
        )
    if plan.profile:
        _apply_profile(plan, plan.profile, sample)
    if not (named_pair or plan.milestones):
        _detect_start_and_stop(plan, sample)
    _plan_joins(plan, sample, named_pair)
    created = plan.profile and plan.profile.find_created_column(names)
    plan.dated = tuple(
        name
        for name in names
        if name in (plan.updated, created) or _DUE_DATE.search(to_words(name))
    )
    if settings.get("timezone") == options.base_zone or (known and "timezone" not in known.given):
        settings.pop("timezone", None)  # so that later files are read in the base's zone
    detected_milestones = [] if "milestone" in settings else list(plan.milestones)
    plan.spellings = options.memory.spellings(names)
    plan.known = options.memory.note(names, settings, detected_milestones, known)
    plan.known.no_steps, plan.known.updated = list(shape.no_steps), plan.updated
    plan.known.statuses, plan.known.has_changes = plan.statuses, bool(plan.changes)
    return plan


def _find_change_columns(
    plan: MappingPlan, sample: RowSample, known: KnownHeader | None
) -> ChangeColumns | None:
    """Find the columns of field, old value and new value, unless another one is the activity."""
    names, options = sample.names, plan.options
    name, old, new = (
        find_first_column(CHANGES[role], names) for role in ("field", "old_value", "new_value")
    )
    if not (name and new) or options.milestone:
        return None
    if options.activity and match_column(options.activity, names) != new:
        return None
    if not options.activity and find_usual_column("activity", names):
        return None
    has_status = find_first_column(CHANGES["status"], sample.column(name).dictionary.to_pylist())
    is_known = plan.profile or (known and known.has_changes)
    return ChangeColumns(name, new, old) if has_status or is_known else None


def _apply_profile(plan: MappingPlan, profile: Profile, sample: RowSample) -> None:
    """Add what the ticket system's profile knows to the plan, and record the system."""
    names, memory = sample.names, plan.options.memory
    steps = memory.products.setdefault(profile.name, [])
    steps += [name for name in plan.milestones if name not in steps]
    if profile.name != OTHER:
        plan.notes.insert(0, f"a {profile.name} export")
    plan.fallback_activity = (
        None if plan.milestones else profile.find_column("unnamed_activity", names)
    )
    plan.whole_days = profile.find_column("whole_days", names)
    activity = [plan.find_roles(names, sample.sparse).activity]
    has_statuses = find_status_column(activity) or profile.find_column("activity", activity)
    if profile.has_tickets and (plan.milestones or plan.changes or has_statuses):
        memory.ticket_system = memory.ticket_system or profile.name


def _recall_header(names: list[str], options: OptionsWithMemory) -> KnownHeader | None:
    """Return what the base remembers about this header, unless that may not apply.

    A header that has gained several steps may be another kind of export from the same system.
    """
    known = options.memory.recall(names)
    if known and not (known.milestones or "milestone" in known.given):
        gained = [name for name in names if not to_keys([name]) <= to_keys(known.columns)]
        if sum(map(table_shape.is_step_name, gained)) > 1 and not try_find_roles(
            tuple(names), options
        ):
            is_sure = known.given.keys() >= {"activity", "time"} and not recognise_profile(names)
            return known if is_sure else None
    return known


def _combine_options(
    options: OptionsWithMemory, known: KnownHeader | None, names: list[str]
) -> dict[str, Any]:
    """Return the options given now, and the remembered ones that they do not contradict."""
    now = {name: getattr(options, name) for name in REMEMBERED_OPTIONS if options.is_set(name)}
    other = next((name for name in _HISTORY_OPTIONS if name in now), None)
    if "milestone" in now and other:
        raise InputError(
            "give either ", Option("milestone"), " for a row for each case, or ", Option(other)
        )
    before = dict(known.given) if known else {}
    conflicts = [(_HISTORY_OPTIONS, ("milestone",)), (("time_format",), ("time_unit",))]
    for group, conflicting in (*conflicts, *(pair[::-1] for pair in conflicts)):
        if now.keys() & set(group):
            before = {name: value for name, value in before.items() if name not in conflicting}
    if "milestone" in before:
        before["milestone"] = [name for name in before["milestone"] if match_column(name, names)]
    for role in ("resource", "lifecycle", "start_time"):
        if names_column(before.get(role)) and not match_column(before[role], names):
            del before[role]
    return before | now


def _apply_options(options: OptionsWithMemory, settings: dict[str, Any]) -> OptionsWithMemory:
    """Apply options. A remembered time format is only a default, which the times may overrule."""
    if settings.get("time_format") in (None, "%s", *UNITS) or options.time_format:
        return replace(options, **settings)
    return replace(
        replace(options, **settings), time_format=None, usual_format=settings["time_format"]
    )


def _find_named_pair(plan: MappingPlan, sample: RowSample) -> DateClockPair | None:
    """Return the date and clock columns, if `time` names two columns in either order."""
    if not isinstance(plan.options.time, tuple):
        return None
    date, clock = (match_column(name, sample.names) for name in plan.options.time)
    if not (date and clock):
        absent = quote_text(plan.options.time[bool(date)])
        raise InputError(
            Option("time"), f" {absent} is not among the columns {quote_all(sample.names)}"
        )
    if not (holds_dates(sample, date) and holds_clocks(sample, clock, named=True)):
        date, clock = clock, date
    if not (holds_dates(sample, date) and holds_clocks(sample, clock, named=True)):
        raise InputError(
            Option("time"),
            f" twice names a date and a clock time, which {quote_all([clock, date])} are not; for "
            "a start and a completion give ",
            Option("start_time"),
            ", and for a row for each case ",
            Option("milestone"),
        )
    plan.options = replace(plan.options, time=date)
    return DateClockPair(date, date, clock)


def _detect_start_and_stop(plan: MappingPlan, sample: RowSample) -> None:
    """Detect rows with a date and the clock times at which the activity began and ended."""
    roles = plan.find_roles(sample.names, sample.sparse)
    start, stop = find_first_column(_STARTS, sample.names), find_first_column(_STOPS, sample.names)
    if roles.start_time or plan.options.start_time or not (start and holds_clocks(sample, start)):
        return
    if holds_dates(sample, roles.time) and not find_date_clock_pair(roles.time, sample):
        if stop and holds_clocks(sample, stop, named=True):
            plan.options = replace(plan.options, time=stop, start_time=start)
        else:
            plan.options = replace(plan.options, time=start)
    elif roles.time == start and stop and holds_clocks(sample, stop, named=True):
        plan.options = replace(plan.options, time=stop, start_time=start)


def _plan_joins(plan: MappingPlan, sample: RowSample, named_pair: DateClockPair | None) -> None:
    """Add to the plan the pairs of date and clock columns that are read as one time."""
    roles = plan.find_roles(sample.names, sample.sparse)
    times = [
        name for name in (roles.time, roles.start_time, *plan.milestones, plan.updated) if name
    ]
    taken = [name for name in (*roles, *times) if name]
    plan.joins = [named_pair] if named_pair else []
    for name in times[bool(named_pair) :]:
        if name in sample.names and (join := find_date_clock_pair(name, sample, taken)):
            plan.joins.append(join)
    for name in sample.names:
        is_due = name not in taken and is_named("due", name)
        if is_due and (join := find_date_clock_pair(name, sample, taken)) and join.date == name:
            plan.joins += [join] if len(sample.values(join.clock)) else []
    plan.notes += [
        f"{quote_text(date)} and {quote_text(clock)} are one time" for _, date, clock in plan.joins
    ]
    used = [*taken, *(half for join in plan.joins for half in join)]
    if roles.time in sample.names and not plan.joins and holds_dates(sample, roles.time):
        clocks = [name for name in sample.names if name not in used and holds_clocks(sample, name)]
        if len(sample.values(roles.time)):
            _join_unnamed_clock(plan, roles.time, clocks)


def _join_unnamed_clock(plan: MappingPlan, date: str, clocks: list[str]) -> None:
    """Join a column of dates with the only column of clock times, whatever its name."""
    clocks = [name for name in clocks if not is_named("no_clock", name)]
    if len(clocks) > 1:
        suggestions = join_messages(" or ", [Option("time", (date, clock)) for clock in clocks[:3]])
        raise InputError(
            f"{quote_text(date)} holds only dates; name their clock times with ", suggestions
        )
    if clocks:
        plan.joins.append(DateClockPair(date, date, clocks[0]))
        plan.notes.append(f"{quote_text(date)} and {quote_text(clocks[0])} are one time")
