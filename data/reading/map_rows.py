"""Map the rows of a chunk to events, in every layout that fits them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TEXT,
    Codes,
    Flags,
    Ints,
    encode_text,
    find_positions,
    from_codes,
    has_column,
    to_arrow,
    to_codes,
    to_numpy,
    to_strings,
    trim_dictionary,
)
from cbr.data.errors import InputError, Message, Option
from cbr.data.formats.chunks import BadRow, ParsedChunk, RawChunk, parse_chunks
from cbr.data.infer.attributes import AttributeVersions, numbers_to_dates, read_attribute
from cbr.data.infer.cells import (
    is_placeholder,
    render_value,
    to_coded_text,
    to_plain_text,
    with_dictionary,
)
from cbr.data.infer.mapping.clocks import join_dates_and_clocks, without_midnight
from cbr.data.infer.mapping.headers import get_memory
from cbr.data.infer.mapping.plan import MappingPlan
from cbr.data.infer.mapping.table_shape import is_creation
from cbr.data.infer.roles import OF_CASE, Roles, find_case_column, match_column
from cbr.data.infer.swapped_dates import ALL_TIMES, DateStyles, count_styles
from cbr.data.infer.times import ParsedTimes
from cbr.data.infer.zones import DAY, TimeKind
from cbr.data.log import CATEGORY, LOCAL, STATED, UPDATE
from cbr.data.options import ReadOptions
from cbr.data.profiles.vocabulary import is_named
from cbr.data.sources.locate import expand_sources, prefix_errors
from cbr.data.text import quote_all, quote_text

from .tickets import build_category_column, build_stated_column, with_changed_fields
from .time_columns import (
    flag_overnight,
    interleave_times,
    is_readable,
    parse_time_column,
    with_dates_swapped_back,
    without_cut_off_row,
)

UNTIMED = "untimed"
NOT_IN_CASE_TABLE = "unlisted"
_PROGRESS = r"(\d:\d\d)\s+\d+ ?%$"  # GLPI writes the share of the time used after a due date


class CaseTable(NamedTuple):
    """Attributes that were given separately from the events, with a row for each case id."""

    ids: pa.StringArray
    columns: dict[str, pa.DictionaryArray]


@dataclass
class ChunkNotes:
    """What mapping a chunk has found, apart from its events.

    Attributes:
        misfits: For each layout that does not fit, a time that it cannot read.
        example: For error messages, a time that the layouts read differently.
        gaps: For each attribute with dates, the number of cells that hold no time.
        styles: The styles of date that occur in each column.
    """

    unit: str
    traces: pa.StringArray | None
    bad: list[BadRow]
    remarks: Counter[str]
    roles: Roles | None = None
    misfits: dict[str, str] = field(default_factory=dict)
    example: str = ""
    gaps: Counter[str] = field(default_factory=Counter)
    styles: Counter[tuple[str, DateStyles]] = field(default_factory=Counter)


@dataclass
class MappedChunk:
    """A chunk's events, with a version of each column for every layout that fits it.

    Attributes:
        core: The columns of `CORE` except for the time.
        times: The times in each layout.
        attributes: The versions of each attribute, by layout.
        rows: The row of each time, if a row can have several.
        is_update: For a ticket list, the times that are a row's last update and not an event.
        local_attributes: The attributes with local times. If some of an attribute's times had an
            offset, its value flags the events with local ones.
    """

    notes: ChunkNotes
    core: dict[str, pa.Array] = field(default_factory=dict)
    times: dict[str, ParsedTimes] = field(default_factory=dict)
    attributes: dict[str, dict[str, pa.DictionaryArray]] = field(default_factory=dict)
    rows: Ints | None = None
    is_update: Flags | None = None
    local_attributes: dict[str, Flags | None] = field(default_factory=dict)


def map_chunk(
    chunk: RawChunk, plan: MappingPlan, cases: CaseTable | None, live: bool
) -> MappedChunk:
    """Parse a chunk, and map its rows to events in every layout that fits them.

    In a `live` feed of JSON, an event without a time is a bad row, since the client can send it
    again.
    """
    raw, options = chunk.parse(), plan.options
    mapped = MappedChunk(ChunkNotes(raw.unit, raw.traces, raw.bad, raw.remarks))
    if not raw.table.num_rows:
        return mapped
    roles = mapped.notes.roles = raw.roles or plan.find_roles(raw.table.column_names, raw.sparse)
    raw = without_cut_off_row(raw, roles, plan)
    if not raw.table.num_rows:
        return mapped
    rows = raw = with_dates_swapped_back(raw) if options.are_dates_swapped else raw
    if plan.joins:
        rows = replace(
            raw, table=join_dates_and_clocks(raw.table, plan.joins, mapped.notes.remarks)
        )
    if plan.changes:
        rows = replace(rows, table=with_changed_fields(rows.table, plan.changes, roles))
    columns = _clean_columns(rows, roles, plan)
    names = [
        name for name in (roles.start_time, roles.time, *plan.milestones, plan.updated) if name
    ]
    next_day = flag_overnight(raw, plan)
    # With n columns of times, time k of row i has the flat index n * i + k.
    written, parsed_times = zip(
        *(parse_time_column(rows, name, options, next_day.get(name)) for name in names), strict=True
    )
    for name, by_layout in zip(names, parsed_times, strict=True):
        reading = next(iter(by_layout.values()))
        count_styles(mapped.notes.styles, name, reading.styles)
        count_styles(mapped.notes.styles, ALL_TIMES, reading.styles)
        if rows.has_local_times:
            reading.kinds[:] = TimeKind.LOCAL
    needs_time = live and rows.sparse
    keep = _check_rows(raw, columns, written, parsed_times, plan, needs_time, mapped)
    if not keep.any():
        return mapped
    events = _record_times(rows, written, parsed_times, keep, plan, mapped)
    if categories := build_category_column(columns, keep, plan):
        columns[CATEGORY] = categories
    if plan.milestones:
        columns[STATED] = build_stated_column(raw, plan)
        events, step, steps = _find_milestone_events(keep, plan, mapped)
    if events is not None:
        taken, drops_rows = to_arrow(events // len(written)), not keep.any(axis=1).all()
        columns = {name: _take(column, taken, drops_rows) for name, column in columns.items()}
    if plan.milestones:
        columns["\0activity"] = trim_dictionary(from_codes(step, to_strings(steps)))
    elif len(written) == 2:
        assert events is not None
        mapped.rows = events // 2
        columns["\0lifecycle"] = _pair_lifecycles(columns["\0lifecycle"], events % 2 == 0)
    mapped.core = {
        name: columns.pop("\0" + name) for name in ("case", "activity", "resource", "lifecycle")
    }
    if cases:
        columns |= _look_up_cases(mapped, cases)
    for name, column in columns.items():
        attribute = (
            read_attribute(column, options) if len(column.dictionary) else AttributeVersions({})
        )
        mapped.attributes[name] = attribute.by_layout
        if attribute.is_timed is not None:
            _note_dates(name, to_codes(column), attribute.is_timed, attribute.dates, mapped)
    return mapped


def _note_dates(
    name: str, codes: Codes, is_timed: Flags, dates: ParsedTimes | None, mapped: MappedChunk
) -> None:
    """Note an attribute's cells without a time, the styles of its dates, and its local times."""
    is_gap, is_local = np.append(~is_timed, False), np.zeros(len(is_timed) + 1, np.bool_)
    if dates:
        positions = np.flatnonzero(is_timed)
        is_gap[positions], is_local[positions] = is_placeholder(dates.us, dates.ok), dates.kinds > 0
        count_styles(mapped.notes.styles, name, dates.styles)
        if dates.kinds.any():
            mapped.local_attributes[name] = None if dates.kinds.all() else is_local[codes]
    mapped.notes.gaps[name] = int(np.count_nonzero(is_gap[codes])) if is_gap.any() else 0


def _find_milestone_events(
    keep: Flags, plan: MappingPlan, mapped: MappedChunk
) -> tuple[Ints, Ints, list[str]]:
    """Return the cells of a ticket list that are events, their step codes, and the step names.

    A row without a milestone still says how its case stands, so its last update becomes an event.
    """
    cells, count = np.flatnonzero(keep), len(plan.milestones)
    rows, step = np.divmod(cells, keep.shape[1])
    is_update = step == count
    if (is_also_event := is_update & ~keep[rows, :count].any(axis=1)).any():
        positions = np.repeat(np.arange(len(cells)), 1 + is_also_event)
        added = np.append(positions[1:] == positions[:-1], False)
        cells = cells[positions]
        rows = rows[positions]
        step = step[positions]
        is_update = is_update[positions] & ~added
        # Layouts that agree share one object, and later code compares them by identity.
        taken = {
            id(times): ParsedTimes(
                times.us[positions], times.ok[positions], times.remarks, times.kinds[positions]
            )
            for times in mapped.times.values()
        }
        mapped.times = {layout: taken[id(times)] for layout, times in mapped.times.items()}
    mapped.rows, mapped.is_update = rows, is_update
    return cells[~is_update], step[~is_update], [*plan.milestones, UPDATE]


def _clean_columns(rows: ParsedChunk, roles: Roles, plan: MappingPlan) -> dict[str, pa.Array]:
    """Convert the columns other than the event times to clean text.

    The core columns are named by their role after a NUL character, which no header can contain.
    """
    table = rows.table

    def read_text(name: str | None) -> pa.DictionaryArray:
        if not has_column(table, name):
            return pa.nulls(table.num_rows, TEXT)
        return to_coded_text(table[name], rows.guarded)

    ids = table[roles.case] if has_column(table, roles.case) else read_text(None)
    columns = {"\0case": (to_coded_text if rows.coded_ids else to_plain_text)(ids, rows.guarded)}
    for role in ("activity", "resource", "lifecycle"):
        columns["\0" + role] = read_text(getattr(roles, role))
    if plan.fallback_activity and columns["\0activity"].null_count:
        both = (
            read_text(name).cast(pa.string()) for name in (roles.activity, plan.fallback_activity)
        )
        columns["\0activity"] = to_coded_text(pc.coalesce(*both))
    for name in table.column_names:
        if name not in roles and name not in (*plan.milestones, LOCAL):
            columns[name] = read_text(name)
            if is_named("due", name) and len(values := columns[name].dictionary):
                dates = pc.replace_substring_regex(values, _PROGRESS, r"\1")
                columns[name] = with_dictionary(columns[name], dates)
            if name in plan.dated:
                columns[name] = numbers_to_dates(columns[name])
            if name == plan.whole_days or _are_days(table[name]):
                columns[name] = with_dictionary(
                    columns[name], without_midnight(columns[name].dictionary)
                )
    return columns


def _are_days(column: pa.ChunkedArray) -> bool:
    """Return whether all timestamps are midnights, which is how pandas holds dates."""
    if not pa.types.is_timestamp(column.type) or column.type.tz:
        return False
    return not (to_numpy(column.cast(pa.timestamp("us"), safe=False)) % DAY).any()


def _check_rows(
    rows: ParsedChunk,
    columns: dict[str, pa.Array],
    written: Sequence[pa.Array],
    parsed_times: Sequence[dict[str, ParsedTimes]],
    plan: MappingPlan,
    needs_time: bool,
    mapped: MappedChunk,
) -> Flags:
    """Flag the cells that give an event, by row and time column, and record the bad rows."""
    is_filled = np.column_stack([to_numpy(column.is_valid()) for column in written])
    readable = np.column_stack([is_readable(by_layout) for by_layout in parsed_times])
    has_case, has_activity = (
        to_numpy(columns["\0" + role].is_valid()) for role in ("case", "activity")
    )
    if plan.milestones:
        has_activity = np.ones_like(has_case)
        if any(map(is_creation, plan.milestones)) or not plan.status:
            is_filled &= is_filled[:, : len(plan.milestones)].any(axis=1, keepdims=True)
    elif len(written) == 2:
        is_filled[:, 0] &= _is_whole_activity(columns["\0lifecycle"])
    unreadable = (is_filled & ~readable).any(axis=1)
    good = has_case & has_activity & ~unreadable & (is_filled.any(axis=1) | (not needs_time))
    if not good.all():
        filled = np.any(
            [is_filled.any(axis=1), *(to_numpy(column.is_valid()) for column in columns.values())],
            0,
        )
        numbers = rows.numbers()
        reason: str | Message
        for row in np.flatnonzero(filled & ~good).tolist():
            cells = [_get_cell(column, row) for column in rows.table.columns]
            if _is_header(cells, rows.table.column_names):
                continue
            if not (has_case[row] and has_activity[row]):
                reason = f"the {'activity' if has_case[row] else 'case id'} is empty"
            elif not unreadable[row]:
                reason = "the time is empty"
            else:
                value = _get_cell(written[int((is_filled[row] & ~readable[row]).argmax())], row)
                remedy = Option(
                    "time_unit" if value.replace(".", "", 1).isdigit() else "time_format"
                )
                reason = Message(
                    f"cannot read the time {quote_text(value)} (", remedy, " says how)"
                )
            mapped.notes.bad.append(BadRow(int(numbers[row]), reason, ",".join(cells)))
            if not plan.options.skip_bad_rows:
                break
    mapped.notes.remarks[UNTIMED] += int(np.count_nonzero(good & ~is_filled.any(axis=1)))
    return is_filled & good[:, None]


def _get_cell(column: pa.Array, row: int) -> str:
    return render_value(to_plain_text(column.slice(row, 1)).to_pylist()[0]) or ""


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Return whether a row repeats the header, as happens in files joined end to end."""
    return sum(cell.lstrip("\ufeff") == name for cell, name in zip(cells, names, strict=True)) >= 3


def _is_whole_activity(lifecycle: pa.DictionaryArray) -> Flags:
    """Flag the rows that stand for a whole activity, and not for one transition of it."""
    whole = to_numpy(pc.starts_with(lifecycle.dictionary, "complete", ignore_case=True))
    return np.append(whole, True)[to_codes(lifecycle)]


def _record_times(
    rows: ParsedChunk,
    written: Sequence[pa.Array],
    parsed_times: Sequence[dict[str, ParsedTimes]],
    keep: Flags,
    plan: MappingPlan,
    mapped: MappedChunk,
) -> Ints | None:
    """Record the events' times in each layout that fits, and examples for error messages.

    Returns the flat indexes of the cells that are events, or None if each row is exactly one event.
    """
    events = None if len(written) == 1 and keep.all() else np.flatnonzero(keep)

    def locate(event: int) -> tuple[int, str]:
        row, column = divmod(event if events is None else int(events[event]), len(written))
        return row, quote_text(_get_cell(written[column], row))

    combined: dict[tuple[int, ...], ParsedTimes] = {}
    misfits = {}
    for layout in parsed_times[0]:
        parts = [by_layout[layout] for by_layout in parsed_times]
        identity = tuple(map(id, parts))
        if identity not in combined:
            combined[identity] = (
                parts[0] if events is None else interleave_times(parts, written, keep, plan)
            )
        reading = combined[identity]
        if reading.ok.all():
            mapped.times[layout] = reading
        elif reading.ok.any():
            misfits[layout] = int(reading.ok.argmin())
    for layout, event in misfits.items():
        mapped.notes.misfits[layout] = locate(event)[1]
    if not mapped.times:
        row, value = locate(max(misfits.values(), default=0))
        mapped.notes.example = f"{value} on {rows.unit} {rows.numbers()[row]}"
    else:
        first, *others = mapped.times.values()
        other = next((times for times in others if times is not first), first)
        differing = 0 if other is first else int((other.us != first.us).argmax())
        mapped.notes.example = locate(differing)[1]
    return events


def _take(column: pa.Array, rows: pa.Array, drops_rows: bool) -> pa.Array:
    """Take rows of a column, and forget the values of dropped rows, which must decide nothing."""
    taken = column.take(rows)
    return trim_dictionary(taken) if drops_rows and pa.types.is_dictionary(taken.type) else taken


def _pair_lifecycles(lifecycle: pa.DictionaryArray, starts: Flags) -> pa.DictionaryArray:
    """Return the lifecycle of events from rows that have both a start and a completion."""
    names = pc.dictionary_encode(
        pa.concat_arrays([to_strings(["complete", "start"]), lifecycle.dictionary])
    )
    codes = np.where(to_codes(lifecycle) >= 0, to_codes(lifecycle) + 2, 0)
    return from_codes(to_codes(names)[np.where(starts, 1, codes)], names.dictionary)


def _look_up_cases(mapped: MappedChunk, cases: CaseTable) -> dict[str, pa.DictionaryArray]:
    """Look up each event's case in the table of cases, and return its attributes."""
    # The block's ids are hashed rather than the table's, which may be millions.
    ids = pc.dictionary_encode(mapped.core["case"])
    positions = find_positions(cases.ids, ids.dictionary)
    table_rows = np.full(len(ids.dictionary), -1)
    table_rows[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    rows = table_rows[to_codes(ids)]
    mapped.notes.remarks[NOT_IN_CASE_TABLE] += int(np.count_nonzero(rows < 0))
    taken = to_arrow(rows, rows >= 0)
    return {
        OF_CASE + name: trim_dictionary(column.take(taken))
        for name, column in cases.columns.items()
    }


def read_case_table(options: ReadOptions) -> CaseTable:
    """Read the separate table of case attributes, as Celonis exports one."""
    table_options = ReadOptions(case=options.case, encoding=options.encoding)
    with prefix_errors(Option("case_attributes")):
        tables = []
        for source in expand_sources([options.case_attributes]):
            with prefix_errors(source.name):
                tables += [
                    _to_text_table(rows)
                    for _, rows in parse_chunks(
                        source.split_chunks(table_options, has_events=False)
                    )
                ]
        if not any(table.num_rows for table in tables):
            raise InputError("the table has no rows")
        table = pa.concat_tables(tables, promote_options="default")
        id_column = find_case_column(table.column_names, options)
        usual = [*get_memory(options).values("case"), "Issue key", "Issue id", "number"]
        id_column = id_column or next(
            filter(None, (match_column(name, table.column_names) for name in usual)), None
        )
        if id_column is None:
            raise InputError(
                f"found no case column among {quote_all(table.column_names)}; see ", Option("case")
            )
        return _index_by_case(table.filter(table[id_column].is_valid()), id_column)


def _to_text_table(rows: ParsedChunk) -> pa.Table:
    if rows.bad:
        raise InputError(f"{rows.unit} {rows.bad[0].number}: ", rows.bad[0].reason)
    table = rows.table
    return pa.table({name: to_coded_text(table[name], rows.guarded) for name in table.column_names})


def _index_by_case(table: pa.Table, id_column: str) -> CaseTable:
    """Keep one row for each case, and refuse a case whose rows differ."""
    ids = pc.dictionary_encode(encode_text(table[id_column]).cast(pa.string()))
    case = to_codes(ids)
    first = np.unique(case, return_index=True)[1]
    columns = {name: encode_text(table[name]) for name in table.column_names if name != id_column}
    for name, column in columns.items():
        codes = to_codes(column)
        if (differs := codes != codes[first][case]).any():
            case_id = quote_text(ids[int(differs.argmax())].as_py())
            raise InputError(f"case {case_id} has several rows, which differ in {quote_text(name)}")
    rows = to_arrow(first)
    return CaseTable(ids.dictionary, {name: column.take(rows) for name, column in columns.items()})
