"""The SLA report: for each period and group, how many cases met their SLA and how many did not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbr.cases.progress import CaseProgress
from cbr.data.columns import Flags, Ints, combine_chunks, to_arrow
from cbr.data.infer.zones import SECOND
from cbr.sla.conditions import group_rows, latest_values, name_group

from .outcomes import ClockOutcomes, Figure
from .periods import Periods


@dataclass(frozen=True)
class ReportRow:
    """How one group did under one SLA in one period.

    Attributes:
        period: The period's first day.
        group: The cases' latest value in the column, "A / B" for several columns, or "all".
        opened: The clocks that started.
        met: The clocks that stopped on time.
        breached: The clocks that passed their deadline, even if they are still running.
        met_share: `met` as a share of `met` and `breached`.
        median_s: The median SLA time of the cases that finished, on time or not.
        backlog: The clocks that had not stopped at the period's end.
        exact: False if a ticket list hides past pauses, so that there may be fewer breaches.
        groups: The group's value in each column.
    """

    period: date
    group: str | None
    sla: str
    opened: int
    met: int
    breached: int
    met_share: float | None
    median_s: float | None
    backlog: int
    exact: bool = True
    groups: dict[str, str | None] = field(default_factory=dict, hash=False)


class CaseOutcomes(NamedTuple):
    """One SLA's outcomes with the cases' ids and some of their latest values, but no events."""

    ids: pa.StringArray
    clocks: ClockOutcomes
    values: dict[str, pa.DictionaryArray]
    is_exact: bool

    @staticmethod
    def from_progress(progress: CaseProgress, columns: Sequence[str]) -> CaseOutcomes:
        values = {name: latest_values(progress.cases.log, name) for name in columns}
        clocks = ClockOutcomes.from_progress(progress)
        return CaseOutcomes(progress.cases.case_ids, clocks, values, progress.is_exact)

    @staticmethod
    def concat(parts: Sequence[CaseOutcomes]) -> CaseOutcomes:
        return CaseOutcomes(
            pa.concat_arrays([part.ids for part in parts]),
            ClockOutcomes.concat([part.clocks for part in parts]),
            {
                name: combine_chunks(pa.chunked_array([part.values[name] for part in parts]))
                for name in parts[0].values
            },
            all(part.is_exact for part in parts),
        )

    def take(self, rows: Ints | Flags) -> CaseOutcomes:
        taken = to_arrow(np.flatnonzero(rows) if rows.dtype == np.bool_ else rows)
        values = {name: column.take(taken) for name, column in self.values.items()}
        return CaseOutcomes(self.ids.take(taken), self.clocks.take(rows), values, self.is_exact)


def count_report(
    outcomes: CaseOutcomes, sla: str, by: dict[str, str], periods: Periods
) -> Iterator[ReportRow]:
    """Yield one SLA's rows. `by` maps the names that the user gave to columns.

    A group has no row for a period in which it had no case.
    """
    clocks, edges_us = outcomes.clocks, periods.edges_us
    group, groups = group_rows([outcomes.values[name] for name in by.values()], len(outcomes.ids))

    def locate(time_us: Ints) -> Ints:
        """Return each case's cell. Two further periods hold the earlier and later times."""
        return edges_us.searchsorted(time_us, "right") * len(groups) + group

    def count(time_us: Ints) -> Ints:
        size = (len(edges_us) + 1) * len(groups)
        return np.bincount(locate(time_us), minlength=size).reshape(len(edges_us) + 1, -1)

    if not groups:
        return
    figures: list[Figure] = ["opened", "met", "breached"]
    opened, met, breached = (count(clocks.time_of(figure)) for figure in figures)
    ended = count(clocks.ended_us)
    backlog = np.cumsum(opened - ended, axis=0)
    medians_us = _find_medians(locate(clocks.time_of("finished")), clocks.elapsed_us)
    is_shown = (opened + ended + breached + backlog > 0) | (not by)
    for period, number in np.argwhere(is_shown[1:-1]).tolist():
        cell = period + 1, number
        decided = met[cell] + breached[cell]
        median_us = medians_us.get(cell[0] * len(groups) + number)
        yield ReportRow(
            period=periods.days[period],
            group=name_group(groups[number]),
            sla=sla,
            opened=int(opened[cell]),
            met=int(met[cell]),
            breached=int(breached[cell]),
            met_share=float(met[cell] / decided) if decided else None,
            median_s=None if median_us is None else median_us / SECOND,
            backlog=int(backlog[cell]),
            exact=outcomes.is_exact,
            groups=dict(zip(by, groups[number], strict=True)),
        )


def _find_medians(cell: Ints, values: np.ndarray) -> dict[int, float]:
    """Return the median of the values in each cell that has any."""
    order = np.lexsort((values, cell))
    cells, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    low, high = (values[order[starts + (counts - 1 + offset) // 2]] for offset in (0, 1))
    return dict(zip(cells.tolist(), ((low + high) / 2).tolist(), strict=True))
