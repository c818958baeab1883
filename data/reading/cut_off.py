"""Recognise a last line that was cut off inside its time, by the rows before it."""

from __future__ import annotations

import re
from dataclasses import replace

from cbr.data.formats.raw import CUT_OFF, BadRow, RawTable
from cbr.data.infer.cells import plain_text
from cbr.data.infer.mapping.plan import Plan
from cbr.data.infer.roles import Roles
from cbr.data.infer.time_formats import looks_like_date
from cbr.data.text import quoted

_COMPARED_ROWS = 200
_MANY_ROWS = 20
_PART_OF_ISO_TIME = re.compile(r"\d{4}-\d\d-\d(\d[T ]\d\d)?")


def without_cut_off_row(rows: RawTable, roles: Roles, plan: Plan) -> RawTable:
    """Move the last row to the bad rows if the text ends inside its time.

    The rows before it show what a complete time looks like.
    """
    if not (name := rows.unterminated_column):
        return rows
    *earlier, last = plain_text(rows.table[name][-_COMPARED_ROWS:]).to_pylist()
    earlier = [value for value in earlier if value and re.search(r"\d", value)]
    halves = (half for join in plan.joins for half in join)
    is_time = name in (roles.time, roles.start_time, *plan.milestones, plan.updated, *halves)
    if not last or not (is_time or (earlier and looks_like_date(earlier[-1]))):
        return rows
    if not _is_cut_off(last, earlier):
        return rows
    reason = (
        f"the text is cut off inside the time {quoted(last)} "
        "(if that time is complete, add a line end after it)"
    )
    cells = (plain_text(column[-1:])[0].as_py() or "" for column in rows.table.columns)
    rows.bad.append(BadRow(int(rows.numbers()[-1]), reason, ",".join(cells)))
    rows.remarks[CUT_OFF] = 1
    return replace(rows, table=rows.table.slice(0, len(rows.table) - 1))


def _is_cut_off(time: str, earlier: list[str]) -> bool:
    """Return whether a time lacks fields, or digits of its last field, that earlier ones have."""
    if not earlier:
        return bool(_PART_OF_ISO_TIME.fullmatch(time))
    fields = _fields(time)
    if not (alike := [other for other in earlier if _fields(other) == fields]):
        return time[0].isdigit() and any(_fields(other).startswith(fields) for other in earlier)
    widths = {_last_digits(other) for other in alike}
    return _last_digits(time) < min(widths) and (len(widths) == 1 or len(alike) >= _MANY_ROWS)


def _fields(time: str) -> str:
    """Replace each number by 0 and each word by a, so that only the structure is left."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", time))


def _last_digits(time: str) -> int:
    return len(time) - len(time.rstrip("0123456789"))
