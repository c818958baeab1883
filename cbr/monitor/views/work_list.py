"""The cases that a digest lists: the urgent ones, the next ones, and others in trouble."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cbr.cases.verdicts import RANK, is_ordered_by_due
from cbr.data.columns import Ints, combine_chunks, to_arrow, to_numpy, to_python
from cbr.data.text import quote_all
from cbr.planning.work_order import BY_DUE_TIME, Tier
from cbr.service.verdict_table import ScoredCases, Selection
from cbr.sla.conditions import Condition

NEXT_CASES = 10


class CaseSection(NamedTuple):
    """The first verdicts of a part of the list, and the number of all in that part."""

    verdicts: Sequence[dict[str, Any]] = ()
    total: int = 0


class WorkList(NamedTuple):
    """The parts of a digest's list, each in the work order.

    Attributes:
        waiting: The cases that someone can take up, each under its most pressing SLA.
        others: The cases at risk or overdue that the other parts do not name.
        order_note: A sentence if the order has fallen back to due times.
    """

    urgent: CaseSection = CaseSection()
    waiting: CaseSection = CaseSection()
    others: CaseSection = CaseSection()
    order_note: str | None = None


def find_tiers(scored: ScoredCases) -> Ints:
    """Return each row's `Tier`, which is the whole part of its rank."""
    return to_numpy(scored.table[RANK]).astype(np.int64)


def describe_fallback(parts: Sequence[ScoredCases]) -> str | None:
    """Return a sentence if the order goes by due times. It names the SLAs, unless all do."""
    first_rows = [part.table[:1] for part in parts if len(part.table)]
    slas = [row["sla"][0].as_py() for row in first_rows if is_ordered_by_due(row)]
    if not slas or len(slas) == len(first_rows):
        return BY_DUE_TIME if slas else None
    sentence = BY_DUE_TIME[0].lower() + BY_DUE_TIME[1:]
    return f"Under the SLA{'s' * (len(slas) > 1)} {quote_all(slas)}, {sentence}"


def list_work(parts: Sequence[ScoredCases], where: Sequence[Condition], limit: int) -> WorkList:
    """Divide the matching cases of some SLAs, and keep up to `limit` verdicts of each part."""
    table, rows = Selection(where=where).rows(parts)
    urgent = rows[to_numpy(table["urgent"])[rows]]
    waiting = rows[np.concatenate(list(map(find_tiers, parts)))[rows] < Tier.IN_PROGRESS]
    ids = combine_chunks(table["case"]).take(to_arrow(waiting))
    _, first = np.unique(to_numpy(ids.dictionary_encode().indices), return_index=True)
    waiting = waiting[np.sort(first)]
    is_other = np.concatenate([part.in_state("at_risk", "overdue") for part in parts])
    is_other[urgent] = is_other[waiting[:NEXT_CASES]] = False

    def to_section(chosen: Ints, most: int) -> CaseSection:
        return CaseSection(to_python(table.take(to_arrow(chosen[:most]))), len(chosen))

    return WorkList(
        to_section(urgent, limit),
        to_section(waiting, NEXT_CASES),
        to_section(rows[is_other[rows]], limit),
        describe_fallback(parts),
    )
