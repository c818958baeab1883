"""Parse a chunk's columns of times, and handle cut-off times and swapped dates."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import Flags, Ints, combine_chunks, is_not_null, to_arrow
from cbr.data.formats.chunks import CUT_OFF, BadRow, ParsedChunk
from cbr.data.infer.cells import (
    is_no_time,
    is_placeholder,
    to_coded_text,
    to_plain_text,
    with_dictionary,
)
from cbr.data.infer.mapping.clocks import flag_past_midnight, without_midnight
from cbr.data.infer.mapping.plan import MappingPlan
from cbr.data.infer.roles import Roles
from cbr.data.infer.swapped_dates import (
    DateStyles,
    find_time_styles,
    parse_converted_dates,
    swap_day_and_month,
)
from cbr.data.infer.time_formats import group_by_shape, is_date_only, looks_like_date
from cbr.data.infer.times import ParsedTimes, format_times, list_layouts, parse_in_layouts
from cbr.data.infer.zones import DAY, EARLIEST, TimeKind, TimeKinds, get_zone, measure_repeat_us
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text

BACKWARDS = "backwards"
NO_TIME = "no time"
TOO_EARLY = "too early"
_COMPARED_ROWS = 200
_MANY_ROWS = 20
_PART_OF_ISO_TIME = re.compile(r"\d{4}-\d\d-\d(\d[T ]\d\d)?")


def flag_overnight(rows: ParsedChunk, plan: MappingPlan) -> dict[str, Flags]:
    """Flag the completions that fall on the next day, if start and completion share a date."""
    if plan.milestones or len(plan.joins) < 2 or plan.joins[0].date != plan.joins[1].date:
        return {}
    end, start = plan.joins[:2]
    return {end.name: flag_past_midnight(rows.table, start, end)}


def parse_time_column(
    rows: ParsedChunk, name: str, options: ReadOptions, next_day: Flags | None
) -> tuple[pa.Array, dict[str, ParsedTimes]]:
    """Return a column of times, with null for placeholders, and its times in each layout."""
    if name in rows.table.column_names:
        column = combine_chunks(rows.table[name])
        column = column if pa.types.is_timestamp(column.type) else to_plain_text(column)
    else:
        column = pa.nulls(rows.table.num_rows, pa.string())
    by_layout = parse_in_layouts(column, list_layouts(options), options.timezone, next_day)
    is_filled, is_text = is_not_null(column), pa.types.is_string(column.type)
    gaps = np.zeros(len(column), np.bool_)
    for reading in {id(times): times for times in by_layout.values()}.values():
        gaps |= is_placeholder(reading.us, reading.ok if is_text else is_filled)
    if is_text and (unread := is_filled & ~is_readable(by_layout)).any():
        gaps[unread] = is_no_time(column.filter(to_arrow(unread)))
    if not gaps.any():
        return column, by_layout
    rows.remarks[NO_TIME] += int(gaps.sum())
    column = column.take(to_arrow(np.arange(len(column)), ~gaps))
    return column, parse_in_layouts(column, list_layouts(options), options.timezone, next_day)


def is_readable(by_layout: dict[str, ParsedTimes]) -> Flags:
    """Flag the values that at least one layout can read."""
    return np.logical_or.reduce(
        list({id(times): times.ok for times in by_layout.values()}.values())
    )


def interleave_times(
    parts: list[ParsedTimes], written: Sequence[pa.Array], keep: Flags, plan: MappingPlan
) -> ParsedTimes:
    """Combine several columns of times into one, row by row, with only the cells in `keep`."""
    remarks = sum((part.remarks for part in parts), Counter[str]())
    us = np.column_stack([part.us for part in parts])
    ok = np.column_stack([part.ok for part in parts])
    kinds = np.column_stack([part.kinds for part in parts])
    _move_to_second_pass(us, kinds, keep, plan.options.timezone)
    for step in range(1, len(plan.milestones)):
        # A date alone is no earlier than the steps before it on that day.
        before = np.where(keep[:, :step], us[:, :step], EARLIEST).max(axis=1)
        rows = np.flatnonzero(keep[:, step] & (us[:, step] < before) & (before < us[:, step] + DAY))
        rows = rows[
            is_date_only(without_midnight(to_plain_text(written[step].take(to_arrow(rows)))))
        ]
        us[rows, step] = before[rows]
    early = (keep & keep[:, :1] & (us < us[:, :1]))[:, : len(plan.milestones) or 2]
    remarks[TOO_EARLY if plan.milestones else BACKWARDS] = int(early.any(axis=1).sum())
    return ParsedTimes(us[keep], ok[keep], remarks, kinds[keep])


def _move_to_second_pass(time_us: Ints, kinds: TimeKinds, keep: Flags, zone: str | None) -> None:
    """Move a time to the second pass of a repeated hour if only that keeps its row in order."""
    for column in range(1, time_us.shape[1]):
        if len(rows := np.flatnonzero(keep[:, column] & (kinds[:, column] == TimeKind.REPEATED))):
            first_us = time_us[rows, column]
            second_us = first_us + measure_repeat_us(first_us, get_zone(zone))
            before_us = np.where(keep[rows, :column], time_us[rows, :column], EARLIEST).max(axis=1)
            is_second = (first_us < before_us) & (before_us <= second_us)
            time_us[rows[is_second], column] = second_us[is_second]
            kinds[rows[is_second], column] = TimeKind.SECOND_PASS


def without_cut_off_row(rows: ParsedChunk, roles: Roles, plan: MappingPlan) -> ParsedChunk:
    """Move the last row to the bad rows if the text ends inside its time.

    The rows before it show what a complete time looks like.
    """
    if not (name := rows.unterminated_column):
        return rows
    *earlier, last = to_plain_text(rows.table[name][-_COMPARED_ROWS:]).to_pylist()
    earlier = [value for value in earlier if value and re.search(r"\d", value)]
    halves = (half for join in plan.joins for half in join)
    is_time = name in (roles.time, roles.start_time, *plan.milestones, plan.updated, *halves)
    if not last or not (is_time or (earlier and looks_like_date(earlier[-1]))):
        return rows
    if not _is_cut_off(last, earlier):
        return rows
    reason = (
        f"the text is cut off inside the time {quote_text(last)} "
        "(if that time is complete, add a line end after it)"
    )
    cells = (to_plain_text(column[-1:])[0].as_py() or "" for column in rows.table.columns)
    rows.bad.append(BadRow(int(rows.numbers()[-1]), reason, ",".join(cells)))
    rows.remarks[CUT_OFF] = 1
    return replace(rows, table=rows.table.slice(0, len(rows.table) - 1))


def _is_cut_off(time: str, earlier: list[str]) -> bool:
    """Return whether a time lacks fields, or digits of its last field, that earlier ones have."""
    if not earlier:
        return bool(_PART_OF_ISO_TIME.fullmatch(time))
    fields = _to_structure(time)
    if not (alike := [other for other in earlier if _to_structure(other) == fields]):
        return time[0].isdigit() and any(
            _to_structure(other).startswith(fields) for other in earlier
        )
    widths = {_count_last_digits(other) for other in alike}
    return _count_last_digits(time) < min(widths) and (len(widths) == 1 or len(alike) >= _MANY_ROWS)


def _to_structure(time: str) -> str:
    """Replace each number by 0 and each word by a, so that only the structure is left."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", time))


def _count_last_digits(time: str) -> int:
    return len(time) - len(time.rstrip("0123456789"))


def with_dates_swapped_back(rows: ParsedChunk) -> ParsedChunk:
    """Swap day and month back in the cells that a spreadsheet converted.

    A column with a date like 2024-03-25 was not swapped, and stays as it is.
    """
    table = rows.table
    for place, name in enumerate(table.column_names):
        column = to_coded_text(table[name])
        if dates := _swap_back(column.dictionary):
            table = table.set_column(place, name, with_dictionary(column, dates))
    return replace(rows, table=table)


def _swap_back(values: pa.StringArray) -> pa.StringArray | None:
    filled = values.filter(to_arrow(~is_no_time(values)))
    if not len(filled) or not looks_like_date(filled[0].as_py()):
        return None
    wall_us, is_converted = np.zeros(len(values), np.int64), np.zeros(len(values), np.bool_)
    for shape in group_by_shape(values):
        if written := parse_converted_dates(shape):
            wall_us[shape.rows], is_converted[shape.rows] = written.us * written.ok, written.ok
    if find_time_styles(wall_us[is_converted]) != DateStyles.SWAPPABLE:
        return None
    right_us = swap_day_and_month(wall_us)
    times = pc.utf8_rtrim(format_times(right_us), "Z")
    is_day = is_date_only(values) & (right_us % DAY == 0)
    times = pc.if_else(to_arrow(is_day), pc.utf8_slice_codeunits(times, 0, 10), times)
    return pc.if_else(to_arrow(right_us != wall_us), times, values)
