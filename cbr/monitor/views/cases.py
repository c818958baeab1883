"""The list of open cases, and the columns and teams by which it can be filtered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cbr.data.columns import (
    Flags,
    Floats,
    combine_chunks,
    find_positions,
    is_in,
    to_arrow,
    to_numpy,
    to_strings,
)
from cbr.data.errors import Option
from cbr.measures.features.queues import guess_team_column
from cbr.planning.work_order import Tier
from cbr.service.natural_order import sort_naturally
from cbr.service.verdict_table import ScoredCases, Selection, public_columns, shown_columns
from cbr.sla.conditions import group_rows, require_column

from .spreadsheets import to_csv
from .work_list import describe_fallback, find_tiers

MAX_VALUES = 300
_SEARCHED = ("case", "last_activity")


class CaseListing(NamedTuple):
    """The open cases that match a request's filters, in its order."""

    parts: Sequence[ScoredCases]  # one for each SLA
    selection: Selection
    delay: str | None
    search: str | None
    min_p_late: float | None
    max_p_late: float | None = None
    only: Sequence[Flags] | None = None  # for each part, the rows that may be listed
    urgent: bool | None = None

    def page(self, offset: int = 0, limit: int | None = None) -> tuple[int, pa.Table]:
        """Return the number of matching cases, and one page of them."""
        kept = [self.selection.matches(part) & self._flag_matches(part) for part in self.parts]
        if self.only:
            kept = [flags & allowed for flags, allowed in zip(kept, self.only, strict=True)]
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
        """Return all matching cases, without their precedents."""
        return to_csv(self.page()[1].drop_columns("precedents"))

    def find_held(self, ids: pa.StringArray) -> list[str]:
        """Return those of these cases that wait for someone else, though their clocks run."""
        held: set[str] = set()
        for part in self.parts:
            is_held = (find_tiers(part) == Tier.HELD) & ~to_numpy(part.table["paused"])
            cases = combine_chunks(part.table["case"]).filter(to_arrow(is_held))
            held.update(ids.filter(to_arrow(is_in(ids, cases))).to_pylist())
        return sorted(held)

    def describe_order(self) -> str | None:
        """Return a sentence if the list is in a work order that has fallen back to due times."""
        return None if self.selection.sort else describe_fallback(self.parts)

    def _flag_matches(self, part: ScoredCases) -> Flags:
        table, keep = part.table, np.ones(len(part.table), np.bool_)
        if self.urgent is not None:
            keep &= to_numpy(table["urgent"]) == self.urgent
        if self.delay:
            delays = to_strings(self.delay.split(","))
            keep &= find_positions(combine_chunks(table["delay"]), delays) >= 0
        if self.min_p_late is not None:
            keep &= _compute_chances(part) >= self.min_p_late
        if self.max_p_late is not None:
            keep &= _compute_chances(part) <= self.max_p_late
        if self.search and self.search.strip():
            columns = (table[name] for name in (*_SEARCHED, *part.shown))
            keep &= np.any([flag_containing(column, self.search) for column in columns], axis=0)
        return keep


def _compute_chances(scored: ScoredCases) -> Floats:
    """Return each case's chance of lateness, or NaN. A case that is overdue needs no estimate."""
    is_late = scored.in_state("overdue", "dormant")
    return np.where(is_late, 1.0, to_numpy(scored.table["p_late"], np.nan))


def flag_containing(values: pa.Array, search: str) -> Flags:
    """Flag the values that contain a text, in any letter case. Arrow's `ignore_case` is slower."""
    needle = pc.utf8_lower(to_strings([search.strip()]))[0].as_py()
    return to_numpy(pc.match_substring(pc.utf8_lower(values), needle), False)


def describe_columns(scored: ScoredCases, column: str | None) -> dict[str, Any]:
    """List the columns, and the open cases' commonest values in `column` or the team's column."""
    titles = shown_columns([*scored.attributes, "resource"], scored.attributes)
    team = choose_team_column(scored.attributes, [titles.get(title) for title in scored.shown])
    column = require_column(Option("by"), column, scored.attributes) if column else team
    return {
        "columns": list(titles),
        "team": next((title for title, name in titles.items() if name == team), None),
        "values": list_common_values(scored.latest(column)) if column else [],
    }


def choose_team_column(attributes: list[str], shown: Sequence[str | None]) -> str | None:
    """Return the column that names a case's team, or else its source, if there is one."""
    return guess_team_column(attributes, shown) or ("branch" if "branch" in attributes else None)


def list_common_values(values: pa.Array) -> list[str]:
    """Return the commonest values in natural order, each in one spelling. "" stands for none."""
    group, names = group_rows([values], len(values))
    commonest = np.argsort(-np.bincount(group), kind="stable")[:MAX_VALUES]
    return sort_naturally(list({(names[number][0] or "").strip() for number in commonest}))
