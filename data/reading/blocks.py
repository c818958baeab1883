"""From one block of rows to events.

How a column is to be read can depend on rows that other workers hold: 03/04 is March or April.
So a block becomes a *draft*, with a version of each column for every layout that fits it there.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import (
    TEXT,
    Flags,
    Ints,
    codes_of,
    from_codes,
    places,
    single,
    strings,
    to_arrow,
    to_numpy,
    trimmed,
)
from cbr.data.errors import Message, Option
from cbr.data.formats.raw import BadRow, Piece, RawTable
from cbr.data.infer.attributes import versions
from cbr.data.infer.cells import coded_text, plain_text, render
from cbr.data.infer.roles import OF_CASE, Roles, find_roles
from cbr.data.infer.times import Reading, layouts_for, readings
from cbr.data.options import ReadOptions
from cbr.data.text import quoted

UNTIMED = "untimed"
BACKWARDS = "backwards"
UNLISTED = "unlisted"


class CaseTable(NamedTuple):
    """Attributes that were given apart from the events: a row for each id."""

    ids: pa.StringArray
    columns: dict[str, pa.DictionaryArray]


@dataclass
class ParsedBlock:
    roles: Roles | None = None
    unit: str = "line"
    core: dict[str, pa.Array] = field(default_factory=dict)  # all but the time
    times: dict[str, Reading] = field(default_factory=dict)  # by layout
    misfits: dict[str, str] = field(
        default_factory=dict
    )  # for the other layouts, a value and where
    example: str = ""  # a time that the layouts read differently
    attributes: dict[str, dict[str, pa.DictionaryArray]] = field(default_factory=dict)
    bad: list[BadRow] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)


def parse_block(
    piece: Piece, options: ReadOptions, cases: CaseTable | None, live: bool
) -> ParsedBlock:
    """Parse a piece. A `live` sender is told of an event without a time, and can send it again."""
    rows = piece.parse()
    result = ParsedBlock(unit=rows.unit, bad=rows.bad, remarks=rows.remarks)
    if not rows.table.num_rows:
        return result
    roles = result.roles = rows.roles or find_roles(
        tuple(rows.table.column_names), options, rows.sparse
    )
    columns = _columns(rows, roles)
    written = [_time_column(rows, name) for name in (roles.start_time, roles.time) if name]
    # With two times a row, event 2i is the start of row i and event 2i + 1 its completion.
    stamps = [readings(column, layouts_for(options), options.timezone) for column in written]
    keep = _screen(rows, columns, written, stamps, options, live and rows.sparse, result)
    if not keep.any():
        return result
    events = _choose_times(rows, written, stamps, keep, result)
    if events is not None:
        columns = {name: _take(column, events // len(written)) for name, column in columns.items()}
    if len(written) == 2:
        assert events is not None
        columns["\0lifecycle"] = _paired(columns["\0lifecycle"], events % 2 == 0)
    result.core = {
        name: columns.pop("\0" + name) for name in ("case", "activity", "resource", "lifecycle")
    }
    if cases:
        columns |= _joined(result, cases)
    result.attributes = {
        name: versions(column, options) if len(column.dictionary) else {}
        for name, column in columns.items()
    }
    return result


def _columns(rows: RawTable, roles: Roles) -> dict[str, pa.Array]:
    """Clean text. The core columns stand under their role after a NUL, which no header holds."""
    table = rows.table

    def coded(name: str | None) -> pa.DictionaryArray:
        if name not in table.column_names:
            return pa.nulls(table.num_rows, TEXT)
        return coded_text(table[name], rows.guarded)

    known = roles.case in table.column_names
    columns = {"\0case": plain_text(table[roles.case] if known else coded(None), rows.guarded)}
    for role in ("activity", "resource", "lifecycle"):
        columns["\0" + role] = coded(getattr(roles, role))
    return columns | {name: coded(name) for name in table.column_names if name not in roles}


def _time_column(rows: RawTable, name: str) -> pa.Array:
    if name not in rows.table.column_names:
        return pa.nulls(rows.table.num_rows, pa.string())
    column = single(rows.table[name])
    return column if pa.types.is_timestamp(column.type) else plain_text(column)


def _screen(
    rows: RawTable,
    columns: dict[str, pa.Array],
    written: list[pa.Array],
    stamps: list[dict[str, Reading]],
    options: ReadOptions,
    needs_time: bool,
    result: ParsedBlock,
) -> Flags:
    """For each row and time column, whether it gives an event. Notes the rows that are bad."""
    given = np.column_stack([to_numpy(column.is_valid()) for column in written])
    readable = np.column_stack([_readable(found) for found in stamps])
    has_case, has_activity = (to_numpy(columns["\0" + c].is_valid()) for c in ("case", "activity"))
    if len(written) == 2:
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
            result.bad.append(BadRow(int(numbers[row]), reason, ",".join(cells)))
            if not options.skip_bad_rows:
                break
    result.remarks[UNTIMED] += int(np.count_nonzero(good & ~given.any(axis=1)))
    return given & good[:, None]


def _cell(column: pa.Array, row: int) -> str:
    return render(plain_text(column.slice(row, 1)).to_pylist()[0]) or ""


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return sum(cell.lstrip("\ufeff") == name for cell, name in zip(cells, names, strict=True)) >= 3


def _readable(found: dict[str, Reading]) -> Flags:
    return np.logical_or.reduce(list({id(each): each.ok for each in found.values()}.values()))


def _completes(lifecycle: pa.DictionaryArray) -> Flags:
    """Rows that stand for a whole activity, and not for one transition of it."""
    whole = to_numpy(pc.starts_with(lifecycle.dictionary, "complete", ignore_case=True))
    return np.append(whole, True)[codes_of(lifecycle)]


def _choose_times(
    rows: RawTable,
    written: list[pa.Array],
    stamps: list[dict[str, Reading]],
    keep: Flags,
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
            joined[identity] = parts[0] if events is None else _interleaved(parts, keep)
        reading = joined[identity]
        if reading.ok.all():
            result.times[layout] = reading
        elif reading.ok.any():
            misfits[layout] = int(reading.ok.argmin())
    for layout, event in misfits.items():
        result.misfits[layout] = spot(event)[1]
    if not result.times:
        row, value = spot(max(misfits.values(), default=0))
        result.example = f"{value} on {rows.unit} {rows.numbers()[row]}"
    else:
        first, *others = result.times.values()
        other = next((each for each in others if each is not first), first)
        result.example = spot(0 if other is first else int((other.us != first.us).argmax()))[1]
    return events


def _interleaved(parts: list[Reading], keep: Flags) -> Reading:
    remarks = sum((part.remarks for part in parts), Counter[str]())
    remarks[BACKWARDS] = int(np.count_nonzero(keep.all(axis=1) & (parts[0].us > parts[-1].us)))
    us, ok = np.column_stack([p.us for p in parts]), np.column_stack([p.ok for p in parts])
    return Reading(us[keep], ok[keep], remarks)


def _take(column: pa.Array, rows: Ints) -> pa.Array:
    """The values of dropped rows leave the dictionary, so that they decide nothing."""
    taken = column.take(to_arrow(rows))
    return trimmed(taken) if pa.types.is_dictionary(taken.type) else taken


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
    result.remarks[UNLISTED] += int(np.count_nonzero(rows < 0))
    taken = to_arrow(rows, rows >= 0)
    return {OF_CASE + name: trimmed(column.take(taken)) for name, column in cases.columns.items()}
