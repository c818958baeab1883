"""Parse one block of rows, and turn its cells into events under each layout that fits them."""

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
    codes_of,
    from_codes,
    has_column,
    places,
    strings,
    to_arrow,
    to_numpy,
    trimmed,
)
from cbr.data.errors import Message, Option
from cbr.data.formats.raw import BadRow, Piece, RawTable
from cbr.data.infer.attributes import AttributeVersions, counts_as_dates, versions
from cbr.data.infer.cells import coded_text, plain_text, recoded, render
from cbr.data.infer.mapping.clocks import joined, without_midnight
from cbr.data.infer.mapping.milestones import is_creation
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.missing import is_placeholder
from cbr.data.infer.roles import OF_CASE, Roles
from cbr.data.infer.swapped_dates import ALL_TIMES, DateStyles, note_styles
from cbr.data.infer.times import Reading
from cbr.data.infer.zones import DAY, TimeKind
from cbr.data.log import CATEGORY, LOCAL, STATED, UPDATE
from cbr.data.profiles.vocabulary import is_named
from cbr.data.text import quoted

from .changes import with_changed_fields
from .cut_off import without_cut_off_row
from .stamps import interleaved, overnight, readable_anyhow, time_column
from .tickets import stated_columns, status_categories
from .unswap import with_dates_swapped_back

UNTIMED = "untimed"
UNLISTED = "unlisted"
_PROGRESS = r"(\d:\d\d)\s+\d+ ?%$"  # GLPI writes the share of the time used after a due date


class CaseTable(NamedTuple):
    """Attributes that were given separately from the events, with a row for each case id."""

    ids: pa.StringArray
    columns: dict[str, pa.DictionaryArray]


@dataclass
class BlockNotes:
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
class ParsedBlock:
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

    notes: BlockNotes
    core: dict[str, pa.Array] = field(default_factory=dict)
    times: dict[str, Reading] = field(default_factory=dict)
    attributes: dict[str, dict[str, pa.DictionaryArray]] = field(default_factory=dict)
    rows: Ints | None = None
    is_update: Flags | None = None
    local_attributes: dict[str, Flags | None] = field(default_factory=dict)


def parse_block(chunk: Piece, plan: Plan, cases: CaseTable | None, live: bool) -> ParsedBlock:
    """Parse a chunk, and map its rows to events in every layout that fits them.

    In a `live` feed of JSON, an event without a time is a bad row, since the client can send it
    again.
    """
    raw, options = chunk.parse(), plan.options
    mapped = ParsedBlock(BlockNotes(raw.unit, raw.traces, raw.bad, raw.remarks))
    if not raw.table.num_rows:
        return mapped
    roles = mapped.notes.roles = raw.roles or plan.roles(raw.table.column_names, raw.sparse)
    raw = without_cut_off_row(raw, roles, plan)
    if not raw.table.num_rows:
        return mapped
    rows = raw = with_dates_swapped_back(raw) if options.are_dates_swapped else raw
    if plan.joins:
        rows = replace(raw, table=joined(raw.table, plan.joins, mapped.notes.remarks))
    if plan.changes:
        rows = replace(rows, table=with_changed_fields(rows.table, plan.changes, roles))
    columns = _columns(rows, roles, plan)
    names = [
        name for name in (roles.start_time, roles.time, *plan.milestones, plan.updated) if name
    ]
    next_day = overnight(raw, plan)
    # With n columns of times, time k of row i has the flat index n * i + k.
    written, parsed_times = zip(
        *(time_column(rows, name, options, next_day.get(name)) for name in names), strict=True
    )
    for name, by_layout in zip(names, parsed_times, strict=True):
        reading = next(iter(by_layout.values()))
        note_styles(mapped.notes.styles, name, reading.styles)
        note_styles(mapped.notes.styles, ALL_TIMES, reading.styles)
        if rows.has_local_times:
            reading.kinds[:] = TimeKind.LOCAL
    needs_time = live and rows.sparse
    keep = _screen(raw, columns, written, parsed_times, plan, needs_time, mapped)
    if not keep.any():
        return mapped
    events = _choose_times(rows, written, parsed_times, keep, plan, mapped)
    if categories := status_categories(columns, keep, plan):
        columns[CATEGORY] = categories
    if plan.milestones:
        columns[STATED] = stated_columns(raw, plan)
        events, step, steps = _steps(keep, plan, mapped)
    if events is not None:
        taken, drops_rows = to_arrow(events // len(written)), not keep.any(axis=1).all()
        columns = {name: _take(column, taken, drops_rows) for name, column in columns.items()}
    if plan.milestones:
        columns["\0activity"] = trimmed(from_codes(step, strings(steps)))
    elif len(written) == 2:
        assert events is not None
        mapped.rows = events // 2
        columns["\0lifecycle"] = _paired(columns["\0lifecycle"], events % 2 == 0)
    mapped.core = {
        name: columns.pop("\0" + name) for name in ("case", "activity", "resource", "lifecycle")
    }
    if cases:
        columns |= _joined(mapped, cases)
    for name, column in columns.items():
        attribute = versions(column, options) if len(column.dictionary) else AttributeVersions({})
        mapped.attributes[name] = attribute.by_layout
        if attribute.is_timed is not None:
            _note_dates(name, codes_of(column), attribute.is_timed, attribute.dates, mapped)
    return mapped


def _note_dates(
    name: str, codes: Codes, is_timed: Flags, dates: Reading | None, mapped: ParsedBlock
) -> None:
    """Note an attribute's cells without a time, the styles of its dates, and its local times."""
    is_gap, is_local = np.append(~is_timed, False), np.zeros(len(is_timed) + 1, np.bool_)
    if dates:
        positions = np.flatnonzero(is_timed)
        is_gap[positions], is_local[positions] = is_placeholder(dates.us, dates.ok), dates.kinds > 0
        note_styles(mapped.notes.styles, name, dates.styles)
        if dates.kinds.any():
            mapped.local_attributes[name] = None if dates.kinds.all() else is_local[codes]
    mapped.notes.gaps[name] = int(np.count_nonzero(is_gap[codes])) if is_gap.any() else 0


def _steps(keep: Flags, plan: Plan, mapped: ParsedBlock) -> tuple[Ints, Ints, list[str]]:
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
            id(times): Reading(
                times.us[positions], times.ok[positions], times.remarks, times.kinds[positions]
            )
            for times in mapped.times.values()
        }
        mapped.times = {layout: taken[id(times)] for layout, times in mapped.times.items()}
    mapped.rows, mapped.is_update = rows, is_update
    return cells[~is_update], step[~is_update], [*plan.milestones, UPDATE]


def _columns(rows: RawTable, roles: Roles, plan: Plan) -> dict[str, pa.Array]:
    """Convert the columns other than the event times to clean text.

    The core columns are named by their role after a NUL character, which no header can contain.
    """
    table = rows.table

    def read_text(name: str | None) -> pa.DictionaryArray:
        if not has_column(table, name):
            return pa.nulls(table.num_rows, TEXT)
        return coded_text(table[name], rows.guarded)

    ids = table[roles.case] if has_column(table, roles.case) else read_text(None)
    columns = {"\0case": (coded_text if rows.coded_ids else plain_text)(ids, rows.guarded)}
    for role in ("activity", "resource", "lifecycle"):
        columns["\0" + role] = read_text(getattr(roles, role))
    if plan.unnamed and columns["\0activity"].null_count:
        both = (read_text(name).cast(pa.string()) for name in (roles.activity, plan.unnamed))
        columns["\0activity"] = coded_text(pc.coalesce(*both))
    for name in table.column_names:
        if name not in roles and name not in (*plan.milestones, LOCAL):
            columns[name] = read_text(name)
            if is_named("due", name) and len(values := columns[name].dictionary):
                dates = pc.replace_substring_regex(values, _PROGRESS, r"\1")
                columns[name] = recoded(columns[name], dates)
            if name in plan.dated:
                columns[name] = counts_as_dates(columns[name])
            if name == plan.whole_days or _are_days(table[name]):
                columns[name] = recoded(columns[name], without_midnight(columns[name].dictionary))
    return columns


def _are_days(column: pa.ChunkedArray) -> bool:
    """Return whether all timestamps are midnights, which is how pandas holds dates."""
    if not pa.types.is_timestamp(column.type) or column.type.tz:
        return False
    return not (to_numpy(column.cast(pa.timestamp("us"), safe=False)) % DAY).any()


def _screen(
    rows: RawTable,
    columns: dict[str, pa.Array],
    written: Sequence[pa.Array],
    parsed_times: Sequence[dict[str, Reading]],
    plan: Plan,
    needs_time: bool,
    mapped: ParsedBlock,
) -> Flags:
    """Flag the cells that give an event, by row and time column, and record the bad rows."""
    is_filled = np.column_stack([to_numpy(column.is_valid()) for column in written])
    readable = np.column_stack([readable_anyhow(by_layout) for by_layout in parsed_times])
    has_case, has_activity = (
        to_numpy(columns["\0" + role].is_valid()) for role in ("case", "activity")
    )
    if plan.milestones:
        has_activity = np.ones_like(has_case)
        if any(map(is_creation, plan.milestones)) or not plan.status:
            is_filled &= is_filled[:, : len(plan.milestones)].any(axis=1, keepdims=True)
    elif len(written) == 2:
        is_filled[:, 0] &= _completes(columns["\0lifecycle"])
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
            cells = [_cell(column, row) for column in rows.table.columns]
            if _is_header(cells, rows.table.column_names):
                continue
            if not (has_case[row] and has_activity[row]):
                reason = f"the {'activity' if has_case[row] else 'case id'} is empty"
            elif not unreadable[row]:
                reason = "the time is empty"
            else:
                value = _cell(written[int((is_filled[row] & ~readable[row]).argmax())], row)
                remedy = Option(
                    "time_unit" if value.replace(".", "", 1).isdigit() else "time_format"
                )
                reason = Message(f"cannot read the time {quoted(value)} (", remedy, " says how)")
            mapped.notes.bad.append(BadRow(int(numbers[row]), reason, ",".join(cells)))
            if not plan.options.skip_bad_rows:
                break
    mapped.notes.remarks[UNTIMED] += int(np.count_nonzero(good & ~is_filled.any(axis=1)))
    return is_filled & good[:, None]


def _cell(column: pa.Array, row: int) -> str:
    return render(plain_text(column.slice(row, 1)).to_pylist()[0]) or ""


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Return whether a row repeats the header, as happens in files joined end to end."""
    return sum(cell.lstrip("\ufeff") == name for cell, name in zip(cells, names, strict=True)) >= 3


def _completes(lifecycle: pa.DictionaryArray) -> Flags:
    """Flag the rows that stand for a whole activity, and not for one transition of it."""
    whole = to_numpy(pc.starts_with(lifecycle.dictionary, "complete", ignore_case=True))
    return np.append(whole, True)[codes_of(lifecycle)]


def _choose_times(
    rows: RawTable,
    written: Sequence[pa.Array],
    parsed_times: Sequence[dict[str, Reading]],
    keep: Flags,
    plan: Plan,
    mapped: ParsedBlock,
) -> Ints | None:
    """Record the events' times in each layout that fits, and examples for error messages.

    Returns the flat indexes of the cells that are events, or None if each row is exactly one event.
    """
    events = None if len(written) == 1 and keep.all() else np.flatnonzero(keep)

    def locate(event: int) -> tuple[int, str]:
        row, column = divmod(event if events is None else int(events[event]), len(written))
        return row, quoted(_cell(written[column], row))

    combined: dict[tuple[int, ...], Reading] = {}
    misfits = {}
    for layout in parsed_times[0]:
        parts = [by_layout[layout] for by_layout in parsed_times]
        identity = tuple(map(id, parts))
        if identity not in combined:
            combined[identity] = (
                parts[0] if events is None else interleaved(parts, written, keep, plan)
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
    return trimmed(taken) if drops_rows and pa.types.is_dictionary(taken.type) else taken


def _paired(lifecycle: pa.DictionaryArray, starts: Flags) -> pa.DictionaryArray:
    """Return the lifecycle of events from rows that have both a start and a completion."""
    names = pc.dictionary_encode(
        pa.concat_arrays([strings(["complete", "start"]), lifecycle.dictionary])
    )
    codes = np.where(codes_of(lifecycle) >= 0, codes_of(lifecycle) + 2, 0)
    return from_codes(codes_of(names)[np.where(starts, 1, codes)], names.dictionary)


def _joined(mapped: ParsedBlock, cases: CaseTable) -> dict[str, pa.DictionaryArray]:
    """Look up each event's case in the table of cases, and return its attributes."""
    # The block's ids are hashed rather than the table's, which may be millions.
    ids = pc.dictionary_encode(mapped.core["case"])
    positions = places(cases.ids, ids.dictionary)
    table_rows = np.full(len(ids.dictionary), -1)
    table_rows[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    rows = table_rows[codes_of(ids)]
    mapped.notes.remarks[UNLISTED] += int(np.count_nonzero(rows < 0))
    taken = to_arrow(rows, rows >= 0)
    return {OF_CASE + name: trimmed(column.take(taken)) for name, column in cases.columns.items()}
