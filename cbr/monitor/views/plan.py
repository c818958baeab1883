"""The plan for the next weeks, and beside a what-if the plan for the desk as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from cbr.data.columns import to_datetime
from cbr.planning.capacity.planner import PlannedTeam, PlanRow
from cbr.retain.history import SqliteHistory
from cbr.service.plan import describe_plan, plan
from cbr.service.scoring import ScoringOptions
from cbr.sla.rules import Rules
from cbr.stores.protocols import Stores

_WHAT_IF = ("staff", "arrivals", "target")


@dataclass(frozen=True)
class PlanDetails:
    """A plan with what it rests on.

    Attributes:
        reason: Why it rests on precedents alone, or None if it is a simulation.
        baseline: The rows without the what-if, for the same moment and groups. It is None if there
            is no what-if, or no comparison was asked for.
    """

    at: datetime
    rows: list[PlanRow]
    teams: list[PlannedTeam]
    reason: str | None
    notes: list[str]
    baseline: list[PlanRow] | None


class _PresentHistory(SqliteHistory):
    """A history that uses the pinned models, even if some events are ahead of the clock."""

    def stores_at(self, rules: Rules, at_us: int) -> Stores:
        return self.current_stores(at_us, rules.name)


def compute_plan(
    history: SqliteHistory,
    present_us: int,
    scoring: ScoringOptions,
    keywords: Mapping[str, Any],
    compare: bool,
) -> PlanDetails:
    """Plan from the monitor's present, unless the keywords name another moment."""
    if not keywords["at"]:
        history = _PresentHistory(history.snapshot, history.cache, history.may_rebuild)
    at, sla = keywords["at"] or to_datetime(present_us), keywords["sla"] or None
    scoring = replace(scoring, at=at, sla=sla)
    rows, baseline = plan(history, scoring, keywords), None
    if compare and any(keywords[name] for name in _WHAT_IF):
        by = list(rows[0].groups) if rows else keywords["by"]  # a target groups by team
        unchanged = {"weeks": keywords["weeks"], "by": by}
        baseline = list(plan(history, replace(scoring, at=rows.at), unchanged))
    return PlanDetails(rows.at, list(rows), rows.teams, rows.reason, describe_plan(rows), baseline)
