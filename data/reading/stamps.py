"""A block's columns of times, under every layout that may be theirs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cbr.data.columns import Flags, Ints, is_given, single, to_arrow
from cbr.data.formats.raw import RawTable
from cbr.data.infer.cells import plain_text
from cbr.data.infer.mapping.clocks import past_midnight, without_midnight
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.missing import is_no_time, is_placeholder
from cbr.data.infer.time_formats import lack_clocks
from cbr.data.infer.times import Reading, layouts_for, readings
from cbr.data.infer.zones import DAY, EARLIEST, Kinds, TimeKind, repeated_length_us, zone_named
from cbr.data.options import ReadOptions

BACKWARDS = "backwards"
NO_TIME = "no time"
TOO_EARLY = "too early"


def overnight(rows: RawTable, plan: Plan) -> dict[str, Flags]:
    """Flag the completions that fall on the next day, if start and completion share a date."""
    if plan.milestones or len(plan.joins) < 2 or plan.joins[0].date != plan.joins[1].date:
        return {}
    end, start = plan.joins[:2]
    return {end.name: past_midnight(rows.table, start, end)}


def time_column(
    rows: RawTable, name: str, options: ReadOptions, next_day: Flags | None
) -> tuple[pa.Array, dict[str, Reading]]:
    """Return a column of times, with null for placeholders, and its times in each layout."""
    if name in rows.table.column_names:
        column = single(rows.table[name])
        column = column if pa.types.is_timestamp(column.type) else plain_text(column)
    else:
        column = pa.nulls(rows.table.num_rows, pa.string())
    by_layout = readings(column, layouts_for(options), options.timezone, next_day)
    is_filled, is_text = is_given(column), pa.types.is_string(column.type)
    gaps = np.zeros(len(column), np.bool_)
    for reading in {id(times): times for times in by_layout.values()}.values():
        gaps |= is_placeholder(reading.us, reading.ok if is_text else is_filled)
    if is_text and (unread := is_filled & ~readable_anyhow(by_layout)).any():
        gaps[unread] = is_no_time(column.filter(to_arrow(unread)))
    if not gaps.any():
        return column, by_layout
    rows.remarks[NO_TIME] += int(gaps.sum())
    column = column.take(to_arrow(np.arange(len(column)), ~gaps))
    return column, readings(column, layouts_for(options), options.timezone, next_day)


def readable_anyhow(by_layout: dict[str, Reading]) -> Flags:
    """Flag the values that at least one layout can read."""
    return np.logical_or.reduce(
        list({id(times): times.ok for times in by_layout.values()}.values())
    )


def interleaved(
    parts: list[Reading], written: Sequence[pa.Array], keep: Flags, plan: Plan
) -> Reading:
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
        rows = rows[lack_clocks(without_midnight(plain_text(written[step].take(to_arrow(rows)))))]
        us[rows, step] = before[rows]
    early = (keep & keep[:, :1] & (us < us[:, :1]))[:, : len(plan.milestones) or 2]
    remarks[TOO_EARLY if plan.milestones else BACKWARDS] = int(early.any(axis=1).sum())
    return Reading(us[keep], ok[keep], remarks, kinds[keep])


def _move_to_second_pass(time_us: Ints, kinds: Kinds, keep: Flags, zone: str | None) -> None:
    """Move a time to the second pass of a repeated hour if only that keeps its row in order."""
    for column in range(1, time_us.shape[1]):
        if len(rows := np.flatnonzero(keep[:, column] & (kinds[:, column] == TimeKind.REPEATED))):
            first_us = time_us[rows, column]
            second_us = first_us + repeated_length_us(first_us, zone_named(zone))
            before_us = np.where(keep[rows, :column], time_us[rows, :column], EARLIEST).max(axis=1)
            is_second = (first_us < before_us) & (before_us <= second_us)
            time_us[rows[is_second], column] = second_us[is_second]
            kinds[rows[is_second], column] = TimeKind.SECOND_PASS
