"""Swap day and month back in the cells that a spreadsheet converted."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbr.data.columns import to_arrow
from cbr.data.formats.raw import RawTable
from cbr.data.infer.cells import coded_text, recoded
from cbr.data.infer.missing import is_no_time
from cbr.data.infer.swapped_dates import (
    DateStyles,
    converted_dates,
    styles_of_times,
    swap_day_and_month,
)
from cbr.data.infer.time_formats import lack_clocks, looks_like_date, shapes
from cbr.data.infer.times import format_times
from cbr.data.infer.zones import DAY


def with_dates_swapped_back(rows: RawTable) -> RawTable:
    """Swap day and month back in the cells that a spreadsheet converted.

    A column with a date like 2024-03-25 was not swapped, and stays as it is.
    """
    table = rows.table
    for place, name in enumerate(table.column_names):
        column = coded_text(table[name])
        if dates := _swapped_back(column.dictionary):
            table = table.set_column(place, name, recoded(column, dates))
    return replace(rows, table=table)


def _swapped_back(values: pa.StringArray) -> pa.StringArray | None:
    filled = values.filter(to_arrow(~is_no_time(values)))
    if not len(filled) or not looks_like_date(filled[0].as_py()):
        return None
    wall_us, is_converted = np.zeros(len(values), np.int64), np.zeros(len(values), np.bool_)
    for shape in shapes(values):
        if written := converted_dates(shape):
            wall_us[shape.rows], is_converted[shape.rows] = written.us * written.ok, written.ok
    if styles_of_times(wall_us[is_converted]) != DateStyles.SWAPPABLE:
        return None
    right_us = swap_day_and_month(wall_us)
    times = pc.utf8_rtrim(format_times(right_us), "Z")
    is_day = lack_clocks(values) & (right_us % DAY == 0)
    times = pc.if_else(to_arrow(is_day), pc.utf8_slice_codeunits(times, 0, 10), times)
    return pc.if_else(to_arrow(right_us != wall_us), times, values)
