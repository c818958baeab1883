"""The list of open cases: a page of it, the whole as CSV, and the columns that it can show."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cbr.data.columns import (
    TIME,
    Flags,
    combine_chunks,
    find_positions,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.errors import Option
from cbr.data.infer.cells import guard_formulas
from cbr.data.infer.times import format_times
from cbr.measures.features.queues import team_columns
from cbr.service.verdict_table import ScoredCases, Selection, public_columns, shown_columns
from cbr.sla.conditions import require_column

MOST_VALUES = 300
_SEARCHED = ("case", "last_activity")


class Listing(NamedTuple):
    """The open cases that match a request's filters, in its order."""

    parts: Sequence[ScoredCases]  # one for each SLA
    selection: Selection
    delay: str | None
    search: str | None
    min_p_late: float | None

    def page(self, offset: int = 0, limit: int | None = None) -> tuple[int, pa.Table]:
        """Return the number of matching cases, and one page of them."""
        kept = [self.selection.matches(part) & self._matching(part) for part in self.parts]
        first = self.selection._replace(top=None if limit is None else offset + limit)
        rows = first.rows(self.parts, kept)[1][offset:]
        # Rows are taken from each part, since taking them from a joint table would copy all of it.
        ascending, start, pieces = np.sort(rows), 0, []
        for part in self.parts:
            in_part = ascending[(ascending >= start) & (ascending < start + len(part.table))]
            pieces.append(public_columns(part.table).take(to_arrow(in_part - start)))
            start += len(part.table)
        page = pa.concat_tables(pieces).take(to_arrow(ascending.searchsorted(rows)))
        return sum(int(np.count_nonzero(flags)) for flags in kept), page

    def to_csv(self) -> bytes:
        """Return all matching cases, with a byte order mark so that spreadsheets read UTF-8."""
        table, file = self.page()[1].drop_columns("precedents"), io.BytesIO()
        names = guard_formulas(to_strings(table.column_names)).to_pylist()
        pyarrow.csv.write_csv(pa.table(list(map(_for_sheets, table.columns)), names), file)
        return codecs.BOM_UTF8 + file.getvalue()

    def _matching(self, part: ScoredCases) -> Flags:
        table, keep = part.table, np.ones(len(part.table), np.bool_)
        if self.delay:
            delays = to_strings(self.delay.split(","))
            keep &= find_positions(combine_chunks(table["delay"]), delays) >= 0
        if self.min_p_late is not None:
            keep &= to_numpy(table["p_late"], -1) >= self.min_p_late
        if self.search and self.search.strip():
            columns = (table[name] for name in (*_SEARCHED, *part.shown))
            keep &= np.any([holding(column, self.search) for column in columns], axis=0)
        return keep


def holding(values: pa.Array, search: str) -> Flags:
    """Flag the values that contain a text, in any letter case. Arrow's `ignore_case` is slower."""
    needle = pc.utf8_lower(to_strings([search.strip()]))[0].as_py()
    return to_numpy(pc.match_substring(pc.utf8_lower(values), needle), False)


def columns_view(scored: ScoredCases, column: str | None) -> dict[str, Any]:
    """List the columns, and the open cases' commonest values in `column` or the team's column."""
    titles = shown_columns([*scored.attributes, "resource"], scored.attributes)
    team = _team(scored.attributes, [titles.get(title) for title in scored.shown])
    column = require_column(Option("by"), column, scored.attributes) if column else team
    counted = pc.value_counts(scored.latest(column).cast(pa.string()) if column else to_strings([]))
    order = np.argsort(-to_numpy(counted.field("counts")), kind="stable")[:MOST_VALUES]
    values = counted.field("values").take(to_arrow(order)).to_pylist()
    return {
        "columns": list(titles),
        "team": next((title for title, name in titles.items() if name == team), None),
        "values": sorted((value or "" for value in values), key=str.casefold),
    }


def _team(attributes: list[str], shown: list[str | None]) -> str | None:
    """Guess the team's column. Prefer a group to a person, and a shown column to others."""

    def rank(name: str) -> tuple[bool, bool]:
        return not re.search("team|group|queue", name, re.IGNORECASE), name not in shown

    branch = "branch" if "branch" in attributes else None
    return min(team_columns(attributes), key=rank, default=branch)


def _for_sheets(column: pa.ChunkedArray) -> pa.Array:
    if column.type == TIME:
        return format_times(to_numpy(column), 0, to_numpy(column.is_valid()))
    return guard_formulas(column) if column.type == pa.string() else column
