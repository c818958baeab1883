"""Decide whether a table is a ticket list or a history, and find a list's milestones.

A ticket list has a row for each case, and a history a row for each event. The names of the columns
give the first hints, and their values correct these.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbr.data.columns import Floats, is_not_null, to_codes
from cbr.data.errors import InputError, Message, MessagePart, Option
from cbr.data.infer.cells import is_no_time, is_placeholder
from cbr.data.infer.roles import find_case_column, find_usual_column, match_column, names_column
from cbr.data.infer.times import list_layouts, parse_in_layouts
from cbr.data.infer.zones import DAY
from cbr.data.options import ReadOptions
from cbr.data.profiles.profile import Profile
from cbr.data.profiles.vocabulary import (
    Category,
    MilestoneStage,
    classify_status,
    find_first_column,
    find_stage,
    find_status_column,
    is_closing,
    is_named,
    is_related,
    is_usual_status,
)
from cbr.data.text import quote_all, quote_text, to_key, to_words

from .clocks import find_date_clock_pair
from .headers import KnownHeader, OptionsWithMemory, to_keys
from .sample import RowSample

_EVENT_TIME = (
    *("timestamp", "eventtime", "eventtimestamp", "datetime", "time", "zeitstempel"),
    *("eventdate", "ts", "date", "datum", "changedat"),
)
_MAYBE_ACTIVITY = ("task", "taskname", "action", "event", "eventtype")  # or a case's subject
_MAX_VARYING_SHARE = 0.02
_SAMPLE_BYTES = 512 << 20
ABSENT_END_COLUMN = "endDate"
_NAMES_A_TIME = re.compile(r"(ed|\bat|\bon|date|datum|dat|timestamp|\bts|\bdt)$|^date\b")
_NAMES_AN_ID = re.compile(r"(\b(id|key|no|nr|num|ref|reference|code)|number|nummer)$")
_NAMES_A_ROW = re.compile(r"\b(row|event|history|change|log|audit|line|entry)")
_EVIDENCE_ROWS = 2000
_MAX_STATUSES = 200
_YEAR_US = 365 * DAY


class MappingContext(NamedTuple):
    """All that is known about a table while its shape is decided."""

    sample: RowSample
    options: OptionsWithMemory
    profile: Profile | None
    known: KnownHeader | None
    live: bool

    def find_column(self, role: str) -> str | None:
        """Return the column for a role: the one that the options name, or else the profile's."""
        if wanted := getattr(self.options, role):
            return self.require_column(role, wanted) if names_column(wanted) else None
        return self.profile.find_column(role, self.sample.names) if self.profile else None

    def require_column(self, option: str, wanted: str) -> str:
        """Return the column that an option names, or raise an `InputError`."""
        if name := match_column(wanted, self.sample.names):
            return name
        columns = quote_all(self.sample.names)
        raise InputError(
            Option(option), f" {quote_text(wanted)} is not among the columns {columns}"
        )


class TableShape(NamedTuple):
    """How a table's rows are read: as events, or as snapshots if it has `milestones`."""

    roles: dict[str, Any]  # the columns to read, as options
    milestones: tuple[str, ...] = ()
    updated: str | None = None
    warnings: Sequence[MessagePart] = ()
    no_steps: Sequence[str] = ()  # time columns whose values rule them out as milestones


def choose_sample_bytes(options: OptionsWithMemory, is_first: bool) -> int:
    """Return how far to look for an id that recurs, which tells a history from a list.

    A single thread does the looking, so a large load reads only the start of its first file.
    """
    return _SAMPLE_BYTES if not options.is_large else _SAMPLE_BYTES // 64 * is_first


def find_shape(
    context: MappingContext, varies_elsewhere: Callable[[str, list[str]], bool]
) -> TableShape:
    """Decide whether a table has a row for each case or for each event, and map it."""
    sample, options, _, known, _ = context
    case = context.find_column("case") or find_case_column(sample.names, options)
    if options.milestone:
        return _map_named_milestones(context, case)
    activity = context.find_column("activity") or find_usual_column("activity", sample.names)
    status = activity or find_status_column(sample.names)
    is_history = (
        options.activity
        or options.time
        or options.start_time
        or (known and not known.milestones and status)
        or (activity and _implies_history(context, activity))
        or (
            status
            and find_first_column(_EVENT_TIME, sample.names)
            and not _has_creation_and_steps(sample.names)
        )
    )
    list_shape = None if is_history else _detect_milestones(context, case, status, varies_elsewhere)
    return list_shape or _map_history(context, case, status)


def _implies_history(context: MappingContext, activity: str) -> bool:
    """Return whether the activity column shows that the rows are events.

    A status does not, because a ticket list has one as well.
    """
    if to_key(activity) in _MAYBE_ACTIVITY:
        return not _has_creation_and_steps(context.sample.names)
    return to_key(activity) not in ("status", "state", "incidentstate", "ticketstatus")


def _has_creation_and_steps(names: list[str]) -> bool:
    """Return whether the names include a creation and at least one other step."""
    steps = list(filter(is_step_name, names))
    return len(steps) > 1 and any(map(is_creation, steps))


def map_field_changes(context: MappingContext, new_value: str) -> TableShape:
    """Map a table with a row for each change of a field. Its new values serve as the activity."""
    sample, options = context.sample, context.options
    case = context.find_column("case") or find_case_column(sample.names, options)
    times = _find_time_columns(sample, options, [case, new_value])
    time = context.find_column("time") or find_first_column(_EVENT_TIME, sample.names)
    time = time or _find_update_column(times) or next(iter(times), None)
    roles = {"case": case, "activity": new_value, "time": time}
    roles["resource"] = context.find_column("resource")
    return TableShape({role: name for role, name in roles.items() if name})


def _map_history(context: MappingContext, case: str | None, status: str | None) -> TableShape:
    """Map a table with a row for each event.

    Without a case column nothing is mapped, since `Status` and `Updated` alone are too weak a hint.
    """
    names, options = context.sample.names, context.options
    if not case:
        return TableShape({})
    time = context.find_column("time") or find_first_column(_EVENT_TIME, names)
    if not time and (status and find_status_column([status])):
        time = _find_update_column(_find_time_columns(context.sample, options, [case]))
    roles = {"case": case, "activity": status, "time": time}
    roles |= {role: context.find_column(role) for role in ("resource", "start_time")}
    if roles["start_time"] == time:  # JSON leaves out the end of an activity that still runs
        is_running = time and context.sample.sparse and not options.time
        roles |= {"time": ABSENT_END_COLUMN} if is_running else {"start_time": None}
    return TableShape({role: name for role, name in roles.items() if name})


def _map_named_milestones(context: MappingContext, case: str | None) -> TableShape:
    """Map a ticket list whose milestones the options name."""
    sample, options = context.sample, context.options
    wanted = options.milestone or ()
    if sample.sparse and any(match_column(name, sample.names) for name in wanted):
        steps = [match_column(name, sample.names) or name for name in wanted]  # some may lie ahead
    else:
        steps = [context.require_column("milestone", name) for name in wanted]
    times = _find_time_columns(sample, options, [case, *steps])
    return _map_list(context, case, tuple(dict.fromkeys(steps)), _find_update_column(times))


def _detect_milestones(
    context: MappingContext,
    case: str | None,
    status: str | None,
    varies_elsewhere: Callable[[str, list[str]], bool],
) -> TableShape | None:
    """Map a ticket list by detecting its milestones, or return None if it is not one."""
    sample, options, profile, known, live = context
    known_milestones = known.milestones if known else []
    for read_further in (False, True):  # a history mostly shows in the first block
        if read_further:
            sample.read_more(choose_sample_bytes(options, is_first=not known_milestones))
        times = _find_time_columns(sample, options, [case, status])
        clock_columns = [
            pair.clock
            for name in times
            if (pair := find_date_clock_pair(name, sample)) and pair.date == name
        ]
        compared = [*times, *filter(None, [status])]
        varying, cases = sample.count_varying(case, compared) if case else (0, 0)
        if varying > _MAX_VARYING_SHARE * cases and not known_milestones:
            break
    planned = to_keys(profile.columns.get("no_steps", ()) if profile else ())
    steps = [name for name in times if _may_be_step(name) and to_key(name) not in planned]
    no_steps = [*clock_columns, *(match_column(name, sample.names) for name in options.due)]
    steps = list(_sort_milestones([name for name in steps if name not in no_steps]))
    updated = _find_update_column([name for name in times if name not in clock_columns])
    unlikely, likely_update = _rule_out_by_values(sample, options, steps, updated, known)
    steps, updated = [name for name in steps if name not in unlikely], updated or likely_update
    enough = len(times) > 1 or known_milestones or (profile and not status)
    if not (steps and enough) or not (any(map(is_step_name, steps)) or steps[1:]):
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
        untimed = not updated and _has_creation_and_steps(steps) and all(map(is_step_name, steps))
        if status and not untimed and (varying > _MAX_VARYING_SHARE * cases or len(steps) < 2):
            return None
        raise InputError(several, choice)
    elif not known_milestones and case and status and varies_elsewhere(case, compared):
        return None
    return _map_list(context, case, tuple(steps), updated)._replace(
        warnings=warnings, no_steps=unlikely
    )


def _map_list(
    context: MappingContext, case: str | None, steps: tuple[str, ...], updated: str | None
) -> TableShape:
    """Return the shape of a ticket list, and find its case column if that is still unknown."""
    if not (case := case or _find_id_column(context.sample, steps[0])):
        raise InputError(
            f"found no case column among {quote_all(context.sample.names)}; name it with ",
            Option("case"),
        )
    if not context.sample.sparse and context.options.resource:
        context.find_column("resource")
    return TableShape({"case": case}, steps, updated)


def _find_time_columns(
    sample: RowSample, options: ReadOptions, taken: Sequence[str | None]
) -> list[str]:
    """Return the columns that hold times. An empty one counts if it is named like a step."""
    return [
        name for name in sample.names if name not in taken and _holds_times(sample, name, options)
    ]


def _holds_times(sample: RowSample, name: str, options: ReadOptions) -> bool:
    values, name_words = sample.values(name), to_words(name)
    if is_named("no_time", name) and not is_named("due", name):
        return False
    if not len(values):
        is_time = _NAMES_A_TIME.search(name_words) or to_key(name) == "endtime"
        return bool(
            (is_time or find_date_clock_pair(name, sample))
            and (is_step_name(name) or is_named("updated", name))
        )
    if not any(re.search(r"\d\d", value) for value in values[:20].to_pylist()):
        return False
    # A number is more often an id, an amount or a duration.
    is_number = re.fullmatch(r"\d+([.,]\d+)?", first := values[0].as_py())
    if is_number and not (
        _NAMES_A_TIME.search(name_words) or (is_step_name(name) and len(first) >= 10)
    ):
        return False
    layouts = parse_in_layouts(values, list_layouts(options), None).values()
    return max(reading.ok.mean() for reading in layouts) >= 0.5


def is_step_name(name: str) -> bool:
    """Return whether a column is named like something that happens to a case."""
    return find_stage(name) is not None and _may_be_step(name)


def is_creation(name: str) -> bool:
    return find_stage(name) == MilestoneStage.OPENING


def _may_be_step(name: str) -> bool:
    """Return whether nothing in a column's name rules out that it is a milestone."""
    kinds = "due", "planned", "updated", "no_step", "no_time"
    return not (is_related(name) or any(is_named(kind, name) for kind in kinds))


def _sort_milestones(steps: Sequence[str]) -> tuple[str, ...]:
    """Sort milestones by their stage, and within a stage keep the order of the columns.

    This order decides between steps that share a time, so that a case opens first and closes last.
    """
    stages = {
        name: MilestoneStage.MIDDLE if (stage := find_stage(name)) is None else stage
        for name in steps
    }
    return tuple(sorted(steps, key=stages.__getitem__))


def _find_update_column(times: Sequence[str]) -> str | None:
    """Return the column with the time of the row's last update, if there is one.

    The shortest name wins, so that 'Updated' is chosen over 'Assignee updated'.
    """
    updates = (name for name in times if is_named("updated", name) and not is_related(name))
    return min(updates, key=len, default=None)


def _find_id_column(sample: RowSample, first_step: str) -> str | None:
    """Return the first column that is named like an id, if it can be the case id.

    It cannot if rows with one id differ in their first step. Nor can it if the rows of some other
    id share their first step, as those of a status history do.
    """
    names = [name for name in sample.names if _NAMES_AN_ID.search(to_words(name))]
    if not names or _NAMES_A_ROW.search(to_words(names[0])):
        return None
    for name in names[1:]:
        varying, cases = sample.count_varying(name, [first_step])
        if not varying and 1 < cases < 0.8 * np.count_nonzero(sample.codes(name) >= 0):
            return None
    return None if sample.count_varying(names[0], [first_step])[0] else names[0]


def _rule_out_by_values(
    sample: RowSample,
    options: ReadOptions,
    steps: Sequence[str],
    updated: str | None,
    known: KnownHeader | None,
) -> tuple[list[str], str | None]:
    """Return the `steps` whose values show that they are not milestones, and the update column.

    What an earlier list with these columns showed still holds, since this one may be a single row.
    """
    before = {*known.milestones, *known.no_steps} if known else set()
    if not (doubtful := [name for name in steps if name not in before]):
        no_steps = [name for name in steps if known and name in known.no_steps]
        return no_steps, known.updated if known and known.updated in no_steps else None
    has_status = bool(find_status_column(sample.names))
    kinds_by_layout = [
        {name: _classify_time_column(name, times, updated, has_status) for name in doubtful}
        for times in _read_possible_times(sample, options, [*steps, *filter(None, [updated])])
    ]
    no_steps = [name for name in doubtful if all(kinds[name] for kinds in kinds_by_layout)]
    updates = [name for name in no_steps if kinds_by_layout[0][name] == "updated"]
    if known:
        no_steps += [name for name in steps if name in known.no_steps]
        updates += [name for name in steps if name == known.updated]
    return no_steps, next(iter(updates), None)


def _read_possible_times(
    sample: RowSample, options: ReadOptions, names: Sequence[str]
) -> list[dict[str, Floats]]:
    """Read the first rows in each layout that fits them best. NaN stands for no time."""
    columns = {
        name: parse_in_layouts(
            sample.first_cells(name, _EVIDENCE_ROWS), list_layouts(options), None
        )
        for name in names
    }
    counts = {
        layout: sum(int(column[layout].ok.sum()) for column in columns.values())
        for layout in list_layouts(options)
    }
    return [
        {
            name: np.where(ok & ~is_placeholder(us, ok), us, np.nan)
            for name, column in columns.items()
            for us, ok in [column[layout][:2]]
        }
        for layout, count in counts.items()
        if count == max(counts.values())
    ]


def _classify_time_column(
    name: str, times: dict[str, Floats], updated: str | None, has_status: bool
) -> str | None:
    """Return what the values of a column of times show it to be, or None if it may be a step."""
    values, filled = times[name], ~np.isnan(times[name])
    opening = next(
        (
            times[other]
            for other in times
            if other != updated and find_stage(other) == MilestoneStage.OPENING
        ),
        None,
    )
    closing = next(
        (times[other] for other in times if other not in (name, updated) and is_closing(other)),
        None,
    )
    if not filled.any() or values is opening or is_closing(name):
        return None
    if opening is not None and (values < opening - DAY)[filled].mean() > 0.5:
        # A step may precede the creation, but not by years, and not at one time for many cases.
        is_shared = len(np.unique(values[filled])) <= filled.sum() / 2
        if find_stage(name) is None or is_shared or (values < opening - _YEAR_US).any():
            return "of another object, or a duration"
    if find_stage(name) is not None:
        return None
    if updated and (values > times[updated] + DAY)[filled].mean() > 0.2:
        return "due or viewed"
    if closing is None or np.isnan(closing).all():
        return None
    closed = ~np.isnan(closing)
    is_latest = filled.all() and not (values < closing).any()
    if is_latest and has_status and (values == closing).any():
        return "updated"
    if not closed.all() and filled[~closed].mean() >= 0.8:
        return "due or viewed" if (values > closing)[closed].mean() >= 0.3 else None
    return None


def classify_custom_statuses(
    sample: RowSample,
    status: str,
    milestones: Sequence[str],
    known: KnownHeader | None,
    has_tickets: bool,
) -> dict[str, str]:
    """Classify custom statuses as done or open, by whether their rows have a closing time."""
    categories = dict(known.statuses) if known else {}
    column = sample.column(status)
    closed = np.zeros(len(column), np.bool_)
    for times in map(sample.column, filter(is_closing, milestones)):
        closed |= (
            is_not_null(times) & ~np.append(is_no_time(times.dictionary), True)[to_codes(times)]
        )
    if not closed.any() or len(column.dictionary) > _MAX_STATUSES:
        return categories
    if not (has_tickets or any(map(is_usual_status, column.dictionary.to_pylist()))):
        return categories  # a `State` may be a place
    codes = to_codes(column)
    for code, name in enumerate(column.dictionary.to_pylist()):
        rows = closed[codes == code]
        if len(rows) >= 3 and not classify_status(name) and not name.lstrip("-").isdigit():
            if rows.mean() >= 0.75:
                categories[name] = Category.DONE.name.lower()
            elif rows.mean() <= 0.5:
                categories[name] = Category.OPEN.name.lower()
    return categories
