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
    """Attributes that were given apart from the events: a row for each id."""

    ids: pa.StringArray
    columns: dict[str, pa.DictionaryArray]


@dataclass
class BlockNotes:
    """What parsing a block has found, apart from its events."""

    unit: str
    traces: pa.StringArray | None
    bad: list[BadRow]
    remarks: Counter[str]
    roles: Roles | None = None
    misfits: dict[str, str] = field(default_factory=dict)  # for unfit layouts, a time
    example: str = ""  # a time that the layouts read differently
    gaps: Counter[str] = field(default_factory=Counter)  # cells without a time, in columns of dates
    styles: Counter[tuple[str, DateStyles]] = field(default_factory=Counter)  # by column


@dataclass
class ParsedBlock:
    """A block's events, with a version of each column for every layout that fits it there."""

    notes: BlockNotes
    core: dict[str, pa.Array] = field(default_factory=dict)  # all but the time
    times: dict[str, Reading] = field(default_factory=dict)  # by layout
    attributes: dict[str, dict[str, pa.DictionaryArray]] = field(default_factory=dict)
    rows: Ints | None = None  # each time's row, where a row has several
    is_update: Flags | None = None  # with a row for each case: the times that are no events
    # The attributes with local times, and the events concerned if others had an offset.
    local_attributes: dict[str, Flags | None] = field(default_factory=dict)


def parse_block(piece: Piece, plan: Plan, cases: CaseTable | None, live: bool) -> ParsedBlock:
    """Parse a piece. A `live` sender is told of an event without a time, and can send it again."""
    raw, options = piece.parse(), plan.options
    result = ParsedBlock(BlockNotes(raw.unit, raw.traces, raw.bad, raw.remarks))
    if not raw.table.num_rows:
        return result
    roles = result.notes.roles = raw.roles or plan.roles(raw.table.column_names, raw.sparse)
    raw = without_cut_off_row(raw, roles, plan)
    if not raw.table.num_rows:
        return result
    rows = raw = with_dates_swapped_back(raw) if options.are_dates_swapped else raw
    if plan.joins:
        rows = replace(raw, table=joined(raw.table, plan.joins, result.notes.remarks))
    if plan.changes:
        rows = replace(rows, table=with_changed_fields(rows.table, plan.changes, roles))
    columns = _columns(rows, roles, plan)
    names = [x for x in (roles.start_time, roles.time, *plan.milestones, plan.updated) if x]
    later = overnight(raw, plan)
    # With n times a row, time k of row i has the number n * i + k.
    written, stamps = zip(
        *(time_column(rows, name, options, later.get(name)) for name in names), strict=True
    )
    for name, by_layout in zip(names, stamps, strict=True):
        reading = next(iter(by_layout.values()))
        note_styles(result.notes.styles, name, reading.styles)
        note_styles(result.notes.styles, ALL_TIMES, reading.styles)
        if rows.has_local_times:
            reading.kinds[:] = TimeKind.LOCAL
    needs_time = live and rows.sparse
    keep = _screen(raw, columns, written, stamps, plan, needs_time, result)
    if not keep.any():
        return result
    events = _choose_times(rows, written, stamps, keep, plan, result)
    if categories := status_categories(columns, keep, plan):
        columns[CATEGORY] = categories
    if plan.milestones:
        columns[STATED] = stated_columns(raw, plan)
        events, step, steps = _steps(keep, plan, result)
    if events is not None:
        taken, drops_rows = to_arrow(events // len(written)), not keep.any(axis=1).all()
        columns = {name: _take(column, taken, drops_rows) for name, column in columns.items()}
    if plan.milestones:
        columns["\0activity"] = trimmed(from_codes(step, strings(steps)))
    elif len(written) == 2:
        assert events is not None
        result.rows = events // 2
        columns["\0lifecycle"] = _paired(columns["\0lifecycle"], events % 2 == 0)
    result.core = {
        name: columns.pop("\0" + name) for name in ("case", "activity", "resource", "lifecycle")
    }
    if cases:
        columns |= _joined(result, cases)
    for name, column in columns.items():
        read = versions(column, options) if len(column.dictionary) else AttributeVersions({})
        result.attributes[name] = read.by_layout
        if read.is_timed is not None:
            _note_dates(name, codes_of(column), read.is_timed, read.dates, result)
    return result


def _note_dates(
    name: str, codes: Codes, is_timed: Flags, dates: Reading | None, result: ParsedBlock
) -> None:
    """Note an attribute's cells without a time, the styles of its dates, and its local times."""
    is_gap, is_local = np.append(~is_timed, False), np.zeros(len(is_timed) + 1, np.bool_)
    if dates:
        places = np.flatnonzero(is_timed)
        is_gap[places], is_local[places] = is_placeholder(dates.us, dates.ok), dates.kinds > 0
        note_styles(result.notes.styles, name, dates.styles)
        if dates.kinds.any():
            result.local_attributes[name] = None if dates.kinds.all() else is_local[codes]
    result.notes.gaps[name] = int(np.count_nonzero(is_gap[codes])) if is_gap.any() else 0


def _steps(keep: Flags, plan: Plan, result: ParsedBlock) -> tuple[Ints, Ints, list[str]]:
    """Of rows for whole cases: the cells that are events, their steps, and the names of those.

    A row without a milestone still says how its case stands, so its last update is an event.
    """
    cells, count = np.flatnonzero(keep), len(plan.milestones)
    rows, step = np.divmod(cells, keep.shape[1])
    is_update = step == count
    if (twice := is_update & ~keep[rows, :count].any(axis=1)).any():
        at = np.repeat(np.arange(len(cells)), 1 + twice)
        added = np.append(at[1:] == at[:-1], False)
        cells, rows, step, is_update = cells[at], rows[at], step[at], is_update[at] & ~added
        # Layouts that agree share one reading, and must go on doing so.
        taken = {
            id(x): Reading(x.us[at], x.ok[at], x.remarks, x.kinds[at])
            for x in result.times.values()
        }
        result.times = {layout: taken[id(x)] for layout, x in result.times.items()}
    result.rows, result.is_update = rows, is_update
    return cells[~is_update], step[~is_update], [*plan.milestones, UPDATE]


def _columns(rows: RawTable, roles: Roles, plan: Plan) -> dict[str, pa.Array]:
    """Clean text. The core columns stand under their role after a NUL, which no header holds."""
    table = rows.table

    def coded(name: str | None) -> pa.DictionaryArray:
        if not has_column(table, name):
            return pa.nulls(table.num_rows, TEXT)
        return coded_text(table[name], rows.guarded)

    ids = table[roles.case] if has_column(table, roles.case) else coded(None)
    columns = {"\0case": (coded_text if rows.coded_ids else plain_text)(ids, rows.guarded)}
    for role in ("activity", "resource", "lifecycle"):
        columns["\0" + role] = coded(getattr(roles, role))
    if plan.unnamed and columns["\0activity"].null_count:
        both = (coded(name).cast(pa.string()) for name in (roles.activity, plan.unnamed))
        columns["\0activity"] = coded_text(pc.coalesce(*both))
    for name in table.column_names:
        if name not in roles and name not in (*plan.milestones, LOCAL):
            columns[name] = coded(name)
            if is_named("due", name) and len(values := columns[name].dictionary):
                dates = pc.replace_substring_regex(values, _PROGRESS, r"\1")
                columns[name] = recoded(columns[name], dates)
            if name in plan.dated:
                columns[name] = counts_as_dates(columns[name])
            if name == plan.whole_days or _are_days(table[name]):
                columns[name] = recoded(columns[name], without_midnight(columns[name].dictionary))
    return columns


def _are_days(column: pa.ChunkedArray) -> bool:
    """pandas has no type for dates, and holds them as midnights."""
    if not pa.types.is_timestamp(column.type) or column.type.tz:
        return False
    return not (to_numpy(column.cast(pa.timestamp("us"), safe=False)) % DAY).any()


def _screen(
    rows: RawTable,
    columns: dict[str, pa.Array],
    written: Sequence[pa.Array],
    stamps: Sequence[dict[str, Reading]],
    plan: Plan,
    needs_time: bool,
    result: ParsedBlock,
) -> Flags:
    """For each row and time column, whether it gives an event. Notes the rows that are bad."""
    given = np.column_stack([to_numpy(column.is_valid()) for column in written])
    readable = np.column_stack([readable_anyhow(found) for found in stamps])
    has_case, has_activity = (to_numpy(columns["\0" + c].is_valid()) for c in ("case", "activity"))
    if plan.milestones:
        has_activity = np.ones_like(has_case)
        if any(map(is_creation, plan.milestones)) or not plan.status:
            given &= given[:, : len(plan.milestones)].any(axis=1, keepdims=True)
    elif len(written) == 2:
        given[:, 0] &= _completes(columns["\0lifecycle"])
    unreadable = (given & ~readable).any(axis=1)
    good = has_case & has_activity & ~unreadable & (given.any(axis=1) | (not needs_time))
    if not good.all():
        filled = np.any([given.any(axis=1), *(to_numpy(c.is_valid()) for c in columns.values())], 0)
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
                value = _cell(written[int((given[row] & ~readable[row]).argmax())], row)
                mend = Option("time_unit" if value.replace(".", "", 1).isdigit() else "time_format")
                reason = Message(f"cannot read the time {quoted(value)} (", mend, " says how)")
            result.notes.bad.append(BadRow(int(numbers[row]), reason, ",".join(cells)))
            if not plan.options.skip_bad_rows:
                break
    result.notes.remarks[UNTIMED] += int(np.count_nonzero(good & ~given.any(axis=1)))
    return given & good[:, None]


def _cell(column: pa.Array, row: int) -> str:
    return render(plain_text(column.slice(row, 1)).to_pylist()[0]) or ""


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return sum(cell.lstrip("\ufeff") == name for cell, name in zip(cells, names, strict=True)) >= 3


def _completes(lifecycle: pa.DictionaryArray) -> Flags:
    """Rows that stand for a whole activity, and not for one transition of it."""
    whole = to_numpy(pc.starts_with(lifecycle.dictionary, "complete", ignore_case=True))
    return np.append(whole, True)[codes_of(lifecycle)]


def _choose_times(
    rows: RawTable,
    written: Sequence[pa.Array],
    stamps: Sequence[dict[str, Reading]],
    keep: Flags,
    plan: Plan,
    result: ParsedBlock,
) -> Ints | None:
    """Note the events' times under each layout. Returns the events; None if they are the rows."""
    events = None if len(written) == 1 and keep.all() else np.flatnonzero(keep)

    def spot(event: int) -> tuple[int, str]:
        row, column = divmod(event if events is None else int(events[event]), len(written))
        return row, quoted(_cell(written[column], row))

    joined: dict[tuple[int, ...], Reading] = {}
    misfits = {}
    for layout in stamps[0]:
        parts = [found[layout] for found in stamps]
        identity = tuple(map(id, parts))
        if identity not in joined:
            joined[identity] = (
                parts[0] if events is None else interleaved(parts, written, keep, plan)
            )
        reading = joined[identity]
        if reading.ok.all():
            result.times[layout] = reading
        elif reading.ok.any():
            misfits[layout] = int(reading.ok.argmin())
    for layout, event in misfits.items():
        result.notes.misfits[layout] = spot(event)[1]
    if not result.times:
        row, value = spot(max(misfits.values(), default=0))
        result.notes.example = f"{value} on {rows.unit} {rows.numbers()[row]}"
    else:
        first, *others = result.times.values()
        other = next((each for each in others if each is not first), first)
        result.notes.example = spot(0 if other is first else int((other.us != first.us).argmax()))[
            1
        ]
    return events


def _take(column: pa.Array, rows: pa.Array, drops_rows: bool) -> pa.Array:
    """The values of dropped rows leave the dictionary, so that they decide nothing."""
    taken = column.take(rows)
    return trimmed(taken) if drops_rows and pa.types.is_dictionary(taken.type) else taken


def _paired(lifecycle: pa.DictionaryArray, starts: Flags) -> pa.DictionaryArray:
    names = pc.dictionary_encode(
        pa.concat_arrays([strings(["complete", "start"]), lifecycle.dictionary])
    )
    codes = np.where(codes_of(lifecycle) >= 0, codes_of(lifecycle) + 2, 0)
    return from_codes(codes_of(names)[np.where(starts, 1, codes)], names.dictionary)


def _joined(result: ParsedBlock, cases: CaseTable) -> dict[str, pa.DictionaryArray]:
    # The block's ids are hashed rather than the table's, which may be millions.
    ids = pc.dictionary_encode(result.core["case"])
    found = places(cases.ids, ids.dictionary)
    row_of = np.full(len(ids.dictionary), -1)
    row_of[found[found >= 0]] = np.flatnonzero(found >= 0)
    rows = row_of[codes_of(ids)]
    result.notes.remarks[UNLISTED] += int(np.count_nonzero(rows < 0))
    taken = to_arrow(rows, rows >= 0)
    return {OF_CASE + name: trimmed(column.take(taken)) for name, column in cases.columns.items()}
